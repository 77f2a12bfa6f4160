"""Store the skill manifests that the user has approved.

The records are in the user's state directory, outside the project, so a skill or repository cannot include its own
approval, and a tool with write access to the project cannot grant one.
"""

import os
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

import msgspec
from platformdirs import user_state_path

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import encode
from toolplait.sources.skills.loader import SkillSnapshot

DIRECTORY_VARIABLE = "TOOLPLAIT_SKILL_APPROVALS"

ApprovalStatus = Literal["approved", "changed", "new"]
type FileChange = Literal["added", "changed", "removed"]


@dataclass(frozen=True)
class SkillReview:
    """A skill's current content, compared with its approved manifest."""

    skill: SkillSnapshot
    status: ApprovalStatus
    changes: dict[str, FileChange]

    @property
    def is_approved(self) -> bool:
        return self.status == "approved"


@dataclass(frozen=True)
class _ApprovalRecord:
    """The stored approval of one skill directory."""

    folder: str
    manifest: dict[str, str]


class SkillApprovalStore:
    """A directory of approval records, one file per skill."""

    def __init__(self, directory: str | Path | None = None) -> None:
        selected_directory = directory or os.environ.get(DIRECTORY_VARIABLE) or user_state_path("toolplait") / "skills"
        self.directory = Path(selected_directory).expanduser().absolute()

    def get_record_path(self, skill_directory: Path) -> Path:
        return self.directory / f"{sha256(bytes(skill_directory)).hexdigest()}.json"

    def review_skill(self, skill: SkillSnapshot) -> SkillReview:
        try:
            approved_manifest = msgspec.json.decode(
                self.get_record_path(skill.directory).read_bytes(), type=_ApprovalRecord
            ).manifest
        except OSError, msgspec.DecodeError:
            return SkillReview(skill, "new", {})
        current_manifest = skill.manifest
        changes: dict[str, FileChange] = {
            path: "added" if path not in approved_manifest else "removed" if path not in current_manifest else "changed"
            for path in sorted(approved_manifest | current_manifest)
            if approved_manifest.get(path) != current_manifest.get(path)
        }
        return SkillReview(skill, "changed" if changes else "approved", changes)

    def approve_skill(self, skill: SkillSnapshot) -> None:
        record = _ApprovalRecord(ascii(str(skill.directory))[1:-1], skill.manifest)
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=self.directory, delete=False) as file:
                file.write(encode(record))
            Path(file.name).replace(self.get_record_path(skill.directory))
        except OSError as error:
            raise self._build_write_error(error) from None

    def revoke_approval(self, skill: SkillSnapshot) -> None:
        try:
            self.get_record_path(skill.directory).unlink(missing_ok=True)
        except OSError as error:
            raise self._build_write_error(error) from None

    def _build_write_error(self, error: OSError) -> ConfigError:
        return ConfigError(f"{self.directory}: {error.strerror}. Set {DIRECTORY_VARIABLE} to a writable directory.")
