"""Parse durations: `20s`, `1.5 min`, `1h30m`, or a number of seconds."""

import math
import re

_UNITS = {
    name: seconds
    for names, seconds in [
        ("ms millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
        ("w week weeks", 604800.0),
    ]
    for name in names.split()
}
_COMPONENT = re.compile(r"(\d+(?:\.\d+)?|\.\d+) ?([a-z]*) ?")
# An uppercase M is ambiguous between months and minutes.
_AMBIGUOUS_UNIT = re.compile(r"(?<![A-Za-z])M(?![A-Za-z])")


def parse_duration(value: object) -> float:
    """Return the seconds in `value`, or raise a `ValueError` that shows the accepted forms."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return float(value)
    if isinstance(value, str) and len(value) < 100 and not _AMBIGUOUS_UNIT.search(value):
        text = value.strip().lower()
        components = _COMPONENT.findall(text)
        if components and not _COMPONENT.sub("", text):
            if len(components) == 1 and not components[0][1]:
                return float(components[0][0])
            if all(unit in _UNITS for _, unit in components):
                return sum(float(number) * _UNITS[unit] for number, unit in components)
    raise ValueError(f"{value!r} is not a duration; write it like 500ms, 20s, 5m or 1h30m")
