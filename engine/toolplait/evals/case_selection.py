"""Selection of eval cases by id."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from toolplait_common.suggestions import format_suggestion

from toolplait.core.errors import ConfigError
from toolplait.evals.suite import EvalSuite, SuiteEntry


def select_cases(suite: EvalSuite, patterns: Sequence[str]) -> list[SuiteEntry]:
    """Return the entries of `suite` whose id matches a substring or glob in `patterns`, or all entries if `patterns` is
    empty.
    """
    if not suite.entries:
        raise ConfigError(
            "There are no eval cases. Specify an eval file, as an argument or under `evals:` in the config."
        )

    def is_pattern_match(entry: SuiteEntry, pattern: str) -> bool:
        return pattern.lower() in entry.id.lower() or fnmatchcase(entry.id, pattern)

    for pattern in patterns:
        if not any(is_pattern_match(entry, pattern) for entry in suite.entries):
            names = [name for entry in suite.entries for name in (entry.id, *entry.id.split("/", 1))]
            suggestion = format_suggestion(pattern, names) or "."
            raise ConfigError(f'-k: no case has "{pattern}" in its family or name{suggestion}')
    return [
        entry
        for entry in suite.entries
        if not patterns or any(is_pattern_match(entry, pattern) for pattern in patterns)
    ]
