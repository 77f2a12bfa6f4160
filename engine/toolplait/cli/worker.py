"""Execute detached runs until stopped. Any number of workers can run, on any machine with access to the store."""

import sys
from argparse import ArgumentParser, Namespace
from asyncio import CancelledError

from toolplait.cli.config_discovery import build_engine
from toolplait.cli.process import tune_memory_for_serving
from toolplait.core.errors import ConfigError, require_extra


def configure_parser(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--concurrency", type=int, default=32, metavar="N", help="concurrent runs per worker (default: 32)"
    )


async def run_command(args: Namespace) -> int:
    if args.concurrency < 1:
        raise ConfigError(f"--concurrency must be at least 1, got {args.concurrency}.")
    with require_extra("postgres", "A worker"):
        from toolplait.workers.worker import QueueWorker

    try:
        async with build_engine(args) as engine:
            tune_memory_for_serving()
            await QueueWorker(engine, args.concurrency).process_jobs(
                lambda name: print(f"Worker {name} is ready.", file=sys.stderr)
            )
    except CancelledError:
        print("The worker has stopped.", file=sys.stderr)
    return 0
