import asyncio

import pytest

from sluice.kube.client import ApiError
from sluice.tools.objects.waiter import poll

AWAY = ApiError(0, "Unreachable", "cannot reach the API server")


def polled(*replies, seconds):
    remaining = iter(replies)

    async def probe():
        if isinstance(reply := next(remaining), Exception):
            raise reply
        return reply

    return asyncio.run(poll(probe, seconds, longest_pause=0))


def test_an_outage_is_waited_out_and_an_empty_list_is_an_answer():
    assert polled(AWAY, None, [], seconds=60) == []


def test_it_asks_once_even_when_the_time_is_up():
    assert polled("done", seconds=-1) == "done"


@pytest.mark.parametrize(("reply", "cause"), [(None, "^$"), (AWAY, "cannot reach")])
def test_a_timeout_gives_the_last_error(reply, cause):
    with pytest.raises(TimeoutError, match=cause):
        polled(reply, seconds=0)


def test_a_refusal_is_not_retried():
    with pytest.raises(ApiError, match="forbidden"):
        polled(ApiError(403, "Forbidden", "forbidden"), "done", seconds=60)
