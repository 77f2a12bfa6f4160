import sys

import pytest

from tests.serving.server_harness import ShopProject


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    monkeypatch.delenv("TOOLPLAIT_TOKEN", raising=False)
    monkeypatch.delenv("TOOLPLAIT_OPERATOR_TOKEN", raising=False)
    # Loading a config adds its directory to `sys.path`.
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("tools", None)


@pytest.fixture
def shop(tmp_path):
    return ShopProject.from_template(tmp_path)


@pytest.fixture
def code_shop(tmp_path):
    return ShopProject.from_template(tmp_path, code=True)
