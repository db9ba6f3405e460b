"""Where work is placed, and how it gets nodes."""

import asyncio
import time

from e2e.support import builders as make
from soak import cluster, states
from soak.states import HOSTNAME, NodeReservation, Placeholder, Pod, Workload, item_of
from soak.users import RUN, job, pod, pod_group

_ROUND_LABEL = "soak/round"
_DRA = "resource.k8s.io/v1"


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


async def second_flavor(play):
    """The first flavor has quota for two pods, but a node for only one."""
    first, _ = [await play.start(pod, "spilling", 2, spec={}) for _ in range(2)]
    third = await play.hold(pod, "spilling", 2, spec={})
    await play.remove(first)
    await play.runs(third)


async def devices(play):
    """The third pod has quota and CPUs, but no device. A cluster without dynamic resource allocation skips this."""
    if not await play.users.call("GET", f"/apis/{_DRA}", accept=[404]):
        return
    for obj in _device_objects():
        await play.users.create(obj)
    claims = {"resourceClaims": [{"name": "device", "resourceClaimTemplateName": "one"}]}
    first, _ = [await play.start(pod, "devices", 1, spec=claims) for _ in range(2)]
    third = await play.hold(pod, "devices", 1, spec=claims)
    await play.remove(first)
    await play.users.until(item_of(third), lambda: any(each.ready for each in play.live(item_of(third), Pod)))


def _device_objects():
    yield make.manifest(_DRA, "DeviceClass", cluster.DEVICE_CLASS, spec={})
    requests = [{"name": "device", "exactly": {"deviceClassName": cluster.DEVICE_CLASS}}]
    template = {"spec": {"devices": {"requests": requests}}}
    yield make.manifest(_DRA, "ResourceClaimTemplate", "one", namespace=cluster.NAMESPACE, spec=template)
    for node, count in cluster.DEVICES.items():
        spec = {
            "driver": "example.com",
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"device-{index}"} for index in range(count)],
        }
        yield make.manifest(_DRA, "ResourceSlice", node, spec=spec)


async def node_loss(play):
    """A Job's node is deleted, and then its pod, as the pod garbage collector would. The Job goes on elsewhere."""
    item = item_of(await play.start(job, "failing", 2))

    def ready_nodes():
        return {each.node for each in play.live(item, Pod) if each.ready}

    await play.users.until(
        item, lambda: ready_nodes() and any(w.pods_ready for w in play.live(item, Workload))
    )
    [name] = ready_nodes()
    [lost] = await play.pods_of_job(item)
    play.users.excused.add(item)
    await play.users.delete(node := cluster.small_node(name))
    await play.users.delete(lost, gracePeriodSeconds=0)
    await play.users.until(item, lambda: ready_nodes() - {name})
    await play.users.create(node)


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


SCENARIOS = (
    defragmentation,
    node_reservation,
    admission_check,
    topology,
    second_flavor,
    devices,
    node_loss,
    scale_up,
    gang_scale_up,
)
