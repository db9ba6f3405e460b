"""Budgets on a control plane. The rules themselves are tested on the scheduler."""

import json

import pytest

from deploy.generate import ROOT
from e2e.support import builders as make
from e2e.support.admission import await_pods, await_waiting, refusal
from e2e.support.cluster import condition
from e2e.support.read_api import SLUICE_API
from e2e.support.tenant import tenant_of
from e2e.support.waits import eventually


def test_a_budget_counts_earlier_use_holds_drains_and_releases(cluster, operator, tmp_path):
    def exhausted():
        return (condition(cluster.get("Budget/team"), "Exhausted") or {}).get("status")

    def edit(**spec):
        cluster.patch("Budget/team", {"spec": spec})

    scope = {"namespace": cluster.namespace}
    for limit in ("1000", "1000 hours", "-1h"):
        assert "such as 1000h" in refusal(cluster.create, make.budget(cpu=limit), dry_run=True)
    cluster.create(make.queues(cpu=8), make.job("first", cpu=4))
    await_pods(cluster, "Job/first", 1)
    cluster.create(make.budget(spec=scope, cpu="2s"))
    eventually(exhausted, "True")
    eventually(
        lambda: {e["reason"] for e in cluster.events("Budget/team")},
        {"BudgetNearlyExhausted", "BudgetExhausted"},
    )
    assert operator.metric("sluice_budget_exhausted", budget="team", resource="cpu") == 1
    assert "PERCENT USED" in cluster.kubectl("get", "budgets").stdout

    cluster.create(make.pod("second"))
    await_waiting(cluster, "Pod/second", "BudgetExhausted", "Budget team has spent its 2s of cpu")
    answer = json.loads(cluster.sluice("explain", "pod/second", "-n", cluster.namespace, "-o", "json").stdout)
    assert (answer["reason"], answer["startsInSeconds"] > 0) == ("BudgetExhausted", True)
    assert not answer["holders"]
    assert any(note.startswith("Budget team has used") for note in answer["notes"])
    assert condition(cluster.workload("Job/first"), "Admitted")["status"] == "True"

    others = {
        "of-bob": {"user": "bob"},
        "elsewhere": {"namespace": "elsewhere"},
        "unreached": {"clusterQueue": "x"},
    }
    cluster.create([make.budget(name, spec=spec, cpu="1h") for name, spec in others.items()])
    eventually(lambda: len(cluster.api.request("GET", f"{SLUICE_API}/budgets")["items"]), 4)
    with tenant_of(cluster, tmp_path) as tenant:
        [shown] = tenant.api.request("GET", f"{SLUICE_API}/namespaces/{cluster.namespace}/budgets")["items"]
        assert (shown["name"], shown["exhausted"], shown["limits"][0]["running"]) == ("team", True, 4)
        _, line = tenant.sluice("list", "budgets", "-n", cluster.namespace).stdout.splitlines()
        assert {"team", f"namespace={cluster.namespace}", "cpu", "Hold", "spent"} <= set(line.split())
        assert refusal(tenant.api.request, "GET", f"{SLUICE_API}/budgets")

    edit(whenExhausted="HoldAndDrain")
    await_waiting(cluster, "Job/first", "BudgetExhausted")
    assert cluster.get("Job/first")["spec"]["suspend"]
    edit(limits={"cpu": "100h"})
    await_pods(cluster, "Job/first", 1)
    eventually(lambda: cluster.phase("second"), "Running")
    eventually(exhausted, "False")


@pytest.mark.no_operator
def test_the_operator_starts_without_the_crd_and_picks_it_up(cluster, operator):
    path = ROOT / "crds/budgets.sluice.dev.yaml"
    cluster.kubectl("delete", "-f", str(path))
    try:
        operator.start()
        cluster.create(make.queues(cpu=8), make.pod("before"))
        eventually(lambda: cluster.phase("before"), "Running")
    finally:
        cluster.kubectl("apply", "--server-side", "-f", str(path))
    eventually(lambda: cluster.create(make.budget(cpu="0h")))
    eventually(lambda: condition(cluster.get("Budget/team"), "Exhausted")["status"], "True")
    cluster.create(make.pod("after"))
    await_waiting(cluster, "Pod/after", "BudgetExhausted")
