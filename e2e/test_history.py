"""`sluice history`, on the SQLite of --local and on a real PostgreSQL."""

import csv
import json
import time

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_admitted, await_waiting
from e2e.support.tenant import RBAC, chart_rules, tenant_of
from e2e.support.waits import eventually
from sluice.api.visibility import HISTORY_RECORDS
from sluice.kube.client import ApiError
from sluice.tools.sandbox.lifecycle import RUN_SECONDS
from tests.history.postgresql import running_postgresql

pytestmark = pytest.mark.sandbox


def records(cluster):
    found = cluster.api.request("GET", HISTORY_RECORDS.path(cluster.namespace))
    return {each["job"]: each for each in found["items"]}


def states(cluster):
    return {job: each["state"] for job, each in records(cluster).items()}


def let_tenant_into(cluster, namespace):
    role = {"apiGroup": RBAC, "kind": "Role", "name": "user"}
    subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": cluster.namespace}]
    cluster.create(
        make.manifest(f"{RBAC}/v1", "Role", "user", namespace=namespace, rules=chart_rules("sluice-user")),
        make.manifest(
            f"{RBAC}/v1", "RoleBinding", "user", namespace=namespace, roleRef=role, subjects=subjects
        ),
    )


def test_a_tenant_sees_what_became_of_their_deleted_work(cluster, tmp_path):
    other, second = cluster.create_namespace(), cluster.create_namespace()
    preemption = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(make.queues(preemption, cpu=2), make.priority_class("high", 9))
    cluster.create(make.pod("private", namespace=other), make.pod("shared", namespace=second))
    let_tenant_into(cluster, second)
    with tenant_of(cluster, tmp_path) as tenant:
        user = f"system:serviceaccount:{cluster.namespace}:tenant"
        tenant.create(make.job("low", pods=2), make.job("huge", cpu=9))
        await_waiting(cluster, "Job/huge", "ExceedsMaxQuota")
        eventually(
            lambda: [pod["status"]["phase"] for pod in cluster.owned("Pod", "Job/low")], ["Running"] * 2
        )
        brief = {"pod_annotations": {RUN_SECONDS: "0"}, "spec": {"ttlSecondsAfterFinished": 0}}
        tenant.create(make.job("urgent", priority="high", cpu=2, **brief))
        eventually(
            lambda: len(records(tenant)["Job/low"]["attempts"]) if "Job/low" in records(tenant) else 0, 2
        )
        tenant.delete("Job/low")
        tenant.delete("Job/huge")
        eventually(
            lambda: states(tenant), {"Job/low": "Deleted", "Job/huge": "Deleted", "Job/urgent": "Succeeded"}
        )

        here = ("history", "-n", cluster.namespace)
        found = json.loads(tenant.sluice(*here, "-u", user, "-s", "cancelled", "-o", "json").stdout)["items"]
        huge, low = sorted(found, key=lambda each: each["job"])
        assert (huge["started"], huge["clusterQueue"], huge["podSets"][0]["requests"]) == (
            None,
            "cq",
            {"cpu": "9"},
        )
        assert (low["preemptions"], [each["reason"] for each in low["attempts"]]) == (
            1,
            ["Preempted", "Deleted"],
        )
        [urgent] = csv.DictReader(tenant.sluice(*here, "job/urgent", "-o", "csv").stdout.splitlines())
        assert (urgent["priority"], urgent["cpu"], [urgent["nodes"]]) == ("9", "2", low["nodes"])
        everywhere = tenant.sluice(*here, "-A").stdout
        assert "pod/shared" in everywhere and "pod/private" not in everywhere
        with pytest.raises(ApiError, match="forbidden"):
            tenant.api.request("GET", HISTORY_RECORDS.path(other))
        path = HISTORY_RECORDS.path(cluster.namespace)
        assert len(tenant.api.request("GET", path, params={"namespace": other})["items"]) == 3
        with pytest.raises(ApiError, match="continue"):
            tenant.api.request("GET", path, params={"continue": "soon"})
    table = cluster.sluice("history", "-A", "--since=5m", "-o", "wide").stdout
    assert "pod/private" in table


@pytest.mark.no_operator
def test_records_outlast_outages_of_postgresql_and_of_the_operator(cluster, operator, tmp_path):
    with running_postgresql() as postgresql:
        (secret := tmp_path / "uri").write_text(postgresql.new_database())
        postgresql.stop()
        operator.start(flags=[f"--history-url-file={secret}"])
        cluster.create(make.queues(cpu=4), *map(make.pod, ("early", "ends", "vanishes")))
        for name in ("early", "ends", "vanishes"):
            await_admitted(cluster, f"Pod/{name}")
            eventually(lambda name=name: cluster.phase(name), "Running")
        cluster.fail("early")
        cluster.delete("Pod/early")
        eventually(lambda: operator.metric("sluice_history_failing"), 1)
        with pytest.raises(ApiError, match="database does not answer"):
            records(cluster)
        postgresql.start()
        eventually(
            lambda: states(cluster), {"Pod/early": "Failed", "Pod/ends": "Running", "Pod/vanishes": "Running"}
        )

        operator.kill()
        cluster.finish("ends")
        ended_by = time.time()
        workload = cluster.workload("Pod/vanishes")
        cluster.delete("Pod/vanishes", gracePeriodSeconds=0)
        cluster.kubectl("delete", "workload", workload["metadata"]["name"], "--ignore-not-found")
        operator.start(flags=[f"--history-url-file={secret}"])
        eventually(
            lambda: states(cluster),
            {"Pod/early": "Failed", "Pod/ends": "Succeeded", "Pod/vanishes": "Deleted"},
        )
        found = records(cluster)
        assert found["Pod/ends"]["ended"] <= ended_by and found["Pod/vanishes"]["endEstimated"]
        assert "s3cret" not in operator.log()
        operator.stop()
