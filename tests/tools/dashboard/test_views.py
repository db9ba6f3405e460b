from collections import Counter

from sluice.tools.dashboard.quota_tree import QuotaTreeNode
from sluice.tools.explain.explanation import Explanation

from sluice.scheduler.nodes.node_info import Node, NodeInfo
from sluice.scheduler.types import FlavorResource, Key
from sluice.tools.dashboard.overview import ExplainedWorkload, Overview
from sluice.tools.dashboard.usage import UsageHistory
from sluice.tools.dashboard.views import PAGE, Views, node_map
from sluice.translate.records import ObjectRecord

GPU = "nvidia.com/gpu"


def work(name, queue):
    record = ObjectRecord({"metadata": {"namespace": "n", "name": name, "uid": name, "resourceVersion": "1"}})
    return ExplainedWorkload(
        record,
        Explanation(
            subject="",
            namespace="n",
            workload=name,
            cluster_queue=queue,
            state="Waiting",
            reason="R",
            message="",
        ),
    )


def test_the_page_gets_few_rows_of_ten_thousand():
    tree = [QuotaTreeNode("Cohort", "top", children=[QuotaTreeNode("ClusterQueue", "q1", "top")])]
    overview = Overview(
        0, tree, [], [], {Key("n", f"w{i}"): work(f"w{i}", f"q{i % 2}") for i in range(10_000)}
    )
    views = Views(overview, UsageHistory())

    def listed(**query):
        found = views.page(query)["work"]
        return found["counts"]["all"], found["page"], len(found["rows"])

    assert listed() == listed(page="-1") == listed(page="²") == (10_000, 1, PAGE)
    assert listed(queue="top", page="9" * 5000) == (5000, 100, PAGE)
    assert listed(q="Q1 w999") == (6, 1, 6)


def test_the_map_counts_what_fragmentation_costs():
    def state(name, used, **flags):
        return NodeInfo(name, Node(name, {GPU: 4}, **flags), {}, {}, {GPU: used}, ())

    found = node_map([state("a", 1), state("b", 3), state("c", 4), state("d", 0, cordoned=True)], GPU)
    assert (found["free"], found["largest"]) == ("4", "3")
    assert [(each["size"], each["pods"], each["unbroken"]) for each in found["fits"]] == [
        ("1", 4, 4),
        ("2", 1, 2),
        ("4", 0, 1),
    ]
    assert [each["fill"] for each in found["nodes"]] == ["partial", "partial", "full", "closed"]


def test_usage_stays_small_and_keeps_both_ends():
    usage = UsageHistory()
    for second in range(3000):
        used = Counter({FlavorResource("f", GPU): second})
        usage.record(Overview(second, [QuotaTreeNode("ClusterQueue", "q", used=used)], [], []))
    found = usage.series(GPU, None)
    assert 100 < len(found["times"]) <= 300
    assert (found["times"][0], found["times"][-1], found["series"][0]["values"][-1]) == (0, 2999, 2999)
