"""A legacy-protocol stdio server without an SDK, so it starts quickly and can violate the protocol.

Its only argument is the path of a JSON behavior file, which it reloads for each message.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

BEHAVIOR_PATH = Path(sys.argv[1])
write_lock = threading.Lock()
elicitation_responses = {}


def load_behavior():
    return json.loads(BEHAVIOR_PATH.read_text())


def send_message(message):
    write_line(json.dumps({"jsonrpc": "2.0", **message}).encode())


def write_line(line):
    with write_lock:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.buffer.flush()


def log_event(event):
    with write_lock, BEHAVIOR_PATH.with_suffix(".log").open("a") as log:
        log.write(json.dumps(event) + "\n")


def build_text_result(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def handle_tool_call(request_id, arguments):
    log_event({"began": arguments})
    time.sleep(arguments.get("sleep", 0))
    while "wait_for" in arguments and not Path(arguments["wait_for"]).exists():
        time.sleep(0.01)
    log_event({"ended": arguments})
    if "exit" in arguments:
        print(arguments["exit"], file=sys.stderr, flush=True)
        os._exit(7)
    if "announce" in arguments:
        send_message({"method": "notifications/tools/list_changed"})
    if "ask" in arguments:
        key = f"q{request_id}"
        send_message({"id": key, "method": "elicitation/create", "params": arguments["ask"]})
        while key not in elicitation_responses:
            time.sleep(0.01)
        return send_message(
            {
                "id": request_id,
                "result": build_text_result(elicitation_responses[key])
                | {"isError": "error" in elicitation_responses[key]},
            }
        )
    if "line" in arguments:
        return write_line(arguments["line"].replace("ID", str(request_id)).encode("latin-1"))
    if "error" in arguments:
        return send_message({"id": request_id, "error": arguments["error"]})
    process_info = {"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd()), "argv": sys.argv[2:]}
    result = (
        build_text_result("x" * arguments["size"])
        if "size" in arguments
        else arguments.get("result", build_text_result(process_info))
    )
    return send_message({"result": result, "id": request_id})


def list_tools(cursor):
    start, size, tools = int(cursor or 0), load_behavior().get("page", 1000), load_behavior()["tools"]
    pagination = {"nextCursor": str(start + size)} if start + size < len(tools) else {}
    return {"tools": tools[start : start + size], **pagination, **load_behavior().get("listing", {})}


def handle_message(message):
    method, params = message.get("method"), message.get("params", {})
    if method is None:
        elicitation_responses[message["id"]] = message
    elif method == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {"listChanged": True}}}
        send_message({"id": message["id"], "result": result})
    elif method == "tools/list":
        send_message({"id": message["id"], "result": list_tools(params.get("cursor"))})
    elif method == "tools/call":
        threading.Thread(target=handle_tool_call, args=(message["id"], params["arguments"]), daemon=True).start()
    elif "id" in message and load_behavior().get("unknown") == "exit":
        sys.exit("expected initialize")
    elif "id" in message and load_behavior().get("unknown") != "ignore":
        send_message({"id": message["id"], "error": {"code": -32601, "message": "Method not found"}})


def main():
    pids = [os.getpid()]
    if load_behavior().get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sleep_command = [sys.executable, "-c", "import time; time.sleep(120)"]
        pids += [subprocess.Popen(sleep_command, start_new_session=detached).pid for detached in (False, True)]
    log_event({"started": pids})
    if "fail" in load_behavior():
        raise RuntimeError(load_behavior()["fail"].format(**os.environ))
    while load_behavior().get("hang"):
        time.sleep(0.01)
    print("Listening on stdio {", flush=True)
    for line in sys.stdin:
        handle_message(json.loads(line))
    if len(pids) > 1:
        time.sleep(120)


main()
