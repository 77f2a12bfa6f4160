"""Run a task with a model, or chat if no task is given. The answer goes to stdout, and the calls to stderr."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

import anyio.to_thread

from toolplait.agent.conversation import Conversation
from toolplait.agent.loop import Agent
from toolplait.agent.model_factory import SCRIPTED
from toolplait.agent.run_result import AgentRun
from toolplait.cli.agent_display import AgentDisplay, print_to_stderr
from toolplait.cli.config_discovery import build_engine
from toolplait.cli.output import add_json_option, print_json
from toolplait.cli.prompts import read_line, request_terminal_approval
from toolplait.core.errors import ConfigError
from toolplait.engine.engine import get_runtime
from toolplait.modes import MODES

_SETTINGS = ("mode", "base_url", "instructions", "max_turns", "max_tokens", "max_cost", "timeout", "effort")


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("task", nargs="*", help="the task; - reads it from stdin")
    parser.add_argument("--model", help="anthropic:ID, openai:ID, chat:ID or scripted (default: the config's)")
    parser.add_argument("--mode", choices=MODES, help="which tools the model sees")
    parser.add_argument("--base-url", metavar="URL", help="the URL of a local or compatible server")
    parser.add_argument("--instructions", metavar="TEXT", help="add to the system prompt")
    parser.add_argument("--effort", help="the reasoning effort: none, minimal, low, medium, high, xhigh or max")
    parser.add_argument("--require-tool", metavar="NAME", help="reject an answer until this tool has been called")
    parser.add_argument("--max-turns", metavar="N", type=int, help="stop after this many turns (default: 50)")
    parser.add_argument("--max-tokens", metavar="N", type=int, help="stop after this many tokens, in and out")
    parser.add_argument("--max-cost", metavar="USD", type=float, help="stop before the task would cost more")
    parser.add_argument("--timeout", metavar="TIME", help="stop after this duration, such as 90s (default: 1h)")
    parser.add_argument("-q", "--quiet", action="store_true", help="show neither calls nor usage")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    engine = build_engine(args, approve=request_terminal_approval)
    config = get_runtime(engine).config
    assert config is not None
    model = args.model or config.model
    task = " ".join(args.task) if args.task else None
    if task == "-":
        task = _decode_stdin(sys.stdin.buffer.read())
    async with engine:
        agent = Agent(engine, model or SCRIPTED, **{name: getattr(args, name) for name in _SETTINGS})
        if agent.model.simulated:
            hint = "" if model else " Set `model:` in the config, or pass --model."
            print_to_stderr(f"{agent.model.name} is a mock model: it handles only the tasks in the eval files.{hint}")
        async with agent.model:
            if task is None:
                return await _run_chat(agent, args)
            return 0 if (await _run_task(task, agent, None, args)).ok else 1


async def _run_task(task: str, agent: Agent, conversation: Conversation | None, args: Namespace) -> AgentRun:
    display = AgentDisplay(text=not args.json, calls=not args.json and not args.quiet)
    options: dict[str, Any] = {"require_tool": args.require_tool, "observers": [display]}
    agent_run = await agent.run(task, conversation=conversation, **options)
    if args.json:
        print_json(agent_run.to_dict() | {"model": agent.model.name, "simulated": agent.model.simulated})
    else:
        display.print_summary(agent_run, agent.model.simulated)
    return agent_run


async def _run_chat(agent: Agent, args: Namespace) -> int:
    """Run each input line as a task. Return 1 if stdin is piped and a task stops without an answer."""
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        print_to_stderr(
            f"Chatting with {agent.model.name} in {agent.settings.mode} mode. /new starts a new conversation; "
            f"Ctrl-D exits."
        )
    conversation, all_answered = None, True
    while (line := await _read_next_line(is_terminal)) not in (None, "/exit", "/quit"):
        if line == "/new":
            conversation = None
        elif line:
            agent_run = await _run_task(line, agent, conversation, args)
            conversation = agent_run.conversation
            all_answered &= agent_run.ok
            sys.stdout.flush()
    return 0 if all_answered or is_terminal else 1


async def _read_next_line(is_terminal: bool) -> str | None:
    if is_terminal:
        try:
            return await read_line("> ")
        except EOFError:
            return None
    # Unbuffered, because a thread blocked on the buffer would hold a lock that Python needs at exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
        line = await anyio.to_thread.run_sync(pipe.readline, abandon_on_cancel=True)
    return _decode_stdin(line).strip() if line else None


def _decode_stdin(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("The task on stdin is not UTF-8 text. Convert it to UTF-8.") from None
