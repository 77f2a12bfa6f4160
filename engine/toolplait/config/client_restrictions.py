"""Translate a client's tool and server restrictions to `enabled_tools` and `disabled_tools`.

An unrecognized restriction is an error, because ignoring it could run a tool that the user disabled.
"""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolplait.core.errors import ConfigError

# Keys are compared in lower case, without dashes and underscores.
_TOOL_ALLOWLISTS = ("tools", "includetools", "includedtools", "enabledtools", "allowedtools", "allowtools")
_TOOL_DENYLISTS = (
    *("excludetools", "excludedtools", "disabledtools", "disallowedtools"),
    *("blockedtools", "deniedtools", "denytools"),
)
_ENABLING_FLAGS = ("enabled", "enable", "active", "isactive")
_SERVER_ALLOWLISTS = ("mcp.allowed", "allowmcpservers", "allowedmcpservers")
_SERVER_DENYLISTS = (
    *("mcp.excluded", "excludemcpservers", "deniedmcpservers"),
    *("disabledmcpservers", "disabledmcpjsonservers"),
)
_RULE_DENYLISTS = ("permissions.deny", "tools.exclude", "amp.tools.disable", *_TOOL_DENYLISTS)
# These keys skip a confirmation and disable nothing.
_AUTO_APPROVAL_KEYS = ("alwaysallow", "alwaysallowresources", "allowedtools", "tools.allowed", "permissions.allow")
_RESTRICTION_KEY = re.compile(
    r"disab|exclu|den[yi]|block|forbid|allow|enabl|inclu|only|filter|(white|black)list|restrict"
)
_MCP_SUBJECT = re.compile(r"mcp|^[^.]*(tools|servers)[^.]*$|^(permissions|tools)\.|\.tools\.[^.]+$")
_DENYLIST_KEY = re.compile(r"disab|exclu|den[yi]|block|forbid|blacklist")
# The prefixes with which clients qualify a tool name, where `{}` is the server name.
_QUALIFIERS = ("mcp__{}__", "mcp_{}_", "{}__", "@{}/")
_ENTRY_QUALIFIERS = (*_QUALIFIERS, "{}/", "{}:", "{}.")
_CURSOR_RULE = re.compile(r"Mcp\(\s*([^:]+?)\s*(?::\s*(.+?)\s*)?\)")


class ClientRestrictions:
    """The restrictions in a desktop client's config file and its related settings files."""

    def __init__(self, path: Path, data: dict[str, Any]) -> None:
        self._path = path
        self._documents = [(path, data), *_read_claude_settings(path)]
        # Claude Code stores per-project settings in the user-level file.
        projects = data.get("projects")
        if isinstance(projects, dict) and isinstance(project := projects.get(str(Path.cwd())), dict):
            self._documents.append((path, project))

    def apply_restrictions(self, name: str, entry: dict[str, Any], native_keys: set[str]) -> dict[str, Any]:
        """Return `entry` with every restriction on the server `name` translated to toolplait's keys."""
        server = _ServerRestrictions(name, self._path)
        if entry.get("disabled") is True or entry.get("enabled") is False:
            return {"disabled": True}
        native_keys = native_keys & entry.keys()
        remaining = {key: value for key, value in entry.items() if not server.read_entry_key(key, value, native_keys)}
        for path, document in self._documents:
            server.path = path
            for key, value in _flatten_settings(document):
                server.read_setting(key, value)
        if server.disabled or "*" in server.denylist or [] in server.allowlists:
            return {"disabled": True}
        if server.denylist:
            remaining["disabled_tools"] = server.denylist
        if allowlists := [patterns for patterns in server.allowlists if "*" not in patterns]:
            names = [pattern for patterns in allowlists for pattern in patterns]
            shared = [name for name in names if all(_has_matching_pattern(name, patterns) for patterns in allowlists)]
            if not shared:
                return {"disabled": True}
            remaining["enabled_tools"] = list(dict.fromkeys(shared))
        return remaining


