import pytest

from sluice.kube.cached_client import Backpressure


@pytest.mark.parametrize(
    ("writes", "lasting", "since", "high"),
    [
        (1, 60, 0, False),
        (1000, 0.1, 0, False),  # one gang, soon let go
        (6, 2, 0, True),
        (64, 60, 0.5, True),
        (64, 60, 2, False),
    ],
)
def test_load_is_several_writes_under_way_for_a_while(writes, lasting, since, high):
    load = Backpressure()
    load.add(writes, 100)
    load.add(-writes, 100 + lasting)
    assert load.high(100 + lasting + since) is high
