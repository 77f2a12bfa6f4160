import shutil

import pytest

from tests.support.paths import ROOT


@pytest.fixture
def starter_project(tmp_path):
    """Return the path of a copy of the starter project."""
    return shutil.copytree(ROOT / "engine/toolplait/starter", tmp_path / "app")
