"""Templates and Workloads pass between Sluice and Kueue, and neither may see a reason to restart their pods."""

import asyncio
import copy

import pytest

from e2e.support import builders as make
from e2e.support.frameworks import example
from sluice.api import keys
from sluice.api.config import Configuration
from sluice.api.workload import Workload
from sluice.jobs import registry
from sluice.jobs.kinds import leader_worker_set, serving
from sluice.tools.migrate.rollback import Rollback
from sluice.translate.pod_sets import without_repeated_variables
from sluice.translate.records import annotations_of, labels_of

LWS = leader_worker_set.LeaderWorkerSetIntegration()
QUEUED, MANAGED = {keys.QUEUE: "lq"}, {keys.MANAGED: "true"}
OWNER = {"apiVersion": LWS.resource.api_version, "kind": "LeaderWorkerSet", "name": "serve", "uid": "u"}


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("Deployment", None, QUEUED | MANAGED),
        ("Deployment", QUEUED, QUEUED),
        ("StatefulSet", None, QUEUED),
        ("StatefulSet", {}, {}),
        ("StatefulSet", QUEUED | MANAGED, QUEUED | MANAGED),
    ],
)
def test_a_replaced_template_gets_the_labels_that_it_had(kind, before, after):
    owner, old = make.serving(kind, "s"), None
    if before is not None:
        old = make.serving(kind, "s", pod_annotations={keys.SUSPENDING_PARENT: kind.lower()})
        old["spec"]["template"]["metadata"]["labels"] = before
    serving.mark_template(owner, old)
    assert labels_of(owner["spec"]["template"]) == {"app": "s"} | after


@pytest.mark.parametrize("key", [keys.PRIORITY_CLASS, keys.NODE_RESERVATION])
def test_a_deployments_pods_gain_and_lose_its_labels_and_keep_their_own(key):
    hold, old = serving.DeploymentIntegration().hold, make.serving("Deployment", "s")
    old["metadata"]["labels"][key] = "x"
    hold(old, None)
    assert labels_of(old["spec"]["template"])[key] == "x"
    new = copy.deepcopy(old)
    del new["metadata"]["labels"][key]
    hold(new, old)
    assert key not in labels_of(new["spec"]["template"])
    new["spec"]["template"]["metadata"]["labels"][key] = "own"
    hold(new, copy.deepcopy(new))
    assert labels_of(new["spec"]["template"])[key] == "own"


def marks_of(obj):
    group = obj["spec"]["leaderWorkerTemplate"]
    return [
        labels_of(group[name]) | annotations_of(group[name]) for name in ("leaderTemplate", "workerTemplate")
    ]


def test_a_new_leader_worker_set_is_marked_as_kueue_would_mark_it():
    [obj] = example("LeaderWorkerSet")
    LWS.hold(obj, None)
    both = QUEUED | {keys.SUSPENDING_PARENT: LWS.name, keys.GROUP_SERVING: "true"}
    assert marks_of(obj) == [both, both | {keys.POD_INDEX_OFFSET: "1"}]
    [replaced] = example("LeaderWorkerSet")
    LWS.hold(replaced, obj)
    assert replaced == obj


def test_a_leader_worker_set_that_was_marked_otherwise_stays_so():
    [old] = example("LeaderWorkerSet")
    for name in ("leaderTemplate", "workerTemplate"):
        marks = {"labels": QUEUED | MANAGED, "annotations": {keys.SUSPENDING_PARENT: LWS.name}}
        old["spec"]["leaderWorkerTemplate"][name]["metadata"] = marks
    edited = copy.deepcopy(old)
    LWS.hold(edited, old)
    assert edited == old


def test_a_groups_workload_that_kueue_made_belongs_to_its_leader_worker_set():
    [obj] = example("LeaderWorkerSet")
    LWS.hold(obj, None)
    obj["metadata"] |= {
        "namespace": "ns",
        "uid": "u",
        "resourceVersion": "1",
        "creationTimestamp": "2026-01-01T00:00:00Z",
    }
    groups = LWS.read(obj, Configuration(), queued=True)
    workload = make.workload(name := groups.workload_names[0])
    workload["metadata"]["ownerReferences"] = [
        OWNER,
        {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p"},
    ]
    work = registry.work_of(
        name, Workload.model_validate(workload), [(LWS.resource, groups)], [], lambda *_: None
    )
    assert isinstance(work, leader_worker_set.LeaderWorkerGroup)


def test_a_groups_workload_goes_back_to_kueue_without_a_controller():
    patches = []

    class Recording:
        async def patch(self, _resource, _namespace, _name, patch, _subresource):
            patches.append(patch)

    workload = make.workload("w", namespace="ns")
    workload["metadata"] |= {"uid": "w", "ownerReferences": [OWNER | {"controller": True}]}
    [step] = Rollback(Recording(), False, [workload], []).steps()
    asyncio.run(step.run())
    assert [patch["metadata"]["ownerReferences"] for patch in patches] == [[OWNER | {"controller": False}]]


@pytest.mark.parametrize(
    "containers", [[{}], [{"env": None}], [{"env": ["A"]}], [{"env": [{}]}], ["main"], "main"]
)
def test_containers_without_proper_variables_are_left_as_they_are(containers):
    assert without_repeated_variables({"containers": containers}) == {"containers": containers}
