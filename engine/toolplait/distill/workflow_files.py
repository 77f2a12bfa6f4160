"""Saving of distilled workflows without overwriting existing files."""

from pathlib import Path

from toolplait.core.errors import ConfigError


def save_workflow(directory: Path | None, name: str, text: str) -> dict[str, str]:
    """Write `text` to `directory/NAME.yaml` unless that file exists, and return a dict with the keys `file` and
    `status`.
    """
    if directory is None:
        return {}
    path = directory / f"{name}.yaml"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(text.encode())
        except FileExistsError:
            same = path.is_file() and path.read_bytes() == text.encode()
            return {"file": str(path), "status": "unchanged" if same else "exists"}
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}. Pass a writable directory to --out.") from None
    return {"file": str(path), "status": "written"}
