import math

from sluice.kube.workqueue import TokenBucket


def test_a_burst_goes_at_once_and_the_rest_at_the_rate():
    bucket = TokenBucket(2, 3)
    assert [bucket.reserve(0) for _ in range(5)] == [0, 0, 0, 0.5, 1]
    assert [bucket.reserve(100) for _ in range(4)] == [0, 0, 0, 0.5]


def test_no_limit():
    bucket = TokenBucket(math.inf, 1)
    assert [bucket.reserve(5) for _ in range(3)] == [0, 0, 0]


def test_taking_never_borrows_from_the_future():
    bucket = TokenBucket(2, 3)
    assert [bucket.take(0) for _ in range(5)] == [True, True, True, False, False]
    assert [bucket.spare(now) for now in (0, 0.4, 0.5, 1, 100)] == [0, 0, 1, 2, 3]
