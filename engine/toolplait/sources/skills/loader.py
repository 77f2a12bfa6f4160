"""Find skills and load them into memory."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, Field, field_validator
from toolplait_common.documents.loader import DocumentError, load_document

from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import compute_digest
from toolplait.core.validation import parse_model

SKILL_FILE = "SKILL.md"
# The limits of MCP's skills extension.
MAX_FILES = 512
MAX_BYTES = 16 * 1024 * 1024

_FRONT_MATTER = re.compile(r"\s*?^---[ \t]*$(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Hashed but never served: dotfiles, which often hold secrets, and the skill's evaluation cases.
_PRIVATE_PATH = re.compile(r"(^|/)\.|^tests/", re.IGNORECASE)
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


class _FrontMatter(BaseModel):
    """The front matter of SKILL.md. Other keys are ignored and grant no permissions."""

    name: str = Field(max_length=64)
    description: str = Field(min_length=1, max_length=1024)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("should be lower-case letters, digits and single hyphens, such as refund-policy")
        return name


@dataclass(frozen=True, eq=False)
class SkillSnapshot:
    """An in-memory snapshot of a skill directory. The same bytes are hashed and served."""

    directory: Path
    name: str
    description: str
    instructions: str
    files: Mapping[str, bytes]

    @cached_property
    def manifest(self) -> dict[str, str]:
        """The SHA-256 of each file, by its path."""
        return {path: sha256(content).hexdigest() for path, content in self.files.items()}

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.manifest)

    @cached_property
    def served_files(self) -> dict[str, bytes]:
        """The files that a model can load."""
        return {path: content for path, content in self.files.items() if not _PRIVATE_PATH.search(path)}

    @property
    def scripts(self) -> list[str]:
        return [path for path in self.served_files if path.endswith(".py")]


def find_skills(directories: Iterable[Path]) -> list[Path]:
    """Return the directories that contain a SKILL.md, searching `directories` recursively."""
    skill_directories: dict[Path, None] = {}
    visited: set[Path] = set()
    for directory in directories:
        if not directory.is_dir():
            raise ConfigError(
                f"skills: there is no directory {directory}. Specify a skill directory, or one that contains skills."
            )
        for parent, subdirectories, names in os.walk(directory, followlinks=True):
            real_path = Path(parent).resolve()
            is_skill = SKILL_FILE.upper() in map(str.upper, names)
            if is_skill:
                skill_directories[real_path] = None
            subdirectories[:] = (
                () if is_skill or real_path in visited else sorted(name for name in subdirectories if name[0] != ".")
            )
            visited.add(real_path)
    return list(skill_directories)


def iter_files(directory: Path) -> Iterator[os.DirEntry[str]]:
    """Yield every non-directory entry under `directory`, without following symlinks and skipping `.git`."""
    stack = [str(directory)]
    while stack:
        with os.scandir(stack.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name != ".git":
                    stack.append(entry.path)


def read_skill(directory: Path) -> SkillSnapshot:
    """Load the skill in `directory`. Raise `ConfigError`, with the location and a hint, if it is invalid."""
    try:
        files = dict(sorted(_read_files(directory)))
    except OSError as error:
        raise ConfigError(f"{error.filename or directory}: {error.strerror}.") from None
    skill_file = directory / SKILL_FILE
    if SKILL_FILE not in files:
        raise ConfigError(f"{skill_file}: there is no such file. The name is case-sensitive.")
    try:
        text = re.sub(r"\r\n?", "\n", files[SKILL_FILE].decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{skill_file}: this is not UTF-8 text. Save it as UTF-8.") from None
    if (block := _FRONT_MATTER.match(text)) is None:
        raise ConfigError(f"{skill_file}:1:1: it should start with `name:` and `description:` between two `---` lines.")
    try:
        document = load_document("\n" * text.count("\n", 0, block.start(1)) + block[1], str(skill_file))
    except DocumentError as error:
        raise ConfigError(str(error)) from None
    front_matter = parse_model(_FrontMatter, document.data or {}, document.format_location)
    return SkillSnapshot(
        directory, front_matter.name, " ".join(front_matter.description.split()), text[block.end() :].strip("\n"), files
    )


def _read_files(directory: Path) -> Iterator[tuple[str, bytes]]:
    remaining_bytes = MAX_BYTES
    for count, entry in enumerate(iter_files(directory), 1):
        path = Path(entry.path)
        # Resolving also finds a Windows junction on the way.
        if not entry.is_file(follow_symlinks=False) or path.resolve() != path:
            raise ConfigError(f"{path}: a skill may contain only regular files, not links. Replace it with a copy.")
        if not (name := path.relative_to(directory).as_posix()).isprintable():
            raise ConfigError(f"{directory}: the name {name!r} is not printable text. Rename the file.")
        with path.open("rb") as file:
            content = file.read(min(remaining_bytes, entry.stat().st_size) + 1)
        remaining_bytes -= len(content)
        if remaining_bytes < 0 or count > MAX_FILES:
            raise ConfigError(
                f"{directory}: a skill may contain at most {MAX_FILES} files and 16 MiB. Remove some files."
            )
        yield name, content
