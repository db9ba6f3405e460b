"""What a NodeReservation costs, on one node of 4 CPUs."""

import pytest

from e2e.support import builders as make
from sluice.errors import UserError
from tests.tools.simulator.runs import one_queue

HOUR = 3600
QUEUE = [make.flavor(annotations={"sluice.dev/node-fit": "true"}), make.cluster_queue(cpu=4)]
NODE = make.node("n", cpu=4)


def reservation(name="r", start=2, end=4, **spec):
    return make.node_reservation(name, start * HOUR, end * HOUR, **spec)


def test_only_short_work_and_the_owners_use_the_node(runs):
    jobs = "submit,runtime,limit,cpu,user,reservation\n0,1h,3h,4,long,\n0,1h,1h,4,owner,R\n0,1h,2h,4,short,\n"
    scenarios = [[*QUEUE, NODE, reservation(clusterQueues=["cq"])], [*QUEUE, NODE]]
    results = runs.report(jobs, "--by=user", queues=scenarios)["results"]
    waits = [{name: team["wait"]["longest"] / HOUR for name, team in r["byTeam"].items()} for r in results]
    assert waits == [{"short": 0, "owner": 2, "long": 4}, {"long": 0, "owner": 1, "short": 2}]
    assert [r["notes"] for r in results] == [
        [],
        ["Played as ordinary work, since the reservation is not given: 1 job"],
    ]


def test_evicted_work_is_lost_and_runs_again_however_often(runs):
    windows = [reservation(f"r{n}", 2 * n + 1, 2 * n + 2, leadTime="0s", evict=True) for n in range(4)]
    result = runs.result("submit,runtime,cpu\n0,2h,4\n36000,1,1\n", queues=[[*QUEUE, NODE, *windows]])
    assert (result["jobs"], result["preemptions"], result["neverStarted"]) == (2, 4, [])


@pytest.mark.parametrize(
    ("objects", "note"),
    [
        ([*QUEUE, reservation(nodeCount=2)], "NodeReservation r is refused: It asks for 2"),
        (
            [*QUEUE, reservation(start=900, end=901)],
            "lies outside the jobs' submit times",
        ),
        ([*one_queue(), reservation()], "No flavor has node fit"),
    ],
)
def test_a_reservation_with_less_effect_than_it_seems_has_a_note(runs, objects, note):
    [found] = runs.result("submit,runtime,cpu\n0,1,1\n", queues=[[*objects, NODE]])["notes"]
    assert note in found


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([reservation()], "NodeReservation r needs nodes"),
        ([NODE, reservation(leadtime="1h")], "spec.leadtime: unknown field"),
        ([NODE, reservation(end=1)], "must be later than the start"),
    ],
)
def test_one_that_cannot_be_applied_is_refused(runs, objects, message):
    with pytest.raises(UserError, match=message):
        runs.text("submit,runtime,cpu\n0,1,1\n", queues=[[*one_queue(), *objects]])
