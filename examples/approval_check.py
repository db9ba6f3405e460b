"""An admission check written with Kopf: a Workload starts once someone has approved it.

kubectl apply -f examples/approval-check.yaml
kopf run --standalone --all-namespaces examples/approval_check.py
kubectl annotate workload NAME example.com/approved=yes    # or =no
"""

from datetime import UTC, datetime

import kopf
from kubernetes import client, config

API = ("kueue.x-k8s.io", "v1beta2")
CHECK, APPROVED = "approval", "example.com/approved"
VERDICTS = {"yes": ("Ready", "It is approved"), "no": ("Rejected", "Approval was refused")}
# Server-side apply writes only the fields given, and leaves those of Sluice and of other checks alone.
APPLY = {"field_manager": CHECK, "force": True, "_content_type": "application/apply-patch+yaml"}

config.load_config()
api = client.CustomObjectsApi()


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def with_status(body, **status):
    # With the resourceVersion, a verdict on one reservation can never land on the next.
    metadata = {"name": body["metadata"]["name"], "resourceVersion": body["metadata"]["resourceVersion"]}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata, "status": status}


@kopf.on.event(*API, "admissionchecks", when=lambda name, type, **_: name == CHECK and type != "DELETED")
def activate(body, name, status, **_):
    """Queues that use a check admit nothing until it is Active."""
    if not status.get("conditions"):
        active = {
            "type": "Active",
            "status": "True",
            "reason": "Running",
            "message": "",
            "lastTransitionTime": now(),
        }
        applied = with_status(body, conditions=[active])
        api.patch_cluster_custom_object_status(*API, "admissionchecks", name, applied, **APPLY)


@kopf.on.event(*API, "workloads", when=lambda status, type, **_: "admission" in status and type != "DELETED")
def judge(body, namespace, name, annotations, status, **_):
    """If the Workload has changed meanwhile, the write is refused, and that change calls this again."""
    evicted = any(c["type"] == "Evicted" and c["status"] == "True" for c in status["conditions"])
    pending = any(c["name"] == CHECK and c["state"] == "Pending" for c in status.get("admissionChecks", ()))
    if pending and not evicted and annotations.get(APPROVED) in VERDICTS:
        state, message = VERDICTS[annotations[APPROVED]]
        entry = {"name": CHECK, "state": state, "message": message, "lastTransitionTime": now()}
        applied = with_status(body, admissionChecks=[entry])
        api.patch_namespaced_custom_object_status(*API, namespace, "workloads", name, applied, **APPLY)
