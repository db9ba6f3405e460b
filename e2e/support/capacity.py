"""ProvisioningRequests and admission checks, as users and other controllers write them."""

import time

from e2e.support.builders import KUEUE, job, manifest, pod, pod_spec, queues
from e2e.support.cluster import condition
from sluice.api.conditions import timestamp

CHECK = "check-capacity.autoscaling.x-k8s.io"
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
PLACEHOLDER = "sluice.dev/placeholder-for"

# One configuration for all the tests that need any, since each costs a restart.
SHORT_TIMES = {
    "manageJobsWithoutQueueName": True,
    "sluice": {
        "podGroups": {"requestCapacity": True},
        "provisioning": {
            "scaleUpTimeout": "4s",
            "bookingTime": "3s",
            "retentionTime": "6s",
            "maxBackoff": "3s",
        },
    },
}


def request(name, kind, pods, *, parameters=None, spec=None, **resources):
    """A PodTemplate, and a request for so many such pods."""
    wanted = {
        "provisioningClassName": kind,
        "parameters": parameters or {},
        "podSets": [{"podTemplateRef": {"name": name}, "count": pods}],
    }
    return [
        manifest("v1", "PodTemplate", name, template={"spec": pod_spec(spec, **resources)}),
        manifest("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name, spec=wanted),
    ]


def consuming(name, kind):
    return {CONSUMES: name, "autoscaling.x-k8s.io/provisioning-class-name": kind}


def consumer(name, of, kind, **resources):
    return pod(name, queue=None, annotations=consuming(of, kind), **resources)


def provisioning_check(kind, name="capacity", **config):
    """An AdmissionCheck, and its settings."""
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name}
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}
    return [
        manifest(KUEUE, "AdmissionCheck", name, spec=spec),
        manifest(KUEUE, "ProvisioningRequestConfig", name, spec={"provisioningClassName": kind} | config),
    ]


def checked_queues(*checks, **quotas):
    rules = [{"name": check} if isinstance(check, str) else check for check in checks]
    return queues({"admissionChecksStrategy": {"admissionChecks": rules}}, **quotas)


def job_with_defaults(cluster, name, *, cpu, overhead, **others):
    """A Job whose pods get these CPUs from a new LimitRange and a new RuntimeClass. `others` are as for `job`."""
    limits = [{"type": "Container", "defaultRequest": {"cpu": str(cpu)}}]
    fixed = {"podFixed": {"cpu": str(overhead)}}
    cluster.create(
        manifest("v1", "LimitRange", name, spec={"limits": limits}),
        manifest("node.k8s.io/v1", "RuntimeClass", cluster.namespace, handler="runc", overhead=fixed),
    )
    made = job(name, **others)
    made["spec"]["template"]["spec"]["runtimeClassName"] = cluster.namespace
    return made


def answer(cluster, name, kind="Provisioned"):
    """The status and the reason of one of a request's conditions."""
    found = condition(cluster.get(f"ProvisioningRequest/{name}"), kind)
    return found.get("status"), found.get("reason")


def cause(cluster, name, kind):
    return condition(cluster.get(f"ProvisioningRequest/{name}"), kind)["message"]


def placeholders(cluster):
    return cluster.list("Pod", labels=PLACEHOLDER)


def bound_pods(cluster):
    return sorted(
        p["metadata"]["name"] for p in cluster.list("Pod", labels=f"!{PLACEHOLDER}", fields="spec.nodeName!=")
    )


def checks(cluster, ref):
    return {
        check["name"]: check for check in cluster.workload(ref).get("status", {}).get("admissionChecks", ())
    }


def apply_status(cluster, obj, manager, **status):
    """As another controller does it: server-side apply, of only its own fields."""
    metadata = {name: obj["metadata"][name] for name in ("namespace", "name") if name in obj["metadata"]}
    path = cluster.api.resource(obj["kind"]).path(metadata.get("namespace", ""), metadata["name"], "status")
    body = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata, "status": status}
    params = {"fieldManager": manager, "force": "true"}
    return cluster.api.request("PATCH", path, body, params=params, media="application/apply-patch+yaml")


def stamped(**fields):
    return {"message": "", "lastTransitionTime": timestamp(time.time())} | fields
