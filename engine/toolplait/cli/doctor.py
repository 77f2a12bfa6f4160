"""Check the store, every source, the sandbox and the model, and report their errors."""

import logging
from argparse import ArgumentParser, Namespace

from toolplait.agent.health_checks import check_model
from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json
from toolplait.core.formatting import escape_control_characters
from toolplait.engine.engine import Engine
from toolplait.engine.health_checks import check_sources, check_store
from toolplait.store.store import RunStore


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("--model", help="send this model each kind of request that the loop uses")
    parser.add_argument("--base-url", help="the URL of the model server")
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    if not args.verbose:
        # The check results already include what the warnings would report.
        logging.getLogger("toolplait").setLevel(logging.ERROR)
    config = load_project_config(args)
    checks = [await check_store(RunStore(config.store, config.limits))]
    async with Engine.from_config(config, store=None) as engine:
        checks += [check async for check in check_sources(engine)]
        checks += await check_model(config, args.model, args.base_url)
    healthy = all(check.ok for check in checks)
    if args.json:
        print_json({"ok": healthy, "checks": [check._asdict() for check in checks]})
    else:
        width = max(len(check.part) for check in checks)
        for component, ok, detail in checks:
            lines = detail.replace("\n", "\n" + " " * (width + 8))
            print(escape_control_characters(f"{'ok' if ok else 'FAIL':<6}{component:<{width}}  {lines}"))
    return 0 if healthy else 1
