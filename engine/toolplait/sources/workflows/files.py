"""Find and read workflow files."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from toolplait_common.documents.loader import read_content
from toolplait_workflows.diagnostics import WorkflowDiagnostic
from toolplait_workflows.limits import DEFAULT_LIMITS, WorkflowLimits
from toolplait_workflows.model import Workflow
from toolplait_workflows.parsing.workflow import parse_workflow, scan_workflow_name

from toolplait.core.file_snapshot import FileSnapshot

_SUFFIXES = (".yaml", ".yml", ".json")
_EXCLUDED_SUFFIXES = ("toolplait.yaml", "toolplait.yml", "toolplait.json", ".schema.json")


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, searching directories recursively and deduplicating by real path."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in _walk_directory(path) if path.is_dir() else [path]:
            if file.is_file():
                files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _walk_directory(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "node_modules"
        )
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and not name.endswith(_EXCLUDED_SUFFIXES):
                yield Path(parent, name)


def format_path(path: Path) -> str:
    """Format `path` for messages, as a relative path if `path` is inside the working directory."""
    working_directory = Path.cwd()
    return str(path.relative_to(working_directory) if path.is_relative_to(working_directory) else path)


class WorkflowFileCache:
    """A cache of parsed workflow files. A file is reparsed only when its content changes."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = [path.absolute() for path in paths]
        self._parsed: dict[Path, tuple[bytes, WorkflowLimits, Workflow]] = {}
        self._snapshots: dict[Path, FileSnapshot] = {}

    def has_changed(self, path: Path) -> bool:
        """Return whether `path` changed after it was last parsed. An unchanged file costs one `stat`."""
        if (snapshot := self._snapshots.get(path)) is None:
            snapshot = self._snapshots[path] = FileSnapshot(path)
        else:
            snapshot.reload_content()
        return path not in self._parsed or snapshot.content != self._parsed[path][0]

    def read_all_workflows(self, limits: WorkflowLimits) -> dict[Path, Workflow]:
        workflows = {path: self._read_file(path, limits) for path in find_files(self.paths)}
        self._parsed = {path: cached for path, cached in self._parsed.items() if path in workflows}
        return workflows

    def read_workflows_by_name(self, names: Collection[str], limits: WorkflowLimits) -> dict[Path, Workflow]:
        """Return the workflows named in `names`, without parsing most other files."""
        workflows = {
            path: self._read_file(path, limits) for name in names for path in self._paths_by_name.get(name, ())
        }
        return dict(sorted(workflows.items()))

    @cached_property
    def _paths_by_name(self) -> dict[str, list[Path]]:
        paths: dict[str, list[Path]] = {}
        limits = DEFAULT_LIMITS
        for path in find_files(self.paths):
            name = None
            with suppress(OSError):
                name = scan_workflow_name(read_content(path, limits.size), path.name)
            paths.setdefault(name or self._read_file(path, limits).name, []).append(path)
        return paths

    def _read_file(self, path: Path, limits: WorkflowLimits) -> Workflow:
        try:
            content = read_content(path, limits.size)
        except OSError as error:
            diagnostic = WorkflowDiagnostic(
                format_path(path), 1, 1, f"the file cannot be read: {error.strerror}", "file"
            )
            return Workflow(path.stem, format_path(path), diagnostics=[diagnostic])
        if path not in self._parsed or self._parsed[path][:2] != (content, limits):
            self._parsed[path] = (content, limits, parse_workflow(content, format_path(path), limits))
        return self._parsed[path][2]
