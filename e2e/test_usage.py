"""Usage is counted, stored and shown, through a crash and for a tenant."""

import csv
import io
import json
import time

import pytest

from e2e.support.builders import cluster_queue, flavor, local_queue, pod, priority_class, queues
from e2e.support.cluster import condition
from e2e.support.tenant import tenant_of
from e2e.support.waits import eventually
from sluice.api import crds
from sluice.api.conditions import seconds
from sluice.api.usage import PRICES
from sluice.api.visibility import USAGES

pytestmark = pytest.mark.sandbox


def asked(cluster, namespace=None):
    """By the read API, which is quicker than the command."""
    return cluster.api.request("GET", USAGES.path(namespace or cluster.namespace))["items"]


def stored(cluster):
    """The CPU-seconds of the test's namespace that are in the objects."""
    rows = (
        row for obj in cluster.list("UsageTotal") for row in csv.reader(io.StringIO(obj["spec"]["totals"]))
    )
    return sum(int(row[5]) for row in rows if row[1] == cluster.namespace) / 1e6


def times(cluster, name):
    """When a pod was admitted, and when it ended."""
    [container] = cluster.get(f"Pod/{name}")["status"]["containerStatuses"]
    admitted = condition(cluster.workload(f"Pod/{name}"), "Admitted")
    return seconds(admitted["lastTransitionTime"]), seconds(container["state"]["terminated"]["finishedAt"])


def test_a_tenant_sees_hours_and_costs_of_their_own_namespace_only(cluster, operator, tmp_path):
    other, cohort = cluster.create_namespace(), {"cohortName": "all"}
    cluster.create(flavor(annotations={PRICES: "cpu=3600"}), priority_class("high", 10))
    preempting = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(cluster_queue(spec=cohort | preempting, cpu=2), local_queue())
    cluster.create(cluster_queue("guest", spec=cohort, cpu=0), local_queue("lq", "guest", namespace=other))
    cluster.create(theirs := pod("theirs", namespace=other))
    eventually(lambda: cluster.phase(theirs), "Running")
    with tenant_of(cluster, tmp_path) as tenant:
        tenant.create(pod("victim"))
        eventually(lambda: cluster.phase("victim"), "Running")
        tenant.create(pod("urgent", priority="high"))
        eventually(lambda: cluster.phase("urgent"), "Running")
        cluster.finish("urgent")
        eventually(lambda: asked(cluster) == asked(cluster))
        flags = "-A", f"-n={cluster.namespace}", "--by=user,cq,resource", "-c=cq,guest", "-o=json"
        [row] = json.loads(tenant.sluice("usage", *flags).stdout)
        refused = tenant.sluice("usage", f"-n={other}", check=False)
    assert (row["user"], row["clusterQueue"]) == (f"system:serviceaccount:{cluster.namespace}:tenant", "cq")
    assert 0 == row["borrowedHours"] < row["preemptedHours"] < row["hours"]
    assert row["cost"] == pytest.approx(row["hours"] * 3600, abs=0.01)
    assert refused.returncode == 1 and f'in the namespace "{other}"' in refused.stderr
    [borrower] = asked(cluster, other)
    assert borrower["borrowedHours"] == borrower["hours"] > 0

    eventually(lambda: stored(cluster), pytest.approx(row["cost"], abs=0.001))
    eventually(lambda: operator.metric("sluice_preempted_resource_seconds_total", cluster_queue="cq") > 0)


def test_work_is_charged_once_for_an_outage_and_the_totals_are_read_without_the_operator(cluster, operator):
    cluster.create(queues(cpu=101), pod("through", cpu=1), pod("during", cpu=100))
    eventually(lambda: stored(cluster) > 100)
    operator.kill()
    [header, row] = csv.reader(
        io.StringIO(cluster.sluice("usage", f"-n={cluster.namespace}", "-o=csv").stdout)
    )
    assert header == ["clusterQueue", "resource", "unit", "hours", "borrowedHours", "preemptedHours"]
    assert float(row[3]) * 3600 == pytest.approx(stored(cluster), abs=0.01)
    cluster.finish("during")
    ended = time.time()

    operator.start()
    cluster.finish("through")
    [(long, _), (began, finished)] = (times(cluster, name) for name in ("through", "during"))
    eventually(lambda: asked(cluster) == asked(cluster))
    # Timestamps count whole seconds. Charging `during` for the restart, or twice, would add much more.
    least, most = 100 * (finished - began - 1), 100 * (ended - began) + time.time() - long
    assert least < asked(cluster)[0]["hours"] * 3600 < most


def test_the_operator_counts_without_the_crd_and_stores_once_it_is_there(cluster, operator):
    [crd] = [each for each in crds.definitions() if each["spec"]["names"]["kind"] == "UsageTotal"]
    operator.stop()
    cluster.kubectl("delete", "crd", crd["metadata"]["name"])
    try:
        operator.start()
        cluster.create(queues(cpu=1), pod("early"))
        eventually(lambda: cluster.phase("early"), "Running")
        cluster.finish("early")
        cluster.delete("Pod/early")
        eventually(lambda: asked(cluster) == asked(cluster))
        answer = cluster.api.request("GET", USAGES.path(cluster.namespace))
        assert "install the CRD" in answer["notes"][0]
    finally:
        cluster.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(crd))
    eventually(lambda: stored(cluster) > 0)
    assert stored(cluster) == pytest.approx(answer["items"][0]["hours"] * 3600, abs=0.01)
