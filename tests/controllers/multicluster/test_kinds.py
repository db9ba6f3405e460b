"""What each kind sends to its worker, and takes back."""

from dataclasses import replace

import pytest

from e2e.support import builders as make
from e2e.support import frameworks
from sluice.api import keys, multikueue
from sluice.api.config import MultiKueue
from sluice.api.frameworks import put_at, value_at
from sluice.api.workload import Workload
from sluice.controllers.multicluster.dispatchers import nominate
from sluice.controllers.multicluster.view import DispatchView, WorkerView
from sluice.jobs import copies, gates, registry
from sluice.scheduler.types import Key
from sluice.state.workload_view import WorkloadView
from tests.clocks import NOW
from tests.controllers.workload.harness import NAMESPACE, Scene, admitted

BY_KIND = {each.resource.kind: each for each in registry.INTEGRATIONS}


def job_of(scene, key=None):
    return WorkloadView(scene.state.listers, key or scene.key).job


@pytest.mark.parametrize("kind", [kind for kind in frameworks.STORIES if BY_KIND[kind].dispatchable])
def test_a_framework_is_copied_as_it_was_submitted_and_shows_the_status_of_its_copy(kind):
    integration, story, [*others, obj] = BY_KIND[kind], frameworks.STORIES[kind], frameworks.example(kind)
    integration.hold(obj, None)
    copies.leave_to_multikueue(obj, integration.managed_by_path)
    scene = Scene(frameworks.CONFIG)
    workload = Workload.model_validate(scene.compose(*others, obj))
    assert job_of(scene).undispatchable == ""
    [copy] = job_of(scene).copies(workload)
    assert value_at(obj, integration.managed_by_path) == multikueue.CONTROLLER
    assert value_at(copy, integration.managed_by_path) is None

    put_at(obj, integration.suspend_path, False)
    [write] = job_of(scene.show(obj)).mirror({obj["metadata"]["name"]: copy | {"status": story.running}})
    assert write.patch == {"status": story.running}

    put_at(obj, integration.suspend_path, True)
    assert job_of(scene.show(obj | {"status": story.running})).active
    assert not job_of(scene.show(obj | {"status": copies.emptied(story.running)})).active


def test_a_kind_without_managed_by_is_not_dispatched():
    [obj], scene = frameworks.example("SparkApplication"), Scene(frameworks.CONFIG)
    assert "no managedBy" in job_of(scene.show(obj)).undispatchable


def test_a_dispatched_pod_stays_gated_and_never_looks_unschedulable():
    pod, scene = make.pod("pod"), Scene()
    gates.gate(pod)
    gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
    pod["status"] = {"phase": "Pending", "conditions": [gated]}
    workload = admitted(scene.compose(pod))
    assert scene.show(workload).writes() == ["Update pod"]
    workload["status"]["clusterName"] = "a"
    assert scene.show(workload).writes() == []
    copy = {"status": {"phase": "Pending", "conditions": [gated | {"reason": "Unschedulable"}]}}
    assert job_of(scene).mirror({"pod": copy}) == []


def test_the_groups_of_a_leader_worker_set_follow_the_first_and_keep_their_names_on_the_worker():
    [obj], integration = frameworks.example("LeaderWorkerSet"), BY_KIND["LeaderWorkerSet"]
    integration.hold(obj, None)
    manager, worker = Scene(frameworks.CONFIG).show(obj), Scene(frameworks.CONFIG)
    names = manager.store.get(integration.resource, Key(NAMESPACE, "serve")).workload_names
    first, second = (Key(NAMESPACE, name) for name in names)
    assert job_of(manager, second).copies(None) == []
    view = DispatchView(WorkloadView(manager.state.listers, second), leader_runs_on="b")
    assert view.job.follows == first.name and nominate(view, MultiKueue(), NOW, NOW).workers == ["b"]
    owned = {"metadata": {"ownerReferences": [{"kind": "LeaderWorkerSet"}]}}
    assert replace(view, workers={"b": WorkerView(True, workload=owned)}).offer_on("b") is owned

    [copy] = job_of(manager, first).copies(None)
    copy["metadata"]["uid"] = "another"
    assert integration.workload_of_copy(copy) == first.name
    assert job_of(worker.show(copy), second).prebuilt
    assert keys.ORIGIN_UID in copy["metadata"]["annotations"]
