"""Authenticated encryption of column values, under a key that is kept outside the database."""

import os
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, overload

import platformdirs

from toolplait.core.errors import StoreError
from toolplait.store.state_directory import STATE_DIRECTORY, create_private_directory

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_VARIABLE = "TOOLPLAIT_STORE_KEY"
# No JSON text and no digest starts with this.
ENCRYPTED_PREFIX = "aes-gcm:"
_MIN_KEY_LENGTH = 32
_NONCE_BYTES = 12


class StoreKeyError(StoreError):
    """The encryption key is missing, invalid, or not the one that a value was encrypted with."""


def is_encrypted(text: object) -> bool:
    """Return whether `text` is a ciphertext produced by `StoreCipher`."""
    return isinstance(text, str) and text.startswith(ENCRYPTED_PREFIX)


def get_key_path(location: str | Path | None) -> Path | None:
    """Return the key file of the store at `location`. For SQLite it is in a git-ignored directory next to the store."""
    if location is None:
        return None
    if "://" in str(location):
        return platformdirs.user_state_path("toolplait") / "store.key"
    path = Path(location).expanduser().resolve()
    directory = path.parent if path.parent.name == STATE_DIRECTORY else path.parent / STATE_DIRECTORY
    return directory / f"{path.name.removesuffix('.db')}.key"


class StoreCipher:
    """AES-256-GCM. The key is loaded on first use; with no `key_path` it is random and lives only in memory.

    `row_id` is authenticated along with the value, so a ciphertext cannot be moved to another run or approval.
    """

    def __init__(self, key_path: Path | None = None) -> None:
        self.key_path = key_path
        self._variable = os.environ.get(KEY_VARIABLE, "").strip() if key_path else ""
        self._source = KEY_VARIABLE if self._variable else str(key_path)
        self._algorithm: AESGCM | None = None
        self._key = ""
        # Once true, the key is never reloaded, so that no run is stored under two keys.
        self._has_encrypted = False

    def verify_key_file(self) -> None:
        """Raise `StoreKeyError` if the file no longer contains the key that this process has encrypted with."""
        if self.key_path is None or self._variable or not self._has_encrypted:
            return
        if not self.key_path.exists() or self._read_key(create=False) != self._key:
            raise StoreKeyError(
                f"The store key file {self.key_path} was deleted or replaced while this process was using it, so a "
                "new run with secrets could not be resumed after a restart. Restore the file, or let the unfinished "
                "runs end and restart the process."
            )

    def require_key(self) -> None:
        """Raise `StoreKeyError` if the key is missing or invalid, without creating the key file."""
        self._load_algorithm(create=False)

    @overload
    def encrypt_text(self, text: str, row_id: str) -> str: ...
    @overload
    def encrypt_text(self, text: None, row_id: str) -> None: ...
    def encrypt_text(self, text: str | None, row_id: str) -> str | None:
        if text is None:
            return None
        nonce = os.urandom(_NONCE_BYTES)
        ciphertext = self._load_algorithm(create=True).encrypt(nonce, text.encode(), row_id.encode())
        self._has_encrypted = True
        return ENCRYPTED_PREFIX + b64encode(nonce + ciphertext).decode()

    @overload
    def decrypt_text(self, text: str, row_id: str) -> str: ...
    @overload
    def decrypt_text(self, text: None, row_id: str) -> None: ...
    def decrypt_text(self, text: str | None, row_id: str) -> str | None:
        """Return the plaintext of `text`, or `text` itself if it is not encrypted."""
        if text is None or not text.startswith(ENCRYPTED_PREFIX):
            return text
        from cryptography.exceptions import InvalidTag

        algorithm = self._load_algorithm(create=False)
        try:
            data = b64decode(text.removeprefix(ENCRYPTED_PREFIX))
            return algorithm.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], row_id.encode()).decode()
        except InvalidTag, ValueError:
            # Read the file again next time, so that restoring it needs no restart.
            if self.key_path is not None and not self._has_encrypted:
                self._algorithm = None
            raise StoreKeyError(
                f"The store key in {self._source} does not decrypt this data: it was encrypted with another key, or "
                f"is corrupt. Restore the original key file, or set {KEY_VARIABLE} to its contents, and try again."
            ) from None

    def _load_algorithm(self, *, create: bool) -> AESGCM:
        if (algorithm := self._algorithm) is None:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            key = self._variable or self._read_key(create=create)
            if len(key) < _MIN_KEY_LENGTH:
                raise StoreKeyError(
                    f"The store key in {self._source} has {len(key)} characters, and needs at least "
                    f"{_MIN_KEY_LENGTH}. `openssl rand -hex 32` generates one."
                )
            self._key = key
            algorithm = self._algorithm = AESGCM(sha256(key.encode(errors="replace")).digest())
        return algorithm

    def _read_key(self, *, create: bool) -> str:
        if self.key_path is None:
            return os.urandom(32).hex()
        try:
            if create and not self.key_path.exists():
                _create_key_file(self.key_path)
            return self.key_path.read_text(encoding="utf-8", errors="replace").strip()
        except OSError as error:
            raise StoreKeyError(
                f"The store key file {self.key_path} cannot be used: {error.strerror}. "
                f"Restore the file, or set {KEY_VARIABLE} to the key, and try again."
            ) from None


def _create_key_file(path: Path) -> None:
    """Create `path` with mode 0600. The hard link is atomic, so concurrent processes all get the first key."""
    descriptor, temporary_path = tempfile.mkstemp(dir=create_private_directory(path.parent), suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{os.urandom(32).hex()}\n")
            file.flush()
            os.fsync(descriptor)
        with suppress(FileExistsError):
            os.link(temporary_path, path)
    finally:
        Path(temporary_path).unlink()
    # The key has to be as durable as the rows that it encrypts. Windows cannot open a directory.
    with suppress(OSError):
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)
