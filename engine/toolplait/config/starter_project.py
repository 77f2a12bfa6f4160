"""Creation of a project from the starter files in the package."""

from pathlib import Path

from toolplait.core.errors import ConfigError

_STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"


def create_starter_project(directory: Path) -> list[Path]:
    """Copy the starter files into `directory` and return their paths.

    Raise `ConfigError` if one of the files already exists.
    """
    sources = sorted(file for file in _STARTER_DIRECTORY.rglob("*") if file.suffix in (".py", ".yaml"))
    targets = {directory / file.relative_to(_STARTER_DIRECTORY): file for file in sources}
    if taken := [str(path) for path in (*targets, directory / "toolplait.yml") if path.exists() or path.is_symlink()]:
        raise ConfigError(f"Already exists: {', '.join(taken)}. Nothing was written; specify a new directory instead.")
    try:
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        for target, source in targets.items():
            with target.open("xb") as file:
                file.write(source.read_bytes())
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}. Specify another directory.") from None
    return list(targets)
