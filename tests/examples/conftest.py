import shutil

import pytest

from tests.support.paths import ROOT


@pytest.fixture(scope="module")
def support_project(tmp_path_factory):
    """Return the path of a copy of the support example, without a database."""
    target = tmp_path_factory.mktemp("examples") / "support"
    return shutil.copytree(ROOT / "examples/support", target, ignore=shutil.ignore_patterns(".toolplait"))
