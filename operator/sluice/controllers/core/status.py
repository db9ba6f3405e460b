"""Computes the status of a ClusterQueue, a LocalQueue or a Cohort from the scheduler's reports."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from sluice.api import conditions
from sluice.api.base import Condition, Obj
from sluice.api.quota_share import describe_in_force
from sluice.scheduler.decisions import QueueUsage
from sluice.scheduler.quantity import format_amount, per_unit
from sluice.scheduler.types import FlavorResource, Inactive, Key, Quota
from sluice.state.cluster_state import ClusterState

_LARGEST_SHARE = 2**63 - 1
_MOST_FLAVORS = 64  # the most that the CRD's status can list


class QueueStatuses:
    def __init__(self, state: ClusterState) -> None:
        self._scheduler, self._settings = state.scheduler, state.scheduler.settings
        self._queue_sync, self._pending_counts = state.queue_sync, state.pending_counts

    def cluster_queue(self, obj: Obj, now: float) -> Obj:
        name = obj["metadata"]["name"]
        report, entry = self._scheduler.queue_report(name), self._queue_sync.cluster_queues[name]
        quotas = self._queue_sync.quotas(name)
        borrowed = partial(_borrowed, quotas, report.retained, bool(entry.obj.spec.cohort_name))
        found = _active(obj, report.inactive, now)
        if spec := self._queue_sync.shares.in_force(name):
            message, generation = describe_in_force(spec), obj["metadata"].get("generation")
            conditions.put(
                found, conditions.QUOTA_SHARE, True, "FollowsNodes", message, now=now, generation=generation
            )
        else:
            conditions.remove(found, conditions.QUOTA_SHARE)
        status = {
            "conditions": [condition.wire() for condition in found],
            **_counters(report.usage, self._pending_counts.inadmissible(name)),
            "flavorsReservation": _by_flavor(quotas, report.usage.reserved, borrowed),
            "flavorsUsage": _by_flavor(quotas, report.usage.used, borrowed),
        }
        if self._settings.fair_strategies:
            status["fairSharing"] = {"weightedShare": _whole_share(report.share)}
        return status

    def local_queue(self, obj: Obj, key: Key, now: float) -> Obj:
        usage, wire = self._scheduler.local_queue_usage(key), self._queue_sync.local_queues[key].obj
        quotas = self._queue_sync.quotas(wire.spec.cluster_queue)
        found = _active(obj, self._queue_sync.local_queue_inactive(key), now)
        status = {
            "conditions": [condition.wire() for condition in found],
            **_counters(usage, self._pending_counts.inadmissible(key)),
            "flavorsReservation": _by_flavor(quotas, usage.reserved),
            "flavorsUsage": _by_flavor(quotas, usage.used),
        }
        if wire.spec.stopped:
            status["pendingWorkloads"] = 0  # as in Kueue, where a stopped LocalQueue queues nothing
        if history := self._scheduler.consumed(key):
            consumed, updated_at = history
            amounts = {pair.resource: 0.0 for pair in quotas} | dict(consumed)
            status["fairSharing"] = {
                "weightedShare": _whole_share(self._scheduler.local_queue_share(key)),
                "admissionFairSharingStatus": {
                    "consumedResources": {name: _thousandths(name, n) for name, n in amounts.items()},
                    "lastUpdate": conditions.timestamp(updated_at),
                },
            }
        return status

    def cohort(self, name: str) -> Obj:
        if not self._settings.fair_strategies:
            return {}
        return {"fairSharing": {"weightedShare": _whole_share(self._scheduler.cohort_report(name).share)}}


def _thousandths(resource: str, amount: float) -> str:
    """Formats an amount as a quantity, rounded to thousandths."""
    return format_amount("cpu", round(amount * (1000 // per_unit(resource))))


def _whole_share(share: float) -> int:
    return _LARGEST_SHARE if share >= _LARGEST_SHARE else math.ceil(share)


def _active(obj: Obj, inactive: Inactive | None, now: float) -> list[Condition]:
    found = [Condition.model_validate(item) for item in obj.get("status", {}).get("conditions") or ()]
    reason, message = (inactive.reason, inactive.message) if inactive else ("Ready", "It takes new workloads")
    generation = obj["metadata"].get("generation")
    conditions.put(
        found, conditions.ACTIVE, inactive is None, reason, message, now=now, generation=generation
    )
    return found


def _counters(usage: QueueUsage, held: int) -> Obj:
    return {
        "pendingWorkloads": usage.pending + held,
        "reservingWorkloads": usage.reserving,
        "admittedWorkloads": usage.admitted,
    }


def _borrowed(
    quotas: Mapping[FlavorResource, Quota],
    retained: Mapping[FlavorResource, int],
    in_cohort: bool,
    pair: FlavorResource,
    used: int,
) -> int:
    """Outside a cohort nothing is borrowed, even if the quota was lowered below what is in use.

    Nor is what a queue retains from a larger quota share. The next leader learns that amount from this figure.
    """
    nominal = quotas[pair].nominal if pair in quotas else 0
    return max(0, used - max(nominal, retained.get(pair, 0))) if in_cohort else 0


def _by_flavor(
    quotas: Mapping[FlavorResource, Quota],
    usage: Mapping[FlavorResource, int],
    borrowed: Callable[[FlavorResource, int], int] | None = None,
) -> list[Obj]:
    """Lists flavors in the spec's order, followed by those that left the spec but are still in use."""
    flavors: dict[str, list[Obj]] = {pair.flavor: [] for pair in quotas}
    for pair in sorted(quotas.keys() | {pair for pair, amount in usage.items() if amount}):
        amount = usage.get(pair, 0)
        entry = {"name": pair.resource, "total": format_amount(pair.resource, amount)}
        if borrowed:
            entry["borrowed"] = format_amount(pair.resource, borrowed(pair, amount))
        flavors.setdefault(pair.flavor, []).append(entry)
    return [{"name": name, "resources": resources} for name, resources in flavors.items()][:_MOST_FLAVORS]
