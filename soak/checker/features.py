"""The rules of single features. None depends on how long Sluice takes."""

import math
from collections import defaultdict

from soak.states import Budget, Job, NodeReservation, Placeholder, Pod, ProvisioningRequest, Workload, rack_of

NODE_OVERRUN, HEAD_DELAYED, UNFAIR = "node overrun", "backfill delayed the head", "unfair preemption"
BUDGET, RESERVED_NODES = "budget misapplied", "NodeReservation broken"
WRONG_MOVE, EARLY_STOP = "moved without consent", "stopped before its time limit"
UNCHECKED, COUNTED_FAILURE = "started before its admission check", "eviction counted as a failure"
SPLIT, HEAVY_FIRST = "required topology broken", "heavier user went first"
EARLY_TIMEOUT, NO_CAPACITY = "evicted before its pods were overdue", "provisioned without nodes"
GATE_IGNORED = "started behind an admission gate"

OUT_OF_TIME, NOT_READY = "DeactivatedDueToMaximumExecutionTimeExceeded", "PodsReadyTimeout"
# The seconds of waitForPodsReady. The first must outlast all work that is never bound, even in an outage.
START_TIMEOUT, RECOVERY_TIMEOUT = 240, 4
FAIR = "fair"  # a cohort whose queues have equal weights and no quota of their own


def _node_fit(replay):
    for step in replay:
        pod = step.state
        if step.starts and step.sure and replay.queues[pod.queue].fitted:
            used = sum(each.cpu for each in replay.live(Pod, node=pod.node, running=True))
            if pod.node not in replay.nodes:
                yield NODE_OVERRUN, f"{pod.item} starts at {step.version} with no node of its flavor"
            elif used > replay.nodes[pod.node]:
                yield NODE_OVERRUN, f"{pod.item} takes {pod.node} to {used} CPUs at {step.version}"


def _topology(replay):
    for step in replay:
        if step.starts and step.sure and step.state.one_rack:
            racks = {rack_of(pod.node) for pod in replay.live(Pod, item=step.state.item, running=True)}
            if len(racks) > 1:
                yield SPLIT, f"{step.state.item} runs in {sorted(racks)} at {step.version}"


def _order(replay):
    """Under backfill and admission fair sharing, a scenario says which pod must start first."""
    for step in replay:
        if step.starts and step.sure and replay.live(Pod, item=step.state.after, gated=True):
            rule = HEAVY_FIRST if replay.queues[step.state.queue].usage_based else HEAD_DELAYED
            yield rule, f"{step.state.item} passes {step.state.after} at {step.version}"


def _fair_sharing(replay):
    def used(**fields):
        return sum(pod.cpu for pod in replay.live(Pod, **fields))

    for step in replay:
        if step.evicts("Preempted") and step.sure and (preemptor := replay.last.get(step.state.preemptor)):
            victim = step.state
            if getattr(replay.queues.get(victim.queue), "cohort", "") != FAIR:
                continue
            gained = used(queue=preemptor.queue, running=True) + used(item=preemptor.item)
            if gained >= (held := used(queue=victim.queue, gated=False)):
                yield (
                    UNFAIR,
                    f"{preemptor.item} preempts a queue with {held} CPUs, for its own to have {gained}",
                )


def _budgets(replay):
    """No pod can have used more than its CPUs for all the time since it was created."""
    spent, held = set(), {}  # users, and by item the user of work that came afterwards
    for step in replay:
        state = step.state
        if isinstance(state, Budget) and state.exhausted:
            spent.add(state.item)
        elif isinstance(state, Pod) and not step.before and state.user in spent:
            held[state.item] = state.user
        admitted = step.starts or (isinstance(state, Workload) and state.reserved)
        if admitted and step.sure and state.item in held and replay.live(Budget, item=held[state.item]):
            yield BUDGET, f"{state.item} is admitted at {step.version}, though its budget is spent"
        for pod in replay.live(Pod, item=state.item) if step.evicts("BudgetExhausted") else ():
            for budget in replay.live(Budget, item=pod.user):
                if pod.cpu * (step.seen_at - pod.created) < budget.cpu_seconds:
                    yield BUDGET, f"{pod.item} is drained before it can have spent its budget"


