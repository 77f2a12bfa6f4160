"""A stdio server that handles one request at a time and logs each call to the file at `sys.argv[1]`."""

import json
import os
import sys
import time
from pathlib import Path

TOOLS = [
    {
        "name": "look",
        "inputSchema": {"type": "object", "additionalProperties": True},
        "annotations": {"readOnlyHint": True},
    },
    {"name": "act", "inputSchema": {"type": "object", "additionalProperties": True}},
]

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": TOOLS}
    if request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        with Path(sys.argv[1]).open("a") as log:
            log.write(request["params"]["name"] + "\n")
        while "wait_for" in arguments and not Path(arguments["wait_for"]).exists():
            time.sleep(0.01)
        if "exit" in arguments:
            sys.exit(1)
        result = {"content": [], "structuredContent": {"pid": os.getpid()}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
