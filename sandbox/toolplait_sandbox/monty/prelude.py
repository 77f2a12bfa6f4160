"""The definitions that Monty runs before a session's first program, as source text in its dialect."""

HOST_FUNCTION = "_sandbox_host"
BEGIN_FUNCTION, GATHER_FUNCTION, RESULT_FUNCTION, TRACK_FUNCTION = (
    "_sandbox_begin",
    "_sandbox_gather",
    "_sandbox_result",
    "_sandbox_track",
)
RESET_TRACKING = "_sandbox_unstarted.clear() or _sandbox_unfinished.clear()"
# Evaluates to the names of the unstarted coroutines and of the unfinished coroutines.
PENDING_COROUTINES = "[[*_sandbox_unstarted.values()], [*_sandbox_unfinished.values()]]"
# Monty cannot subclass an exception. Nothing else raises this one, so it is used as `ToolError`.
TOOL_ERROR = "binascii.Incomplete"

PRELUDE = """
import asyncio as _sandbox_asyncio
from binascii import Incomplete as ToolError

_sandbox_type, _sandbox_dict = type, dict
_sandbox_builtins = (getattr, isinstance, len, list, str, tuple)
_sandbox_unstarted, _sandbox_unfinished = {}, {}
_sandbox_failures = {}
_sandbox_iterable_types = (
    "tuple", "set", "frozenset", "range", "dict_keys", "dict_values", "dict_items", "map", "filter", "zip",
    "enumerate", "reversed", "generator", "iterator", "deque", "collections.deque",
)

def _sandbox_to_json(value):
    getattr, isinstance, len, list, str, tuple = _sandbox_builtins
    if isinstance(value, _sandbox_dict):
        return {key: _sandbox_to_json(item) for key, item in value.items()}
    type_name = _sandbox_type(value).__name__
    if type_name == "coroutine":
        raise TypeError("A coroutine was never awaited, so its value is missing.")
    if isinstance(value, (list, tuple)) or type_name in _sandbox_iterable_types or type_name.endswith("iterator"):
        return [_sandbox_to_json(item) for item in value]
    return value

async def _sandbox_call(call_id, name, positional, keywords, raw):
    _sandbox_unstarted.pop(call_id, None)
    failure, value = await _sandbox_host(name, _sandbox_to_json(positional), _sandbox_to_json(keywords), raw)
    if failure is not None:
        _sandbox_failures[failure["message"]] = failure
        raise ToolError(failure["message"])
    return value

_sandbox_last_id = [0]

def _sandbox_register(name):
    _sandbox_last_id[0] += 1
    _sandbox_unstarted[_sandbox_last_id[0]] = name
    return _sandbox_last_id[0]

def _sandbox_begin(name, raw):
    def tool(*positional, **keywords):
        return _sandbox_call(_sandbox_register(name or "call_tool"), name, positional, keywords, raw)
    return tool

async def _sandbox_await_tracked(call_id, coroutine):
    _sandbox_unfinished[call_id] = _sandbox_unstarted.pop(call_id, "a task")
    try:
        return await coroutine
    finally:
        _sandbox_unfinished.pop(call_id, None)

def _sandbox_track(name, value):
    if _sandbox_type(value).__name__ != "coroutine":
        return value
    return _sandbox_await_tracked(_sandbox_register(name), value)

call_tool, call_tool_raw = _sandbox_begin(None, False), _sandbox_begin(None, True)

def _sandbox_finish(value):
    return _sandbox_asyncio.run(value) if _sandbox_type(value).__name__ == "coroutine" else value

def _sandbox_result(value):
    return _sandbox_to_json(_sandbox_finish(value))

def _sandbox_field(owner, name):
    getattr, isinstance, len, list, str, tuple = _sandbox_builtins
    if isinstance(owner, ToolError) and name in ("code", "message", "tool", "retry_after"):
        defaults = {"code": "tool_error", "message": str(owner), "tool": "", "retry_after": None}
        return _sandbox_failures.get(str(owner), defaults)[name]
    if owner is ToolError and name == "__name__":
        return "ToolError"
    if _sandbox_type(owner) is not _sandbox_dict or name not in owner:
        return getattr(owner, name)
    if name in ("items", "keys", "values"):
        raise TypeError(f'.{name} is a method of dict. Write ["{name}"] for the key, or .{name}() to call the method.')
    return owner[name]

async def _sandbox_catch_error(call):
    try:
        return await call
    except Exception as error:
        return error

async def _sandbox_gather(*calls, return_exceptions=False):
    if return_exceptions:
        calls = [_sandbox_catch_error(call) for call in calls]
    return await _sandbox_asyncio.gather(*calls)

gather = _sandbox_gather
"""
