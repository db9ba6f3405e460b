"""A stand-in for a Kueue installation, and objects in the shape that Kueue leaves them."""

import copy
import json
from datetime import UTC, datetime

from e2e.support import builders as make
from sluice.api import crds, keys

NAMESPACE = "kueue-system"
LEASE = "c1f6bfd2.kueue.x-k8s.io"
CONFIGURATION = """apiVersion: config.kueue.x-k8s.io/v1beta1
kind: Configuration
integrations: {frameworks: [batch/job, pod, kubeflow.org/mxjob]}
"""
POOL = {"pool": "a"}

_LABELS = {"app.kubernetes.io/name": "kueue", "control-plane": "controller-manager"}
_ADMISSION = "admissionregistration.k8s.io/v1"


def old_crds():
    """As in a Kueue that knows v1beta1 alone."""
    found = [crd for crd in crds.definitions() if crd["spec"]["group"] == "kueue.x-k8s.io"]
    for crd in found:
        crd["metadata"]["labels"] = {"app.kubernetes.io/name": "kueue"}
        crd["spec"].pop("conversion", None)
        crd["spec"]["versions"] = [crd["spec"]["versions"][1] | {"storage": True}]
    return found


def controller():
    """Nothing serves its webhooks, so they are for the namespaces with the label `kueue-dead` only."""
    template = {"metadata": {"labels": _LABELS}, "spec": make.pod_spec({"restartPolicy": "Always"})}
    spec = {"replicas": 1, "selector": {"matchLabels": _LABELS}, "template": template}
    service = {"namespace": NAMESPACE, "name": "kueue-service"}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}

    def webhooks(kind, verb):
        hooks = [
            {
                "name": f"{name}.kb.io",
                "clientConfig": {"service": service | {"path": path}},
                "rules": [pods],
                "namespaceSelector": {"matchLabels": {"kueue-dead": "true"}},
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }
            for name, path in (
                ("pod", f"/{verb}--v1-pod"),
                ("queue", f"/{verb}-kueue-x-k8s-io-v1beta1-clusterqueue"),
            )
        ]
        return make.manifest(
            _ADMISSION, f"{kind}WebhookConfiguration", f"kueue-{kind.lower()}", webhooks=hooks
        )

    visibility = {"group": "visibility.kueue.x-k8s.io", "version": "v1beta1", "service": service}
    visibility |= {"groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": True}
    return [
        make.manifest("apps/v1", "Deployment", "kueue-controller-manager", labels=_LABELS, spec=spec),
        make.manifest("v1", "ConfigMap", "kueue-manager-config", data={"config.yaml": CONFIGURATION}),
        webhooks("Mutating", "mutate"),
        webhooks("Validating", "validate"),
        make.manifest(
            "apiregistration.k8s.io/v1", "APIService", "v1beta1.visibility.kueue.x-k8s.io", spec=visibility
        ),
    ]


def write_chart(directory):
    """Like Kueue's, it has its CRDs among the templates."""
    (directory / "templates").mkdir(parents=True)
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: kueue, version: 0.1.0}")
    for index, obj in enumerate([*old_crds(), *controller()]):
        (directory / f"templates/{index}.yaml").write_text(json.dumps(obj))
    return directory


def lease():
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "kueue-0", "leaseDurationSeconds": 3600, "renewTime": now}
    return make.manifest("coordination.k8s.io/v1", "Lease", LEASE, namespace=NAMESPACE, spec=spec)


def old(obj, *finalizers):
    metadata = obj["metadata"] | {"finalizers": list(finalizers)}
    return obj | {"apiVersion": "kueue.x-k8s.io/v1beta1", "metadata": metadata}


def pod(name, *, running, labels=None, annotations=None):
    gates = [{"name": keys.ADMISSION_GATE}, {"name": keys.TOPOLOGY_GATE}]
    obj = make.pod(
        name,
        labels={keys.MANAGED: "true"} | (labels or {}),
        annotations={keys.ROLE_HASH: "role"} | (annotations or {}),
        spec={"nodeSelector": POOL} if running else {"schedulingGates": gates},
    )
    obj["metadata"]["finalizers"] = [keys.MANAGED]
    return obj


def running_job(name, workload=None):
    """Only newer versions of Kueue name the Workload in the template."""
    job = make.job(name, pod_annotations={keys.WORKLOAD: workload} if workload else None)
    job["spec"]["template"]["metadata"]["labels"] = {keys.POD_SET: keys.MAIN} if workload else {}
    job["spec"]["template"]["spec"]["nodeSelector"] = POOL
    return job


def add_workload(cluster, *owners, name=None, admitted=False):
    """Several owners are a group of pods."""
    first, grouped = owners[0], len(owners) > 1
    identity = first["metadata"]["name"], first["metadata"]["uid"]
    name = name or keys.workload_name(first["kind"], first["apiVersion"].rpartition("/")[0], *identity)
    spec = copy.deepcopy(first["spec"].get("template", first)["spec"])
    spec.pop("nodeSelector", None)
    role = "role" if grouped else keys.MAIN
    pod_sets = [{"name": role, "count": len(owners), "template": {"spec": spec}}]
    workload = old(make.workload(name, spec={"podSets": pod_sets, "priority": 0}), keys.IN_USE)
    workload["metadata"] |= (
        {"annotations": {keys.IS_GROUP: "true"}} if grouped else {"labels": {keys.JOB_UID: identity[1]}}
    )
    workload["metadata"]["ownerReferences"] = [
        {"apiVersion": o["apiVersion"], "kind": o["kind"], "controller": not grouped}
        | {key: o["metadata"][key] for key in ("name", "uid")}
        for o in owners
    ]
    stored = cluster.create(workload)
    if admitted:
        usage = {
            "count": len(owners),
            "flavors": {"cpu": "default"},
            "resourceUsage": {"cpu": str(len(owners))},
        }
        since = {
            "status": "True",
            "message": "",
            "lastTransitionTime": stored["metadata"]["creationTimestamp"],
        }
        status = {
            "admission": {"clusterQueue": "cq", "podSetAssignments": [{"name": role, **usage}]},
            "conditions": [{"type": kind, "reason": kind, **since} for kind in ("QuotaReserved", "Admitted")],
        }
        cluster.patch(stored, {"status": status}, subresource="status")
    return stored
