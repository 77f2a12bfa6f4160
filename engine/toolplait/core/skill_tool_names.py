"""The names of the skill tools."""

from toolplait.core.tool import Tool

SKILLS_SOURCE_NAME = "skills"
LOAD_SKILL = "load_skill"
RUN_SKILL_SCRIPT = "run_skill_script"
SKILL_TOOLS = frozenset({LOAD_SKILL, RUN_SKILL_SCRIPT})


def is_skill_tool(tool: Tool) -> bool:
    """Return whether `tool` is the skills source's `load_skill` or `run_skill_script`."""
    return tool.source == SKILLS_SOURCE_NAME and tool.name in SKILL_TOOLS
