import sys

import pytest
from toolplait import ConfigError, Engine

from tests.search.catalogs import create_tool, get_tool_names


@pytest.fixture(autouse=True)
def hide_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


@pytest.mark.parametrize(
    ("python_version", "expected_message"),
    [
        ((3, 14), r"needs \w+\. Install toolplait with its extra.*\.\[hybrid\]"),
        ((3, 15), r"onnxruntime, which has no build for Python 3\.15.*search: keyword.*Python 3\.14"),
    ],
)
def test_hybrid_search_without_onnxruntime_names_the_cause_and_the_fix(python_version, expected_message):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConfigError, match=expected_message):
        patch.setattr(sys, "version_info", python_version)
        Engine(search="hybrid")


async def test_the_default_search_works_without_onnxruntime():
    async with Engine(create_tool("get_forecast", "Weather for a city.")) as engine:
        assert get_tool_names(await engine.search("weather")) == ["get_forecast"]
