"""The tools through which a model uses approved skills."""

import posixpath
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote

from toolplait_common.json_schema import Schema
from toolplait_common.suggestions import format_suggestion

from toolplait.calls.context import Context
from toolplait.core.errors import ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.core.results import Reply, Result
from toolplait.core.skill_tool_names import LOAD_SKILL, RUN_SKILL_SCRIPT, SKILLS_SOURCE_NAME
from toolplait.core.tool import Tool
from toolplait.core.tool_names import RUN_CODE
from toolplait.sources.skills.loader import SKILL_FILE, SkillSnapshot

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def build_skill_tools(
    skills: Sequence[SkillSnapshot],
    load_approved_skill: Callable[[str], Awaitable[SkillSnapshot]],
    *,
    has_sandbox: bool,
) -> list[Tool]:
    """Build the tools that serve `skills`.

    `load_approved_skill` rereads a skill and raises `ToolError` unless that content is approved.
    """

    async def load_skill(arguments: dict[str, Any]) -> str | Reply:
        skill = await load_approved_skill(arguments["name"])
        return (
            _load_skill_file(skill, arguments["file"])
            if arguments.get("file")
            else _format_instructions(skill, has_sandbox)
        )

    async def run_skill_script(arguments: dict[str, Any], call: Context) -> Result:
        skill = await load_approved_skill(arguments["name"])
        path = _resolve_skill_path(skill, arguments["file"])
        if path not in skill.scripts:
            raise ToolError(f"Only Python scripts run, in the sandbox. Read {path} with {LOAD_SKILL} instead.")
        return await call.call(
            RUN_CODE, {"code": _decode_skill_file(skill, path), "inputs": arguments.get("inputs", {})}
        )

    listing = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
    load_tool = Tool(
        name=LOAD_SKILL,
        description=(
            "Load a skill's instructions, or one of its files. When a task fits one of these skills, load it first "
            f"and follow it. Do not load one that does not fit.\n{listing}"
        ),
        input_schema=_build_input_schema(
            "A file that its instructions mention, such as references/rates.md.", ["name"]
        ),
        handler=load_skill,
        effect="read",
        source=SKILLS_SOURCE_NAME,
    )
    inputs = {"type": "object", "additionalProperties": True, "description": "Variables for the script, by name."}
    run_tool = Tool(
        name=RUN_SKILL_SCRIPT,
        description="Run a skill's Python script in the sandbox. Do not use it before you have loaded the skill.",
        input_schema=_build_input_schema("The script, such as scripts/report.py.", ["name", "file"], inputs=inputs),
        handler=run_skill_script,
        kind="relay",
        takes_context=True,
        source=SKILLS_SOURCE_NAME,
    )
    return (
        [load_tool, run_tool]
        if has_sandbox and any(skill.scripts for skill in skills)
        else [load_tool]
        if skills
        else []
    )


def _build_input_schema(file_description: str, required: list[str], **extra_properties: Schema) -> Schema:
    name = {"type": "string", "description": "The skill's name."}
    properties = {"name": name, "file": {"type": "string", "description": file_description}, **extra_properties}
    return {"type": "object", "properties": properties, "required": required}


def _format_instructions(skill: SkillSnapshot, has_sandbox: bool) -> str:
    files = [path for path in skill.served_files if path != SKILL_FILE]
    if not files:
        return skill.instructions
    script_hint = f", or run a .py file with {RUN_SKILL_SCRIPT}" if has_sandbox and skill.scripts else ""
    return "\n".join(
        [skill.instructions, "", f"Files (read one with {LOAD_SKILL}{script_hint}):", *map("- {}".format, files)]
    )


def _resolve_skill_path(skill: SkillSnapshot, requested_path: str) -> str:
    """Return the served file that `requested_path` names.

    The lookup is in memory and never accesses the file system.
    """
    for candidate in (requested_path, unquote(requested_path.partition("#")[0]).replace("\\", "/")):
        if (path := posixpath.normpath(candidate)) in skill.served_files:
            return path
    hint = format_suggestion(requested_path, skill.served_files) or ". Load it without `file` to see its files."
    raise ToolError(
        f'The skill {skill.name} has no file "{truncate_text(requested_path)}"{hint}', code="invalid_arguments"
    )


def _load_skill_file(skill: SkillSnapshot, requested_path: str) -> str | Reply:
    path = _resolve_skill_path(skill, requested_path)
    if image := _IMAGE_TYPES.get(posixpath.splitext(path)[1].lower()):
        block = {"type": "image", "mimeType": f"image/{image}", "data": b64encode(skill.served_files[path]).decode()}
        return Reply(f"{path} is an image.", [block])
    return _decode_skill_file(skill, path)


def _decode_skill_file(skill: SkillSnapshot, path: str) -> str:
    try:
        return skill.served_files[path].decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f"{path} is neither UTF-8 text nor an image, so it cannot be loaded.") from None
