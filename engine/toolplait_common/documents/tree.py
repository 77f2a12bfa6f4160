"""Build a document tree with source locations, enforcing size and nesting limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

# The base size of each value, so that aliases of empty values also count toward the limit.
_VALUE_SIZE = 4


class DocumentError(ValueError):
    """A malformed or oversized document. Its message is `FILE:LINE:COL: reason`."""

    def __init__(self, name: str, line: int, column: int, reason: str, rule: str = "syntax") -> None:
        super().__init__(f"{name}:{line}:{column}: {reason}")
        self.line = line
        self.column = column
        self.reason = reason
        self.rule = rule


@dataclass(slots=True)
class DocumentNode:
    """A value and its source location. Lines and columns are 1-based."""

    data: Any
    line: int
    column: int
    # A scalar's quote or block indicator, "{" or "[" for a flow collection, and otherwise empty.
    style: str = ""
    # The source text of a scalar, which is its name when it is used as a key.
    text: str = ""
    children: dict[str, DocumentNode] | list[DocumentNode] | None = None
    key: DocumentNode | None = None
    size: int = _VALUE_SIZE
    height: int = 0
    # Whether a scalar's source is inside { } or [ ], even if an alias or a merge copied it elsewhere.
    in_brackets: bool = False


@dataclass(frozen=True, slots=True)
class DocumentLimits:
    """The maximum nesting depth and alias-expanded size of a document."""

    max_nesting: int
    max_expanded_size: int


class TreeBuilder:
    """Builds a tree from parser events in source order, without recursion."""

    def __init__(self, name: str, limits: DocumentLimits, on_duplicate: Callable[[DocumentError], None] | None) -> None:
        self.root = DocumentNode(None, 1, 1)
        self.name = name
        self.expects_key = False
        self._limits = limits
        self._on_duplicate = on_duplicate
        # The innermost open collection, its pending key, and its `<<` merge value.
        self._parent: DocumentNode | None = None
        self._key: DocumentNode | None = None
        self._merge_value: DocumentNode | None = None
        # The same state for each enclosing collection, with the total size when its child was opened.
        self._parent_stack: list[tuple[DocumentNode | None, DocumentNode | None, DocumentNode | None, int]] = []
        self._size = 0

    def build_error(self, node: DocumentNode, reason: str, rule: str = "syntax") -> DocumentError:
        return DocumentError(self.name, node.line, node.column, reason, rule)

    def add_scalar(self, node: DocumentNode) -> None:
        if not node.text.isascii():
            try:
                # An escaped character outside the Basic Multilingual Plane arrives as a surrogate pair.
                node.text = node.text.encode("utf-16", "surrogatepass").decode("utf-16")
            except UnicodeDecodeError:
                raise self.build_error(
                    node, "an escape here is an unpaired surrogate; write the character itself"
                ) from None
            node.data = node.text
        node.size += len(node.text)
        self._size += node.size
        if self._size > self._limits.max_expanded_size:
            raise self._build_size_error(node)
        if self.expects_key:
            self._key, self.expects_key = node, False
        else:
            node.in_brackets = self._parent is not None and self._parent.style != ""
            self._attach_node(node)

    def add_alias(self, target: DocumentNode) -> None:
        self._check_limits(target)
        self._attach_node(replace(target))

    def open_collection(self, node: DocumentNode) -> None:
        self.expects_key = type(node.data) is dict
        node.children, node.height = ({} if self.expects_key else []), 1
        self._check_limits(node)
        self._parent_stack.append((self._parent, self._key, self._merge_value, self._size))
        self._parent, self._key, self._merge_value = node, None, None

    def close_collection(self) -> DocumentNode:
        node, merged = self._parent, self._merge_value
        assert node is not None
        self._parent, self._key, self._merge_value, size_before = self._parent_stack.pop()
        node.size += self._size - size_before
        if merged is not None:
            self._apply_merge(node, merged)
        self._attach_node(node)
        return node

    def _check_limits(self, node: DocumentNode) -> None:
        self._size += node.size
        if self._size > self._limits.max_expanded_size:
            raise self._build_size_error(node)
        if len(self._parent_stack) + node.height > self._limits.max_nesting:
            raise self.build_error(node, f"this is nested more than {self._limits.max_nesting} levels deep", "limit")

    def _build_size_error(self, node: DocumentNode) -> DocumentError:
        reason = f"with its aliases expanded, the file is over the limit of {self._limits.max_expanded_size:,} bytes"
        return self.build_error(node, reason, "limit")

    def _attach_node(self, node: DocumentNode) -> None:
        parent, key = self._parent, self._key
        self._key, self.expects_key = None, key is not None
        if parent is None:
            self.root = node
            return
        if node.height >= parent.height:
            parent.height = node.height + 1
        if key is not None:
            self._set_entry(parent, key, node)
        elif isinstance(parent.children, list):
            parent.children.append(node)
            parent.data.append(node.data)
        elif node.children is None:
            self._key = node
        elif node.style == "{" and parent.style == "{":
            raise self.build_error(parent, "YAML reads {{ as a mapping inside a mapping; quote the string", "template")
        else:
            raise self.build_error(node, "a key must be a string, not a list or a mapping")

    def _set_entry(self, parent: DocumentNode, key: DocumentNode, node: DocumentNode) -> None:
        assert isinstance(parent.children, dict)
        node.key = key
        merging = key.text == "<<" and not key.style
        first = self._merge_value if merging else parent.children.get(key.text)
        if first is not None and first.key is not None:
            reason = f'duplicate key "{key.text[:80]}"; it is first defined on line {first.key.line}'
            error = self.build_error(key, reason, "duplicate-key")
            if self._on_duplicate is None:
                raise error
            self._on_duplicate(error)
        elif merging:
            self._merge_value = node
        else:
            parent.children[key.text] = node
            parent.data[key.text] = node.data

    def _apply_merge(self, node: DocumentNode, merge: DocumentNode) -> None:
        """Insert the merged keys at the position of `<<`, because step order is significant."""
        assert isinstance(node.children, dict) and merge.key is not None
        merge_position = (merge.key.line, merge.key.column)
        merged = {
            name: local_child
            for name, local_child in node.children.items()
            if local_child.key and (local_child.key.line, local_child.key.column) < merge_position
        }
        for source in merge.children if isinstance(merge.children, list) else [merge]:
            if not isinstance(source.children, dict):
                raise self.build_error(merge.key, "<< merges a mapping, or a list of mappings")
            for name, child in source.children.items():
                merged.setdefault(name, child)
        node.children = merged | node.children
        node.data = {name: child.data for name, child in node.children.items()}