class _ServerRestrictions:
    """The allowlists, denylist and disabled state collected for one server."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        self.disabled = False
        self.allowlists: list[list[str]] = []
        self.denylist: list[str] = []
        # Clients replace the other characters of a server's name where it qualifies a tool.
        self._aliases = {name, re.sub(r"[^A-Za-z0-9_-]", "_", name)}

    def read_entry_key(self, key: str, value: Any, native_keys: set[str]) -> bool:
        """Read `key` of the server's entry, and return whether `key` was consumed as a restriction."""
        normalized, label = _normalize_key(key), f"{self.name}.{key}"
        if value is None or self.disabled:
            return True
        if key in ("includeTools", "excludeTools") and value != [] and key.removesuffix("Tools") not in native_keys:
            # Read as `include` and `exclude`, which report a pattern that matches no tool.
            names = self._read_names(label, value)
            if key == "excludeTools":
                self.denylist += [tool for tool in self._read_denylist(label, value) if tool not in names]
            return False
        if normalized in ("disabled", "disable", *_ENABLING_FLAGS):
            self.disabled = self._read_boolean(label, value) != (normalized in _ENABLING_FLAGS)
        elif normalized in ("status", "state") and value in ("disabled", "inactive", "off"):
            self.disabled = True
        elif normalized == "tools" and isinstance(value, dict):
            self._read_tool_mapping(label, value)
        elif normalized in _TOOL_ALLOWLISTS:
            self.allowlists.append(self._read_allowlist(label, value))
        elif normalized in _TOOL_DENYLISTS:
            self.denylist += self._read_denylist(label, value)
        elif key not in native_keys and _can_restrict_entry(normalized, value):
            raise self._build_error(label, "is not a restriction that toolplait can read")
        else:
            return False
        return True

    def read_setting(self, key: str, value: Any) -> None:
        """Collect this server's restrictions from the setting `key`, which is outside the server entries."""
        normalized = _normalize_key(key)
        if value is None:
            return
        if normalized in _SERVER_DENYLISTS:
            self.disabled |= self._is_server_listed(key, value)
        elif normalized in _SERVER_ALLOWLISTS:
            self.disabled |= not self._is_server_listed(key, value)
        elif normalized in _RULE_DENYLISTS:
            self.denylist += [tool for rule in self._read_names(key, value) for tool in self._parse_rule(key, rule)]
        elif normalized in ("chat.mcp.enabled", "mcp.enabled"):
            self.disabled |= not self._read_boolean(key, value)
        elif normalized == "chat.mcp.access":
            self.disabled |= value == "none"
        elif normalized in ("tools", "permission"):
            self._read_tool_rules(key, value)
        elif normalized == "permissions" and not isinstance(value, dict):
            raise self._build_error(key, "should be an object")
        elif _can_restrict_servers(normalized, value) or self._can_deny_server(normalized, value):
            raise self._build_error(key, "is not a restriction that toolplait can read")

    def _can_deny_server(self, key: str, value: Any) -> bool:
        """Return whether `value`, of the unrecognized setting `key`, is a list that may deny this server's tools."""
        if not isinstance(value, list):
            return False
        if key in ("amp.permissions", "amp.mcppermissions"):
            rules = [rule for rule in value if isinstance(rule, dict) and rule.get("action") in ("reject", "delegate")]
            return any(self._strip_qualifier(str(rule.get("tool", "*")), "mcp__{}__") for rule in rules)
        return bool(_DENYLIST_KEY.search(key)) and any(
            name == self.name or self._list_unqualified_names(name, _QUALIFIERS)
            for name in value
            if isinstance(name, str)
        )

    def _read_allowlist(self, label: str, value: Any) -> list[str]:
        """Read an allowlist in the server's entry, whose names may be qualified with the server name."""
        names = self._read_names(label, value)
        return names + [tool for name in names for tool in self._list_unqualified_names(name, _QUALIFIERS)]

    def _read_denylist(self, label: str, value: Any) -> list[str]:
        """Read a denylist in the server's entry, whose names may be qualified with the server name."""
        patterns = []
        for name in self._read_names(label, value):
            if "(" in name and not _CURSOR_RULE.fullmatch(name):
                raise self._build_condition_error(label, name)
            patterns += [name, *self._list_unqualified_names(name, _ENTRY_QUALIFIERS)]
            # `_parse_rule` lets a wildcard match the qualifier, so it would read `m*` as every tool.
            if name.startswith(("mcp__", "@", "Mcp(")):
                patterns += self._parse_rule(label, name)
        return list(dict.fromkeys(patterns))

    def _list_unqualified_names(self, name: str, qualifiers: tuple[str, ...]) -> list[str]:
        prefixes = [qualifier.format(alias) for qualifier in qualifiers for alias in self._aliases]
        return [name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)]

    def _read_tool_mapping(self, label: str, mapping: dict[str, Any]) -> None:
        for key, value in mapping.items():
            if isinstance(value, bool):
                self.denylist += [] if value else self._read_denylist(label, [key])
            elif key in ("include", "allow", "allowed", "enabled"):
                self.allowlists.append(self._read_allowlist(f"{label}.{key}", value))
            elif key in ("exclude", "deny", "denied", "disabled"):
                self.denylist += self._read_denylist(f"{label}.{key}", value)
            elif isinstance(value, dict) and value.keys() == {"enabled"}:
                if not self._read_boolean(f"{label}.{key}.enabled", value["enabled"]):
                    self.denylist += self._read_denylist(label, [key])
            else:
                raise self._build_error(f"{label}.{key}", "should be true or false")

    def _read_tool_rules(self, key: str, value: Any) -> None:
        """Read Amazon Q's or Kiro's list of `@server/tool`, or OpenCode's patterns, where the last match takes
        precedence.
        """
        if isinstance(value, list):
            rules = [rule.removeprefix("@").partition("/") for rule in self._read_names(key, value)]
            self.allowlists.append([tool or "*" for server, _, tool in rules if fnmatchcase(self.name, server)])
            return
        denied: list[str] = []
        allowed: list[str] | None = None
        for pattern, action in value.items() if isinstance(value, dict) else [("*", value)]:
            tools = self._strip_qualifier(pattern, "{}_")
            if isinstance(action, dict) and key == "permission":
                action = "deny" if "deny" in action.values() else "allow"
            if action is False or action == "deny":
                denied, allowed = ([], []) if "*" in tools else (denied + tools, allowed)
            elif action is True or action in ("allow", "ask"):
                denied = [] if "*" in tools else [tool for tool in denied if tool not in tools]
                allowed = None if allowed is None else allowed + tools
            elif tools and not isinstance(action, dict):
                raise self._build_error(f"{key}.{pattern}", 'should be true, false, "allow", "ask" or "deny"')
        self.denylist += denied
        self.allowlists += [] if allowed is None else [allowed]

    def _parse_rule(self, key: str, rule: str) -> list[str]:
        """Return the patterns of this server's tools that the deny `rule` covers."""
        if cursor := _CURSOR_RULE.fullmatch(rule):
            return [cursor[2] or "*"] if fnmatchcase(self.name.lower(), cursor[1].lower()) else []
        name, parenthesis, _ = rule.partition("(")
        if any(name in (f"mcp__{alias}", f"@{alias}") for alias in self._aliases):
            return ["*"]
        tools = [tool for qualifier in _QUALIFIERS for tool in self._strip_qualifier(name, qualifier)]
        if tools and parenthesis:
            raise self._build_condition_error(key, rule)
        # Gemini CLI also accepts an unqualified tool name. In Claude Code, an unqualified name is a built-in tool.
        return tools or ([] if key == "permissions.deny" or parenthesis else [rule])

    def _strip_qualifier(self, pattern: str, qualifier: str) -> list[str]:
        """Convert a `pattern` of qualified names to patterns of this server's unqualified tool names."""
        literal, star, rest = pattern.partition("*")
        tools = []
        for prefix in map(qualifier.format, self._aliases):
            if literal.startswith(prefix):
                tools.append(pattern.removeprefix(prefix))
            elif star and prefix.startswith(literal):
                # The wildcard may end inside the prefix, or extend into the tool's name.
                tails = (prefix[start:] for start in range(len(literal), len(prefix)))
                tools += [f"*{rest}", *(rest.removeprefix(tail) for tail in tails if rest.startswith(tail))]
        return tools

    def _is_server_listed(self, key: str, value: Any) -> bool:
        if isinstance(value, list):
            value = [item.get("serverName", item) if isinstance(item, dict) else item for item in value]
        return _has_matching_pattern(self.name.lower(), [name.lower() for name in self._read_names(key, value)])

    def _read_names(self, label: str, value: Any) -> list[str]:
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise self._build_error(label, "should be a list of names")
        return [name.strip() for name in names if name.strip()]

    def _read_boolean(self, label: str, value: Any) -> bool:
        if not isinstance(value, bool):
            raise self._build_error(label, "should be true or false")
        return value

    def _build_condition_error(self, label: str, rule: str) -> ConfigError:
        return self._build_error(label, f"has the rule {json.dumps(rule)}, whose condition toolplait cannot check")

    def _build_error(self, label: str, problem: str) -> ConfigError:
        return ConfigError(
            f'{self.path.name}: "{label}" {problem}. Ignoring it could run a disabled tool: '
            "correct it, or replace it with enabled_tools or disabled_tools in the server's entry."
        )


