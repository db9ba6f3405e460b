"""The rules that hold for all work."""

from collections import Counter, defaultdict

from soak.states import Job, Pod, Workload

OVERRUN, USER_OVERRUN = "quota overrun", "user's limit overrun"
UNRESERVED, HALF_STARTED = "started without a reservation", "gang half started"
NO_CAUSE, STUCK = "eviction without cause", "stuck"


def _surplus(replay):
    """The pods, by UID, that the Job controller creates beyond a Job's parallelism when it has lost a reply.

    They have no gate, so Sluice cannot stop them. The controller deletes as many pods again.
    """
    found = {}
    for step in replay:
        if step.starts and not step.before:
            sizes = [job.parallelism for job in replay.live(Job, item=step.state.item) if job.parallelism]
            if sizes and len(replay.live(Pod, item=step.state.item, running=True)) > sizes[0]:
                found[step.uid] = step.state
    return found


def _overruns(replay):
    running, used, suspended, known = {}, Counter(), {}, dict.fromkeys(_surplus(replay), True)
    for step in replay:
        state = step.state
        if isinstance(state, Job) and (state.item in suspended or not state.suspended):
            suspended[state.item] = state.suspended
        if not isinstance(state, Pod):
            continue
        # The Job controller may create a pod just after a Job was suspended again. It then deletes it itself.
        late = known.setdefault(step.uid, bool(suspended.get(state.item)))
        before = running.pop(step.uid, 0)
        now = running[step.uid] = 0 if step.gone or state.gated or state.ended or late else state.cpu
        queue = replay.queues[state.queue]
        limits = [(OVERRUN, f"queue {state.queue}", queue.nominal + queue.borrowing)]
        for cohort, borrowing in ((queue.cohort, queue.from_parent), (queue.parent, 0)):
            if cohort:
                below = (each for each in replay.queues.values() if cohort in (each.cohort, each.parent))
                limits.append((OVERRUN, f"cohort {cohort}", sum(each.nominal for each in below) + borrowing))
        if queue.per_user and state.user:
            limits.append((USER_OVERRUN, f"{state.user} in queue {state.queue}", queue.per_user))
        for rule, whom, limit in limits:
            used[whom] += now - before
            if now > before and step.sure and used[whom] > limit:
                yield rule, f"{state.item} takes {whom} to {used[whom]} CPUs at {step.version}"


def _unreserved(replay):
    """Sluice cannot take back a write that is under way when someone else deletes the Workload."""
    latest = defaultdict(dict)  # by item and UID, including the deleted ones
    for step in replay:
        state = step.state
        if isinstance(state, Workload):
            latest[state.item][step.uid] = state
        elif (step.ungates or step.resumes) and step.sure:
            alone = step.ungates and state.alone
            own = (each for each in latest[state.item].values() if not alone or step.uid in each.owners)
            if not any(workload.reserved for workload in own):
                yield UNRESERVED, f"{state.item} starts at {step.version}"


def _half_started(replay):
    members, started, sizes = defaultdict(set), defaultdict(set), {}
    spared = replay.evicted | replay.excused
    for step in replay:
        state = step.state
        if isinstance(state, Pod) and state.gang_size:
            sizes[state.item] = state.gang_size
            members[state.item].add(step.uid)
            if not step.sure:
                spared.add(state.item)
            if step.starts:
                started[state.item].add(step.uid)
                if len(members[state.item]) < state.gang_size and step.sure:
                    yield HALF_STARTED, f"{state.item} starts before all its pods exist, at {step.version}"
    for item, size in sizes.items():
        if 0 < len(started[item]) < size and item not in spared:
            yield HALF_STARTED, f"only {len(started[item])} of the {size} pods of {item} ever started"


def _wrongly_evicted(replay):
    judged = set()
    for step in replay:
        victim = step.state
        if not isinstance(victim, Workload) or not victim.evictions:
            continue
        if (case := (step.uid, victim.evictions, victim.preemptor)) in judged:
            continue
        judged.add(case)
        queue, preemptor = replay.queues.get(victim.queue), replay.last.get(victim.preemptor)
        if not (queue and set(victim.evictions) <= set(queue.evictions)):
            yield NO_CAUSE, f"{victim.item} is evicted for {victim.evictions}"
        elif "Preempted" not in victim.evictions or not preemptor:
            continue
        elif preemptor.queue == victim.queue and preemptor.priority <= victim.priority:
            yield NO_CAUSE, f"{victim.item} is preempted by {preemptor.item}, which does not outrank it"
        elif preemptor.queue != victim.queue and not queue.borrowing:
            yield NO_CAUSE, f"{victim.item} is preempted by {preemptor.item}, though its queue cannot borrow"


def _wrongly_deleted(replay):
    """A Job also loses pods when it is deleted or shrinks, but not when it grows."""
    judged, spared = set(), replay.evicted | replay.excused | {pod.item for pod in _surplus(replay).values()}
    for step in replay:
        state = step.state
        if isinstance(state, Job) and (step.gone or state.parallelism < (step.before or state).parallelism):
            spared.add(state.item)
        if isinstance(state, Workload) and "Shrinking" in state.marks:
            spared.add(state.item)
        if isinstance(state, Pod) and step.uid not in judged and (step.gone or state.deleting or state.ended):
            judged.add(step.uid)
            if not state.ended and state.item not in spared and step.sure:
                yield NO_CAUSE, f"a pod of {state.item} is deleted at {step.version} without an eviction"


def _left(replay):
    if left := replay.history.leftovers():
        counts = Counter(type(state).__name__ for state in left)
        yield STUCK, f"left at the end: {dict(counts)}, such as {left[-4:]}"


RULES = (_overruns, _unreserved, _half_started, _wrongly_evicted, _wrongly_deleted, _left)
