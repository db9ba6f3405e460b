"""Adds what the scheduler says of a pending Workload to its explanation: its position, its obstacles and its start."""

import math
from collections.abc import Set

from sluice.api.scalars import format_span
from sluice.scheduler.diagnosis.detail import Diagnosis, FlavorRejection
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.simulation.forecast import Forecast, Forecaster
from sluice.scheduler.types import UNQUEUED, Key
from sluice.text import counted
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.advice import advise
from sluice.tools.explain.explanation import AdmittedNeighbour, Explanation, FlavorRefusal, ResourceShortfall

HORIZON = 1000  # places in each ClusterQueue that get an estimate in a list
_QUEUED = (
    "WaitingForQuota",
    "WaitingForPreemptedWorkloads",
    "WaitingForPodsReady",
    "TopologyPlacementFailed",
)
_NOT_QUEUEABLE = ("Misconfigured", "NoMatchingFlavor", "ExceedsMaxQuota")


def complete(answers: dict[Key, Explanation], cluster: ClusterCopy, now: float, brief: Set[Key]) -> None:
    """Fills in the explanations of Workloads that hold no quota. The forecast runs on a snapshot.

    Those in `brief` get no flavors, holders or advice, which take time in proportion to the queue's length,
    and no estimate beyond the `HORIZON`.
    """

    def diagnoses(scheduler: Scheduler, keys: Set[Key]) -> dict[Key, Diagnosis]:
        full = {key: found for key in keys - brief if (found := scheduler.diagnose(key))}
        return scheduler.diagnose_briefly(keys & brief) | full

    scheduler = cluster.scheduler
    before = diagnoses(scheduler, answers.keys())
    for key in answers.keys() - before.keys():
        inadmissible = cluster.workload_sync.get(key).inadmissible
        answers[key].estimate = "it is not in line"
        if inadmissible and inadmissible.reason and not _overruled(answers[key], inadmissible.reason):
            answers[key].reason, answers[key].message = inadmissible.reason, inadmissible.message
    asked = {key: scheduler.workload(key) for key in before}
    # The forecast goes on until all these have started.
    near = [key for key, d in before.items() if key not in brief or (d.position < HORIZON and not d.never)]
    forecaster = Forecaster(scheduler, near, now, queues=None)
    # Ageing and backfill show only once the scheduler has had its turn.
    after = diagnoses(forecaster.snapshot, before.keys())
    forecasts = forecaster.run()
    for key, workload in asked.items():
        answer, found = answers[key], after.get(key, before[key])
        forecast = forecasts.get(key) or Forecast(None if key in after else now, ())
        assert workload
        if _overruled(answer, found.reason):
            continue
        answer.cluster_queue = None if workload.queue == UNQUEUED else workload.queue
        answer.time_limit_seconds = workload.run_limit
        _describe(answer, found, now)
        _estimate(answer, found, forecast, now)
        if key not in forecasts and key in after and not found.never:
            answer.estimate = "it is far back in line; `sluice explain` works it out"
        if key not in after and not forecast.victims:
            answer.reason, answer.message, answer.estimate = "PendingEvaluation", "fits now", ""
        if answer.starts_in_seconds != 0 and key not in brief:
            answer.advice = list(advise(found, workload, cluster.queue_sync, now))


def _overruled(answer: Explanation, reason: str) -> bool:
    """Whether the operator has queued a Workload that this copy refuses. If so, the operator's reason stands."""
    if answer.reason not in _QUEUED or reason not in _NOT_QUEUEABLE:
        return False
    answer.estimate = "the operator judges it differently"
    answer.notes.append(
        f"This is the operator's verdict; worked out here it would be {reason}. Either that is out of date, "
        "or the operator has another Configuration: give it with --config."
    )
    return True


def _describe(answer: Explanation, found: Diagnosis, now: float) -> None:
    answer.reason, answer.message, answer.can_never_fit = found.reason, found.message, found.never
    answer.position, answer.pending, answer.ageing_boost = found.position, found.pending, found.boost
    answer.flavors, answer.nodes = [_refusal(refusal) for refusal in found.rejections], found.nodes
    answer.holders = [
        AdmittedNeighbour(
            workload=str(user.key),
            cluster_queue=user.queue,
            priority=user.priority,
            usage={r: format_amount(r, amount) for r, amount in sorted(user.usage.items())},
            ends_in_seconds=None if user.ends_at == math.inf else round(max(0.0, user.ends_at - now)),
        )
        for user in (() if found.never else found.quota_users)
    ]
    if found.has_head_reservation:
        answer.notes.append("Its queue reserves room for it: others pass only if they cannot delay it.")


def _refusal(rejection: FlavorRejection) -> FlavorRefusal:
    shortfalls = []
    for resource, *amounts in rejection.shortfalls:
        needs, free, possible = (format_amount(resource, amount) for amount in amounts)
        shortfalls.append(ResourceShortfall(resource=resource, needs=needs, free=free, possible=possible))
    lacks = (f"needs {s.needs} {s.resource}, with {s.free} free of at most {s.possible}" for s in shortfalls)
    pod_set, flavor, message = rejection.pod_set, rejection.flavor, rejection.mismatch or "; ".join(lacks)
    return FlavorRefusal(pod_set=pod_set, flavor=flavor, message=message, shortfalls=shortfalls)


def _estimate(answer: Explanation, found: Diagnosis, forecast: Forecast, now: float) -> None:
    answer.preempts = [str(victim) for victim in forecast.victims]
    if forecast.starts_at is None:
        answer.estimate = _why_unknown(found)
        return
    answer.starts_in_seconds = math.ceil(forecast.starts_at - now)
    if forecast.starts_at > now:
        answer.estimate = "if running work uses its whole time limit, and nothing more urgent arrives"
        until = max((u.protected_until for u in found.quota_users if u.key in forecast.victims), default=now)
        if until > now:
            left = format_span(until - now)
            answer.notes.append(f"What it may preempt has {left} of its minimum run time left.")
    elif forecast.victims:
        answer.reason = "WaitingForPreemptedWorkloads"
        answer.message = f"fits by preempting {counted(len(forecast.victims), 'workload')}"
        answer.estimate = "once they have stopped"
    else:
        answer.estimate = "once work that is stopping, or past its limit, has gone"


def _why_unknown(found: Diagnosis) -> str:
    if found.never:
        return "waiting does not help"
    if found.reason in ("Misconfigured", "Suspended"):
        return "its queue does not admit it"
    return "the work that is in its way, running or waiting, has no time limit"
