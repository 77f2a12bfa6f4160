"""The verbs used in tool names."""

from toolplait.core.tool import Tool
from toolplait.search.tokenizer import split_words


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


READ_VERBS = _parse_word_set(
    """
    analyse analyze calculate check compare compute count describe estimate explain fetch find geocode get inspect list
    lookup preview read recommend retrieve search show suggest summarise summarize validate view
    """
)
WRITE_VERBS = _parse_word_set(
    """
    add append apply approve archive assign attach book buy cancel charge clear close commit copy create delete deploy
    disable dismiss drop edit enable execute fork import insert install invite kill lock mark merge modify move patch
    pay post publish purge push put refund register reject remove rename reopen replace reply reset restart restore
    revoke run save sell send set start stop submit subscribe sync terminate transfer unlock unsubscribe update upload
    upsert write
    """
)
_OTHER_VERBS = _parse_word_set(
    """
    accept acknowledge activate adjust aggregate annotate answer ask assert audit authenticate authorize backup block
    browse build call capture change checkout choose classify clean click clone collect comment compile complete compose
    compress configure confirm connect convert crawl credit crop customize deactivate debit decline decode decrypt
    decrease deliver deposit detach detect diff disconnect discover dispatch download draft drag draw echo email
    emulate encode encrypt end enqueue ensure enter escalate evaluate expand expect explore export extract fill filter
    finish flag flush follow forecast format forward generate give go grant group handle hash hide highlight hover
    identify increase increment index init initialize interact invoke issue join label launch leave link load locate log
    login logout look make manage map match measure migrate monitor mute navigate normalize notify open optimize order
    parse pause perform pick pin ping place plan play poll populate predict prepare press print process promote protect
    provision prune pull
    query queue rank rate rebase rebuild receive record redeem refresh release reload remind render renew
    repair report reprioritize request rerun research reschedule reserve resize resolve respond resume retry return
    reverse revert review roll rollback rotate route scale scan schedule score scrape scroll select settle share ship
    sign simulate sleep sort split stage star store suspend switch tag take test toggle trace track train transcribe
    transform transition translate triage trigger trim turn type undo use verify void vote wait watch withdraw
    """
)
VERBS = READ_VERBS | WRITE_VERBS | _OTHER_VERBS
# Names that differ only by these mean the same to a model.
SYNONYMS = {
    **dict.fromkeys(("fetch", "retrieve", "read", "show", "view", "lookup"), "get"),
    **dict.fromkeys(("find", "query"), "search"),
    **dict.fromkeys(("add", "make", "new", "insert"), "create"),
    **dict.fromkeys(("edit", "modify", "change", "patch"), "update"),
    "remove": "delete",
}
_CONJUNCTIONS = _parse_word_set("and or then")


def tokenize_tool_name(tool: Tool) -> list[str]:
    """Return the tokens of the name of `tool`, without its source prefix."""
    tokens, prefix = split_words(tool.name), split_words(tool.source)
    return tokens[len(prefix) :] or tokens if tokens[: len(prefix)] == prefix and not VERBS & {*prefix} else tokens


def is_verb(token: str) -> bool:
    """Return whether `token` is a known verb, optionally prefixed with "un" or "re"."""
    return token in VERBS or token.removeprefix("un") in VERBS or token.removeprefix("re") in VERBS


def find_first_verb(tokens: list[str]) -> str | None:
    """Return the first verb in `tokens`, or None."""
    return next(filter(is_verb, tokens), None)


def is_read_name(tokens: list[str]) -> bool:
    """Return whether `tokens` name a read: `get_commit`, but not `get_or_create_user`, since a read may be retried."""
    verb = find_first_verb(tokens)
    if verb not in READ_VERBS or _CONJUNCTIONS.intersection(tokens):
        return False
    checks_in_or_out = verb == "check" and not {"in", "out", "off"}.isdisjoint(tokens)
    # As in `shopping_list_clear`.
    is_noun = verb != tokens[0] and tokens[-1] in WRITE_VERBS
    return not (checks_in_or_out or is_noun)
