"""Convert a desktop client's JSON config file to a toolplait config.

All clients use `command`, `args`, `env`, `url` and `headers`, and each adds custom keys and variables.
"""

import os
import re
import shlex
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from toolplait.config.client_restrictions import ClientRestrictions
from toolplait.core.errors import ConfigError

_KEY_ALIASES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "transport": "type",
    "transportType": "type",
    "envFile": "env_file",
    "excludeTools": "exclude",
    "includeTools": "include",
    "working_directory": "cwd",
}
# Client keys that are similar enough to toolplait keys to be misdetected as typos.
_CLIENT_ONLY_KEYS = ("oauth", "agents", "models", "server", "servers")
# For a file in one of these directories, the workspace is the parent directory.
_CLIENT_DIRECTORIES = (".vscode", ".cursor", ".roo", ".gemini", ".amazonq")
_INPUT_VARIABLE = re.compile(r"\$\{input:([^}]+)\}")
_TOOLPLAIT_COMMAND = re.compile(r"(?:.*[/\\])?toolplait(?:\.exe|\[.*\])?(?:(?:@|[=<>~]=).*)?")


def convert_client_config(
    data: dict[str, Any], path: Path, config_keys: set[str], server_keys: set[str]
) -> dict[str, Any]:
    """Convert a client's `data` to a config.

    `config_keys` are the valid top-level keys, and `server_keys` those of a server entry.
    """
    nested = data["mcp"] if isinstance(data.get("mcp"), dict) else {}
    servers: Any = next(
        (candidate for candidate in (data.get("mcpServers"), data.get("servers"), nested.get("servers")) if candidate),
        {},
    )
    # A client setting, such as `model` or `tools`, can have the name of a toolplait key but another meaning.
    is_native_config = config_keys | {"$schema"} >= data.keys()
    config = {
        key: value
        for key, value in data.items()
        if key in config_keys and (is_native_config or _is_toolplait_setting(key, value))
    }
    # Retain misspelled toolplait keys so that they are reported: a misspelled `tools` would drop every `deny` under it.
    config |= {key: value for key, value in data.items() if _is_misspelled_key(key, config_keys)}
    if "tools" not in config and isinstance(tools := data.get("tools"), dict):
        for name, settings in tools.items():
            if isinstance(settings, dict) and settings.keys() & {"deny", "approve"}:
                raise ConfigError(
                    f'{path.name}: "tools.{name}" cannot be read while "tools" also contains client settings.'
                )
    if not isinstance(servers, dict):
        return config | {"mcpServers": servers}
    directory = path.absolute().parent
    workspace = directory.parent if directory.name in _CLIENT_DIRECTORIES else directory
    config["mcpServers"] = {}
    restrictions = ClientRestrictions(path, data)
    for name, entry in servers.items():
        if isinstance(entry, dict):
            entry = restrictions.apply_restrictions(name, entry, server_keys)
            entry = _normalize_server_entry(_expand_variables(entry, workspace), workspace, server_keys)
            if _is_self_reference(path, entry, workspace):
                continue
        config["mcpServers"][name] = entry
    return config


def _is_misspelled_key(key: str, valid_keys: set[str]) -> bool:
    return (
        key not in valid_keys and key not in _CLIENT_ONLY_KEYS and bool(get_close_matches(key, valid_keys, cutoff=0.85))
    )


def _is_toolplait_setting(key: str, value: Any) -> bool:
    if key == "tools":
        return isinstance(value, dict) and all(isinstance(settings, dict) for settings in value.values())
    if key == "model":
        return isinstance(value, str) and (":" in value or value == "scripted")
    if key in ("skills", "agent"):
        return isinstance(value, list if key == "skills" else dict)
    return True


def _expand_variables(value: Any, workspace: Path) -> Any:
    if isinstance(value, dict):
        return {key: _expand_variables(item, workspace) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, workspace) for item in value]
    if not isinstance(value, str):
        return value
    workspace_variables = {
        "workspaceFolder": workspace,
        "workspaceRoot": workspace,
        "workspaceFolderBasename": workspace.name,
    }
    for name, text in (workspace_variables | {"userHome": Path.home(), "pathSeparator": os.sep, "/": os.sep}).items():
        value = value.replace(f"${{{name}}}", str(text))
    # VS Code prompts for these inputs; toolplait reads them from the environment.
    return _INPUT_VARIABLE.sub(lambda match: "${" + re.sub(r"\W|^(?=\d)", "_", match[1]).upper() + "}", value)


def _normalize_server_entry(entry: dict[str, Any], workspace: Path, keys: set[str]) -> dict[str, Any]:
    server = {_KEY_ALIASES.get(key, key): value for key, value in entry.items() if value not in (None, [], {})}
    server = {key: value for key, value in server.items() if key in keys or _is_misspelled_key(key, keys)}
    if server.get("type") in ("local", "remote") or not isinstance(server.get("type", ""), str):
        del server["type"]
    server = {key: value for key, value in server.items() if value != "" or key == "prefix"}
    command = server.get("command")
    if isinstance(command, str) and "url" not in server:
        if " " in command and "args" not in server and not (workspace / command).exists():
            server["command"], *server["args"] = _split_command(command) or [command]
        server.setdefault("cwd", str(workspace))
        for key in ("cwd", "env_file"):
            if isinstance(server.get(key), str) and not server[key].startswith(("~", "$")):
                server[key] = str(workspace / server[key])
    elif "url" in server and command is None:
        server = {key: value for key, value in server.items() if key not in ("args", "env", "env_file", "cwd")}
        _apply_default_auth(server)
    return server


def _apply_default_auth(server: dict[str, Any]) -> None:
    auth = server.get("auth")
    # Cursor stores its own OAuth client under this key, registered with Cursor's redirect URL.
    if auth is not None and (not isinstance(auth, dict) or "CLIENT_ID" in auth):
        del server["auth"]
    if re.fullmatch(r"https://[^@?]*", str(server["url"])) and not server.keys() & {"auth", "headers"}:
        server["auth"] = {"browser": True}


def _split_command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _is_self_reference(path: Path, server: dict[str, Any], workspace: Path) -> bool:
    """Return whether `server` starts toolplait with the config `path`: directly, through uvx or `python -m`, or in a
    shell command.
    """
    arguments = server["args"] if isinstance(server.get("args"), list) else []
    command_line = [str(token) for token in (server.get("command"), *arguments)]
    tokens = [*command_line, *(token for text in command_line if " " in text for token in _split_command(text))]
    if not any(_TOOLPLAIT_COMMAND.fullmatch(token.removeprefix("-m")) for token in tokens):
        return False
    config_paths = [token for option, token in pairwise(tokens) if option in ("-c", "--config")]
    config_paths += [match[1] for token in tokens if (match := re.fullmatch(r"(?:--config=|-c=?)(.+)", token))]
    directory = workspace / os.path.expandvars(str(server.get("cwd", "")))
    files = [os.path.expanduser(os.path.expandvars(name.replace("${env:", "${"))) for name in config_paths]  # noqa: PTH111
    return any(os.path.realpath(directory / file) == os.path.realpath(path) for file in files if "\0" not in file)
