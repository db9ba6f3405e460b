"""Makes a record of one version of a Workload. It has at most one attempt, since a status forgets the earlier ones."""

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, EVICTED, RESIZED, seconds
from sluice.api.history import Attempt, HistoryRecord, RecordedPodSet, SmallerSize
from sluice.api.quantity import parse_amount
from sluice.history.outcome import Outcome, Sighting, outcome_of
from sluice.history.rows import Row, row_of
from sluice.jobs.registry import is_serving
from sluice.scheduler.quantity import format_amount
from sluice.state.lifecycle import EvictionReason
from sluice.translate.records import annotations_of, find_condition, submitter_of, true_condition
from sluice.translate.requests import pod_requests

_LONGEST_MESSAGE = 500  # characters


def observe(seen: Sighting, cluster_queue: str, now: float, released: Obj | None = None) -> Row:
    """`cluster_queue` is the one that it waits for. `released` is its next version, if that has no admission."""
    metadata, spec, status = seen.obj["metadata"], seen.obj["spec"], seen.obj.get("status") or {}
    outcome, owner = outcome_of(seen, now), seen.owner
    attempt = _attempt(seen.obj, outcome, released)
    pod_sets = [_pod_set(each, status) for each in spec.get("podSets", ())]
    if attempt and keys.SLICE_NAME in annotations_of(seen.obj):
        _count_as_admitted(pod_sets, attempt, status["admission"], now)
    # The slice that it replaced ran until then, so its job did not wait.
    resized = true_condition(seen.obj, RESIZED).get("lastTransitionTime")
    deadline = (seen.job_obj.get("spec") or {}).get("activeDeadlineSeconds")
    if seen.lone_pod:
        deadline = seen.lone_pod.deadline
    record = HistoryRecord(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        workload=metadata["name"],
        job=f"{owner['kind']}/{owner['name']}" if owner else "",
        submitter=submitter_of(seen.obj),
        local_queue=spec.get("queueName", ""),
        cluster_queue=(status.get("admission") or {}).get("clusterQueue", cluster_queue),
        priority=spec.get("priority", 0),
        priority_class=(spec.get("priorityClassRef") or {}).get("name", ""),
        time_limit_seconds=min(
            filter(None, (spec.get("maximumExecutionTimeSeconds"), deadline)), default=None
        ),
        serving=is_serving(seen.obj),
        pod_sets=pod_sets,
        state=outcome.state,
        reason=outcome.reason,
        message=outcome.message[:_LONGEST_MESSAGE],
        exit_code=outcome.exit_code,
        submitted=seconds(resized or metadata["creationTimestamp"]),
        started=attempt.started if attempt else None,
        ended=outcome.ended,
        preemptions=_evictions(status, EvictionReason.PREEMPTED),
        attempts=[attempt] if attempt else [],
        nodes=sorted({pod.node for pod in seen.pods if pod.node}),
    )
    return row_of(record, outcome.final, int(metadata["resourceVersion"]), now)


def _count_as_admitted(pod_sets: list[RecordedPodSet], attempt: Attempt, admission: Obj, now: float) -> None:
    """An elastic job's slice may be admitted with fewer pods than it asks for, and its counts fall as it shrinks."""
    admitted = {entry["name"]: entry.get("count") for entry in admission.get("podSetAssignments") or ()}
    counts = {}
    for pod_set in pod_sets:
        first = admitted.get(pod_set.name)
        counts[pod_set.name] = pod_set.count if first is None else min(first, pod_set.count)
        pod_set.count = pod_set.count if first is None else first
    if any(counts[pod_set.name] < pod_set.count for pod_set in pod_sets):
        attempt.shrunk = [SmallerSize(since=max(attempt.started, int(now)), counts=counts)]


def _evictions(status: Obj, reason: str = "") -> int:
    counted = (status.get("schedulingStats") or {}).get("evictions") or ()
    return sum(each["count"] for each in counted if reason in ("", each["reason"]))


def _attempt(obj: Obj, outcome: Outcome, released: Obj | None) -> Attempt | None:
    admitted, evicted = true_condition(obj, ADMITTED), true_condition(obj, EVICTED)
    if not (admitted and (admission := obj["status"].get("admission"))):
        return None
    started = seconds((true_condition(obj, RESIZED) or admitted)["lastTransitionTime"])
    ended = outcome.ended and max(started, outcome.ended)
    reason, message = (outcome.state, "") if ended else ("", "")
    if released and not ended:
        ended = max(started, seconds(find_condition(released, ADMITTED).get("lastTransitionTime")))
        cause = evicted or true_condition(released, EVICTED)
        reason, message = cause.get("reason", "Released"), cause.get("message", "")
    assignments = admission.get("podSetAssignments") or ()
    return Attempt(
        started=started,
        ended=ended,
        earlier_evictions=max(0, _evictions(obj["status"]) - bool(evicted)),
        cluster_queue=admission["clusterQueue"],
        flavors=sorted({name for each in assignments for name in (each.get("flavors") or {}).values()}),
        reason=reason,
        message=message[:_LONGEST_MESSAGE],
    )


def _pod_set(pod_set: Obj, status: Obj) -> RecordedPodSet:
    spec = (pod_set.get("template") or {}).get("spec")
    spec = spec if isinstance(spec, dict) else {}
    try:
        requests = pod_requests(spec)
    except ValueError:  # Such a Workload is never admitted, and its message says why.
        requests, spec = {}, {}
    affinity = spec.get("affinity")
    on_nodes = affinity.get("nodeAffinity") if isinstance(affinity, dict) else None
    placement = {
        "nodeSelector": spec.get("nodeSelector"),
        "tolerations": spec.get("tolerations"),
        "affinity": on_nodes and {"nodeAffinity": on_nodes},
    }
    return RecordedPodSet(
        name=pod_set.get("name", keys.MAIN),
        count=pod_set.get("count", 1),
        min_count=pod_set.get("minCount"),
        requests={resource: format_amount(resource, n) for resource, n in requests.items() if n},
        charged=_charged(pod_set, status),
        placement={field: value for field, value in placement.items() if value},
        topology_request=pod_set.get("topologyRequest"),
    )


def _charged(pod_set: Obj, status: Obj) -> dict[str, str] | None:
    """Divides what was admitted, or else what a waiting Workload asks for, among the pods."""
    name, count = pod_set.get("name", keys.MAIN), pod_set.get("count", 1)
    assignments = (status.get("admission") or {}).get("podSetAssignments") or ()
    entry = next((e for e in (*assignments, *status.get("resourceRequests", ())) if e["name"] == name), None)
    # Pods that have succeeded are left out of a later request, which then cannot be divided by the count.
    if not entry or not (count := entry.get("count", 0 if status.get("reclaimablePods") else count)):
        return None
    total = entry.get("resourceUsage") or entry.get("resources") or {}
    return {
        resource: format_amount(resource, -(-parse_amount(resource, quantity) // count))
        for resource, quantity in total.items()
        if resource != "pods"  # The scheduler adds this one wherever a queue covers it.
    }
