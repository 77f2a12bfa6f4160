"""Derive workflow, step and variable names from the tokens of tool names."""

import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile

from toolplait_workflows.parsing.scopes import RESERVED_NAMES

from toolplait.core.tool_names import to_identifier
from toolplait.search.tokenizer import split_words
from toolplait.search.tool_verbs import READ_VERBS, WRITE_VERBS, is_verb

_FILLER_TOKENS = frozenset(("all", "data", "detail", "details", "info", "information"))
READ_NOUNS = frozenset(("detail", "details", "history", "info", "information", "stats", "status", "summary"))
_QUALIFIERS = frozenset(("by", "for", "from", "in", "of", "to", "with"))
_UNCOUNTABLE_NOUNS = frozenset(("info", "news", "series", "stock", "weather"))
_PARTICIPLES = {
    "buy": "bought", "cancel": "cancelled", "commit": "committed", "make": "made", "pay": "paid", "put": "put",
    "reset": "reset", "run": "run", "sell": "sold", "send": "sent", "set": "set", "submit": "submitted",
    "transfer": "transferred", "write": "written",
}  # fmt: skip
_MAX_NAME_LENGTH = 56
_ORDINALS = ("second", "third", "fourth", "fifth")


def to_singular(name: str) -> str:
    """Return the singular form of `name`."""
    if name.endswith(("ss", "us", "is")) or name in _UNCOUNTABLE_NOUNS:
        return name
    return re.sub(r"(?<=ss|us|ch|sh)es$|(?<=x)es$|s$", "", re.sub(r"(?<=..)ies$", "y", name)) or name


def to_plural(name: str) -> str:
    """Return the plural form of `name`."""
    if to_singular(name) != name or name in _UNCOUNTABLE_NOUNS:
        return name
    return re.sub(r"(?<=[^aeiou])y$", "ie", name) + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")


class ParsedToolName:
    """A tool name parsed into a verb and a noun: `crm_get_user_details` has the verb `get` and the noun `user`."""

    def __init__(self, tool: str) -> None:
        tokens = split_words(tool) or ["call"]
        common_verbs = [token for token in tokens if token in READ_VERBS or token in WRITE_VERBS]
        # A less common verb must come first or after a source prefix. In `user_order_history`, `order` is not a verb.
        leading_tokens = tokens[:1] if tokens[-1] in _FILLER_TOKENS | READ_NOUNS else tokens[:2]
        self.verb = next(
            iter(common_verbs or [token for token in leading_tokens[: len(tokens) - 1] if is_verb(token)]), None
        )
        verb_index = tokens.index(self.verb) if self.verb else -1
        subject = (
            list(takewhile(lambda token: token not in _QUALIFIERS, tokens[verb_index + 1 :]))
            or tokens[: max(verb_index, 0)]
        )
        self.noun = "_".join([token for token in subject if token not in _FILLER_TOKENS] or subject)

    @property
    def past_participle(self) -> str | None:
        verb = self.verb
        if verb is None or verb in _PARTICIPLES:
            return verb and _PARTICIPLES[verb]
        doubled = verb + verb[-1] if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", verb) else verb
        return re.sub(r"(?<=[^aeiou])y$", "i", doubled.removesuffix("e")) + "ed"

    def inflect_noun(self, is_plural: bool) -> str:
        return to_plural(self.noun) if is_plural and self.noun else self.noun

    def suggest_step_names(self, is_write: bool, is_plural: bool) -> list[str]:
        noun = self.inflect_noun(is_plural)
        if is_write and self.past_participle:
            return [self.past_participle, f"{self.past_participle}_{noun}".rstrip("_")]
        if not noun:
            return ["found"]
        return [noun, f"{to_singular(noun)}_{'list' if self.verb == 'list' else 'details'}"]

    def build_phrase(self, is_plural: bool) -> str:
        noun = self.noun.replace("_", " ")
        is_singular = to_singular(noun) == noun
        subject = (f"each {noun}" if is_singular else f"the {noun} of each") if is_plural else f"the {noun}"
        verb = "look up" if self.verb == "lookup" else self.verb
        return f"{verb or 'get'} {subject}" if noun else verb or "call"


class NameAllocator:
    """Allocates unique names within one workflow, so that no name shadows another."""

    def __init__(self) -> None:
        self.allocated: set[str] = set()

    def allocate_name(
        self, preferred_names: Iterable[str], reserved: Iterable[str] = (*RESERVED_NAMES, "error")
    ) -> str:
        names = [to_identifier(preferred_name) for preferred_name in preferred_names if preferred_name] or ["item"]
        names += [f"{ordinal}_{names[0]}" for ordinal in _ORDINALS]
        numbered = (f"{names[0]}_{number}" for number in count(len(_ORDINALS) + 2))
        unavailable = {*reserved, *keyword.kwlist} | self.allocated
        name = next((candidate for candidate in names if candidate not in unavailable), None)
        self.allocated.add(name := name or next(candidate for candidate in numbered if candidate not in unavailable))
        return name


def generate_workflow_names(steps: Sequence[tuple[ParsedToolName, bool, bool]], hints: Iterable[str]) -> Iterator[str]:
    """Yield workflow names indefinitely, in order of preference.

    `steps` has `(tool, is_write, is_loop)` for each step.
    """
    (first, _, is_first_plural), (last, _, is_last_plural) = steps[0], steps[-1]
    subject = first.inflect_noun(is_first_plural)
    start = f"{first.verb or 'get'}_{subject}".rstrip("_")
    if writes := [(tool, is_plural) for tool, is_write, is_plural in steps if is_write]:
        actions = list(
            dict.fromkeys(f"{tool.verb or ''}_{tool.inflect_noun(is_plural)}".strip("_") for tool, is_plural in writes)
        )
        subject_suffix = (
            f"_for_{to_singular(subject)}" if subject and to_singular(subject) not in "_".join(actions) else ""
        )
        preferred_names = [
            "_and_".join(actions[:2]) + subject_suffix * (len(actions) == 1),
            "_and_".join(actions[:2]) + subject_suffix,
        ]
    else:
        nouns = [
            noun for noun in dict.fromkeys(tool.inflect_noun(is_plural) for tool, _, is_plural in steps[1:]) if noun
        ]
        nouns = [
            noun for noun in nouns if noun != subject and (noun == to_plural(noun) or to_plural(noun) not in nouns)
        ]
        preferred_names = [
            f"{start}_with_{'_and_'.join(noun_subset)}"
            for noun_subset in (nouns[-2:], nouns[-1:], nouns)
            if noun_subset
        ]
        preferred_names += [f"{start}_with_{hint}" for hint in hints if hint != subject]
    final = f"{last.verb or 'get'}_{last.inflect_noun(is_last_plural)}".rstrip("_")
    preferred_names.append(f"{start}_and_{final}" if final != start else f"{start}_in_full")
    valid_names = [
        to_identifier(preferred_name) for preferred_name in preferred_names if len(preferred_name) <= _MAX_NAME_LENGTH
    ] or [to_identifier(preferred_names[0][:_MAX_NAME_LENGTH])]
    yield from valid_names
    yield from (f"{valid_names[0]}_{number}" for number in count(2))


def format_list(items: Sequence[str], conjunction: str = "and") -> str:
    """Join `items` with commas, and with `conjunction` before the last one."""
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)
