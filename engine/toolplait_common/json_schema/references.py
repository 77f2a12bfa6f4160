"""Reference resolution within one document. Remote references are never fetched.

`referencing` is imported on first use, because most schemas have no reference.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urljoin

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.keywords import REFERENCE_KEYWORDS, list_subschemas

if TYPE_CHECKING:
    from referencing import Registry, Specification

# `referencing` raises these, besides `Unresolvable`, for a malformed schema.
_MALFORMED_SCHEMA_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


class ReferenceResolver:
    """Resolves JSON Pointers, anchors and `$id` URIs within `root`, which must not be mutated afterwards.

    An unresolvable reference resolves to None; the caller or the validator must report the error.
    """

    def __init__(self, root: Any) -> None:
        self._root = root
        self._id_keyword = "id" if isinstance(root, dict) and "draft-04" in str(root.get("$schema")) else "$id"
        self._root_uri = _get_resource_id(root, self._id_keyword) or ""
        self._targets: dict[tuple[str, str], Any] = {}

    def resolve_uri(self, reference: str, base_uri: str | None = None) -> Any:
        """Return the target of `reference`, relative to `base_uri`, which defaults to the root schema's base URI."""
        key = (self._root_uri if base_uri is None else base_uri, reference)
        if key not in self._targets:
            self._targets[key] = self._look_up_target(*key)
        return self._targets[key]

    def resolve_reference(self, subschema: Schema, keyword: str = "$ref") -> Any:
        """Return the target of `subschema[keyword]`, relative to the `$id` that encloses `subschema` in the root."""
        if not isinstance(reference := subschema.get(keyword), str):
            return None
        return self.resolve_uri(reference, None if subschema is self._root else self._base_uris.get(id(subschema)))

    def list_targets(self, subschema: Schema) -> list[Schema]:
        """Return the object schemas that `subschema` refers to with `$ref` or `$dynamicRef`."""
        targets = (self.resolve_reference(subschema, keyword) for keyword in REFERENCE_KEYWORDS if keyword in subschema)
        return [target for target in targets if isinstance(target, dict)]

    def _look_up_target(self, base_uri: str, reference: str) -> Any:
        from referencing.exceptions import Unresolvable

        with suppress(Unresolvable, *_MALFORMED_SCHEMA_ERRORS):
            if base_uri == self._root_uri and is_local_pointer(reference):
                return self._registry.resolver().lookup(reference).contents
            return self._crawled_registry.resolver(base_uri).lookup(reference).contents
        return None

    @cached_property
    def _registry(self) -> Registry[Any]:
        from referencing import Registry

        resource = _build_specification(self._id_keyword).create_resource(self._root)
        registry: Registry[Any] = Registry().with_resource("", resource)
        return registry

    @cached_property
    def _crawled_registry(self) -> Registry[Any]:
        return self._registry.crawl()

    @cached_property
    def _base_uris(self) -> dict[int, str]:
        """The base URI of each subschema, by object identity."""
        base_uris: dict[int, str] = {}
        pending = [(self._root, "")]
        while pending:
            subschema, base_uri = pending.pop()
            if id(subschema) in base_uris:
                continue
            if self._id_keyword in subschema and (resource_id := _get_resource_id(subschema, self._id_keyword)):
                with suppress(ValueError):
                    base_uri = urljoin(base_uri, resource_id)
            base_uris[id(subschema)] = base_uri
            pending += [(child, base_uri) for child in list_subschemas(subschema)]
        return base_uris


def is_local_pointer(reference: str) -> bool:
    """Return whether `reference` is only a JSON Pointer fragment, with no URI or anchor."""
    return reference == "#" or reference.startswith("#/")


def format_pointer(path: Iterable[str | int]) -> str:
    """Return the URI fragment for the keys and indexes in `path`, escaped and percent-encoded."""
    segments = (str(key).replace("~", "~0").replace("/", "~1") for key in path)
    return "#" + "".join(f"/{quote(segment, safe='$:@')}" for segment in segments)


def _get_resource_id(schema: Any, id_keyword: str) -> str | None:
    value = schema.get(id_keyword) if isinstance(schema, dict) else None
    return value.rstrip("#") if isinstance(value, str) and not value.startswith("#") else None


@cache
def _build_specification(id_keyword: str) -> Specification[Any]:
    """Build a `referencing` specification for the union of all JSON Schema drafts, because servers mix drafts."""
    from referencing import Anchor, Specification

    # mypy does not see the constructors that `referencing` generates.
    def iterate_anchors(specification: Specification[Any], schema: Any) -> Iterator[Anchor[Any]]:
        names = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if isinstance(fragment := schema.get(id_keyword), str) and fragment.startswith("#"):
            names.append(fragment[1:])
        resource = specification.create_resource(schema)
        return (Anchor(name, resource) for name in names if isinstance(name, str))  # type: ignore[call-arg]

    return Specification(  # type: ignore[call-arg]
        name="mixed-drafts",
        id_of=lambda schema: _get_resource_id(schema, id_keyword),
        subresources_of=list_subschemas,
        anchors_in=iterate_anchors,
        # `ReferenceResolver` tracks base URIs itself.
        maybe_in_subresource=lambda segments, resolver, subresource: resolver,
    )
