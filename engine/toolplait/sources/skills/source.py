"""Skills as a source of tools."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync
from toolplait_common.suggestions import format_suggestion

from toolplait.calls.source import PublishCallback, SourceProblem, ToolSource
from toolplait.core.errors import ConfigError, ToolError
from toolplait.core.json_codec import truncate_text
from toolplait.core.skill_tool_names import LOAD_SKILL, RUN_SKILL_SCRIPT, SKILLS_SOURCE_NAME
from toolplait.sources.skills.approvals import SkillApprovalStore, SkillReview
from toolplait.sources.skills.loader import MAX_FILES, SkillSnapshot, find_skills, iter_files, read_skill
from toolplait.sources.skills.tools import build_skill_tools

if TYPE_CHECKING:
    from mcp.extensions.skills.catalog import SkillCatalog

    from toolplait.calls.runtime import CallRuntime

logger = logging.getLogger("toolplait")

_POLL_SECONDS = 2.0


class Skills(ToolSource):
    """A source that publishes approved skills through the tools `load_skill` and `run_skill_script`.

    Args:
        *directories: Skill directories, each with a SKILL.md, or directories that contain them.
        approved: Digests by skill name, as `toolplait skills` prints them, to approve skills in code.
        approvals: The directory for approval records. Defaults to the user's state directory.
    """

    name = SKILLS_SOURCE_NAME

    def __init__(
        self, *directories: str | Path, approved: Mapping[str, str] | None = None, approvals: str | Path | None = None
    ) -> None:
        self._directories = [Path(directory).expanduser().absolute() for directory in directories]
        self._pinned_digests = dict(approved or {})
        self._approvals = SkillApprovalStore(approvals)
        self._reviews: dict[str, SkillReview] = {}
        self._catalog: tuple[object, SkillCatalog] | None = None

    def review(self) -> tuple[dict[str, SkillReview], list[str]]:
        """Read every skill and compare it with its approval.

        Returns:
            The reviews by skill name, and an error message for each invalid skill directory.

        Raises:
            ConfigError: If a configured directory does not exist.
        """
        reviews: dict[str, SkillReview] = {}
        errors = []
        for directory in find_skills(self._directories):
            try:
                review = self._review_directory(directory)
            except ConfigError as error:
                errors.append(str(error))
                continue
            if (first := reviews.setdefault(review.skill.name, review)) is not review:
                errors.append(
                    f'{directory}: "{first.skill.name}" is also the name of {first.skill.directory}. Rename one.'
                )
        return reviews, errors

    def named(self, name: str) -> SkillReview:
        """Read and review one skill.

        Args:
            name: The skill name.

        Returns:
            The review, with the skill, its approval status and its changed files.

        Raises:
            ConfigError: If there is no valid skill named `name`.
        """
        reviews, errors = self.review()
        if name not in reviews:
            hint = format_suggestion(name, reviews) or ". `toolplait skills` lists them."
            raise ConfigError("\n".join([f'There is no valid skill "{name}"{hint}', *errors]))
        return reviews[name]

    def approve(self, name: str, digest: str | None = None) -> SkillSnapshot:
        """Approve the current content of a skill for this user.

        Args:
            name: The skill name.
            digest: If set, the digest that the skill must have, as printed when it was reviewed.

        Returns:
            The approved skill.

        Raises:
            ConfigError: If the skill does not exist, `digest` differs, or the record cannot be written.
        """
        skill = self.named(name).skill
        if digest is not None and digest != skill.digest:
            raise ConfigError(
                f'The skill "{name}" does not have the digest {digest!r:.80}, so it is not approved. Review it again.'
            )
        self._approvals.approve_skill(skill)
        return skill

    def revoke(self, name: str) -> None:
        """Delete this user's approval of a skill.

        Args:
            name: The skill name.

        Raises:
            ConfigError: If the skill does not exist, or the record cannot be deleted.
        """
        self._approvals.revoke_approval(self.named(name).skill)

    def _review_directory(self, directory: Path) -> SkillReview:
        skill = read_skill(directory)
        if skill.name in self._pinned_digests:
            return SkillReview(skill, "approved" if self._pinned_digests[skill.name] == skill.digest else "changed", {})
        return self._approvals.review_skill(skill)

    def get_dependencies(self, name: str) -> set[str] | None:
        """Return the tools that the tool `name` may call.

        Args:
            name: A tool name.

        Returns:
            `None` (any tool) for `run_skill_script`, otherwise an empty set.
        """
        return None if name == RUN_SKILL_SCRIPT else set()

    async def run_source(self, runtime: CallRuntime, publish: PublishCallback) -> None:
        """Publish the skill tools, and poll the directories for changes until cancelled. Called by the engine.

        Args:
            runtime: The call runtime of the engine that owns this source.
            publish: The callback that replaces this source's tools in the catalog.

        Raises:
            ConfigError: If a configured directory does not exist.
        """
        from toolplait.sources.code.source import CodeMode

        # Check the source type, not the tool name: without code mode, `run_code` may be a user or upstream tool.
        self._has_sandbox = any(isinstance(source, CodeMode) for source in runtime.sources)
        self._publish = publish
        self._refresh_lock = anyio.Lock()
        self._fingerprint: object = None
        self._listing: object = None
        await run_sync(find_skills, self._directories)
        while True:
            await self._refresh_skills()
            await anyio.sleep(_POLL_SECONDS)

    async def _refresh_skills(self, *, force: bool = False) -> None:
        """Republish the skills if they changed.

        Security does not depend on the refresh: each tool call verifies the bytes that it serves.
        """
        async with self._refresh_lock:
            fingerprint = await run_sync(self._compute_fingerprint)
            if fingerprint == self._fingerprint and not force:
                return
            self._fingerprint = fingerprint
            try:
                self._reviews, errors = await run_sync(self.review)
            except ConfigError as error:
                self._reviews, errors = {}, [str(error)]
            skills = self._get_approved_skills()
            if (listing := [(skill.name, skill.description, bool(skill.scripts)) for skill in skills]) != self._listing:
                self._listing, self._tools = (
                    listing,
                    build_skill_tools(skills, self._load_approved_skill, has_sandbox=self._has_sandbox),
                )
            self._publish(self._tools, self._build_problems(errors))

    def _build_problems(self, errors: list[str]) -> list[SourceProblem]:
        """Return the source problems to report.

        Each problem names a tool, so that the tool's settings remain valid while the tool is missing.
        """
        unapproved = [review for review in self._reviews.values() if not review.is_approved]
        return [
            *(SourceProblem(message, LOAD_SKILL) for message in errors),
            *(SourceProblem(self._describe_missing_approval(review), LOAD_SKILL) for review in unapproved),
            *(
                SourceProblem(
                    f'The scripts of "{review.skill.name}" are disabled until it is approved.', RUN_SKILL_SCRIPT
                )
                for review in unapproved
                if review.skill.scripts and self._has_sandbox
            ),
        ]

    def _compute_fingerprint(self) -> list[object]:
        """Return file metadata that changes whenever a skill or its approval changes, without reading any file."""
        fingerprint: list[object] = []
        with suppress(ConfigError):
            for directory in find_skills(self._directories):
                with suppress(OSError):
                    for entry in islice(iter_files(directory), MAX_FILES + 1):
                        stat_result = entry.stat(follow_symlinks=False)
                        fingerprint.append(
                            (entry.path, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns)
                        )
                    fingerprint.append(self._approvals.get_record_path(directory).stat().st_mtime_ns)
        return fingerprint

    def _get_approved_skills(self) -> list[SkillSnapshot]:
        return [review.skill for review in self._reviews.values() if review.is_approved]

    def _describe_missing_approval(self, review: SkillReview) -> str:
        name = review.skill.name
        if name in self._pinned_digests:
            return f'The skill "{name}" does not have the digest specified in `approved=`. A user must review it.'
        state = "is not approved" if review.status == "new" else "has changed since it was approved"
        return f'The skill "{name}" {state}. A user must review it, and run `toolplait skills approve {name}`.'

    async def _load_approved_skill(self, name: str) -> SkillSnapshot:
        if name in self._reviews:
            with suppress(ConfigError):
                review = await run_sync(self._review_directory, self._reviews[name].skill.directory)
                if review.is_approved and review.skill.name == name:
                    return review.skill
        await self._refresh_skills(force=name in self._reviews)
        if name not in self._reviews:
            hint = format_suggestion(name, (skill.name for skill in self._get_approved_skills())) or "."
            raise ToolError(f'There is no valid skill "{truncate_text(name, 64)}"{hint}', code="invalid_arguments")
        if not self._reviews[name].is_approved:
            raise ToolError(self._describe_missing_approval(self._reviews[name]), code="denied")
        return self._reviews[name].skill

    async def get_catalog(self) -> SkillCatalog:
        """Return the currently approved skills for the MCP skills extension. The engine must be open.

        Returns:
            The MCP SDK's catalog of the served files of each approved skill.
        """
        await self._refresh_skills()
        reviews, skills = self._reviews, self._get_approved_skills()
        if self._catalog is None or self._catalog[0] is not reviews:
            self._catalog = reviews, await run_sync(_build_mcp_catalog, skills)
        return self._catalog[1]


def _build_mcp_catalog(skills: list[SkillSnapshot]) -> SkillCatalog:
    from mcp.extensions.skills.catalog import SkillCatalog

    catalogs = []
    for skill in skills:
        try:
            catalogs.append(
                SkillCatalog({f"{skill.name}/{path}": content for path, content in skill.served_files.items()})
            )
        except ValueError as error:
            logger.warning("MCP's skills extension rejects %s, so only %s serves it: %s", skill.name, LOAD_SKILL, error)
    return SkillCatalog(*catalogs)