def _normalize_key(key: str) -> str:
    return re.sub(r"[_-]", "", key).lower()


def _can_restrict_entry(key: str, value: Any) -> bool:
    if key in _AUTO_APPROVAL_KEYS or "autoapprove" in key or value in ([], {}, ""):
        return False
    if isinstance(value, bool):
        return bool(re.search(r"^(is)?(disab|block)\w?ed$|readonly|disab.*tool" if value else r"^isenabled|tool", key))
    return bool(_RESTRICTION_KEY.search(key) or re.search(r"tools$|^tools?(config|perm|set)|^permission", key))


def _can_restrict_servers(key: str, value: Any) -> bool:
    if key in (*_AUTO_APPROVAL_KEYS, "enabledmcpjsonservers") or not (
        _MCP_SUBJECT.search(key) and _RESTRICTION_KEY.search(key)
    ):
        return False
    if isinstance(value, list | dict):
        # VS Code's discovery settings add servers from other clients' files.
        return bool(value) and "discovery" not in key
    return value is True and "disab" in key and "mcp" in key


def _has_matching_pattern(name: str, patterns: list[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _flatten_settings(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        yield key, value
        if key in ("mcp", "permissions", "tools") and isinstance(value, dict):
            # An object under `tools` is toolplait's own settings for one tool.
            nested_items = (item for item in value.items() if key != "tools" or not isinstance(item[1], dict))
            yield from ((f"{key}.{nested_key}", setting) for nested_key, setting in nested_items)


def list_settings_files(path: Path) -> list[Path]:
    """Return the Claude Code settings files that can restrict the servers in `path`, if it is `.mcp.json` or
    `.claude.json`.
    """
    if path.name not in (".mcp.json", ".claude.json"):
        return []
    project = (path.absolute().parent if path.name == ".mcp.json" else Path.cwd()) / ".claude"
    return [Path.home() / ".claude" / "settings.json", project / "settings.json", project / "settings.local.json"]


def _read_claude_settings(path: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for file in list_settings_files(path):
        if not file.is_file():
            continue
        try:
            settings = json.loads(file.read_bytes().strip() or b"{}")
        except (OSError, ValueError) as error:
            raise ConfigError(f"{file} may disable tools, and cannot be read: {error}") from None
        if not isinstance(settings, dict):
            raise ConfigError(f"{file} may disable tools, and is not a JSON object.")
        yield file, settings
