"""Copy a complete SQLite store into an empty Postgres store. The source is not modified."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from toolplait.cli.config_discovery import load_project_config
from toolplait.cli.output import add_json_option, print_json, print_table
from toolplait.config.config import DEFAULT_STORE
from toolplait.core.errors import ConfigError
from toolplait.store.copy import copy_store
from toolplait.store.store import RunStore


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["copy"])
    parser.add_argument("target", nargs="?", metavar="URL", help="the target store (default: the config's store)")
    parser.add_argument(
        "--from", dest="source", type=Path, metavar="FILE", help="the source file (default: the project's store)"
    )
    add_json_option(parser)


async def run_command(args: Namespace) -> int:
    config = load_project_config(args)
    target = args.target or config.store
    if "://" not in target:
        raise ConfigError("Specify the destination store: `toolplait store copy postgresql://HOST/DATABASE`.")
    source = args.source or (config.directory / DEFAULT_STORE if "://" in config.store else Path(config.store))
    async with RunStore(target, config.limits) as store:
        counts = await copy_store(source, store)
    if args.json:
        print_json(counts)
    else:
        print_table(("table", "rows copied"), counts.items())
    return 0
