"""A Go client writes a whole object back in its own spelling, which must not count as an edit."""

import asyncio
import copy

import pytest

from e2e.support.frameworks import STORIES
from sluice.api import keys
from sluice.api.equality import semantically_equal
from sluice.jobs.injection import add_gate
from sluice.webhooks.ancestors import Ancestors
from tests.jobs.test_frameworks import CONFIGURATION, FRAMEWORKS, RUNTIME, held, started, work, workload_of

TYPED = {
    "hostNetwork": False,
    "nodeSelector": {},
    "affinity": None,
    "tolerations": [{"key": "gpu", "operator": "Exists", "value": ""}],
    "initContainers": [
        {
            "name": "fetch",
            "args": [],
            "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}, "limits": {}},
        },
        {"name": "check", "ports": [{"containerPort": 80, "hostPort": 0}]},
    ],
}
REWRITTEN = {
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "initContainers": [
        {"name": "fetch", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}},
        {"name": "check", "ports": [{"containerPort": 80, "protocol": "TCP"}], "resources": {}},
    ],
}


def with_fields(value, fields):
    """Returns a copy whose pod specs, and a Spark application's roles, have these fields in place of TYPED's."""
    if isinstance(value, list):
        return [with_fields(item, fields) for item in value]
    if not isinstance(value, dict):
        return value
    if "containers" in value or ("memory" in value and value.keys() & {"cores", "coreRequest"}):
        return {key: item for key, item in value.items() if key not in TYPED} | copy.deepcopy(fields)
    return {key: with_fields(item, fields) for key, item in value.items()}


# A TrainJob's templates are in its runtime.
@pytest.mark.parametrize("kind", [kind for kind in STORIES if kind != "TrainJob"])
def test_respelled_work_keeps_its_workload_and_its_quota(kind):
    submitter = (
        {"spec.submitterPodTemplate.spec.containers": [{"name": "submit"}]} if kind == "RayJob" else {}
    )
    workload = workload_of(obj := with_fields(held(kind, submitter), TYPED))
    rewritten = work(with_fields(obj, REWRITTEN))
    assert rewritten.matches(workload)
    assert not rewritten.exceeds_reservation(workload)
    assert not work(with_fields(started(obj, workload), REWRITTEN)).exceeds_reservation(workload)

    edited = work(with_fields(obj, REWRITTEN | {"tolerations": []}))
    assert not edited.matches(workload)
    assert edited.exceeds_reservation(workload)


def test_a_train_job_keeps_its_quota_when_its_runtime_is_respelled():
    obj = held("TrainJob")
    workload = workload_of(obj)
    respelled = work(obj, with_fields(RUNTIME, {"nodeSelector": {}, "tolerations": []}))
    assert respelled.matches(workload)
    assert not respelled.exceeds_reservation(workload)


def test_an_elastic_ray_cluster_may_be_respelled_as_it_is_resized():
    old = with_fields(held("RayCluster"), TYPED)
    add_gate(old["spec"]["workerGroupSpecs"][0]["template"]["spec"], keys.ELASTIC)
    new = with_fields(old, REWRITTEN)
    new["spec"]["workerGroupSpecs"][0]["replicas"] += 1
    assert FRAMEWORKS["RayCluster"].only_resizes(new, old)
    assert not FRAMEWORKS["RayCluster"].only_resizes(with_fields(new, {}), old)


class NoRights:
    async def allows(self, user, action):
        return False


def test_a_child_may_be_respelled_by_another_controller_than_its_owners():
    old = with_fields(held("RayCluster"), TYPED)
    old["metadata"]["labels"] = {keys.CHILD: "true"}
    ancestors = Ancestors(CONFIGURATION, None, None, NoRights())
    assert asyncio.run(ancestors.label_child("team", with_fields(old, REWRITTEN), old, {}))
    with pytest.raises(ValueError, match="change the owner instead"):
        asyncio.run(ancestors.label_child("team", with_fields(old, {}), old, {}))


@pytest.mark.parametrize(
    ("left", "right", "equal"),
    [
        ({}, {"metadata": {"creationTimestamp": None}}, True),
        ({"suspend": False}, {}, True),
        (
            {"limits": {"cpu": "1000m", "nvidia.com/gpu": 1}},
            {"limits": {"cpu": "1", "nvidia.com/gpu": "1"}},
            True,
        ),
        ({"emptyDir": {"sizeLimit": "0.5Gi"}}, {"emptyDir": {"sizeLimit": "512Mi"}}, True),
        (
            {"resourceFieldRef": {"resource": "x"}},
            {"resourceFieldRef": {"resource": "x", "divisor": "0"}},
            True,
        ),
        ({"suspend": True}, {}, False),
        ({"requests": {"cpu": "1"}}, {"requests": {"cpu": "1001m"}}, False),
        ({"requests": {"cpu": "0"}}, {}, False),  # Without it, the limit would be requested.
        ({"nodeSelector": {"cuda": "12.1"}}, {"nodeSelector": {"cuda": "12.10"}}, False),
        ({"nodeSelector": {"gpu": ""}}, {}, False),
        ({"values": ["1"]}, {"values": ["1.0"]}, False),
        ({"namespaceSelector": {}}, {}, False),
        ({"replicas": 0}, {}, False),
        ({"securityContext": {"allowPrivilegeEscalation": False}}, {}, False),
        ({"terminationGracePeriodSeconds": 0}, {}, False),
    ],
)
def test_what_counts_as_an_edit(left, right, equal):
    assert semantically_equal(left, right) is semantically_equal(right, left) is equal
