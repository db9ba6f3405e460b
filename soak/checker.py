"""Judges a recorded history. It counts real pods, not Sluice's accounts, and imports nothing of Sluice's."""

from collections import Counter, defaultdict
from typing import NamedTuple

from soak.history import Job, Pod, Workload

OVERRUN, HALF_STARTED, NO_CAUSE, STUCK = (
    "quota overrun",
    "gang half started",
    "eviction without cause",
    "stuck",
)
MISCOUNTED = "usage miscounted"
LONG = "long"  # a queue outside the cohort, whose work runs for about a minute

_USAGE_TOLERANCE = 0.01
_WATCH_LAG = 0.5  # seconds by which two watchers may differ on how long a run took, on average


class Quota(NamedTuple):
    """CPUs. All queues that have one are in one cohort."""

    nominal: int
    borrowing: int


def violations(history, quotas, excused):
    """Pairs of a rule and a description. `excused` are the items that the soak itself deleted early."""
    changes = sorted(history.changes, key=lambda change: change.version)

    def unseen(version):
        return any(version in gap for gap in history.gaps)

    evicted = {c.state.item for c in changes if isinstance(c.state, Workload) and c.state.evictions}
    left = Counter(type(state).__name__ for state in history.leftovers())
    return [
        *_overruns(changes, quotas, unseen),
        *_half_started(changes, evicted | excused, unseen),
        *_wrongly_evicted(changes, quotas),
        *_wrongly_deleted(changes, evicted | excused, unseen),
        *([(STUCK, f"left at the end: {dict(left)}, such as {history.leftovers()[:4]}")] if left else []),
    ]


def _overruns(changes, quotas, unseen):
    running, used, suspended, known = {}, Counter(), {}, {}
    for version, uid, state, gone, _ in changes:
        if isinstance(state, Job) and (state.item in suspended or not state.suspended):
            suspended[state.item] = state.suspended
        if not isinstance(state, Pod) or state.queue == LONG:
            continue
        # The Job controller may create a pod just after a Job was suspended again. It then deletes it itself.
        late = known.setdefault(uid, bool(suspended.get(state.item)))
        before = running.pop(uid, 0)
        now = running[uid] = 0 if gone or state.gated or state.ended or late else state.cpu
        used[state.queue] += now - before
        if now > before and not unseen(version):
            if used[state.queue] > sum(quotas[state.queue]):
                yield (
                    OVERRUN,
                    f"{state.item} takes queue {state.queue} to {used[state.queue]} CPUs at {version}",
                )
            elif used.total() > sum(quota.nominal for quota in quotas.values()):
                yield OVERRUN, f"{state.item} takes the cohort to {used.total()} CPUs at {version}"


def _half_started(changes, stopped, unseen):
    members, started, sizes, unsure = defaultdict(set), defaultdict(set), {}, set()
    for version, uid, state, *_ in changes:
        if isinstance(state, Pod) and state.gang_size:
            sizes[state.item] = state.gang_size
            members[state.item].add(uid)
            if unseen(version):
                unsure.add(state.item)
            if not state.gated and uid not in started[state.item]:
                started[state.item].add(uid)
                if len(members[state.item]) < state.gang_size and not unseen(version):
                    yield HALF_STARTED, f"{state.item} starts before all its pods exist, at {version}"
    for item, size in sizes.items():
        if 0 < len(started[item]) < size and item not in stopped and item not in unsure:
            yield HALF_STARTED, f"only {len(started[item])} of the {size} pods of {item} ever started"


def _wrongly_evicted(changes, quotas):
    workloads = {change.uid: change.state for change in changes if isinstance(change.state, Workload)}
    judged = set()
    for _, uid, victim, *_ in changes:
        if not isinstance(victim, Workload) or not victim.evictions or (uid, victim) in judged:
            continue
        judged.add((uid, victim))
        preemptor = workloads.get(victim.preemptor)
        if victim.evictions != ("Preempted",):
            yield NO_CAUSE, f"{victim.item} is evicted for {victim.evictions}"
        elif preemptor and preemptor.queue == victim.queue and preemptor.priority <= victim.priority:
            yield NO_CAUSE, f"{victim.item} is preempted by {preemptor.item}, which does not outrank it"
        elif preemptor and preemptor.queue != victim.queue and not quotas[victim.queue].borrowing:
            yield NO_CAUSE, f"{victim.item} is preempted by {preemptor.item}, though its queue cannot borrow"


def _wrongly_deleted(changes, stopped, unseen):
    judged = set()
    for version, uid, state, gone, _ in changes:
        if isinstance(state, Pod) and uid not in judged and (gone or state.deleting or state.ended):
            judged.add(uid)
            if not state.ended and state.item not in stopped and not unseen(version):
                yield (
                    NO_CAUSE,
                    f"a pod of {state.item} is deleted at {version}, and its Workload never evicted",
                )


class Usage(NamedTuple):
    """Both are by queue."""

    cpu_seconds: Counter
    cpus_started: Counter


def usage(history):
    """What the work has used, by the times at which the watches brought its changes."""
    live, held, seconds, started = defaultdict(dict), {}, Counter(), Counter()
    for change in history.changes:
        item, states = change.state.item, live[change.state.item]
        queue, before, since = held.get(item, ("", 0, 0.0))
        seconds[queue] += before * (change.seen_at - since)
        states[change.uid] = change.state
        if change.gone:
            del states[change.uid]
        queue, cpu = getattr(change.state, "queue", "") or queue, _cpu_in_use(states.values())
        started[queue] += max(0, cpu - before)
        held[item] = queue, cpu, change.seen_at
    return Usage(+seconds, +started)


def _cpu_in_use(states):
    """Its running pods' CPUs, or those of its admission if that has more and its work is not over."""
    pods = [
        pod for pod in states if isinstance(pod, Pod) and not pod.ended and (pod.bound or not pod.deleting)
    ]
    running = sum(pod.cpu for pod in pods if not pod.gated)
    to_come = pods or any(isinstance(job, Job) and not job.ended for job in states)
    admitted = (w.cpu for w in states if isinstance(w, Workload) and (running or (to_come and not w.evicted)))
    return max(running, sum(admitted))


def miscounted(counted, reported, *, judge_total):
    """`reported` is CPU-seconds by queue. Most runs are so short that in one queue, the lag of a watch exceeds 1%."""
    seconds = counted.cpu_seconds
    if judge_total and abs(reported.total() - seconds.total()) > _USAGE_TOLERANCE * seconds.total():
        yield MISCOUNTED, f"sluice usage has {reported.total():.0f} CPU-seconds, not {seconds.total():.0f}"
    for queue in seconds | reported:
        allowed = max(_USAGE_TOLERANCE * seconds[queue], _WATCH_LAG * counted.cpus_started[queue])
        if abs(reported[queue] - seconds[queue]) > allowed:
            yield MISCOUNTED, f"queue {queue} has {reported[queue]:.0f} CPU-seconds, not {seconds[queue]:.0f}"
