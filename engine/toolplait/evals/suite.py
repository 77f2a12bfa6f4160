"""Find and load eval files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolplait_common.documents.loader import MIB, DocumentError, decode_text, load_document, read_content

from toolplait.config.files import read_document
from toolplait.core.errors import ConfigError
from toolplait.core.json_codec import compute_digest, truncate_text
from toolplait.core.validation import KeyPath, parse_model
from toolplait.evals.cases import CaseSettings, EvalCase, EvalFile
from toolplait.evals.plans.plan_schema import PlanRegistry, TaskPlan

if TYPE_CHECKING:
    from toolplait.config.config import ProjectConfig

type Locator = Callable[[KeyPath], str]
_EXTENSIONS = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
_MAX_FILE_SIZE = 64 * MIB


@dataclass(frozen=True, slots=True)
class SuiteEntry:
    """A case merged with the settings of its file.

    `fingerprint` changes whenever the case's input or assertions change.
    """

    id: str
    family: str
    case: EvalCase
    locate: Locator
    fingerprint: str


@dataclass(frozen=True, slots=True)
class EvalSuite:
    """The cases and plans of a set of eval files."""

    entries: Sequence[SuiteEntry]
    plans: PlanRegistry
    located_plans: Sequence[tuple[TaskPlan, Locator]]


@dataclass(frozen=True, slots=True)
class EvalDocument:
    """The raw data of an eval file. `family` is the default family of the file's cases."""

    data: Any
    locate: Locator
    family: str


def list_configured_files(config: ProjectConfig) -> list[Path]:
    """Return the `evals` paths of `config`, and the directories of its approved skills that have tests."""
    if not config.skills:
        return list(config.evals)
    from toolplait.sources.skills.approvals import SkillApprovalStore
    from toolplait.sources.skills.loader import find_skills, read_skill

    skills_with_tests = [directory for directory in find_skills(config.skills) if _list_eval_files(directory / "tests")]
    return [
        *config.evals,
        *(
            directory
            for directory in skills_with_tests
            if SkillApprovalStore().review_skill(read_skill(directory)).is_approved
        ),
    ]


def load_suite(paths: Iterable[Path]) -> EvalSuite:
    """Load a suite from `paths`, which are eval files, directories of eval files, or skill directories."""
    files = {file.resolve(): (file, family) for path in paths for file, family in _iter_eval_files(path)}
    return build_suite_from_documents(EvalDocument(*_read_eval_file(file), family) for file, family in files.values())


def build_suite_from_documents(files: Iterable[EvalDocument]) -> EvalSuite:
    """Validate `files` and merge them into a suite. Raise `ConfigError` for an invalid plan or a duplicate case id."""
    entries: dict[str, SuiteEntry] = {}
    plans: list[tuple[TaskPlan, Locator]] = []
    for document in files:
        file, locate, data = _parse_eval_file(document)
        plans += [(plan, _prefix_locator(locate, "plans", index)) for index, plan in enumerate(file.plans)]
        shared = {key: value for key, value in data.items() if key in CaseSettings.model_fields}
        for index, case in enumerate(file.cases):
            case, locate_case = _inherit_settings(case, file), _prefix_locator(locate, "cases", index)
            family = case.family or document.family
            name = case.name or truncate_text(" ".join(case.input.split()), 80)
            entry = SuiteEntry(
                f"{family}/{name}", family, case, locate_case, compute_digest([shared, data["cases"][index]])
            )
            if (first := entries.setdefault(entry.id, entry)) is not entry:
                raise ConfigError(
                    f'{locate_case(())}: "{entry.id}" is also at {first.locate(())}. Use a unique name for each case.'
                )
    general = [plan for plan, _ in plans]
    case_locators = [(entry.case, _prefix_locator(entry.locate, "plan")) for entry in entries.values()]
    _check_plans(plans, general=True)
    _check_plans([(case.plan, locate) for case, locate in case_locators if case.plan], general=False)
    plans += [(case.plan, locate) for case, locate in case_locators if case.plan]
    return EvalSuite(
        list(entries.values()),
        PlanRegistry(general, {case.input: case.plan for case, _ in case_locators if case.plan}),
        plans,
    )


def _iter_eval_files(path: Path) -> Iterator[tuple[Path, str]]:
    if not path.exists():
        raise ConfigError(f"{path}: there is no such eval file or directory.")
    if not path.is_dir():
        yield path, path.stem
        return
    is_skill = (path / "SKILL.md").exists()
    directory = path / "tests" if is_skill else path
    if not (files := _list_eval_files(directory)):
        raise ConfigError(
            f"{directory}: the directory has no eval file. The supported extensions are {', '.join(_EXTENSIONS)}."
        )
    yield from ((file, path.resolve().name if is_skill else file.stem) for file in files)


def _list_eval_files(directory: Path) -> list[Path]:
    return sorted(file for file in directory.glob("[!.]*") if file.suffix.lower() in _EXTENSIONS and file.is_file())


def _read_eval_file(file: Path) -> tuple[Any, Locator]:
    if file.suffix.lower() not in (".jsonl", ".ndjson"):
        return read_document(file)
    try:
        lines = decode_text(read_content(file, _MAX_FILE_SIZE), str(file), _MAX_FILE_SIZE).split("\n")
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}.") from None
    except DocumentError as error:
        raise ConfigError(str(error)) from None
    numbers = [number for number, line in enumerate(lines, 1) if line.strip() and not line.lstrip().startswith("//")]
    cases = [_read_line(lines[number - 1], f"{file}:{number}") for number in numbers]
    return cases, lambda path: f"{file}:{numbers[int(path[0])] if path else 1}"


def _read_line(line: str, location: str) -> Any:
    try:
        return load_document(line, ".json").data
    except DocumentError as error:
        reason = str(error).removeprefix(".json:1").rstrip(".")
        raise ConfigError(f"{location}{reason}. Each line must be one complete case.") from None


def _parse_eval_file(document: EvalDocument) -> tuple[EvalFile, Locator, dict[str, Any]]:
    """Parse `document`, which may also be a bare list of cases or a single case."""
    data, locate = document.data, document.locate
    if isinstance(data, list):
        data, locate = {"cases": data}, lambda path: document.locate(path[1:])
    elif isinstance(data, dict) and "input" in data:
        data, locate = {"cases": [data]}, lambda path: document.locate(path[2:])
    elif isinstance(data, dict | None):
        data = {key: value for key, value in (data or {}).items() if value is not None}
    return parse_model(EvalFile, data, locate), locate, data


def _inherit_settings(case: EvalCase, file: EvalFile) -> EvalCase:
    inherited = {key: getattr(file, key) for key in CaseSettings.model_fields if key not in case.model_fields_set}
    return case.model_copy(update=inherited | {"mock": file.mock | case.mock})


def _prefix_locator(locate: Locator, *prefix: str | int) -> Locator:
    return lambda path: locate((*prefix, *path))


def _check_plans(plans: Iterable[tuple[TaskPlan, Locator]], *, general: bool) -> None:
    errors = []
    for plan, locate in plans:
        if bool(plan.task) != general:
            hint = "a top-level plan requires `task`" if general else "a case's own plan has no `task`"
            errors.append(f"{locate(('task',))}: {hint}")
        errors += [f"{locate(path)}: {message}" for path, message in plan.iter_errors()]
    if errors:
        raise ConfigError("\n".join(errors[:20]))
