"""A ClusterQueue's limit on what one submitter holds."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.scheduler.types import PodSetInfo, Timing
from tests.scheduler.builders import Harness, queue

ORDERS = {"best effort": {}, "strict": {"strict_fifo": True}, "backfill": {"timing": Timing(backfill=True)}}
every_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


def capped(quota, most, name="q", **fields):
    return queue(name, quota, max_per_user=(("cpu", most * 1000),), **fields)


def submit(h, name, cpu=1, to="q", **fields):
    """The name's first letter is the submitter."""
    h.submit(name, to, cpu, **{"submitter": name[0], **fields})


def pods(count, fewest=None):
    return (PodSetInfo("main", count, {"cpu": 1000}, min_count=fewest),)


@every_order
@pytest.mark.parametrize("size", [1, 4, 5], ids=["has quota", "lacks quota", "above the limit"])
def test_a_user_at_the_limit_holds_nobody_up(order, size):
    h = Harness(capped(7, 4, **order))
    submit(h, "a1", 4)
    submit(h, "a2", size)
    submit(h, "b1", 1)
    submit(h, "c1", 2)
    assert h.running == {"a1", "b1", "c1"}


def test_the_message_gives_the_figures():
    h = Harness(capped(8, 4))
    for name, cpu in (("a1", 3), ("a2", 2), ("a3", 5)):
        submit(h, name, cpu)
    limit = "the limit of user a in ClusterQueue q"
    assert h.waits("a2")[-1] == ("WaitingForQuota", f"must wait under {limit}: cpu: needs 2, 1 free of 4")
    assert h.waits("a3")[-1] == ("ExceedsMaxQuota", f"can never fit in {limit}: cpu: needs 5, 4 free")
    for index in range(4, 20):
        submit(h, f"a{index}", 2)
    assert h.waits("a19")[-1][1].endswith("needs 2 cpu, and a user may hold 4 cpu")


def test_work_that_was_passed_over_keeps_its_place_under_strict_fifo():
    h = Harness(capped(4, 2, strict_fifo=True))
    for name in ("a1", "a2", "b1", "c1"):
        submit(h, name, 2)
    h.finish("a1")
    assert h.running == {"b1", "a2"}


def test_a_head_within_its_limit_still_blocks_a_strict_queue():
    h = Harness(capped(4, 3, strict_fifo=True))
    for name, cpu in (("a1", 2), ("b1", 3), ("c1", 1)):
        submit(h, name, cpu)
    assert h.running == {"a1"}


def test_nobody_is_preempted_for_work_that_the_limit_refuses():
    h = Harness(capped(4, 2, within="LowerPriority"))
    submit(h, "a1", 2)
    submit(h, "b1", 2)
    submit(h, "a2", 2, priority=9)
    assert h.victims == []


def test_a_preemptor_counts_while_it_waits_for_its_victims():
    h = Harness(capped(4, 2, within="LowerPriority"), stuck=["b1", "c1"])
    for name, priority in (("b1", 0), ("c1", 0), ("a1", 9), ("a2", 8)):
        submit(h, name, 2, priority=priority)
    assert h.victims == ["c1"]


@every_order
def test_partial_admission_takes_what_the_limit_leaves_and_counts_only_that(order):
    h = Harness(capped(20, 6, **order))
    submit(h, "a1", 2)
    submit(h, "a2", pod_sets=pods(10, fewest=2))
    assert h.assignments("a2")[0].count == 4
    submit(h, "a3", pod_sets=pods(10, fewest=2))
    assert h.reason("a3") == "WaitingForQuota"
    h.finish("a1")
    assert h.assignments("a3")[0].count == 2


@every_order
def test_adding_raising_and_removing_the_limit_takes_effect(order):
    h = Harness(queue("q", 2, **order))
    for name in ("a1", "a2", "a3", "a4", "b1"):
        submit(h, name)
    h.apply(capped(9, 1, **order))
    assert h.running == {"a1", "a2", "b1"}
    h.apply(capped(9, 3, **order))
    assert h.running == {"a1", "a2", "a3", "b1"}
    h.apply(queue("q", 9, **order))
    assert len(h.running) == 5


def test_each_queue_counts_alone_and_work_with_no_submitter_has_no_limit():
    h = Harness(capped(9, 1, cohort="c"), capped(9, 1, "other", cohort="c"))
    submit(h, "a1")
    submit(h, "a2", to="other")
    submit(h, "old", 5, submitter="")
    assert h.running == {"a1", "a2", "old"}


def test_pods_are_counted_although_the_queue_has_no_quota_for_them():
    h = Harness(queue("q", 9, max_per_user=(("pods", 3),)))
    submit(h, "a1", pod_sets=pods(2))
    submit(h, "a2", pod_sets=pods(2))
    assert h.running == {"a1"}


def test_admitted_work_counts_once_its_submitter_is_known():
    h = Harness(capped(9, 2))
    submit(h, "a1", 2, submitter="")
    h.workloads["a1"] = replace(h.workloads["a1"], submitter="a")
    h.update("a1")
    submit(h, "a2")
    assert h.running == {"a1"}


STEPS = st.tuples(st.sampled_from("abc"), st.integers(1, 4), st.booleans(), st.integers(0, 2), st.booleans())


@every_order
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(STEPS, max_size=14))
def test_no_user_ever_exceeds_the_limit_and_all_work_gets_its_turn(order, steps):
    h = Harness(capped(6, 4, within="LowerPriority", **order))

    def check():
        held = Counter()
        for name in h.running:
            held[name[0]] += h.assignments(name)[0].count
        assert max(held.values(), default=0) <= 4

    for index, (user, count, partial, priority, one_ends) in enumerate(steps):
        submit(h, f"{user}{index}", pod_sets=pods(count, 1 if partial else None), priority=priority)
        check()
        if one_ends:
            h.finish(min(h.running))
            check()
    while h.workloads:
        h.finish(min(h.running))
        check()
