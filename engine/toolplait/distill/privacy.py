"""Distinguish settings from personal data. The format of a value can show that it is data, but not that it is not."""

import re
from collections.abc import Iterable
from typing import Any

from toolplait.distill.value_specificity import (
    IDENTIFIER_TOKENS,
    ValueSpecificity,
    get_specificity,
    has_field_name_format,
)
from toolplait.search.tokenizer import STOP_WORDS, split_words

# The number of agreeing runs, values or callers that rules out a coincidence.
MIN_EVIDENCE_COUNT = 3
_SETTING = re.compile(r"(?:-?[a-z][a-z_-]{0,23}|[A-Z][A-Z_]{0,23}|\*)?")
_GENERIC_TEXT = re.compile(r"(?:(?:^|(?<=[.!?:] ))[A-Z](?=[a-z]*[ :])|[a-z ,.!?:;'#()_/=-])*")
_PERSONAL_TOKENS = (IDENTIFIER_TOKENS - {"code", "ref"}) | frozenset(
    """
    account address age amount assignee author balance birth card city client company contact credential customer
    dob email employee from giver handle host member organization org owner passphrase password patient person phone
    pin postcode price recipient reviewer salary secret sender street surname taker tenant to token user username who
    zip diagnosis firstname fullname gender iban lastname nickname pass session signature ssn userid
    """.split()  # noqa: SIM905
)
_CREDENTIAL = re.compile(
    r"(?:^|_)(?:auth|authorization|bearer|cookie|credentials?|cv[cv]|jwt|t?otp|pass(?:code|phrase|wd|word)|pin|pwd"
    r"|secret|(?:access|api|auth|private|secret)_?(?:key|token))$"
)
# Words that tools use for options, states, fields and labels. They are not personal data.
_COMMON_TOKENS = (
    STOP_WORDS
    | IDENTIFIER_TOKENS
    | frozenset(
        """
    active all any archived asc ascending auto basic brief celsius closed compact complete completed created csv daily
    date day default deleted desc descending detailed disabled done draft enabled fahrenheit failed false full high
    hour html imperial inactive json latest long low main markdown master medium merged metric month monthly new newest
    none normal off oldest open pdf pending plain priority private processing progress public published queued raw read
    ready recent relevance running score short standard started summary text time title true unread updated utc waiting
    week weekly xml yaml year your
    account arrival assignee author away base billing branch buyer child commit current customer departure destination
    end file first hash head home inbound issue item job last left max member min next old order origin outbound owner
    parent path previous primary recipient reference request response reviewer revision right secondary seller sender
    shipping source start target task ticket url user version work
    """.split()  # noqa: SIM905
    )
)
_SIZE_TOKENS = frozenset("count depth k limit lines max n offset page pages per results size skip timeout top".split())  # noqa: SIM905
# Words that are common in field names. As values, some of them would be personal data.
FIELD_TOKENS = (_COMMON_TOKENS | _PERSONAL_TOKENS | _SIZE_TOKENS) - {"don", "max", "may", "will"} | frozenset(
    """
    access action activity agent album alert alias answer api app application approver article artifact artist asset
    attachment attendee attribute batch block board body booking bucket build bundle calendar campaign candidate cart
    case catalog category change channel charge chat check children chunk class cluster collection column comment
    component config connection container content context continuation conversation coordinate cost country coupon
    course creator currency cursor data database dataset deal delivery department dependency deployment description
    detail device directory discount doc document domain done edge element endpoint entity entry environment error
    etag event export external feature feed field filename finished flag flight folder follower form found group guid
    history hit hotel href identifier image incident index info instance inventory invoice iso label language lat
    latitude lead leg length level line link list listing lng location log lon longitude manager match media meeting
    merchant message meta metadata method milestone mode model movie namespace node note notification num object offer
    oid operation option output package pagination paging part participant passenger payload payment people phase
    photo pipeline place plan player playlist pod policy position post product profile project property provider pull
    purchase quantity query question queue quote rate reason receipt record refund region relation release repo report
    reporter repository reservation resource result review role room route row rule run schedule schema section
    segment self seat server service setting sheet shipment site slot space sprint stage state status step stock store
    subject subscription supplier symbol system tab table tag team template term thread ticker timestamp timezone
    topic total trace track tracking transaction transfer trip ts type uid unit upload uri value variant vendor venue
    video warehouse web workflow workspace zone
    """.split()  # noqa: SIM905
)


def has_only_common_tokens(text: str, extra_names: Iterable[str] = ()) -> bool:
    """Return whether `text` has only words that are in `_COMMON_TOKENS` or in `extra_names`."""
    return not set(split_words(text)).difference(_COMMON_TOKENS, *map(split_words, extra_names))


def is_public_value(name: str, value: Any) -> bool:
    """Return whether `value` of the argument `name` is known not to be personal data, for any caller count."""
    if isinstance(value, dict):
        return all(has_only_common_tokens(key) and is_public_value(key, child) for key, child in value.items())
    if isinstance(value, list):
        return all(is_public_value(name, child) for child in value)
    if type(value) in (int, float):
        return is_setting_value(name, value) and (value in (0, 1) or not _SIZE_TOKENS.isdisjoint(split_words(name)))
    return is_setting_value(name, value) and (not isinstance(value, str) or has_only_common_tokens(value))


def is_credential_name(name: str) -> bool:
    """Return whether the argument name `name` indicates a credential."""
    return _CREDENTIAL.search("_".join(split_words(name))) is not None


def is_setting_value(name: str, value: Any) -> bool:
    """Return whether `value` of the argument `name` appears to be an option rather than personal data."""
    if isinstance(value, dict):
        return all(has_field_name_format(key) and is_setting_value(key, child) for key, child in value.items())
    if isinstance(value, list):
        return all(is_setting_value(name, child) for child in value)
    if value is None or isinstance(value, bool):
        return True
    if is_credential_name(name):
        return False
    if any(word in _PERSONAL_TOKENS or word.removesuffix("s") in _PERSONAL_TOKENS for word in split_words(name)[-1:]):
        return False
    if isinstance(value, str):
        return _SETTING.fullmatch(value) is not None or (" " in value and is_generic_text(value))
    return bool(abs(value) <= 1000)


def is_distinctive_value(name: str, value: Any) -> bool:
    """Return whether one occurrence of `value` in a result and then in the argument `name` shows a data dependency."""
    specificity = get_specificity(value)
    return specificity is ValueSpecificity.UNIQUE or (
        specificity is ValueSpecificity.WORD and not is_setting_value(name, value)
    )


def is_generic_text(text: str) -> bool:
    """Return whether `text` is short prose without names, numbers or URLs."""
    return len(text) <= 200 and _GENERIC_TEXT.fullmatch(text) is not None and not re.search(r"\w\.\w{2,}/|^/\w", text)
