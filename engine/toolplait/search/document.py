"""The searchable text of one tool."""

import re

from toolplait_common.json_schema import Schema
from toolplait_common.json_schema.traversal import iter_subschemas

from toolplait.core.tool import Tool
from toolplait.search.tokenizer import STOP_WORDS, extract_terms, split_words

# A sentence that says when not to use a tool describes the purpose of other tools.
_USAGE_WARNING = re.compile(r"(\b(?:(?:do not|don't|never) (?:use|call)|not for)\b[^.\n]*)", re.IGNORECASE)


def strip_usage_warnings(description: str) -> str:
    """Return `description` without the clauses that say when not to use the tool."""
    return _USAGE_WARNING.sub("", description)


class SearchDocument:
    """The terms and texts of one tool for keyword, semantic and regex search."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.name_tokens = tuple(split_words(tool.name))
        segments = _USAGE_WARNING.split(tool.description)
        purpose = f"{tool.annotations.get('title') or ''}\n{''.join(segments[::2])}".strip()
        parameters = "\n".join(_collect_parameter_texts(tool.input_schema))
        name = extract_terms(tool.name) + [word for word in self.name_tokens if word in STOP_WORDS]
        secondary_text = "\n".join([tool.source, parameters, *segments[1::2]])
        # A query can match the full name without the source prefix.
        self.name_terms = set(name).difference(extract_terms(tool.source)) or set(name)
        # In the order of the BM25F field weights.
        self.fields = (name, extract_terms(purpose), extract_terms(secondary_text))
        self.embedding_text = f"{' '.join(self.name_tokens)}: {purpose}\n{parameters}".strip()
        self.details = f"{tool.description}\n{parameters}"


def _collect_parameter_texts(schema: Schema) -> list[str]:
    texts: list[object] = []
    for name, node in iter_subschemas(schema):
        texts += (name, node.get("description"), node.get("const"))
        if isinstance(choices := node.get("enum"), list):
            texts += choices
    return [text for text in texts if text and isinstance(text, str)]
