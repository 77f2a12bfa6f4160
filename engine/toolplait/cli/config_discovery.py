"""Discovery of the config file that a command uses."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolplait.config.config import ProjectConfig, load_config
from toolplait.core.errors import ConfigError

if TYPE_CHECKING:
    from toolplait.engine.engine import Engine
    from toolplait.store.store import RunStore

_CONFIG_FILE_NAMES = ("toolplait.yaml", "toolplait.yml")


def find_config_path(args: Namespace) -> Path | None:
    """Return the path from `--config`, else the config file in the working directory, else None."""
    explicit_path: Path | None = args.config
    return explicit_path or next((Path(name) for name in _CONFIG_FILE_NAMES if Path(name).is_file()), None)


def load_project_config(args: Namespace) -> ProjectConfig:
    """Load the project's config. Raise `ConfigError` if no config file is found."""
    if path := find_config_path(args):
        return load_config(path)
    raise ConfigError("There is no toolplait.yaml here. Create one with `toolplait init`, or specify one with -c FILE.")


def build_engine(args: Namespace, **overrides: Any) -> Engine:
    """Return an unopened engine.

    A command that makes no calls passes `store=None`, so that no store file is created.
    """
    from toolplait.engine.engine import Engine

    return Engine.from_config(load_project_config(args), **overrides)


def build_store(args: Namespace) -> RunStore:
    """Return the unopened store, for a command that needs no tools."""
    from toolplait.store.store import RunStore

    config = load_project_config(args)
    return RunStore(config.store, config.limits)
