"""The simulator moves work as the operator would, and counts what that loses."""

from e2e.support import builders as make
from e2e.support.gangs import NODE_FIT
from sluice.api.defragmentation import DEFRAGMENT, MOVABLE

# The first job fills up a node for a while, so that the third goes to the other one.
JOBS = "submit,runtime,cpu\n0,50,4\n0,1000,4\n10,1000,2\n100,10,8\n"


def scenario(flavor, queue):
    return [make.flavor(annotations=flavor), make.cluster_queue(annotations=queue, cpu=16)]


def test_a_move_shortens_a_wait_at_the_cost_of_lost_work(runs):
    nodes, on, consent = runs.file("name,count,cpu\nn,2,8\n", ".csv"), {DEFRAGMENT: "true"}, {MOVABLE: "true"}
    queues = [scenario(NODE_FIT, consent), scenario(on, {}), scenario(on, consent)]
    still, refused, moving = runs.report(JOBS, "--nodes", nodes, queues=queues)["results"]
    assert [(each["wait"]["longest"], each["moves"]) for each in (still, refused, moving)] == [
        (900, 0),
        (900, 0),
        (0, 1),
    ]
    assert (moving["preemptions"], moving["lostWork"]) == (0, {"cpu": 2 * 90})
    assert any("No job may be moved" in note for note in refused["notes"])
