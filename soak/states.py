"""What the checker keeps of each object. An item is one submission, and is in the name of all that it leads to."""

import re
from datetime import datetime
from typing import NamedTuple

# The users tell the checker in these labels what they asked for. Sluice does not read them.
QUEUE_LABEL, USER_LABEL, SIZE_LABEL = "soak/queue", "soak/user", "soak/gang-size"
SHARED_LABEL = "soak/shared"  # Its Workload is not its own.
AFTER_LABEL = "soak/after"  # an item that must start first

_ITEM = re.compile(r"w\d{6}")

ADMISSION = "sluice.dev/initial-status"
ELASTIC, SWEEP = "kueue.x-k8s.io/elastic-job", "sluice.dev/independent-pods"
MOVABLE, NODE_RESERVATION = "sluice.dev/movable", "sluice.dev/node-reservation"
TIME_LIMIT, HOSTNAME = "kueue.x-k8s.io/max-exec-time-seconds", "kubernetes.io/hostname"
REQUIRED_TOPOLOGY, GATED_BY = "kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/admission-gated-by"
_PLACEHOLDER = "sluice.dev/placeholder-for"


class Pod(NamedTuple):
    item: str
    queue: str
    cpu: int
    gang_size: int = 0
    gated: bool = False
    ended: bool = False
    deleting: bool = False
    bound: bool = False  # and not deleted by force
    user: str = ""
    node: str = ""  # to which it is pinned or bound
    alone: bool = False  # It has a Workload of its own.
    after: str = ""
    node_reservation: str = ""
    time_limit: int = 0
    created: float = 0.0
    ready: bool = False
    readiness_changed: float = 0.0
    one_rack: bool = False  # It must share a rack with the other pods of its item.

    @property
    def running(self):
        return not (self.gated or self.ended or self.deleting)


class Placeholder(NamedTuple):
    item: str
    bound: bool = False


class Job(NamedTuple):
    """Or a PyTorchJob."""

    item: str
    suspended: bool = False
    ended: bool = False
    parallelism: int = 0
    failed: int = 0
    sweep: bool = False
    elastic: bool = False
    movable: bool = False
    admission_gated: bool = False


class Workload(NamedTuple):
    item: str
    queue: str
    priority: int = 0
    evictions: tuple = ()  # every reason that it was ever evicted for
    preemptor: str = ""  # a UID, while it is being preempted
    cpu: int = 0  # that it holds while it is admitted and not finished
    evicted: bool = False
    reserved: str = ""  # where its reservation is: "status", "annotation" or nowhere
    owners: tuple = ()  # UIDs
    checks: tuple = ()  # their states
    waits_for: str = ""
    pods_ready: bool = False
    marks: tuple = ()  # Sluice's own conditions, and the reason of Preempted


class ProvisioningRequest(NamedTuple):
    item: str
    provisioned: bool = False
    placeholders: int = 0  # how many it needs, which is none unless it is a scale-up


class NodeReservation(NamedTuple):
    item: str
    start: float = 0.0
    nodes: tuple = ()


class Budget(NamedTuple):
    item: str  # which is also the name of its user
    cpu_seconds: int = 0
    exhausted: bool = False


def item_of(obj):
    found = _ITEM.search(obj["metadata"]["name"])
    return found and found[0]


def rack_of(node):
    """Nodes are named as in `racked-a-0`."""
    return node.rpartition("-")[0]


def state_of(kind, item, obj):
    metadata, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
    holding = {c["type"]: c for c in status.get("conditions", ()) if c["status"] == "True"}
    match kind:
        case "Pod" if _PLACEHOLDER in metadata["labels"]:
            return Placeholder(item, "nodeName" in spec)
        case "Pod":
            return _pod(item, metadata, spec, status)
        case "Workload":
            return _workload(item, metadata, spec, status, holding)
        case "Job":
            ended = "Complete" in holding or "Failed" in holding
            marks = (key in metadata.get("annotations", ()) for key in (SWEEP, ELASTIC, MOVABLE, GATED_BY))
            return Job(item, spec["suspend"], ended, spec["parallelism"], status.get("failed", 0), *marks)
        case "PyTorchJob":
            return Job(item, spec["runPolicy"].get("suspend", False), "Succeeded" in holding)
        case "ProvisioningRequest":
            scales_up = "scale-up" in spec["provisioningClassName"]
            pods = sum(each["count"] for each in spec["podSets"]) if scales_up else 0
            return ProvisioningRequest(item, "Provisioned" in holding, pods)
        case "NodeReservation":
            return NodeReservation(item, _seconds(spec["start"]), tuple(status.get("nodes", ())))
        case _:
            return Budget(item, int(spec["limits"]["cpu"].removesuffix("s")), "Exhausted" in holding)


