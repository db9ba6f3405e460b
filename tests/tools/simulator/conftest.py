import pytest

from tests.tools.simulator.runs import Runs


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)
