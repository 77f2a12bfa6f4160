"""The workflow arguments that `check`, `test`, `graph` and `schema` share."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from toolplait_workflows.linking import LinkedWorkflow

from toolplait.cli.config_discovery import find_config_path, load_project_config
from toolplait.engine.engine import Engine
from toolplait.engine.workflow_loading import open_workflows


def add_targets_argument(parser: ArgumentParser) -> None:
    """Add the positional argument that selects workflows to `parser`."""
    parser.add_argument("targets", nargs="*", metavar="WORKFLOW", help="a name, a file or a directory (default: all)")


def open_target_workflows(
    args: Namespace, *, all_tools: bool = False
) -> AbstractAsyncContextManager[tuple[Engine, list[LinkedWorkflow]]]:
    """Open the workflows in `args.targets`. The config is optional if a target is an existing path."""
    if find_config_path(args) is None and any(Path(target).exists() for target in args.targets):
        print("There is no toolplait.yaml here, so calls are not checked against their tools.", file=sys.stderr)
        return open_workflows(None, args.targets)
    return open_workflows(load_project_config(args), args.targets, all_tools=all_tools)
