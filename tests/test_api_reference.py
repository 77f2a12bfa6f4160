"""The API reference matches the docstrings, and `Engine` has no undocumented member."""

import re

from toolplait import Engine

from docs.generate_api import OUTPUT_PATH, build_reference


def test_reference_is_up_to_date():
    assert OUTPUT_PATH.read_text(encoding="utf-8") == build_reference(), "Run `make api-docs`."


def test_engine_exposes_only_documented_members():
    documented = set(re.findall(r"^### `Engine\.(\w+)`", OUTPUT_PATH.read_text(encoding="utf-8"), re.MULTILINE))
    assert {name for name in dir(Engine()) if not name.startswith("_")} == documented
