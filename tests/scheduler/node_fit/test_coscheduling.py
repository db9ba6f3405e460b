"""The cases of coscheduling's integration tests. A group is submitted once it has `minMember` pods."""

from collections import Counter

import pytest

from tests.scheduler.node_fit.builders import NodeHarness, in_gang, pods
from tests.scheduler.nodes.builders import node

SMALL_FIRST, LARGE_FIRST = {"a": 50, "b": 100, "c": 100}, {"a": 100, "b": 50}


def play(order, size, members, high, min_resources, prompt):
    """`order` has a letter for each pod. A letter without `members` is a pod that kube-scheduler binds."""
    harness, seen = NodeHarness(node("n", 300, pods=32)), Counter()
    for index, name in enumerate(order):
        seen[name] += 1
        priority = 1000 if name in high else 100
        if name not in members:
            harness.foreign(f"{name}{index}", "n", size[name], priority)
        elif seen[name] == members[name]:
            least = {"cpu": members[name] * size[name] * 1000} if min_resources else {}
            group = pods(members[name], size[name], labels=in_gang(name))
            harness.gang(
                name, group, priority=priority, preempts_pods=True, min_resources=least, schedule=prompt
            )
    harness.run_until_idle()
    return harness


@pytest.mark.parametrize("prompt", [True, False])
@pytest.mark.parametrize(
    ("order", "size", "members", "high", "min_resources", "running"),
    [
        pytest.param("aaabbbb", SMALL_FIRST, {"a": 3, "b": 4}, "", False, {"a"}, id="in sequence"),
        pytest.param("abababb", SMALL_FIRST, {"a": 3, "b": 4}, "", False, {"a"}, id="mixed"),
        pytest.param("ababa", SMALL_FIRST, {"a": 4}, "", False, set(), id="incomplete"),
        pytest.param("aaabbb", LARGE_FIRST, {"a": 3, "b": 3}, "b", False, {"b"}, id="priority in sequence"),
        pytest.param("ababab", LARGE_FIRST, {"a": 3, "b": 3}, "b", False, {"b"}, id="priority mixed"),
        pytest.param("ababab", SMALL_FIRST, {"a": 3}, "b", False, set(), id="plain pods of high priority"),
        pytest.param("abcabcabcbc", SMALL_FIRST, {"a": 3, "b": 4, "c": 4}, "", False, {"a"}, id="three"),
        pytest.param(
            "abcabcabcbc", SMALL_FIRST, {"a": 3, "b": 4, "c": 4}, "", True, {"a"}, id="three, least"
        ),
        pytest.param("abababb", SMALL_FIRST, {"a": 3, "b": 4}, "", True, {"a"}, id="two, least"),
    ],
)
def test_one_node(order, size, members, high, min_resources, running, prompt):
    harness = play(order, size, members, high, min_resources, prompt)
    plain = sum(name not in members for name in order)
    assert (harness.running, harness.preempted_pods) == (running, [])
    assert len(harness.node_cache.node_info("n").pods) == plain + sum(members[name] for name in running)


def test_an_impossible_group_blocks_nobody():
    harness = NodeHarness(*(node(f"n{index}", cpu) for index, cpu in enumerate((6, 2, 2, 2))))
    harness.gang("big", pods(6, 4))
    harness.gang("small", pods(1, 2))
    assert harness.running == {"small"}
    assert harness.message("big").startswith("can never fit on the present nodes: 6 pods need 4 cpu each")
