"""The check of the operator's calls against the chart's roles, which every test of the session gets."""

import pytest

from e2e.support.capacity import placeholders, request
from e2e.support.gangs import members, pod_group
from e2e.support.rbac import Right, allows, rights_for
from e2e.support.waits import eventually
from sluice.api.provisioning import ATOMIC_SCALE_UP


def test_a_call_that_the_chart_would_not_allow_is_found(cluster, operator, audit_log):
    cluster.create(request("room", ATOMIC_SCALE_UP, 1))
    eventually(lambda: placeholders(cluster))
    not_answering = {"sluice": {"provisioning": {"enabled": False}}}
    missing = set()

    def look():
        missing.update(audit_log.missing_rights(cluster.api, [not_answering]))
        return Right("create", "", "pods", cluster.namespace) in missing

    eventually(look)


def test_an_owner_reference_needs_rights_of_its_own(cluster):
    cluster.create(pod_group("g", 1), members("g", 1))
    workload = cluster.workload("PodGroup/g")
    target = {"apiGroup": "kueue.x-k8s.io", "resource": "workloads", "namespace": "n", "name": "w"}

    def rights(verb):
        event = {"verb": verb, "objectRef": target, "requestObject": workload}
        return {(right.verb, right.resource) for right in rights_for(event, cluster.api)}

    assert rights("create") == {("create", "workloads"), ("update", "podgroups/finalizers")}
    assert rights("patch") == {
        ("patch", "workloads"),
        ("delete", "workloads"),
        ("update", "podgroups/finalizers"),
    }


@pytest.mark.parametrize(
    "change",
    [{"verb": "delete"}, {"group": "x"}, {"resource": "leases/status"}, {"namespace": "x"}, {"name": ""}],
)
def test_a_rule_allows_only_what_it_names(change):
    rule = {"verbs": ["get"], "apiGroups": ["g"], "resources": ["leases"], "resourceNames": ["sluice"]}
    right = Right("get", "g", "leases", "own", "sluice")
    assert allows("own", rule, right)
    assert not allows("own", rule, right._replace(**change))
