"""The rows that `sluice list` prints: kueuectl's columns, and more for `-o wide`."""

import time
from collections.abc import Callable, Iterable, Mapping

from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.scalars import format_span
from sluice.scheduler.types import Key
from sluice.state.lifecycle import EvictionCause
from sluice.tools.explain.explanation import Explanation
from sluice.tools.objects.metadata import owners_of
from sluice.translate.records import find_condition, is_condition_true, key_of, true_condition

Row = dict[str, object]
# The columns before AGE, and those that `-o wide` adds after it.
_Columns = tuple[Row, Row]


def rows(
    objects: Iterable[Obj], answers: Mapping[Key, Explanation], *, wide: bool, namespaces: bool
) -> list[Row]:
    """`answers` must explain every Workload among the objects."""
    now, found = time.time(), []
    by_kind: dict[str, Callable[[Obj], _Columns]] = {
        "ClusterQueue": _cluster_queue,
        "LocalQueue": _local_queue,
        "ResourceFlavor": _flavor,
        "Pod": _pod,
        "Workload": lambda obj: _workload(obj, answers[key_of(obj)], now),
    }
    for obj in objects:
        metadata, (usual, more) = obj["metadata"], by_kind[obj["kind"]](obj)
        row = {key: metadata[key] for key in (("namespace", "name") if namespaces else ("name",))} | usual
        row["age"] = format_span(max(0, now - seconds(metadata.get("creationTimestamp"))))
        found.append(row | more if wide else row)
    return found


def workload_status(workload: Obj) -> str:
    """Returns kueuectl's status, or Deactivated if Sluice took the Workload out of its queue, as at a time limit."""
    if reached := true_condition(workload, "Finished", "Admitted", "QuotaReserved"):
        return str(reached["type"])
    cause = EvictionCause.decode(true_condition(workload, "Evicted").get("reason", ""))
    inactive = workload["spec"].get("active") is False
    return "Deactivated" if inactive and cause.deactivated_by_sluice else "Pending"


def is_active(queue: Obj) -> str:
    return str(is_condition_true(queue, "Active")).lower()


def _cluster_queue(obj: Obj) -> _Columns:
    spec = obj.get("spec", {})
    flavors = [flavor["name"] for group in spec.get("resourceGroups", ()) for flavor in group["flavors"]]
    more = {
        "strategy": spec.get("queueingStrategy"),
        "flavors": ",".join(flavors),
        "reason": find_condition(obj, "Active").get("reason"),
    }
    return {"cohort": spec.get("cohortName"), **_counts(obj), "active": is_active(obj)}, more


def _local_queue(obj: Obj) -> _Columns:
    more = {"active": is_active(obj), "reason": find_condition(obj, "Active").get("reason")}
    return {"clusterqueue": obj.get("spec", {}).get("clusterQueue"), **_counts(obj)}, more


def _counts(queue: Obj) -> Row:
    status = queue.get("status", {})
    return {f"{state} workloads": status.get(f"{state}Workloads", 0) for state in ("pending", "admitted")}


def _flavor(obj: Obj) -> _Columns:
    spec = obj.get("spec", {})
    labels = ",".join(map("=".join, spec.get("nodeLabels", {}).items()))
    taints = ",".join(f"{taint['key']}:{taint['effect']}" for taint in spec.get("nodeTaints", ()))
    return {"node labels": labels}, {"node taints": taints, "topology": spec.get("topologyName")}


def _pod(obj: Obj) -> _Columns:
    spec, status = obj["spec"], obj.get("status", {})
    containers = status.get("containerStatuses") or ()
    phase = "SchedulingGated" if spec.get("schedulingGates") else status.get("phase")
    row = {
        "ready": f"{sum(each['ready'] for each in containers)}/{len(spec['containers'])}",
        "status": "Terminating" if "deletionTimestamp" in obj["metadata"] else phase,
        "restarts": sum(each["restartCount"] for each in containers),
    }
    return row, {"ip": status.get("podIP"), "node": spec.get("nodeName")}


def _workload(obj: Obj, answer: Explanation, now: float) -> _Columns:
    names = [owner["name"] for owner in owners_of(obj)]
    row: Row = {
        "job type": ",".join(dict.fromkeys(owner["kind"].lower() for owner in owners_of(obj))),
        "job name": f"{names[0]}+{len(names) - 1}" if len(names) > 1 else "".join(names),
        "localqueue": answer.local_queue,
        "clusterqueue": answer.cluster_queue,
        "status": workload_status(obj).upper(),
        "position": answer.position,
        "reason": None if answer.state == "Admitted" else answer.reason,
        "starts in": _starts_in(answer),
        "exec time": _execution_time(obj, now),
    }
    return row, {"priority": answer.priority, "message": answer.message}


def _starts_in(answer: Explanation) -> str:
    if answer.state != "Waiting":
        return ""
    if answer.starts_in_seconds is None:
        return "never" if answer.can_never_fit else "unknown"
    return format_span(answer.starts_in_seconds) if answer.starts_in_seconds else "now"


def _execution_time(obj: Obj, now: float) -> str:
    past = obj.get("status", {}).get("accumulatedPastExecutionTimeSeconds") or 0
    if not (admitted := true_condition(obj, "Admitted")):
        return format_span(past) if past else ""
    end = seconds(finished["lastTransitionTime"]) if (finished := true_condition(obj, "Finished")) else now
    return format_span(past + max(0, end - seconds(admitted["lastTransitionTime"])))
