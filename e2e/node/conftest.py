"""Tests on a real kubelet, with Sluice in its own pods. `make e2e-node` runs them."""

import contextlib
import os

import pytest

from e2e.node.installation import PATIENCE, await_two_replicas, helm, replicas
from e2e.support.builders import manifest
from e2e.support.cluster import Cluster
from e2e.support.read_api import registered
from e2e.support.waits import eventually
from sluice.kube.client import ApiError
from sluice.tools.sandbox.controlplane import NAMESPACE


def pytest_configure():
    if not os.environ.get("SLUICE_E2E_KUBECONFIG"):
        raise pytest.UsageError("e2e/node needs a real node: run `make e2e-node`")


@pytest.fixture(scope="session", autouse=True)
def _installed(_api, tmp_path_factory):
    cluster = Cluster(_api, tmp_path_factory.getbasetemp())
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.apply(manifest("v1", "Namespace", NAMESPACE, labels=restricted))
    try:
        helm(cluster, "install")
    except AssertionError:
        for command in (["describe", "pods"], ["logs", "deployment/sluice", "--tail=50"]):
            print(cluster.kubectl(*command, f"--namespace={NAMESPACE}", check=False).stdout)
        raise


@pytest.fixture
def cluster(cluster, _session_operator):
    """As in e2e/, but its containers have ended before the next test needs their room."""
    eventually(lambda: registered(cluster), [True] * 3, seconds=PATIENCE)
    yield cluster
    for kind in ("Deployment", "StatefulSet", "Job"):
        for owner in cluster.list(kind):
            cluster.delete(owner)
    eventually(lambda: _stop_pods(cluster), [], seconds=PATIENCE)

    await_two_replicas(cluster)
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in replicas(cluster)] == [0, 0]
    assert [
        line for line in _session_operator.log().splitlines() if "cannot " in line and "forbidden" in line
    ] == []


def _stop_pods(cluster):
    """Returns those that the kubelet may still count."""
    counted = []
    for pod in cluster.list("Pod"):
        if pod["metadata"].get("deletionGracePeriodSeconds", 2) > 1:
            with contextlib.suppress(ApiError):  # it is looked at again
                cluster.delete(pod, gracePeriodSeconds=1)
        if "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running"):
            counted.append(pod["metadata"]["name"])
    return counted
