"""When each tree gets its rounds, and when its parked workloads get another try.

A pass runs rounds until they change nothing. Quota that was freed goes first to the heads that never
stopped asking: preemptors, their victims and the heads of StrictFIFO queues. Then the parked are woken.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.pending_queue import EquivalenceClass
from sluice.scheduler.cache.records import ClusterQueueNode, CohortError, PendingWorkload, RootCohort
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.cycle import SchedulingCycle
from sluice.scheduler.decisions import Decision
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.heap import Rank, Timers
from sluice.scheduler.queue.prefilter import may_admit_any

# The longest that a pass which never comes to rest can put off waking the parked.
_PATIENCE_SECONDS = 2.0

# A release may let any queue of the tree start, so it costs a try of each one's head, and of those behind while
# any might fit. A tree rests in proportion to the tries that were in vain, and takes the releases of that time
# together, which keeps the cost of each of them constant.
_FREE_TRIES = 32
_REST_SECONDS_PER_TRY = 0.001
_LONGEST_REST_SECONDS = 1.0

_EFFORT_PER_STEP = 8


@dataclass(slots=True)
class _QueueScan:
    """A call of `action` for each pending workload of a queue, spread over as many steps."""

    queue: ClusterQueueNode
    action: Callable[..., None]
    arguments: tuple[str, ...]
    remaining: list[PendingWorkload] | None = None

    def step(self) -> bool:
        """Returns False when the scan is over. Workloads that have left since it began are skipped."""
        if self.remaining is None:
            self.remaining = list(reversed(self.queue.pending))
        while self.remaining:
            if (entry := self.remaining.pop()) in self.queue.pending:
                self.action(entry, *self.arguments)
                return True
        return False


class SchedulingLoop:
    def __init__(self, context: SchedulerContext) -> None:
        self._context = context
        self._running: dict[RootCohort, None] = {}
        self._chores: list[_QueueScan] = []
        self._ageing_at: float | None = None
        self._timers: Timers[RootCohort] = Timers()
        self._retries: Timers[RootCohort] = Timers()  # at their `retry_at`
        self._woken: list[RootCohort] = []  # for room on the nodes, and not through with that
        self._layout = 0  # of the nodes, when their waiters were last woken

    @property
    def busy(self) -> bool:
        context = self._context
        return bool(
            self._running
            or self._chores
            or self._ageing_at is not None
            or context.reporter.busy
            or context.hints.busy
            or context.backfill.released()
            or (context.blocked_roots and not context.cache.blocked)
        )

    @property
    def wake_at(self) -> float | None:
        context = self._context
        times = [context.hints.wake_at, context.ager.wake_at, context.reporter.wake_at]
        times += self._timers.earliest, self._retries.earliest
        return min((time for time in times if time is not None), default=None)

    def put_first(self, queue: ClusterQueueNode, action: Callable[..., None], *arguments: str) -> None:
        """Work on every entry of a queue, a step for each. Nothing is decided until it is done."""
        self._chores.append(_QueueScan(queue, action, arguments))

    def restart_passes(self) -> None:
        """A suspended pass cannot be copied, so a snapshot starts its unfinished passes again."""
        for root in self._running:
            root.holds, root.recheck_nominated = {}, True

    def stir(self, root: RootCohort) -> None:
        root.stirred = True
        self._running[root] = None

    def stir_queue(self, queue: ClusterQueueNode) -> None:
        """It may have another head."""
        if queue.root is not None:
            queue.root.ready[queue] = None
            self.stir(queue.root)

    def free(self, root: RootCohort) -> None:
        root.freed = root.recheck_nominated = True
        self.stir(root)

    def is_unfinished(self, root: RootCohort) -> bool:
        """Whether the next call will go on deciding in this tree, even if no fact changes."""
        hints = self._context.hints
        if root in self._running or root in self._context.backfill.released():
            return True
        return hints.busy and hints.owes(root.queues)

    def hurry(self, root: RootCohort) -> None:
        """An admission waits for the work that backfill has released, so no rest may come before its try."""
        root.hurried |= root in self._context.backfill.released()

    def abandon(self, root: RootCohort) -> None:
        self._running.pop(root, None)
        self._timers.discard(root)
        self._retries.discard(root)
        self._context.blocked_roots.pop(root, None)
        self._context.backfill.abandon(root)
        root.task = None

    def schedule(self, now: float, budget: int) -> list[Decision]:
        context = self._context
        context.now, context.decisions = now, []
        was_ageing = self._ageing_at is not None
        budget = self._do_chores(max(budget, 1))
        if not (self._chores or was_ageing) and context.ager.is_due(now):
            self._ageing_at = now
            budget = self._do_chores(budget)
        if self._chores or self._ageing_at is not None:
            return []
        context.assumed_pods.tick(now)
        self._wake_for_time(now)
        self._wake_for_room(now)
        if context.settings.block_until_ready and not context.cache.blocked:
            self._unblock()
        for root in list(islice(self._running, budget)):
            try:
                budget -= self._advance(root, budget)
            except Exception as error:
                raise CohortError(root) from error
            if budget <= 0:
                break
        if not self._running:
            context.reporter.report(context.decisions, now, budget)
        if self._woken:
            context.hints.rest_from(now)
            self._woken = [root for root in self._woken if root in self._running]
        context.assumed_pods.tick(now)
        return context.decisions

    def _do_chores(self, budget: int) -> int:
        """Returns what is left of the budget."""
        context = self._context
        while self._ageing_at is not None and budget > 0:
            if (entry := context.ager.take_due(self._ageing_at)) is None:
                self._ageing_at = None
                break
            budget -= 1
            if context.ager.age(entry, self._ageing_at):
                context.reporter.refresh(entry.queue)
                self.stir_queue(entry.queue)
        while self._chores and budget > 0:
            if self._chores[0].step():
                budget -= 1
            else:
                del self._chores[0]
        return budget

    def _wake_for_time(self, now: float) -> None:
        backfill = self._context.backfill
        self._context.reporter.note_time(now)
        while root := self._timers.take(now):
            self._running[root] = None
        for root in backfill.released():
            backfill.forget(root)
            self.free(root)
        while root := self._retries.take(now):
            root.retry_at = math.inf
            self.free(root)

    def _wake_for_room(self, now: float) -> None:
        """All trees compete for the same nodes, so they go in the order of their heads."""
        context = self._context
        due = context.hints.take_due(now)
        if not due:
            return
        for waiter, queue in due.items():
            assert queue.root is not None
            if isinstance(waiter, EquivalenceClass):
                context.cache.set_inadmissible(queue, waiter, False)
                queue.root.ready[queue] = None
            else:
                queue.root.recheck_nominated = True
            if queue.spec.strict_fifo and self._layout != context.assumed_pods.node_cache.layout:
                context.reporter.reconsider(queue)  # those behind the head get no turn to find out
            self.stir(queue.root)
        self._layout = context.assumed_pods.node_cache.layout
        self._running = dict.fromkeys(sorted(self._running, key=_best_head))
        self._woken = list(self._running)

    def _unblock(self) -> None:
        """Only one workload can start at a time, so trees go in the order of their heads."""
        blocked = self._context.blocked_roots
        for root in blocked:
            root.recheck_nominated = True
            self.stir(root)
        blocked.clear()
        self._running = dict.fromkeys(sorted(self._running, key=_best_head))

    def _advance(self, root: RootCohort, budget: int) -> int:
        """Returns the steps taken. A pass that is not finished goes to the back."""
        del self._running[root]
        if root.task is None:
            self._timers.discard(root)
            root.task = self._pass(root)
        resource_node.add(root.holds)
        root.now = self._context.now
        self._context.backfill.review(root)
        steps, assumed_pods = 0, self._context.assumed_pods
        for _ in root.task:
            steps += 1
            if assumed_pods.effort or root.effort >= _EFFORT_PER_STEP:
                steps += assumed_pods.take_effort() + root.effort // _EFFORT_PER_STEP
                root.effort = 0
            if steps >= budget:
                resource_node.add(root.holds, -1)  # between calls the cells hold facts only
                self._running[root] = None
                return steps
        root.task = None
        if root.retry_at < math.inf:
            self._retries.set(root, root.retry_at)
        return max(steps, 1)

    def _pass(self, root: RootCohort) -> Iterator[None]:
        context = self._context
        # Newcomers would take the room ahead of those who waited for it.
        if context.hints.quiet_until and context.hints.owes(root.queues):
            self._timers.set(root, context.hints.quiet_until)
            return
        # Newcomers wait too: they would jump the queue, or cost a try of every head that never parks.
        resting = (root.freed or len(root.ready) > _FREE_TRIES) and self._is_resting(root)
        root.tries = 0
        while not resting:
            yield from self._rounds(root)
            self._earn_rest(root)
            if context.preemptions.awaits_victims(root):
                break
            if root.recent or root.window_ends_at is not None:
                context.preemptions.end_window(root)
            elif (root.freed or root.shifted) and not (resting := self._is_resting(root)):
                if not self._wake(root):
                    break
            else:
                break
        if resting:
            self._timers.set(root, root.quiet_until)
            return
        if root.window_ends_at is not None:
            self._timers.set(root, root.window_ends_at)
        if context.assumed_pods.nominations:
            context.assumed_pods.drop_stale_nominations(root)

    def _is_resting(self, root: RootCohort) -> bool:
        return not root.hurried and 0 < root.quiet_until - self._context.now <= _LONGEST_REST_SECONDS

    def _earn_rest(self, root: RootCohort) -> None:
        if root.tries > _FREE_TRIES and not self._context.settings.virtual:
            rest = min(root.tries * _REST_SECONDS_PER_TRY, _LONGEST_REST_SECONDS)
            root.quiet_until = self._context.now + rest

    def _rounds(self, root: RootCohort) -> Iterator[None]:
        """Ends when the heads are back at flavor searches that have already led to nothing."""
        context = self._context
        fruitless: set[frozenset[Hashable]] = set()
        while True:
            if context.preemptions.window_expired(root, context.now):
                context.preemptions.end_window(root)
            if root.recheck_nominated:
                root.recheck_nominated = False
                if root.nominated:
                    yield from SchedulingCycle(context, root).recheck_nominated()
            if root.freed and self._must_wake(root):
                self._wake(root)
            root.stirred = root.newcomers = False
            futile = bool(root.ready) and self._give_up(root)
            if not root.ready and not root.recheck_nominated:
                break
            if root.waking and not futile:
                yield from self._pass_over(root)
            current = SchedulingCycle(context, root)
            yield from current.run(futile)
            if current.progressed or root.stirred or root.recheck_nominated:
                fruitless.clear()
                continue
            fruitless.add(frozenset(current.searches_before))
            if frozenset(current.searches_after()) in fruitless:
                for entry in current.heads:
                    entry.resume = None
                break
        while root.waking:  # behind a head that waits for its victims, or for another workload's pods
            yield from self._activate(root.waking.popitem()[0])

    def _must_wake(self, root: RootCohort) -> bool:
        """Newcomers must not get freed quota ahead of the parked, nor may a long pass starve those."""
        if self._is_resting(root):
            return False
        now = self._context.now
        if root.wake_by is None:
            root.wake_by = now + _PATIENCE_SECONDS
        return root.window_ends_at is None and (root.newcomers or now >= root.wake_by)

    def _wake(self, root: RootCohort) -> bool:
        """Returns whether there is anybody to try."""
        root.freed, root.shifted, root.hurried, root.wake_by = False, False, False, None
        self._context.backfill.forget(root)
        root.inadmissible = {queue: None for queue in root.inadmissible if queue.order.inadmissible.items}
        for queue in root.inadmissible:
            queue.order.wake()
        root.ready.update(root.inadmissible)
        root.waking.update(root.inadmissible)
        root.tries = len(root.inadmissible)
        root.effort += len(root.inadmissible) // _EFFORT_PER_STEP
        self._earn_rest(root)
        return bool(root.ready)

    def _give_up(self, root: RootCohort) -> bool:
        """Whether nobody in the tree can start. Then those who are owed a try stay parked without it.

        It is all or none, since even a refusal keeps quota from the later turns of its round.
        """
        if not root.waking and len(root.ready) <= 1:
            return False
        settings = self._context.settings
        for queue in root.ready:
            if may_admit_any(root, queue, settings):
                return False
            root.effort += 1
        for queue in list(root.waking):
            order = queue.order
            if queue in root.ready and not (order.sticky or queue.spec.strict_fifo):
                order.rest()
                del root.waking[queue]
                self._context.reporter.refresh(queue)
                if not order.active:
                    del root.ready[queue]
        return True

    def _pass_over(self, root: RootCohort) -> Iterator[None]:
        """Where a refusal has no effect on anybody else, a turn that is sure to end in one is saved."""
        context = self._context
        for queue in list(root.waking):
            order, spec = queue.order, queue.spec
            alone = not (root.cohorts or spec.strict_fifo) and spec.preemption.within_queue == "Never"
            while (alone or order.grouped) and not queue.inactive and (eq_class := order.first_due()):
                refused = alone and not has_quota(eq_class.entries.first(), context.settings)
                if not (refused or order.grouped):
                    break
                context.cache.set_inadmissible(queue, eq_class, refused)
                context.reporter.refresh(queue)
                root.tries += 1
                yield

    def _activate(self, queue: ClusterQueueNode) -> Iterator[None]:
        while not queue.inactive and (eq_class := queue.order.first_due()):
            self._context.cache.set_inadmissible(queue, eq_class, False)
            yield
        queue.order.rest()


def _best_head(root: RootCohort) -> Rank:
    heads = [
        *(preemption.entry for preemption in root.nominated),
        *(queue.order.head() for queue in root.ready),
    ]
    return min((head.rank for head in heads if head is not None), default=())
