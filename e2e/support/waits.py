"""Waiting for a cluster to come to a state, or to stay in one."""

import time

from sluice.kube.client import ApiError

_TRUTHY = object()


def eventually(probe, expected=_TRUTHY, *, seconds=30):
    """Call `probe` until it returns `expected` (by default, anything true), and return that.

    A failed assertion, a missing key or object and a conflict all mean "not yet".
    """
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + seconds, 0.02
    while True:
        try:
            return _require(probe(), expected, f"after {seconds} s")
        except (AssertionError, LookupError, ApiError) as error:
            if time.monotonic() > deadline or (isinstance(error, ApiError) and not error.stale):
                raise
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def holds(probe, expected=_TRUTHY, *, seconds=1):
    """Fail unless `probe` keeps returning `expected` (by default, anything true).

    Time alone proves little on a busy machine: first wait for a sign that Sluice has decided.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        _require(probe(), expected, f"within {seconds} s")
        time.sleep(0.1)
    return _require(probe(), expected, f"within {seconds} s")


def _require(value, expected, when):
    __tracebackhide__ = True
    if expected is _TRUTHY:
        assert value, f"not true {when}"
    else:
        assert value == expected, f"not as expected {when}"
    return value