def _node_reservations(replay):
    """Pods that are older than the choice of the nodes may have been placed before it."""
    younger = set()
    for step in replay:
        state = step.state
        if isinstance(state, NodeReservation) and step.before and step.before.nodes not in ((), state.nodes):
            yield RESERVED_NODES, f"{state.item} goes from {step.before.nodes} to {state.nodes}"
        if not isinstance(state, Pod):
            continue
        for each in replay.live(NodeReservation):
            if each.nodes and not step.before:
                younger.add((step.uid, each.item))
            if step.starts and step.sure and (step.uid, each.item) in younger:
                joins = state.node_reservation == each.item
                if joins != (state.node in each.nodes):
                    yield RESERVED_NODES, f"{state.item} gets {state.node}, and {each.item} has {each.nodes}"
                elif joins and step.seen_at < each.start:
                    yield RESERVED_NODES, f"{state.item} starts before {each.item} does"


def _moves(replay):
    moved = set()
    for step in replay:
        if step.evicts("Defragmentation"):
            item = step.state.item
            if (
                item in moved
                or replay.live(Job, item=item, movable=False)
                or replay.live(Pod, item=item, alone=True)
            ):
                yield WRONG_MOVE, f"{item} is moved at {step.version}"
            moved.add(item)


def _time_limits(replay):
    for step in replay:
        for pod in replay.live(Pod, item=step.state.item) if step.evicts(OUT_OF_TIME) else ():
            if not pod.time_limit or step.seen_at - pod.created < pod.time_limit:
                yield EARLY_STOP, f"{pod.item} is stopped at {step.version}"


def _pods_ready(replay):
    """Work that has lost a pod, or that is elastic, may lack one for a time that the checker cannot tell."""
    overdue = defaultdict(dict)  # by item and UID, when each pod's timeout ends
    short = set()  # the items that may lack a pod
    for step in replay:
        state = step.state
        if isinstance(state, Pod):
            if state.ready or state.ended:
                overdue[state.item][step.uid] = math.inf
            elif not step.before:
                overdue[state.item][step.uid] = state.created + START_TIMEOUT
            elif step.before.ready:
                overdue[state.item][step.uid] = state.readiness_changed + RECOVERY_TIMEOUT
            if step.gone or state.deleting:
                short.add(state.item)
        elif isinstance(state, Job) and state.elastic:
            short.add(state.item)
        timed_out = step.evicts(NOT_READY) and step.sure and state.item not in short
        if timed_out and step.seen_at < min(overdue[state.item].values(), default=0):
            yield EARLY_TIMEOUT, f"{state.item} is evicted at {step.version}"


def _admission_gates(replay):
    for step in replay:
        if step.resumes and step.state.admission_gated:
            yield GATE_IGNORED, f"{step.state.item} starts at {step.version}"


def _scale_ups(replay):
    bound = defaultdict(set)  # by item, the placeholders that have had a node
    for step in replay:
        state = step.state
        if isinstance(state, Placeholder) and state.bound:
            bound[state.item].add(step.uid)
        provisioned = isinstance(state, ProvisioningRequest) and state.provisioned
        if provisioned and step.sure and (count := len(bound[state.item])) < state.placeholders:
            yield NO_CAPACITY, f"{state.item} has room for only {count} pods at {step.version}"


def _admission_checks(replay):
    provisioned = set()
    for step in replay:
        item = step.state.item
        if isinstance(step.state, ProvisioningRequest) and step.state.provisioned:
            provisioned.add(item)
        for workload in (
            replay.live(Workload, item=item) if step.sure and (step.ungates or step.resumes) else ()
        ):
            checked = workload.queue in replay.queues and replay.queues[workload.queue].check
            if checked and not (workload.checks == ("Ready",) and item in provisioned):
                yield UNCHECKED, f"{item} starts at {step.version}, with the checks {workload.checks}"


def _failures(replay):
    for job in replay.last.values():
        promised = isinstance(job, Job) and (job.sweep or job.elastic or job.movable)
        if promised and job.failed and job.item not in replay.excused:
            yield COUNTED_FAILURE, f"{job.item} has {job.failed} failed pods"


RULES = (_node_fit, _topology, _order, _fair_sharing, _budgets, _node_reservations, _moves)
RULES += (_time_limits, _pods_ready, _admission_gates, _scale_ups, _admission_checks, _failures)
