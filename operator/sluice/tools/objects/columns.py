"""An object as a line of a table: kueuectl's columns, and more for `-o wide`."""

from collections import Counter

from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.durations import format_span
from sluice.tools.explain.answer import Explanation
from sluice.translate.status import condition, holds

Row = dict[str, object]


def workload_status(workload: Obj) -> str:
    """kueuectl's status, or Deactivated for what Sluice has taken out of the queue, as at its time limit."""
    if reached := next((k for k in ("Finished", "Admitted", "QuotaReserved") if holds(workload, k)), None):
        return reached
    by_sluice = holds(workload, "Evicted") and condition(workload, "Evicted")["reason"].startswith(
        "DeactivatedDueTo"
    )
    return "Deactivated" if by_sluice and workload["spec"].get("active") is False else "Pending"


def age(obj: Obj, now: float) -> str:
    return format_span(max(0, now - seconds(obj["metadata"].get("creationTimestamp"))))


def cluster_queue(obj: Obj, now: float, wide: bool) -> Row:
    spec = obj.get("spec", {})
    row = {
        "cohort": spec.get("cohortName"),
        **_counts(obj),
        "active": str(holds(obj, "Active")).lower(),
        "age": age(obj, now),
    }
    flavors = [flavor["name"] for group in spec.get("resourceGroups", ()) for flavor in group["flavors"]]
    more = {
        "strategy": spec.get("queueingStrategy"),
        "flavors": ",".join(flavors),
        "reason": condition(obj, "Active").get("reason"),
    }
    return row | more if wide else row


def local_queue(obj: Obj, now: float, wide: bool) -> Row:
    row = {"clusterqueue": obj.get("spec", {}).get("clusterQueue"), **_counts(obj), "age": age(obj, now)}
    more = {"active": str(holds(obj, "Active")).lower(), "reason": condition(obj, "Active").get("reason")}
    return row | more if wide else row


def _counts(obj: Obj) -> Row:
    return {
        f"{state} workloads": obj.get("status", {}).get(f"{state}Workloads", 0)
        for state in ("pending", "admitted")
    }


def flavor(obj: Obj, now: float, wide: bool) -> Row:
    spec = obj.get("spec", {})
    row: Row = {
        "node labels": ",".join(map("=".join, spec.get("nodeLabels", {}).items())),
        "age": age(obj, now),
    }
    taints = ",".join(f"{taint['key']}:{taint['effect']}" for taint in spec.get("nodeTaints", ()))
    return row | {"node taints": taints, "topology": spec.get("topologyName")} if wide else row


def pod(obj: Obj, now: float, wide: bool) -> Row:
    spec, status = obj["spec"], obj.get("status", {})
    containers = status.get("containerStatuses") or ()
    phase = "SchedulingGated" if spec.get("schedulingGates") else status.get("phase")
    row = {
        "ready": f"{sum(each['ready'] for each in containers)}/{len(spec['containers'])}",
        "status": "Terminating" if "deletionTimestamp" in obj["metadata"] else phase,
        "restarts": sum(each["restartCount"] for each in containers),
        "age": age(obj, now),
    }
    return row | {"ip": status.get("podIP"), "node": spec.get("nodeName")} if wide else row


def workload(obj: Obj, answer: Explanation, now: float, wide: bool) -> Row:
    owners = obj["metadata"].get("ownerReferences") or ()
    names = [owner["name"] for owner in owners]
    row: Row = {
        "job type": ",".join(Counter(owner["kind"].lower() for owner in owners)),
        "job name": names[0] + f"+{len(names) - 1}" * (len(names) > 1) if names else None,
        "localqueue": answer.local_queue,
        "clusterqueue": answer.cluster_queue,
        "status": workload_status(obj).upper(),
        "position": answer.position,
        "reason": None if answer.state == "Admitted" else answer.reason,
        "starts in": estimate(answer),
        "exec time": _execution_time(obj, now),
        "age": age(obj, now),
    }
    return row | {"priority": answer.priority, "message": answer.message} if wide else row


def estimate(answer: Explanation) -> str:
    if answer.state != "Waiting":
        return ""
    if answer.starts_in_seconds is None:
        return "never" if answer.can_never_fit else "unknown"
    return format_span(answer.starts_in_seconds) if answer.starts_in_seconds else "now"


def _execution_time(obj: Obj, now: float) -> str:
    past = obj.get("status", {}).get("accumulatedPastExecutionTimeSeconds") or 0
    if not holds(obj, "Admitted"):
        return format_span(past) if past else ""
    end = seconds(condition(obj, "Finished")["lastTransitionTime"]) if holds(obj, "Finished") else now
    return format_span(past + max(0, end - seconds(condition(obj, "Admitted")["lastTransitionTime"])))
