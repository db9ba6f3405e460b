"""What the dashboard keeps, and for how long, in virtual time."""

import asyncio
import gc
import ssl
import weakref
from types import SimpleNamespace

import pytest

from sluice.api.resources import PODS
from sluice.errors import UserError
from sluice.kube.client import ApiError
from sluice.kube.read_api import UnavailableError
from sluice.tools.dashboard import fallback
from sluice.tools.dashboard.answers import NO_ANSWER, OWN_FAULT, Answer, Answers
from sluice.tools.dashboard.feed import SizeLimit, _FeedReflector
from sluice.tools.dashboard.source import ApiSource
from sluice.tools.dashboard.viewers import Viewers, bearer_token
from tests.clocks import run_in_virtual_time


@pytest.mark.parametrize(("cost", "requests"), [(0.01, 20), (3, 5)])
def test_ten_tabs_ask_no_more_than_one_and_a_slow_operator_is_asked_less(cost, requests):
    answers, asked = Answers(), []

    async def ask():
        asked.append(None)
        await asyncio.sleep(cost)
        return Answer(len(asked))

    async def tabs():
        for _ in range(60):
            await asyncio.gather(
                asyncio.sleep(1), *(answers.to("tree", ask, 2.5).within(0.5) for _ in range(10))
            )

    run_in_virtual_time(tabs())
    assert len(asked) == requests


@pytest.mark.parametrize(
    ("error", "problem"),
    [
        (ApiError(0, "Unreachable", "cannot reach it: [Errno 111] Connect call failed"), NO_ANSWER),
        (UserError("the cluster lacks the CRDs"), "the cluster lacks the CRDs"),
        (KeyError("items"), OWN_FAULT),
    ],
)
def test_a_failure_keeps_the_last_answer_and_is_put_in_words(error, problem):
    async def ask_twice():
        async def fail():
            raise error

        answers = Answers()
        first = await answers.to("tree", lambda: asyncio.sleep(0, Answer("old")), 1).result()
        await asyncio.sleep(2)
        return first, await answers.to("tree", fail, 1).within(1)

    first, second = run_in_virtual_time(ask_twice())
    assert (second.value, second.at, second.problem) == ("old", first.at, problem)


def test_a_viewer_keeps_few_answers():
    async def search_a_lot():
        answers = Answers()
        kept = [weakref.ref(answers.to(n, lambda: asyncio.sleep(0, Answer()), 1)) for n in range(500)]
        await asyncio.sleep(1)
        gc.collect()
        return sum(each() is not None for each in kept)

    assert run_in_virtual_time(search_a_lot()) == 32


@pytest.mark.parametrize(
    ("headers", "token"),
    [
        ({"Authorization": "bearer  a.b-c ", "X-Forwarded-Access-Token": "other"}, "a.b-c"),
        ({"Authorization": "Basic dTo=", "X-Forwarded-Access-Token": "a"}, "a"),
        ({"Authorization": "Basic dTo="}, ""),
        ({"Authorization": "Bearer"}, ""),
        ({"Authorization": "Bearer é"}, ""),
    ],
)
def test_the_token_is_found_as_proxies_pass_it(headers, token):
    assert bearer_token(headers) == token


def test_a_token_is_forgotten_when_its_viewer_leaves_or_too_many_come():
    class Credentials:
        server, tls, proxy, sign = "https://127.0.0.1:1", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), None, None

        def __init__(self, token):
            held[token] = self

    held = weakref.WeakValueDictionary()

    def tokens():
        gc.collect()
        return set(held)

    async def come_and_go():
        viewers = Viewers(Credentials, "default", SimpleNamespace())
        sweeping = asyncio.create_task(viewers.run())
        assert await viewers.get("a") is await viewers.get("a", "default")
        assert await viewers.get("a") is not await viewers.get("b")
        for _ in range(3):
            await asyncio.sleep(30)
            await viewers.get("b")
        assert tokens() == {"b"}
        for number in range(150):
            await viewers.get(str(number))
        assert tokens() == set(map(str, range(50, 150)))
        sweeping.cancel()
        await asyncio.wait([sweeping])

    run_in_virtual_time(come_and_go())


def test_all_copies_together_stay_under_the_limit():
    limit = SizeLimit(2500)
    first, second = (_FeedReflector(None, PODS, "n", limit, lambda: None) for _ in range(2))

    def pod(uid):
        return {"metadata": {"uid": uid}, "spec": "x" * 1000}

    async def pages(*uids):
        for uid in uids:
            yield {"items": [pod(uid)]}

    run_in_virtual_time(first.replace(pages("a")))
    one = limit.held
    with pytest.raises(UserError, match="no room for a copy"):
        run_in_virtual_time(second.replace(pages("b", "c")))
    first.apply({"type": "MODIFIED", "object": pod("a")})
    assert limit.held == one
    first.apply({"type": "ADDED", "object": pod("b")})
    with pytest.raises(UserError, match="no room for a copy"):
        first.apply({"type": "ADDED", "object": pod("c")})
    first.set({})
    assert limit.held == 0


@pytest.mark.parametrize("fault", [403, 404, 503, 429, "hung"])
def test_the_cluster_is_copied_only_while_the_read_api_fails(monkeypatch, fault):
    following, state = [], SimpleNamespace(fault=None)

    class Copy:
        def __init__(self, *_):
            self.settled = asyncio.Event()
            self.settled.set()
            following.append(self)

        def close(self):
            following.remove(self)

    async def question(source):
        if not isinstance(source, ApiSource):
            return "copy"
        if state.fault == "hung":
            await asyncio.Future()
        if state.fault:
            raise UnavailableError(ApiError(state.fault, "", "no"))
        return "read API"

    async def switch():
        sources, seen = fallback.Fallback(None, "n", None, lambda: None), []
        for state.fault in (None, fault, fault, None, fault):
            await asyncio.sleep(60)
            seen.append(
                (*set(await asyncio.gather(sources.ask(question), sources.ask(question))), len(following))
            )
        sources.close()
        return seen

    monkeypatch.setattr(fallback, "CopySource", Copy)
    assert run_in_virtual_time(switch()) == [
        ("read API", 0),
        ("copy", 1),
        ("copy", 1),
        ("read API", 0),
        ("copy", 1),
    ]
    assert following == []
