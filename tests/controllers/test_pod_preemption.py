"""A gang preempts two pods that fill the only node, while the API server fails. Time is virtual."""

import asyncio

import pytest

from e2e.support import builders
from sluice.api import keys
from sluice.api.resources import NODES, PODS
from sluice.controllers.pod_preemption import PodPreemptor
from sluice.scheduler.decisions import PreemptPods
from sluice.scheduler.types import UNQUEUED, Key, PodSetInfo, WorkloadInfo
from sluice.translate.shapes import pod_shape
from tests.clocks import LoopClock, run_in_virtual_time
from tests.controllers.failing_client import OUTAGE, FailingClient, running
from tests.controllers.workload.harness import NAMESPACE, Scene

GANG = Key(NAMESPACE, "gang")


def deleted(failing, *, labels=None, withdrawn=False, replaced=False):
    """Requests in `failing` fail for five seconds. After one, the gang may be `withdrawn` or pod b `replaced`."""

    async def scenario():
        state = Scene(clock=(clock := LoopClock())).state
        client = FailingClient(state, lambda r: OUTAGE if r in failing and clock.monotonic() < 5 else None)
        node = builders.node("node", cpu=2)
        node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        client.put(NODES, node)
        for name in "ab":
            pod = builders.pod(
                name, namespace=NAMESPACE, queue=None, cpu=1, labels=labels, spec={"nodeName": "node"}
            )
            client.put(PODS, pod)
        pod_set = PodSetInfo("main", 2, {"cpu": 1000}, pod_shape(NAMESPACE, builders.pod("member", cpu=1)))
        state.scheduler.enqueue(
            WorkloadInfo(GANG, "gang", UNQUEUED, "", (pod_set,), 10, node_fit=True, preempts_pods=True)
        )
        [decision] = [d for d in state.scheduler.schedule(clock.now()) if isinstance(d, PreemptPods)]
        preemptor = PodPreemptor(state, client.cached)
        preemptor.add(decision)
        async with running(preemptor):
            await asyncio.sleep(1)
            if withdrawn:
                state.scheduler.remove(GANG)
            if replaced:
                client.put(PODS, pod | {"metadata": pod["metadata"] | {"uid": "another"}})
            await asyncio.sleep(60)
        assert all(client.done.count(f"patch Pod {name}") <= 1 for name in "ab")
        return "".join(sorted(request[-1] for request in client.done if request.startswith("delete")))

    return run_in_virtual_time(scenario())


@pytest.mark.parametrize("failing", ["get Pod b", "patch Pod b", "delete Pod b"])
def test_a_failed_step_is_retried(failing):
    assert deleted([failing]) == "ab"


def test_a_pod_is_spared_if_its_preemptor_has_gone_meanwhile():
    assert deleted(["delete Pod b"], withdrawn=True) == "a"


def test_the_rest_of_a_gang_follows_its_first_member_even_then():
    assert deleted(["delete Pod b"], labels={keys.POD_GROUP: "victims"}, withdrawn=True) == "ab"


def test_a_new_pod_of_the_same_name_is_left_alone():
    assert deleted(["delete Pod b"], replaced=True) == "a"
