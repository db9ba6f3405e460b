from dataclasses import replace

import pytest

from sluice.api import multikueue
from sluice.api.visibility import Explanation
from sluice.config_file import parse_configuration
from sluice.controllers.multicluster.answers import answer_of
from sluice.controllers.multicluster.view import StartEstimate
from sluice.errors import UserError
from sluice.tools.explain.text import as_text
from sluice.visibility import stored
from tests.clocks import NOW
from tests.controllers.multicluster.scenes import EMPTY, Dispatch, lost
from tests.controllers.workload.harness import having


def says(seconds=None, **fields):
    found = Explanation(
        subject="",
        namespace="",
        state="Waiting",
        reason="WaitingForQuota",
        message="",
        starts_in_seconds=seconds,
        **fields,
    )
    return replace(EMPTY, answer=answer_of(found, NOW))


KUEUE = replace(EMPTY, answer=StartEstimate(NOW, "gives no estimate"))
PREEMPTS, NEVER = says(0, preempts=["other/secret"]), says(can_never_fit=True)


def test_all_at_once_offers_it_to_every_worker_that_can_be_used():
    assert Dispatch().nominates(a=EMPTY, b=lost(1), c=EMPTY) == ["a", "c"]


@pytest.mark.parametrize(("later", "expected"), [(0, "bc"), (269, "bc"), (270, "bcde"), (570, "bcdef")])
def test_the_incremental_dispatcher_adds_workers_in_order_every_five_minutes(later, expected):
    dispatch = Dispatch(dispatcherName=multikueue.INCREMENTAL, incrementalDispatcherConfig={"stepSize": 2})
    assert dispatch.nominates(now=NOW + later, a=lost(1), **dict.fromkeys("bcdef", EMPTY)) == list(expected)
    assert dispatch.action.requeue_at == {"bc": NOW + 270, "bcde": NOW + 570, "bcdef": None}[expected]


def test_an_external_dispatcher_decides_alone():
    assert Dispatch(dispatcherName="example.com/mine").nominates(a=EMPTY) == []
    dispatch = Dispatch(dispatcherName="example.com/mine", nominated=["b", "unknown"])
    assert dispatch.nominates(a=EMPTY, b=EMPTY) == ["b", "unknown"]
    assert dispatch.on_manager(a=dispatch.offer(9), b=dispatch.offer(1))["clusterName"] == "b"


@pytest.mark.parametrize(
    ("nominated", "a", "b", "expected"),
    [
        ("", says(600), says(60), "b"),
        ("", says(0), says(0), "a"),
        ("", PREEMPTS, says(0), "b"),
        ("", PREEMPTS, PREEMPTS, "a"),
        ("", says(5), PREEMPTS, "b"),
        ("", says(), says(9999), "b"),
        ("", KUEUE, says(60), "b"),
        ("", KUEUE, says(), "ab"),
        ("", NEVER, KUEUE, "b"),
        ("", NEVER, NEVER, ""),
        ("a", says(100), says(50), "a"),
        ("a", says(200), says(50), "b"),
        ("a", says(20), says(0), "b"),
        ("a", PREEMPTS, says(0), "a"),
        ("a", lost(1), says(600), "b"),
        ("ab", says(), says(600), "b"),
    ],
)
def test_the_earliest_start(nominated, a, b, expected):
    dispatch = Dispatch(dispatcherName=multikueue.EARLIEST_START, nominated=nominated)
    assert dispatch.nominates(a=a, b=b) == list(expected)


def test_a_worker_that_is_preempting_keeps_the_work_although_its_answer_is_old():
    dispatch = Dispatch(dispatcherName=multikueue.EARLIEST_START, nominated="a")
    copy = having(dispatch.offer().workload, "QuotaReserved", "WaitingForPreemptedWorkloads", False)
    assert dispatch.nominates(a=replace(says(600), workload=copy), b=says(0)) == ["a"]


def test_a_slow_answer_is_awaited_only_briefly():
    dispatch = Dispatch(dispatcherName=multikueue.EARLIEST_START)
    assert dispatch.nominates(a=EMPTY, b=says(60)) == [] and dispatch.action.requeue_at == NOW + 3
    assert dispatch.nominates(now=NOW + 3, a=EMPTY, b=says(60)) == ["b"]


def test_explain_shows_each_answer_and_names_nobody_elses_work():
    dispatch = Dispatch(dispatcherName=multikueue.EARLIEST_START)
    dispatch.workload["status"] |= dispatch.on_manager(a=PREEMPTS, b=NEVER, c=lost(1))
    text = as_text(stored.from_conditions(dispatch.workload, NOW, Explanation))
    assert "dispatch is Pending (Offered to a)" in text
    assert text.split("Workers:\n")[1].splitlines() == [
        "  a: would start it now, by preempting 1 workload",
        "  b: would never start it (WaitingForQuota)",
        "  c: is not connected",
    ]


@pytest.mark.parametrize("name", ["incremental", "kueue.x-k8s.io/incremental", "sluice.dev/earliest"])
def test_a_mistyped_dispatcher_is_refused(name):
    with pytest.raises(UserError, match=r"multiKueue\.dispatcherName"):
        parse_configuration(f"multiKueue: {{dispatcherName: {name}}}", "file")
