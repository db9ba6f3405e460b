"""The read API, as a tenant, an administrator and the API server's front proxy use it."""

import json
import re

import pytest
import yaml

from e2e.support import builders as make
from e2e.support.admission import await_waiting, released
from e2e.support.command import as_json, rows, run
from e2e.support.gangs import GROUP, pod_group
from e2e.support.read_api import ADMINISTRATOR, KUEUE_API, SLUICE_API, ask_replica, registered
from e2e.support.tenant import await_right, bind_everywhere, tenant_of
from e2e.support.waits import eventually
from sluice.errors import UserError
from sluice.kube import certificates
from sluice.kube.client import ApiError

TEN_MINUTES = {"kueue.x-k8s.io/max-exec-time-seconds": "600"}


def two_teams_in_line(cluster):
    """`secret` runs in another namespace. Then come its `rival`, and `first` and `second` of this one."""
    other = cluster.create_namespace()
    spec = {"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}}
    cluster.create(make.queues(spec, cpu=1), make.cluster_queue("sibling", spec={"cohortName": "all"}, gpu=2))
    cluster.create(make.local_queue(namespace=other), make.pod("secret", namespace=other, labels=TEN_MINUTES))
    eventually(lambda: cluster.get("Pod/secret", namespace=other)["spec"]["nodeName"])
    for namespace, name in ((other, "rival"), (cluster.namespace, "first"), (cluster.namespace, "second")):
        cluster.workload(cluster.create(make.pod(name, namespace=namespace, labels=TEN_MINUTES)))
    await_waiting(cluster, "Pod/second", "WaitingForQuota")
    return other


def positions(cluster, path):
    items = cluster.api.request("GET", path)["items"]
    return [
        (i["metadata"]["ownerReferences"][0]["name"], i["positionInClusterQueue"], i["positionInLocalQueue"])
        for i in items
    ]


def status_of(cluster, method, path, body=None):
    with pytest.raises(ApiError) as refused:
        cluster.api.request(method, path, body)
    return refused.value.status


def test_a_tenant_learns_when_but_nothing_of_other_namespaces(cluster, tmp_path):
    other = two_teams_in_line(cluster)
    cluster.create(make.priority_class("high", 9))
    (drafts := tmp_path / "drafts.yaml").write_text(
        yaml.safe_dump_all([make.job("later"), make.pod("urgent", priority="high")])
    )
    own = f"namespaces/{cluster.namespace}"
    with tenant_of(cluster, tmp_path) as tenant:
        answer, (later, urgent) = (
            as_json(tenant, "explain pod/second"),
            as_json(tenant, f"explain -f {drafts}"),
        )
        listed, page = as_json(tenant, "list wl")["items"], run(tenant, "list wl --limit 1 --offset 1")
        [root], text = as_json(tenant, "tree"), run(tenant, "explain pod/second") + run(tenant, "list nodes")
        for version in ("v1beta2", "v1beta1"):
            path = f"{KUEUE_API.replace('v1beta2', version)}/{own}/localqueues/lq/pendingworkloads"
            assert positions(tenant, path) == [("first", 1, 0), ("second", 2, 1)]
        assert positions(tenant, f"{path}?offset=1&limit=1") == [("second", 2, 1)]
        for path in (f"{SLUICE_API}/estimates", f"{SLUICE_API}/namespaces/{other}/estimates"):
            assert status_of(tenant, "GET", path) == 403
        for flag, cause in (
            ("-q lp", "LocalQueue lp does not exist"),
            ("-c qc", "leads to a ClusterQueue named qc"),
        ):
            with pytest.raises(UserError, match=cause):
                run(tenant, f"list wl {flag}")

        # The namespace in a dry run's objects counts for nothing.
        smuggled = make.workload("w", namespace=other, spec={"priority": 0})
        [stays] = tenant.api.request("POST", f"{SLUICE_API}/{own}/dryruns", {"objects": [smuggled]})["items"]

        queue = f"{KUEUE_API}/clusterqueues/cq/pendingworkloads"
        assert status_of(tenant, "GET", queue) == 403
        bind_everywhere(cluster, "tenant", "sluice-pending-workloads-viewer")
        eventually(lambda: positions(tenant, queue), [("first", 1, 0), ("second", 2, 1)])

    assert (answer["position"], answer["pending"]) == (2, 3) and 1500 < answer["startsInSeconds"] <= 1800
    assert answer["hiddenHolders"] == [{"clusterQueue": "cq", "workloads": 1, "usage": {"cpu": "1"}}]
    assert (later["subject"], later["position"], urgent["startsInSeconds"], len(urgent["preempts"])) == (
        "job/later",
        3,
        0,
        1,
    )
    assert sorted(each["metadata"]["annotations"]["sluice.dev/position"] for each in listed) == ["1", "2"]
    assert [(row["JOB NAME"], row["POSITION"]) for row in rows(page)] == [("second", "2")]
    assert (root["name"], root["waiting"], [child["name"] for child in root["children"]]) == (
        "all",
        3,
        ["cq"],
    )
    assert "1 workload of other namespaces: 1 cpu in cq" in text and "only the totals" in text
    assert stays["namespace"] == cluster.namespace
    seen = json.dumps([answer, later, urgent, listed, page, root, text, stays])
    assert re.findall(rf".{{0,40}}(?:secret|rival|{other})\b.{{0,40}}", seen) == []


@pytest.mark.sandbox
def test_an_administrator_gets_the_same_answers_with_and_without_the_operator(cluster, operator):
    other = two_teams_in_line(cluster)
    queue = f"{KUEUE_API}/clusterqueues/cq/pendingworkloads"
    assert positions(cluster, queue) == [("rival", 0, 0), ("first", 1, 0), ("second", 2, 1)]
    assert status_of(cluster, "GET", queue.replace("/cq/", "/missing/")) == 404
    for query in (
        "estimates?limit=-1",
        "estimates?status=Lost",
        "namespaces/default/explanations/a?kind=cat",
    ):
        assert status_of(cluster, "GET", f"{SLUICE_API}/{query}") == 400
    for body in ({}, {"objects": [{"kind": "Cat"}]}, {"objects": [make.pod("p") | {"spec": []}]}):
        assert status_of(cluster, "POST", f"{SLUICE_API}/namespaces/default/dryruns", body) == 400
    printed = cluster.kubectl("get", "estimates,clusterqueues", "--chunk-size=1", "-o", "name")
    assert [line.split("/")[0] for line in printed.stdout.split()] == [
        *["estimate.visibility.sluice.dev"] * 2,
        *["clusterqueue.kueue.x-k8s.io"] * 2,
    ]

    def answers():
        explained = as_json(cluster, "explain pod/second")
        assert 1500 < explained.pop("startsInSeconds") <= 1800 and explained["holders"][0].pop(
            "endsInSeconds"
        )
        table = [(r["JOB NAME"], r["POSITION"], r["REASON"]) for r in rows(run(cluster, "list wl -A -c cq"))]
        return explained, table, as_json(cluster, "tree"), as_json(cluster, "list nodes")

    served = explained, table, _, nodes = answers()
    assert explained["holders"][0]["workload"].startswith(f"{other}/pod-secret")
    assert [name for name, _, _ in table] == ["rival", "first", "second", "secret"]
    assert [(each["namespace"], each["owner"]) for each in nodes["items"][0]["work"]] == [
        (other, "Pod/secret")
    ]

    assert registered(cluster) == [True] * 3
    operator.stop()
    assert (
        registered(cluster) == []
        and cluster.find("Service/sluice-visibility", namespace="kube-system") is None
    )
    assert answers() == served


def test_only_the_front_proxy_is_believed_and_each_caller_is_reviewed(cluster, control_plane, tmp_path):
    port = cluster.get("APIService/v1alpha1.visibility.sluice.dev")["spec"]["service"]["port"]
    path, genuine = f"{SLUICE_API}/estimates", control_plane.front_proxy
    other_authority = certificates.issue(["localhost"], client_name="front-proxy-client")
    (lookalike := tmp_path / "lookalike.pem").write_bytes(other_authority.certificate + other_authority.key)
    for certificate in (None, lookalike):
        with pytest.raises(OSError):
            ask_replica(port, certificate, path)
    callers = (ADMINISTRATOR, {"X-Remote-User": "nobody"}, {})
    assert [ask_replica(port, genuine, path, headers)[0] for headers in callers] == [200, 403, 401]


def test_a_job_is_found_through_its_pod_group_and_says_why_its_pods_have_no_node(cluster, nodes, tmp_path):
    nodes(make.node("n", gpu=8))
    gang = make.job("gang", pods=2, queue=None, gpu=8)
    gang["spec"]["template"]["metadata"]["labels"] = {GROUP: "g"}
    cluster.create(make.queues(gpu=16), gang, make.job("wide", gpu=16))
    with tenant_of(cluster, tmp_path) as tenant:
        await_right(cluster, "tenant", "get", "scheduling.x-k8s.io", "podgroups")
        assert "PodGroup g, which does not exist" in as_json(tenant, "explain job/gang")["message"]
        cluster.create(pod_group("g", 2))
        workload = cluster.workload("PodGroup/g")["metadata"]["name"]
        eventually(lambda: as_json(tenant, "explain job/gang")["reason"], "TopologyPlacementFailed")
        assert as_json(tenant, "explain job/gang")["podOwners"] == ["Job/gang"]
        assert [row["NAME"] for row in rows(run(tenant, "list wl --for job/gang"))] == [workload]

        eventually(lambda: "wide" in str(released(cluster)))
        eventually(lambda: "Insufficient nvidia.com/gpu" in as_json(tenant, "explain job/wide")["message"])
        assert "at most 8 nvidia.com/gpu for each pod" in run(tenant, "explain job/wide")
        assert [row["REASON"] for row in rows(run(tenant, "list wl --status admitted"))] == ["Unschedulable"]
