"""Load an OpenAPI document with the files that it references, and resolve its references."""

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import urljoin

from toolplait_common.documents.loader import DocumentError, load_document
from toolplait_common.json_schema.references import ReferenceResolver

Json = dict[str, Any]
type FetchCallback = Callable[[str], Awaitable[bytes]]

# Referenced files are stored under this key of the root document, so that every reference is a pointer into one tree.
_FILES_KEY = "x-toolplait-files"
_EXTERNAL_REFERENCE = re.compile(rb"""\$ref["']?\s*:\s*["']?[^#"'\s]""")
_MAX_FILES = 5000
_MAX_REFERENCE_DEPTH = 64


class InvalidDocumentError(ValueError):
    """The OpenAPI document is invalid or cannot be loaded."""


class OpenAPIDocument:
    """A parsed Swagger 2 or OpenAPI 3 document."""

    def __init__(self, data: Any, name: str, reference_errors: dict[str, str] | None = None) -> None:
        if not isinstance(data, dict) or not (version := str(data.get("openapi") or data.get("swagger") or "")):
            raise InvalidDocumentError(
                f'{name}: this is not an OpenAPI document: it has no "openapi" or "swagger" key.'
            )
        if not version.startswith(("2", "3")):
            raise InvalidDocumentError(f"{name}: version {version[:20]} is not supported; use Swagger 2 or OpenAPI 3.")
        if not isinstance(data.get("paths") or {}, dict):
            raise InvalidDocumentError(f"{name}: paths must be a mapping, not {type(data['paths']).__name__}.")
        self.data: Json = data
        self._resolver = ReferenceResolver(data)
        self.is_swagger = version.startswith("2")
        # From OpenAPI 3.1, schemas are standard JSON Schema.
        self.uses_json_schema = not version.startswith(("2", "3.0")) and version != "3"
        self._reference_errors = reference_errors or {}

    def get_reference_target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            reason = self._reference_errors.get(reference, "an in-memory document cannot refer to files")
            raise InvalidDocumentError(f"the reference {reference} cannot be followed: {reason}")
        node = self._resolver.resolve_uri(reference)
        if node is None or node is self.data:
            raise InvalidDocumentError(f"the reference {reference} has no target")
        return node

    def resolve_references(self, node: Any) -> Json:
        """Return the object that `node` references, or `node` itself. Sibling keys of `$ref` take precedence."""
        for _ in range(_MAX_REFERENCE_DEPTH):
            if not isinstance(node, dict):
                return {}
            if not isinstance(node.get("$ref"), str):
                return node
            target = self.get_reference_target(node["$ref"])
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            node = target | siblings if isinstance(target, dict) else target
        raise InvalidDocumentError("the `$ref` chain is circular")


async def load_openapi_document(url: str, name: str, fetch: FetchCallback) -> OpenAPIDocument:
    """Load the document at `url` and its referenced files.

    `fetch` raises `InvalidDocumentError` for a missing or forbidden file.
    """
    content = await fetch(url)
    root = _parse_content(content, name)
    if not isinstance(root, dict) or not _EXTERNAL_REFERENCE.search(content):
        return OpenAPIDocument(root, name)
    files: Json = {}
    pointers = {url: "#"}
    failures: dict[str, str] = {}
    reference_errors: dict[str, str] = {}
    queue = [(url, root)]
    for base, tree in queue:
        for node in _iter_references(tree):
            relative, _, fragment = node["$ref"].partition("#")
            file = urljoin(base, relative) if relative else base
            if file not in pointers and file not in failures:
                try:
                    if len(files) >= _MAX_FILES:
                        raise InvalidDocumentError(f"a document may reference at most {_MAX_FILES:,} files")
                    data = _parse_content(await fetch(file), relative)
                except InvalidDocumentError as error:
                    failures[file] = str(error).rstrip(".")
                else:
                    # The last pointer segment becomes the name of a schema that fills an entire file.
                    stem = re.sub(r"\W", "_", relative.rpartition("/")[2].partition(".")[0])
                    pointers[file] = f"#/{_FILES_KEY}/{len(files)}/{stem}"
                    files[str(len(files))] = {stem: data}
                    queue.append((file, data))
            if file in pointers:
                node["$ref"] = pointers[file] + fragment
            else:
                reference_errors[node["$ref"]] = failures[file]
    return OpenAPIDocument(root | {_FILES_KEY: files}, name, reference_errors)


def _parse_content(content: bytes, name: str) -> Any:
    if content[:100].lstrip().startswith(b"<"):
        raise InvalidDocumentError(
            f"{name}: this is a web page. Set spec to the JSON or YAML document, which is often at /openapi.json."
        )
    try:
        # Allow duplicate keys: published documents contain them, and users cannot fix those documents.
        return load_document(content, name, on_duplicate=lambda _: None).data
    except DocumentError as error:
        raise InvalidDocumentError(str(error)) from None


def _iter_references(tree: Any) -> Iterator[Json]:
    stack, visited = [tree], set()
    while stack:
        node = stack.pop()
        # A YAML alias can make one object appear at several locations.
        if isinstance(node, dict | list) and id(node) not in visited:
            visited.add(id(node))
            stack += node.values() if isinstance(node, dict) else node
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                yield node
