"""Where work is placed, and how it gets nodes."""

import asyncio
import time

from e2e.support import builders as make
from soak import cluster, states
from soak.states import HOSTNAME, NodeReservation, Placeholder
from soak.users import RUN, job, pod, pod_group

_ROUND_LABEL = "soak/round"


async def defragmentation(play):
    """The large pod has quota, but no node until the small node is free and the Job has moved there."""
    filler = await play.start(pod, "packed", 2, spec={"nodeSelector": {HOSTNAME: "packed-1"}})
    movable = await play.start(job, "packed", 2, annotations={states.MOVABLE: "true"})
    large = await play.hold(pod, "packed", 4, spec={})
    await play.remove(filler)
    await play.runs(large)
    await play.runs(movable)


async def node_reservation(play):
    """It evicts a Job that needs both nodes, and keeps it waiting until another replica leads."""
    outsider = await play.start(job, "reserved", 3, pods=2)
    name, failovers = play.users.item(), play.users.history.failovers
    spec = {
        "nodeSelector": {"pool": "reserved"},
        "nodeCount": 1,
        "clusterQueues": ["reserved"],
        "evict": True,
    }
    reservation = await play.create(make.node_reservation(name, time.time() + 3, time.time() + 86400, **spec))
    await play.users.until(name, lambda: any(each.nodes for each in play.live(name, NodeReservation)))
    before, joins = len(failovers), {states.NODE_RESERVATION: name}
    await play.remove(await play.start(pod, "reserved", 2, spec={}, labels=joins))
    while len(failovers) == before and not play.ended.is_set():  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    await play.remove(await play.start(pod, "reserved", 2, spec={}, labels=joins))
    await play.remove(reservation)
    await play.runs(outsider, 2)


async def admission_check(play):
    await asyncio.gather(play.start(job, "checked", 1, pods=2), play.start(pod, "checked", 2, spec={}))


async def topology(play):
    """Four nodes are free, but the three pods must wait until three are in one rack."""
    filler = await play.start(pod, "racked", 2, spec={"nodeSelector": {HOSTNAME: "racked-a-0"}})
    gang = await play.hold(job, "racked", 2, pods=3, pod_annotations={states.REQUIRED_TOPOLOGY: cluster.RACK})
    await play.remove(filler)
    await play.runs(gang, 3)


async def scale_up(play):
    """Its admission check asks for the nodes."""
    item = play.users.item()
    work = job(item, "scaled", 2, pods=2, pod_annotations={RUN: "2"})
    work["spec"]["template"]["spec"]["nodeSelector"] = {_ROUND_LABEL: item}
    await _run_on_new_nodes(play, item, [work])
    play.users.done["scale_up"] += 1


async def gang_scale_up(play):
    """Sluice asks for the nodes itself, since the PodGroup fits none."""
    item = play.users.item()
    options = {"spec": {"nodeSelector": {_ROUND_LABEL: item}}, "annotations": {RUN: "2"}}
    await _run_on_new_nodes(play, item, pod_group(item, "scaled-gangs", 2, 2, **options))
    play.users.done["gang_scale_up"] += 1


async def _run_on_new_nodes(play, item, objects):
    """Like an autoscaler, it adds a node for each placeholder. The pause tempts Sluice to start with one.

    Only this round's nodes will do, since Sluice may not yet have seen those of the last round go.
    """

    async def autoscale():
        while len(play.live(item, Placeholder)) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        for name in (f"scaled-{play.users.item()}" for _ in range(2)):
            await play.create(cluster.node(name, name, "scaled", 2, {_ROUND_LABEL: item}))
            await asyncio.sleep(1)

    await play.users.see_through(item, objects, autoscale)
    await play.users.until(item, lambda: not play.live(item))  # or the nodes' removal could evict it


SCENARIOS = (defragmentation, node_reservation, admission_check, topology, scale_up, gang_scale_up)
