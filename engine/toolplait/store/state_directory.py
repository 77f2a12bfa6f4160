"""The directory that stores a project's toolplait state."""

from pathlib import Path

STATE_DIRECTORY = ".toolplait"


def create_private_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700 and a `.gitignore`.

    An existing directory other than `.toolplait` is not modified.
    """
    if directory.name == STATE_DIRECTORY or not directory.exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (gitignore_path := directory / ".gitignore").exists():
            gitignore_path.write_text("*\n")
    return directory
