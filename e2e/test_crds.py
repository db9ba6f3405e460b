"""What the CRDs do by themselves, with no operator running."""

import json
from pathlib import Path

import pytest

from e2e.support import builders, features
from sluice.api import crds
from sluice.api.base import KUEUE_V1BETA1
from sluice.kube.client import ApiError
from tests.api.builders import NOW, admitted, cluster_queue, cohort, edit, flavor, group, manifest, workload

pytestmark = pytest.mark.no_operator

QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"
TAINT = {"key": "spot", "effect": "NoSchedule"}
HOST = "kubernetes.io/hostname"


def topology(*labels):
    return manifest("Topology", spec={"levels": [{"nodeLabel": label} for label in labels]})


def request(count=1):
    spec = {"provisioningClassName": "c", "podSets": [{"podTemplateRef": {"name": "t"}, "count": count}]}
    return manifest("ProvisioningRequest", "autoscaling.x-k8s.io/v1", spec=spec)


def pod_group(**spec):
    return manifest("PodGroup", "scheduling.x-k8s.io/v1alpha1", spec=spec)


def refusal(action, *arguments, **options):
    """The server's message, or "accepted"."""
    try:
        action(*arguments, **options)
    except ApiError as error:
        return str(error)
    return "accepted"


def table(cluster, *arguments):
    return [line.split() for line in cluster.kubectl("get", *arguments).stdout.splitlines()]


def test_the_files_apply(cluster):
    # An earlier test's local operator has pointed conversion at a URL, which cannot stand beside a Service.
    for crd in crds.definitions():
        if (name := crd["metadata"]["name"]) in crds.CONVERTED:
            client = crd["spec"]["conversion"]["webhook"]["clientConfig"] | {"url": None}
            patch = {"spec": {"conversion": {"webhook": {"clientConfig": client}}}}
            cluster.kubectl("patch", "crd", name, "--type=merge", f"--patch={json.dumps(patch)}")
    directory = Path(__file__).parents[1] / "crds"
    done = cluster.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", directory)
    assert (len(done.stdout.splitlines()), done.stderr) == (len(crds.definitions()), "")


def test_defaults(cluster):
    assert cluster.create(manifest("ClusterQueue", spec={"fairSharing": {}}))["spec"] == {
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "fairSharing": {"weight": 1},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {
            "withinClusterQueue": "Never",
            "reclaimWithinCohort": "Never",
            "borrowWithinCohort": {"policy": "Never"},
        },
    }
    template = {"spec": {"containers": [], "aFieldFromTheFuture": 1}}
    stored = cluster.create(manifest("Workload", spec={"podSets": [{"template": template}]}))
    assert stored["spec"] == {"active": True, "podSets": [{"name": "main", "count": 1, "template": template}]}
    assert "status" not in stored
    config = cluster.create(manifest("ProvisioningRequestConfig", spec={"provisioningClassName": "c"}))
    assert config["spec"]["retryStrategy"] == {
        "backoffLimitCount": 3,
        "backoffBaseSeconds": 60,
        "backoffMaxSeconds": 1800,
    }


def test_short_names_and_columns(cluster):
    cluster.create(
        cluster_queue(cohortName="team"), builders.local_queue(), workload(), pod_group(minMember=3)
    )
    cluster.patch("ClusterQueue/x", {"status": {"pendingWorkloads": 7}}, subresource="status")
    cluster.patch("Workload/x", admitted({}), subresource="status")
    cluster.create(builders.workload("waiting"))

    assert table(cluster, "cq") == [["NAME", "COHORT", "PENDING", "WORKLOADS"], ["x", "team", "7"]]
    assert table(cluster, "lq")[1] == ["lq", "cq"]
    assert table(cluster, "pg")[1][:2] == ["x", "3"]
    selectable = features.has(cluster, "CustomResourceFieldSelectors")
    _, row = table(cluster, "kwl", "--field-selector=status.admission.clusterQueue=cq" if selectable else "x")
    assert row[:4] == ["x", "lq", "cq", "True"]
    assert table(cluster, "rf,flavors,co,wpc,ac,prc,topo,provreq") == []


def test_kubectl_explain(cluster):
    text = cluster.kubectl("explain", "clusterqueue.spec.namespaceSelector").stdout
    assert "leaving it out selects none" in " ".join(text.split())


ACCEPTED = [
    cluster_queue(group(["a", "b"], ["cpu", "memory"]), group(["c"], ["nvidia.com/gpu"])),
    cluster_queue(group(nominalQuota="1Gi", lendingLimit=2048, borrowingLimit="1e3"), cohortName="c"),
    cluster_queue(
        *(group([f"f{g}-{f}" for f in range(16)], [f"r{g}-{r}" for r in range(16)]) for g in range(16))
    ),
    cluster_queue(
        namespaceSelector={"matchExpressions": [{"key": "a", "operator": "NotIn", "values": [""]}]}
    ),
    cohort(group(lendingLimit=9), parentName="p"),
    flavor(nodeTaints=[TAINT, TAINT | {"effect": "NoExecute"}], tolerations=[{"operator": "Exists"}, TAINT]),
    manifest("ResourceFlavor"),
    topology("block", "rack", HOST),
    request(),
    # The kinds whose versions are alike need no webhook.
    flavor() | {"apiVersion": KUEUE_V1BETA1},
    request() | {"apiVersion": "autoscaling.x-k8s.io/v1beta1"},
]

