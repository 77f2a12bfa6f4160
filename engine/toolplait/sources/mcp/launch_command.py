"""Resolve a server's settings to its executable, environment and working directory."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from toolplait.config.mcp import MCPSection
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.json_codec import compute_digest

# Only these variables are inherited, because others may hold unrelated credentials.
_INHERITED_VARIABLES = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
)
# Holds the config digests of the ancestor toolplait processes.
_ANCESTRY_VARIABLE = "TOOLPLAIT_STARTED_BY"
_MAX_ANCESTRY_DEPTH = 8


@dataclass(frozen=True, slots=True)
class LaunchCommand:
    """The executable, arguments, environment and working directory of a stdio server."""

    path: str
    arguments: tuple[str, ...] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: Path


def build_child_ancestry(config: Path | None) -> str:
    """Return the ancestry value that this engine's servers inherit.

    Raise `ConfigError` if toolplait starts itself recursively.
    """
    ancestors = os.environ.get(_ANCESTRY_VARIABLE, "").split()
    config_digest = "-" if config is None else compute_digest(str(config.resolve()))[:12]
    if (config is not None and config_digest in ancestors) or len(ancestors) >= _MAX_ANCESTRY_DEPTH:
        raise ConfigError(
            f"{config or 'MCP'}: toolplait was started by one of its own servers, which would recurse indefinitely. "
            f"Remove the entry that starts toolplait, or unset {_ANCESTRY_VARIABLE} if this is intended."
        )
    return " ".join([*ancestors, config_digest])


def load_server_environment(section: MCPSection) -> dict[str, str]:
    """Return the variables from the `env_file` of `section`, overridden by its `env`."""
    values: dict[str, str | None] = {}
    if section.env_file is not None:
        from dotenv import dotenv_values

        try:
            with section.env_file.open(encoding="utf-8-sig") as file:
                values |= dotenv_values(stream=file, interpolate=False)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise ToolError(f"its env_file {section.env_file} cannot be read: {reason}.") from None
    return {name: value for name, value in (values | section.env).items() if value is not None}


def resolve_command(
    section: MCPSection, server_env: dict[str, str], default_directory: Path, ancestry: str
) -> LaunchCommand:
    """Build the launch command for `section`. Raise `ToolError` if the executable or working directory is missing."""
    assert section.command is not None
    if os.name != "posix":
        raise ToolError("servers can be started on Linux and macOS only. Use WSL, or set url to a running server.")
    cwd = section.cwd or default_directory
    if not cwd.is_dir():
        raise ToolError(f"its cwd, {cwd}, is not a directory.")
    env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ and name not in section.env}
    env |= server_env | {_ANCESTRY_VARIABLE: ancestry}
    name = str(cwd / Path(section.command).expanduser()) if "/" in section.command else section.command
    # Also search toolplait's own bin directory, so that its virtual environment need not be activated.
    path = shutil.which(name, path=os.pathsep.join([env.get("PATH", os.defpath), str(Path(sys.executable).parent)]))
    if path is None and "/" in name and Path(name).is_file():
        raise ToolError(f'"{section.command}" is not executable. Set command to its interpreter, and list it in args.')
    if path is None:
        hint = "Put its arguments under args." if " " in section.command else "Install it, or specify its full path."
        raise ToolError(f'command not found: "{section.command}". {hint}')
    return LaunchCommand(str(Path(path).absolute()), section.args, env, cwd)
