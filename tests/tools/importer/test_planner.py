import pytest

from e2e.support import builders as make
from sluice.api import keys, resources
from sluice.api.config import Configuration
from sluice.api.writes import Create
from sluice.tools.importer.inventory import Inventory
from sluice.tools.importer.mapping import MappingRule
from sluice.tools.importer.planner import ImportPlanner, SkipReason
from sluice.tools.importer.writes import next_write
from sluice.translate.records import ObjectRecord, key_of

KINDS = (
    resources.FLAVORS,
    resources.CLUSTER_QUEUES,
    resources.LOCAL_QUEUES,
    resources.WORKLOAD_PRIORITY_CLASSES,
)
LABELLED = {keys.QUEUE: "lq", keys.MANAGED: "true", "batch": "1"}


def stored(obj, **metadata):
    obj["metadata"] |= {"uid": "uid", "resourceVersion": "1", **metadata}
    return obj


def pod(metadata=None, status=None, **options):
    return stored(make.pod("p", queue=None, namespace="ns", **options), **metadata or {}) | {
        "status": status or {}
    }


def planner(*objects, settings=None):
    inventory = Inventory(queued_jobs={"queued-job"})
    for obj in (make.flavor(), make.cluster_queue(cpu=1), make.local_queue(namespace="ns"), *objects):
        [resource] = [kind for kind in KINDS if kind.kind == obj["kind"]]
        inventory.objects[resource, key_of(obj)] = ObjectRecord(stored(obj))
    configuration = Configuration.model_validate(settings or {})
    return ImportPlanner(inventory, [MappingRule(to_local_queue="lq")], {"batch": "1"}, configuration)


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (pod(status={"phase": "Succeeded"}), SkipReason.ENDED),
        (pod({"deletionTimestamp": "2026-01-01T00:00:00Z"}), SkipReason.ENDED),
        (pod(annotations={keys.STATIC_POD: "hash"}), SkipReason.STATIC),
        (pod(labels=LABELLED, spec={"schedulingGates": [{"name": keys.ADMISSION_GATE}]}), SkipReason.QUEUED),
        (pod(labels=LABELLED | {keys.POD_SET: "main"}), SkipReason.QUEUED),
        (pod(labels=LABELLED | {keys.GROUP_NAME: "group"}), SkipReason.QUEUED),
        (pod(labels={keys.POD_SET: "main"}, annotations={keys.WORKLOAD: "job-a"}), SkipReason.QUEUED),
        (
            pod({"ownerReferences": [{"uid": "queued-job", "kind": "Job", "controller": True}]}),
            SkipReason.OF_QUEUED_JOB,
        ),
        (pod(labels={keys.GROUP_NAME: "group"}), SkipReason.SHARED),
    ],
)
def test_pods_that_are_not_the_importers_are_skipped(subject, reason):
    assert planner().plan(subject, None) is reason


@pytest.mark.parametrize(
    ("subject", "objects", "problem"),
    [
        (
            pod(labels={keys.QUEUE: "other"}),
            [],
            f"the label {keys.QUEUE} is already 'other', and would become 'lq'",
        ),
        (pod(labels={"batch": "0"}), [], "the label batch is already '0', and would become '1'"),
        (pod(priority="high"), [], "WorkloadPriorityClass high does not exist"),
        (pod(spec={"priorityClassName": "high"}), [], "PriorityClass high does not exist"),
        (pod(), [make.cluster_queue()], "ClusterQueue cq has no resource groups"),
        (
            pod(),
            [make.cluster_queue(spec={"resourceGroups": [make.resource_group({"spot": {"cpu": 1}})]})],
            "ResourceFlavor spot of ClusterQueue cq does not exist",
        ),
        (
            pod(),
            [make.local_queue(namespace="ns", stopPolicy="HoldAndDrain")],
            "LocalQueue ns/lq is draining, and would evict what is imported",
        ),
        (
            pod(spec={"nodeSelector": {"pool": "b"}}),
            [make.flavor(nodeLabels={"pool": "a"})],
            "no flavor of ClusterQueue cq for cpu matches where the pod runs",
        ),
    ],
)
def test_problems(subject, objects, problem):
    assert planner(*objects).plan(subject, None).problems == [problem]


@pytest.mark.parametrize(
    ("settings", "millicores"),
    [
        ({"quotaCheckStrategy": "IgnoreUndeclared"}, 5000),
        ({"excludeResourcePrefixes": ["nvidia.com/"]}, 5000),
        (
            {"transformations": [{"input": "nvidia.com/gpu", "strategy": "Replace", "outputs": {"cpu": 2}}]},
            7000,
        ),
    ],
)
def test_the_charge_follows_the_operators_settings_and_ignores_free_quota(settings, millicores):
    plan = planner(settings={"resources": settings}).plan(pod(cpu=5, gpu=1), None)
    assert plan.admission.assignments[0].usage == {"cpu": millicores}


def test_the_workload_takes_its_class_priority():
    plan = planner(make.priority_class("high", 7)).plan(pod(priority="high"), None)
    assert plan.workload["spec"]["priority"] == 7


def test_an_import_resumes_after_any_write():
    decide = planner().plan
    plan, labelled = decide(pod(), None), pod(labels=LABELLED)
    assert next_write(plan, pod(), None, 0).patch == {"metadata": {"labels": LABELLED}}
    assert next_write(decide(labelled, None), labelled, None, 0) == Create(resources.WORKLOADS, plan.workload)
    admitted = plan.workload | next_write(decide(labelled, plan.workload), labelled, plan.workload, 0).patch
    assert decide(labelled, admitted) is SkipReason.IMPORTED

    operators = admitted | {"metadata": admitted["metadata"] | {"labels": {}}}
    assert next_write(decide(labelled, operators), labelled, operators, 0).patch == {
        "metadata": {"labels": {"batch": "1"}}
    }