REFUSED = [
    (cluster_queue(group(nominalQuota=-1)), f"{QUOTA}.nominalQuota", "must not be negative"),
    (cohort(group(nominalQuota="-1Gi")), f"{QUOTA}.nominalQuota", "must not be negative"),
    (cluster_queue(group(nominalQuota="4GB")), f"{QUOTA}.nominalQuota", "is not a quantity"),
    (cluster_queue(group(nominalQuota="1e99999")), f"{QUOTA}.nominalQuota", "should match"),
    (cluster_queue(group(borrowingLimit=1)), "spec.resourceGroups", "set spec.cohortName"),
    (cluster_queue(group(lendingLimit=1)), "spec.resourceGroups", "a lendingLimit needs a cohort"),
    (cohort(group(borrowingLimit=1)), "spec.resourceGroups", "set spec.parentName"),
    (cluster_queue(group(lendingLimit=5), cohortName="c"), "spec.resourceGroups", "cannot exceed"),
    (cluster_queue(group(), group(["b"])), "spec.resourceGroups", "covered by one group only"),
    (
        cluster_queue(group(["a", "b"]), group(["b"], ["gpu"])),
        "spec.resourceGroups",
        "a flavor can be in one",
    ),
    (
        cluster_queue(group(resources=["cpu", "memory"]) | {"coveredResources": ["memory", "cpu"]}),
        "spec.resourceGroups[0].flavors",
        "in the same order",
    ),
    (cluster_queue(queueingStrategy="LIFO"), "spec.queueingStrategy", "StrictFIFO"),
    (cluster_queue(cohort="c"), "spec.cohort", "unknown field"),
    (cluster_queue(fairSharing={"weight": "-1"}), "spec.fairSharing.weight", "must not be negative"),
    (
        cluster_queue(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
        "matchExpressions[0].values",
        "In and NotIn need values",
    ),
    (
        cluster_queue(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}),
        "spec.preemption.borrowWithinCohort",
        "needs a reclaimWithinCohort",
    ),
    (
        cluster_queue(flavorFungibility={"preference": "BorrowingOverPreemption"}),
        "spec.flavorFungibility.preference",
        "TryNextFlavor",
    ),
    (flavor(nodeTaints=[TAINT, TAINT]), "spec.nodeTaints", "same key and effect"),
    (flavor(nodeLabels={"a": "b c"}), "spec.nodeLabels.a", "should match"),
    (flavor(tolerations=[{"value": "x"}]), "spec.tolerations[0].operator", "must be Exists"),
    (
        flavor(tolerations=[TAINT | {"operator": "Exists", "value": "x"}]),
        "tolerations[0].value",
        "must be empty",
    ),
    (flavor(tolerations=[TAINT | {"tolerationSeconds": 1}]), "tolerations[0].effect", "must be NoExecute"),
    (flavor(topologyName="t"), "spec.nodeLabels", "at least one node label"),
    (topology(HOST, "rack"), "spec.levels", "can only be the last level"),
    (topology("rack", "rack"), "spec.levels", "listed twice"),
    (edit(workload(), "spec.podSets.0.count", -1), "spec.podSets[0].count", "greater than or equal to 0"),
    (workload(podSets=[]), "spec.podSets", "at least 1"),
    (manifest("WorkloadPriorityClass"), "value", "Required"),
    (pod_group(minMember=0), "spec.minMember", "greater than or equal to 1"),
    (request(count=0), "spec.podSets[0].count", "greater than or equal to 1"),
]


def test_good_objects_are_accepted(cluster):
    assert [refusal(cluster.create, obj, dry_run=True) for obj in ACCEPTED] == ["accepted"] * len(ACCEPTED)


def test_bad_objects_are_refused_with_the_field_and_the_cause(cluster):
    answers = [(field, cause, refusal(cluster.create, obj, dry_run=True)) for obj, field, cause in REFUSED]
    assert [
        (field, cause, said) for field, cause, said in answers if field not in said or cause not in said
    ] == []


def test_immutable_fields(cluster):
    changes = [
        (builders.local_queue(), {"clusterQueue": "other"}),
        (flavor(topologyName="t", nodeLabels={"a": "b"}), {"topologyName": None}),
        (manifest("AdmissionCheck", spec={"controllerName": "a"}), {"controllerName": "b"}),
        (topology("rack"), topology("rack", HOST)["spec"]),
        (request(), request(count=2)["spec"]),
    ]
    for obj, spec in changes:
        said = refusal(cluster.patch, cluster.create(obj), {"spec": spec})
        assert f"spec.{next(iter(spec.keys() - {'provisioningClassName'}))}" in said
        assert "be changed" in said
    hosts = cluster.create(edit(topology(HOST), "metadata.name", "hosts"))
    assert refusal(cluster.patch, hosts, topology("rack", HOST) | {"metadata": {}}) == "accepted"


def test_two_controllers_can_apply_their_own_checks(cluster):
    cluster.create(workload())
    path = cluster.api.resource("Workload").path(cluster.namespace, "x", "status")
    for name in ("first", "second"):
        check = {"name": name, "state": "Ready", "message": "", "lastTransitionTime": NOW}
        body = manifest("Workload", status={"admissionChecks": [check]})
        cluster.api.request(
            "PATCH", path, body, params={"fieldManager": name}, media="application/apply-patch+yaml"
        )
    assert [check["name"] for check in cluster.get("Workload/x")["status"]["admissionChecks"]] == [
        "first",
        "second",
    ]
