"""A Job is charged, before it has any pods, what the API server will make its pods request."""

import pytest

from e2e.support import builders as make
from e2e.support import features
from e2e.support.admission import TUNED, await_admitted, await_waiting


def container(name, restart=None, **resources):
    return make.container(name) | {"resources": resources} | ({"restartPolicy": restart} if restart else {})


def cpu(name, amount, restart=None):
    return container(name, restart, requests={"cpu": amount})


# The namespace's LimitRange gives a container that says nothing 300m.
CASES = {
    "sum": ({"containers": [cpu("a", "100m"), cpu("b", "0.25")]}, "350m"),
    "init": ({"initContainers": [cpu("i", "3")], "containers": [cpu("a", "1")]}, "3"),
    "sidecar": (
        {"initContainers": [cpu("s", "1", "Always"), cpu("i", "2")], "containers": [cpu("a", "500m")]},
        "3",
    ),
    "limit": ({"containers": [container("a", limits={"cpu": "2"})]}, "2"),
    "defaulted": ({"containers": [container("a"), container("b")]}, "600m"),
    "overhead": ({"runtimeClassName": "heavy", "containers": [cpu("a", "1")]}, "1250m"),
    "pod-level": ({"resources": {"requests": {"cpu": "4"}}, "containers": [cpu("a", "1")]}, "4"),
}


def job_of(name, spec):
    return make.job(name, spec={"template": {"spec": make.pod_spec(spec)}})


def test_pods_and_jobs_are_charged_alike(cluster):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "300m"}, "max": {"cpu": "8"}}]
    overhead = {"handler": "heavy", "overhead": {"podFixed": {"cpu": "250m"}}}
    cluster.create(make.manifest("v1", "LimitRange", "range", spec={"limits": limits}))
    cluster.create(make.manifest("node.k8s.io/v1", "RuntimeClass", "heavy", **overhead))
    cluster.create(make.queues(cpu=100, pods=100), job_of("too-large", {"containers": [cpu("a", "9")]}))
    await_waiting(cluster, "Job/too-large", "Misconfigured", "above the maximum of 8 in LimitRange range")

    pod_level = features.has(cluster, "PodLevelResources")
    cases = {name: case for name, case in CASES.items() if pod_level or name != "pod-level"}
    for name, (spec, _) in cases.items():
        cluster.create(make.pod(name, spec=spec), job_of(name, spec))

    for kind in ("Pod", "Job"):
        charged = {name: await_admitted(cluster, f"{kind}/{name}")["resourceUsage"] for name in cases}
        assert charged == {name: {"cpu": amount, "pods": "1"} for name, (_, amount) in cases.items()}
    cluster.delete("LimitRange/range")
    await_admitted(cluster, "Job/too-large")


@pytest.mark.config(TUNED)
def test_excluded_resources_are_free_and_transformed_ones_are_charged_as_their_outputs(cluster):
    cluster.create(make.queues(**{"cpu": 10, "example.com/credits": 100}))
    cluster.create(make.job("a", pods=2, **{"cpu": 2, "gpu": 1, "example.com/free-licence": 1}))
    assert await_admitted(cluster, "Job/a")["resourceUsage"] == {"cpu": "4", "example.com/credits": "24"}
