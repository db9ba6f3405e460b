import math

from sluice.importer.throttle import TokenBucket


def test_a_burst_goes_at_once_and_the_rest_at_the_rate():
    bucket = TokenBucket(2, 3)
    assert [bucket.reserve(0) for _ in range(5)] == [0, 0, 0, 0.5, 1]
    assert [bucket.reserve(100) for _ in range(4)] == [0, 0, 0, 0.5]


def test_no_limit():
    bucket = TokenBucket(math.inf, 1)
    assert [bucket.reserve(5) for _ in range(3)] == [0, 0, 0]
