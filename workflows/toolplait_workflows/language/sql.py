"""Functions that quote SQL literals and identifiers."""

from typing import Any

from toolplait_workflows.language.decoded import restore_source_text
from toolplait_workflows.language.function_registry import function
from toolplait_workflows.language.resource_limits import (
    ExpressionError,
    check_value_size,
    describe_type,
    iterate_metered_items,
    require_finite_number,
)

_DIALECTS = ("standard", "mysql")


@function
def sql_quote(value: Any, dialect: str = "standard") -> str:
    """Return a SQL literal: a single-quoted string, a number, TRUE, FALSE, NULL, or a parenthesized list for IN."""
    _check_dialect(dialect)
    if not isinstance(value, list):
        return _format_literal(value, dialect)
    if not value:
        raise ExpressionError("sql_quote() got an empty list, which SQL has no literal for; test its length first")
    return f"({', '.join(_format_literal(item, dialect) for item in iterate_metered_items(check_value_size(value)))})"


@function
def sql_identifier(name: str, dialect: str = "standard") -> str:
    """Quote one table or column `name` with double quotes, or with backticks for the `mysql` dialect."""
    _check_dialect(dialect)
    if not str.__len__(name) or "\0" in name:
        raise ExpressionError("sql_identifier() needs a name that is not empty and has no NUL character")
    delimiter = "`" if dialect == "mysql" else '"'
    return delimiter + name.replace(delimiter, delimiter * 2) + delimiter


def _check_dialect(dialect: str) -> None:
    if dialect not in _DIALECTS:
        raise ExpressionError(f'dialect must be "standard" or "mysql", not {str(dialect)[:40]!r}')


def _format_literal(value: Any, dialect: str) -> str:
    value = restore_source_text(value)
    if value is None:
        return "NULL"
    if type(value) is bool:
        return "TRUE" if value else "FALSE"
    if type(value) in (int, float):
        number = repr(require_finite_number(value))
        # After a minus sign, a second one would start a comment.
        return f"({number})" if number.startswith("-") else number
    if type(value) is not str:
        raise ExpressionError(f"sql_quote() has no literal for {describe_type(value)}; convert it with to_json()")
    if "\0" in value:
        raise ExpressionError("sql_quote() got a string with a NUL character, which a SQL literal cannot contain")
    escaped = value.replace("\\", "\\\\") if dialect == "mysql" else value
    return "'" + escaped.replace("'", "''") + "'"
