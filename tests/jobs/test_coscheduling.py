"""Who gets a vacant place in a gang that a Job has paid for."""

import pytest

from e2e.support.gangs import members, pod_group
from sluice.api import keys
from sluice.api.config import Configuration
from sluice.api.resources import POD_GROUPS
from sluice.api.workload import Workload
from sluice.jobs import gates, registry
from sluice.jobs.kinds.coscheduling import Gang
from tests.controllers.workload.harness import NAMESPACE, admitted, ran


def stored(obj):
    metadata = {"namespace": NAMESPACE, "uid": obj["metadata"]["name"], "resourceVersion": "1"}
    return obj | {"metadata": obj["metadata"] | metadata}


def gang_with(*, paid, queue, manage_all):
    """One of its two members runs, and another pod waits."""
    first, late = members("g", 1)[0], members("g", 1, first=1, queue=queue)[0]
    gates.gate(first)
    gates.gate(late)
    configuration = Configuration(manage_jobs_without_queue_name=manage_all)
    record = registry.owner_record(POD_GROUPS, stored(pod_group("g", 2)), configuration)
    first["metadata"]["annotations"] |= {keys.CHARGED_TO: "job", keys.WORKLOAD: record.workload}
    late["metadata"]["annotations"] |= {keys.CHARGED_TO: "job"} if paid else {}
    pods = [registry.pod_reader([POD_GROUPS])(stored(pod)) for pod in (ran(first), late)]
    spec = {"podSets": [{"name": pods[1].pod_set, "count": 2, "template": {"spec": late["spec"]}}]}
    return Gang(record, pods, []), Workload.model_validate(admitted({"spec": spec, "status": {}}))


@pytest.mark.parametrize(
    ("paid", "queue", "manage_all", "placed"),
    [
        (True, None, True, True),
        (True, "lq", False, True),
        (False, None, False, True),
        (False, None, True, False),
        (False, "lq", False, False),
        (False, "lq", True, False),
    ],
)
def test_a_pod_that_must_pay_goes_on_alone(paid, queue, manage_all, placed):
    gang, workload = gang_with(paid=paid, queue=queue, manage_all=manage_all)
    followers = [write.obj["metadata"]["name"] for write in gang.clean_up(workload).writes]
    candidates = [pod.key.name for pod in gang.ungatable_pods(workload)]
    assert (candidates, followers) == ((["g-1"], []) if placed else ([], ["g-1"]))


@pytest.mark.parametrize(("active", "goes_on"), [(True, True), (False, False)])
def test_lowering_the_minimum_does_not_undo_a_stop(active, goes_on):
    done, waiting = members("g", 2)
    gates.gate(done)
    gates.gate(waiting)
    record = registry.owner_record(POD_GROUPS, stored(pod_group("g", 1)), Configuration())
    done["metadata"]["annotations"][keys.WORKLOAD] = record.workload
    done["metadata"]["annotations"][keys.FOLLOWER] = "true"
    done, waiting = (
        registry.pod_reader([POD_GROUPS])(stored(pod)) for pod in (ran(done, "Succeeded"), waiting)
    )
    pod_sets = [{"name": waiting.pod_set, "count": 1, "template": {"spec": waiting.load()["spec"]}}]
    workload = Workload.model_validate({"spec": {"active": active, "podSets": pod_sets}})
    assert bool(Gang(record, [waiting], [done]).clean_up(workload).writes) is goes_on