def _seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def _cpu(pod_spec):
    return sum(int(container["resources"]["requests"]["cpu"]) for container in pod_spec["containers"])


def _pod(item, metadata, spec, status):
    labels = metadata["labels"]
    ready = next((c for c in status.get("conditions", ()) if c["type"] == "Ready"), {})
    return Pod(
        item,
        labels[QUEUE_LABEL],
        _cpu(spec),
        gang_size=int(labels.get(SIZE_LABEL, 0)),
        gated=bool(spec.get("schedulingGates")),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        deleting="deletionTimestamp" in metadata,
        bound=bool(spec.get("nodeName") and metadata.get("deletionGracePeriodSeconds", 1)),
        user=labels.get(USER_LABEL, ""),
        node=spec.get("nodeSelector", {}).get(HOSTNAME) or spec.get("nodeName", ""),
        alone=SHARED_LABEL not in labels,
        after=labels.get(AFTER_LABEL, ""),
        node_reservation=labels.get(NODE_RESERVATION, ""),
        time_limit=int(labels.get(TIME_LIMIT, 0)),
        created=_seconds(metadata["creationTimestamp"]),
        ready=ready.get("status") == "True",
        readiness_changed=_seconds(ready["lastTransitionTime"]) if ready else 0.0,
        one_rack=REQUIRED_TOPOLOGY in metadata.get("annotations", ()),
    )


def _workload(item, metadata, spec, status, holding):
    reasons = {entry["reason"] for entry in status.get("schedulingStats", {}).get("evictions", ())}
    preemptor = ""
    if evicted := holding.get("Evicted"):
        reasons.add(evicted["reason"])
        named = re.search(r"UID ([0-9a-f-]{36})", evicted["message"])
        preemptor = named[1] if named else ""
    quota = next((c for c in status.get("conditions", ()) if c["type"] == "QuotaReserved"), None)
    reserved, cpu, waits_for = "", 0, ""
    if "QuotaReserved" in holding and "admission" in status:
        reserved, cpu = "status", _admitted_cpu(status) if "Admitted" in holding else 0
    elif quota:  # Once the status speaks of quota, the annotation no longer counts.
        waits_for = "UserLimit" if "under the limit of user" in quota["message"] else quota["reason"]
    elif ADMISSION in metadata.get("annotations", ()):
        reserved = "annotation"
        cpu = sum(each["count"] * _cpu(each["template"]["spec"]) for each in spec["podSets"])
    marks = [name.removeprefix("sluice.dev/") for name in holding if name.startswith("sluice.dev/")]
    marks += [holding["Preempted"]["reason"]] if "Preempted" in holding else []
    return Workload(
        item,
        spec.get("queueName", ""),
        priority=spec.get("priority", 0),
        evictions=tuple(sorted(reasons)),
        preemptor=preemptor,
        cpu=0 if "Finished" in holding else cpu,
        evicted=bool(evicted),
        reserved=reserved,
        owners=tuple(owner["uid"] for owner in metadata.get("ownerReferences", ())),
        checks=tuple(check["state"] for check in status.get("admissionChecks", ())),
        waits_for=waits_for,
        pods_ready="PodsReady" in holding,
        marks=tuple(marks),
    )


def _admitted_cpu(status):
    done = {entry["name"]: entry["count"] for entry in status.get("reclaimablePods", ())}
    return sum(
        int(each["resourceUsage"]["cpu"]) * (each["count"] - done.get(each["name"], 0)) // each["count"]
        for each in status["admission"]["podSetAssignments"]
        if each["count"]
    )
