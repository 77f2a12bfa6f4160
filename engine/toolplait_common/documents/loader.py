"""Load a YAML or JSON file as JSON values with source locations."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from toolplait_common.documents import json_reader
from toolplait_common.documents.tree import DocumentError as DocumentError
from toolplait_common.documents.tree import DocumentLimits, DocumentNode, TreeBuilder

MIB = 1024 * 1024
_DEFAULT_MAX_SIZE = 64 * MIB
_CHUNK_SIZE = 64 * 1024


class ParsedDocument:
    """A parsed file. An alias and its anchor share one object in `data`, so copy a value before mutating it."""

    def __init__(self, name: str, data: Any, build_tree: Callable[[], DocumentNode]) -> None:
        self.name = name
        self.data = data
        self._build_tree = build_tree

    @cached_property
    def root(self) -> DocumentNode:
        return self._build_tree()

    def format_location(self, path: Sequence[str | int]) -> str:
        """Return `FILE:LINE:COL` of the key or item at `path`, or of its nearest existing ancestor."""
        node = self.root
        for segment in path:
            if isinstance(node.children, dict) and str(segment) in node.children:
                node = node.children[str(segment)]
            elif isinstance(node.children, list) and isinstance(segment, int) and 0 <= segment < len(node.children):
                node = node.children[segment]
            else:
                break
        node = node.key or node
        return f"{self.name}:{node.line}:{node.column}"


def read_content(path: Path, max_size: int = _DEFAULT_MAX_SIZE) -> bytes:
    """Read `path`, stopping once `max_size` is exceeded so that `load_document` can reject the content.

    Raise `OSError` if `path` cannot be read.
    """
    with path.open("rb") as file:
        # A single large read would allocate the requested size even for a small file.
        return b"".join(islice(iter(partial(file.read, _CHUNK_SIZE), b""), max_size // _CHUNK_SIZE + 1))


def load_document(
    content: bytes | str,
    name: str,
    *,
    max_size: int = _DEFAULT_MAX_SIZE,
    max_nesting: int = 128,
    max_expanded_size: int = 128 * MIB,
    on_duplicate: Callable[[DocumentError], None] | None = None,
) -> ParsedDocument:
    """Parse YAML 1.2, or JSON with optional comments. The data of an empty file is None.

    Args:
        name: The file name for messages. A `.json` or `.jsonc` file is parsed as JSON only.
        on_duplicate: Receives the error for each duplicate key, which is then ignored instead of raised.

    Raises:
        DocumentError: If `content` is malformed or exceeds a limit.
    """
    text = decode_text(content, name, max_size)

    def create_builder() -> TreeBuilder:
        return TreeBuilder(name, DocumentLimits(max_nesting, max_expanded_size), on_duplicate)

    if name.lower().endswith((".json", ".jsonc")):
        try:
            return _load_json(text, name, max_nesting, create_builder)
        except json.JSONDecodeError as error:
            raise json_reader.convert_decode_error(error, name) from None
    if text.lstrip().startswith(("{", "[")):
        with suppress(json.JSONDecodeError):
            return _load_json(text, name, max_nesting, create_builder)
    return _load_yaml(text, name, create_builder)


def decode_text(content: bytes | str, name: str, max_size: int) -> str:
    """Decode `content` as UTF-8, removing the byte order mark and normalizing line endings."""
    if len(content) > max_size:
        raise DocumentError(name, 1, 1, f"the file is over the limit of {max_size:,} bytes", "limit")
    try:
        text = content.decode("utf-8-sig") if isinstance(content, bytes) else content.removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DocumentError(name, line, 1, "the file is not UTF-8; save it with that encoding", "encoding") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _load_json(text: str, name: str, max_nesting: int, create_builder: Callable[[], TreeBuilder]) -> ParsedDocument:
    """Parse JSON, computing locations lazily because they dominate the cost for a large API description."""

    def build_tree() -> DocumentNode:
        return json_reader.build_tree(text, create_builder())

    with suppress(json.JSONDecodeError, json_reader.LocationRequiredError):
        return ParsedDocument(name, json_reader.parse_json_without_locations(text, max_nesting), build_tree)
    text = json_reader.strip_json_extensions(text)
    if text.strip():
        with suppress(json_reader.LocationRequiredError):
            return ParsedDocument(name, json_reader.parse_json_without_locations(text, max_nesting), build_tree)
        json_reader.check_syntax(text)
    root = build_tree()
    return ParsedDocument(name, root.data, lambda: root)


def _load_yaml(text: str, name: str, create_builder: Callable[[], TreeBuilder]) -> ParsedDocument:
    from toolplait_common.documents.yaml_reader import read_yaml

    root = DocumentNode(None, 1, 1)
    for document_root in read_yaml(text, create_builder):
        if root.data is None:
            root = document_root
        elif document_root.data is not None:
            raise DocumentError(
                name, document_root.line, document_root.column, "a second document starts here; a file holds only one"
            )
    return ParsedDocument(name, root.data, lambda: root)
