"""The initial namespace of a program."""

import builtins
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

from toolplait_sandbox.interface import SandboxProgram
from toolplait_sandbox.language import rewrite
from toolplait_sandbox.language.policy import FORBIDDEN_ATTRIBUTES
from toolplait_sandbox.language.source_extraction import DYNAMIC_CALL_FUNCTIONS
from toolplait_sandbox.language.values import build_dict_method_error
from toolplait_sandbox.worker.decoded import DICT_TYPES
from toolplait_sandbox.worker.modules import load_modules
from toolplait_sandbox.worker.stdlib_shims import get_allowed_module
from toolplait_sandbox.worker.tools import ToolClient, ToolError

IMPORT_ALL = "_sandbox_import_all"


class ProgramNamespace:
    """A program's globals and builtins. Tools are builtins, so that variables shadow them instead of replacing them."""

    def __init__(self, tools: ToolClient, restricted: bool) -> None:
        self.modules = load_modules(tools)
        self._tools = tools
        self._initial_builtins: dict[str, Any] = {name: vars(builtins)[name] for name in rewrite.BUILTIN_NAMES} | {
            "__build_class__": builtins.__build_class__,
            "__import__": self._import_module,
            "getattr": _get_checked_attribute,
            "exit": sys.exit,
            "quit": sys.exit,
        }
        self.modules["builtins"] = ModuleType("builtins")
        vars(self.modules["builtins"]).update(self._initial_builtins)
        if not restricted:
            self._initial_builtins |= vars(builtins)
        self._initial_builtins |= {
            "ToolError": ToolError,
            "call_tool": tools.build_dynamic_caller(raw=False),
            "call_tool_raw": tools.build_dynamic_caller(raw=True),
            "gather": tools.loop.gather,
            IMPORT_ALL: self._import_all_members,
            rewrite.TYPE: type,
            rewrite.DICT: dict,
            rewrite.DICT_TYPES: DICT_TYPES,
            rewrite.FIELD: _get_field,
            rewrite.FINISH: tools.resolve_call,
        }
        self.reset_variables()

    def reset_variables(self) -> None:
        # Dataclasses and typing look a class's module up by name.
        main = sys.modules["__main__"] = ModuleType("__main__")
        self.variables = vars(main)
        self.builtins = self.variables["__builtins__"] = self._initial_builtins.copy()

    def __contains__(self, name: object) -> bool:
        return name in self.builtins or name in self.variables

    def bind_program(self, program: SandboxProgram) -> None:
        self.variables.update(program.inputs)
        uses_globals = bool(program.tools) and "globals()" in program.source
        for name in program.tools:
            if name in rewrite.BUILTIN_NAMES:
                self.builtins[rewrite.TOOL_PREFIX + name] = self._tools.build_tool_function(name)
            elif name not in DYNAMIC_CALL_FUNCTIONS:
                self.builtins[name] = self._tools.build_tool_function(name)
                if uses_globals:
                    self.variables.setdefault(name, self.builtins[name])

    def auto_import_modules(self, names: Iterable[str]) -> None:
        """Bind the allowed modules among `names`, because models often omit an import."""
        for name in names:
            if name in self.modules:
                self.builtins.setdefault(name, self.modules[name])

    def _import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if locals is not None and locals is globals:
            # C code, such as `strptime`, is importing a preloaded module, which it then reads from `sys.modules`.
            return None
        module = get_allowed_module("." * level + name, self.modules)
        for member in fromlist or ():
            # Otherwise the import statement would look for a submodule of that name among the real modules.
            if member not in vars(module):
                raise ImportError(f"cannot import name {member!r} from {name!r} in the sandbox", name=name)
        return module if fromlist else self.modules[name.partition(".")[0]]

    def _import_all_members(self, name: str) -> None:
        members = vars(self._import_module(name, fromlist=["__name__"]))
        public = getattr(sys.modules[name], "__all__", members)
        self.variables.update(
            (member_name, members[member_name])
            for member_name in public
            if member_name in members and member_name[0] != "_"
        )


def _get_field(owner: Any, name: str) -> Any:
    if type(owner) not in DICT_TYPES or name not in owner:
        return getattr(owner, name)
    if name in rewrite.DICT_VIEW_METHODS:
        raise build_dict_method_error(name)
    return owner[name]


def _get_checked_attribute(owner: Any, name: str, /, *default: Any) -> Any:
    if name in FORBIDDEN_ATTRIBUTES:
        raise PermissionError(f'The attribute "{name}" is not allowed in the sandbox.')
    if not default and type(owner) in DICT_TYPES and name in owner and not hasattr(owner, name):
        return owner[name]
    return getattr(owner, name, *default)
