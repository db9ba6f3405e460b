"""The chart on a real node, with the image that e2e/node/cluster/run has put there."""

import json

from deploy.generate import CHART
from e2e.support.cluster import is_true
from e2e.support.waits import eventually
from sluice.tools.sandbox import examples
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.controlplane import NAMESPACE

# Seconds for whatever waits on containers or on the operator's start, which a busy machine makes slow.
PATIENCE = 120

_VALUES = {
    "image": {"tag": "e2e", "pullPolicy": "Never"},
    "verbose": True,
    # kind's own pods request nearly one core, and the examples need the other.
    "resources": {"requests": {"cpu": "10m"}},
    "config": examples.load("config/fair-sharing.yaml")[0] | {"sluice": {"applications": {"enabled": True}}},
}


def helm(cluster, verb, **values):
    """`install`, `upgrade` or `uninstall`, with `--wait`."""
    argv = [executable("helm"), verb, "sluice", f"--namespace={NAMESPACE}", "--wait"]
    argv += [] if verb == "uninstall" else [CHART, "--values=-"]
    cluster.run(argv, stdin=json.dumps(_VALUES | values), seconds=330)  # Helm gives up after 300


def replicas(cluster):
    return cluster.list("Pod", namespace=NAMESPACE, labels="app.kubernetes.io/component=operator")


def await_two_replicas(cluster):
    """Until both are ready, and those that they replaced are gone."""

    def states():
        return [(is_true(pod, "Ready"), "deletionTimestamp" in pod["metadata"]) for pod in replicas(cluster)]

    eventually(states, [(True, False)] * 2, seconds=PATIENCE)
