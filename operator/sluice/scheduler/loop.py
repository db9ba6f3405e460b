"""When each tree gets its rounds, and when its parked workloads get another try.

A pass runs rounds until they change nothing. Quota that was freed goes first to the heads that never
stopped asking: preemptors, their victims and the heads of StrictFIFO queues. Then the parked are woken.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import ClusterQueueNode, CohortError, PendingWorkload, RootCohort
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.cycle import SchedulingCycle
from sluice.scheduler.decisions import Decision
from sluice.scheduler.flavorassigner.requests import has_quota
from sluice.scheduler.queue.cluster_queue import EquivalenceClass
from sluice.scheduler.queue.heap import Rank, Timers
from sluice.scheduler.queue.prefilter import has_chance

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
            self.remaining = list(reversed(self.queue.entries))
        while self.remaining:
            if (entry := self.remaining.pop()) in self.queue.entries:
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
            or context.watch.busy
            or context.backfill.released()
            or (context.blocked_trees and not context.cache.blocked)
        )

    @property
    def wake_at(self) -> float | None:
        context = self._context
        times = [context.watch.wake_at, context.ager.wake_at, context.reporter.wake_at]
        times += self._timers.earliest, self._retries.earliest
        return min((time for time in times if time is not None), default=None)

    def put_first(self, queue: ClusterQueueNode, action: Callable[..., None], *arguments: str) -> None:
        """Work on every entry of a queue, a step for each. Nothing is decided until it is done."""
        self._chores.append(_QueueScan(queue, action, arguments))

    def restart_passes(self) -> None:
        """A suspended pass cannot be copied, so a snapshot starts its unfinished passes again."""
        for tree in self._running:
            tree.holds, tree.review_pledges = {}, True

    def stir(self, tree: RootCohort) -> None:
        tree.stirred = True
        self._running[tree] = None

    def stir_queue(self, queue: ClusterQueueNode) -> None:
        """It may have another head."""
        if queue.tree is not None:
            queue.tree.ready[queue] = None
            self.stir(queue.tree)

    def free(self, tree: RootCohort) -> None:
        tree.freed = tree.review_pledges = True
        self.stir(tree)

    def is_unfinished(self, tree: RootCohort) -> bool:
        """Whether the next call will go on deciding in this tree, even if no fact changes."""
        watch = self._context.watch
        if tree in self._running or tree in self._context.backfill.released():
            return True
        return watch.busy and watch.owes(tree.queues)

    def hurry(self, tree: RootCohort) -> None:
        """An admission waits for the work that backfill has released, so no rest may come before its try."""
        tree.hurried |= tree in self._context.backfill.released()

    def abandon(self, tree: RootCohort) -> None:
        self._running.pop(tree, None)
        self._timers.discard(tree)
        self._retries.discard(tree)
        self._context.blocked_trees.pop(tree, None)
        self._context.backfill.abandon(tree)
        tree.task = None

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
        for tree in list(islice(self._running, budget)):
            try:
                budget -= self._advance(tree, budget)
            except Exception as error:
                raise CohortError(tree) from error
            if budget <= 0:
                break
        if not self._running:
            context.reporter.report(context.decisions, now, budget)
        if self._woken:
            context.watch.rest_from(now)
            self._woken = [tree for tree in self._woken if tree in self._running]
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
        while tree := self._timers.take(now):
            self._running[tree] = None
        for tree in backfill.released():
            backfill.forget(tree)
            self.free(tree)
        while tree := self._retries.take(now):
            tree.retry_at = math.inf
            self.free(tree)

    def _wake_for_room(self, now: float) -> None:
        """All trees compete for the same nodes, so they go in the order of their heads."""
        context = self._context
        due = context.watch.take_due(now)
        if not due:
            return
        for waiter, queue in due.items():
            assert queue.tree is not None
            if isinstance(waiter, EquivalenceClass):
                context.cache.set_parked(queue, waiter, False)
                queue.tree.ready[queue] = None
            else:
                queue.tree.review_pledges = True
            if queue.spec.strict_fifo and self._layout != context.assumed_pods.model.layout:
                context.reporter.reconsider(queue)  # those behind the head get no turn to find out
            self.stir(queue.tree)
        self._layout = context.assumed_pods.model.layout
        self._running = dict.fromkeys(sorted(self._running, key=_best_head))
        self._woken = list(self._running)

    def _unblock(self) -> None:
        """Only one workload can start at a time, so trees go in the order of their heads."""
        blocked = self._context.blocked_trees
        for tree in blocked:
            tree.review_pledges = True
            self.stir(tree)
        blocked.clear()
        self._running = dict.fromkeys(sorted(self._running, key=_best_head))

    def _advance(self, tree: RootCohort, budget: int) -> int:
        """Returns the steps taken. A pass that is not finished goes to the back."""
        del self._running[tree]
        if tree.task is None:
            self._timers.discard(tree)
            tree.task = self._pass(tree)
        resource_node.add(tree.holds)
        tree.now = self._context.now
        self._context.backfill.review(tree)
        steps, assumed_pods = 0, self._context.assumed_pods
        for _ in tree.task:
            steps += 1
            if assumed_pods.effort or tree.effort >= _EFFORT_PER_STEP:
                steps += assumed_pods.take_effort() + tree.effort // _EFFORT_PER_STEP
                tree.effort = 0
            if steps >= budget:
                resource_node.add(tree.holds, -1)  # between calls the cells hold facts only
                self._running[tree] = None
                return steps
        tree.task = None
        if tree.retry_at < math.inf:
            self._retries.set(tree, tree.retry_at)
        return max(steps, 1)

    def _pass(self, tree: RootCohort) -> Iterator[None]:
        context = self._context
        # Newcomers would take the room ahead of those who waited for it.
        if context.watch.quiet_until and context.watch.owes(tree.queues):
            self._timers.set(tree, context.watch.quiet_until)
            return
        # Newcomers wait too: they would jump the queue, or cost a try of every head that never parks.
        resting = (tree.freed or len(tree.ready) > _FREE_TRIES) and self._is_resting(tree)
        tree.tries = 0
        while not resting:
            yield from self._rounds(tree)
            self._earn_rest(tree)
            if context.claims.awaits_victims(tree):
                break
            if tree.fresh or tree.fresh_until is not None:
                context.claims.end_window(tree)
            elif (tree.freed or tree.shifted) and not (resting := self._is_resting(tree)):
                if not self._wake(tree):
                    break
            else:
                break
        if resting:
            self._timers.set(tree, tree.quiet_until)
            return
        if tree.fresh_until is not None:
            self._timers.set(tree, tree.fresh_until)
        if context.assumed_pods.promises:
            context.assumed_pods.revoke_unclaimed(tree)

    def _is_resting(self, tree: RootCohort) -> bool:
        return not tree.hurried and 0 < tree.quiet_until - self._context.now <= _LONGEST_REST_SECONDS

    def _earn_rest(self, tree: RootCohort) -> None:
        if tree.tries > _FREE_TRIES and not self._context.settings.virtual:
            rest = min(tree.tries * _REST_SECONDS_PER_TRY, _LONGEST_REST_SECONDS)
            tree.quiet_until = self._context.now + rest

    def _rounds(self, tree: RootCohort) -> Iterator[None]:
        """Ends when the heads are back at flavor searches that have already led to nothing."""
        context = self._context
        fruitless: set[frozenset[Hashable]] = set()
        while True:
            if context.claims.window_expired(tree, context.now):
                context.claims.end_window(tree)
            if tree.review_pledges:
                tree.review_pledges = False
                if tree.pledges:
                    yield from SchedulingCycle(context, tree).review_pledges()
            if tree.freed and self._must_wake(tree):
                self._wake(tree)
            tree.stirred = tree.newcomers = False
            futile = bool(tree.ready) and self._give_up(tree)
            if not tree.ready and not tree.review_pledges:
                break
            if tree.waking and not futile:
                yield from self._pass_over(tree)
            current = SchedulingCycle(context, tree)
            yield from current.run(futile)
            if current.progressed or tree.stirred or tree.review_pledges:
                fruitless.clear()
                continue
            fruitless.add(frozenset(current.searches_before))
            if frozenset(current.searches_after()) in fruitless:
                for entry in current.heads:
                    entry.resume = None
                break
        while tree.waking:  # behind a head that waits for its victims, or for another workload's pods
            yield from self._activate(tree.waking.popitem()[0])

    def _must_wake(self, tree: RootCohort) -> bool:
        """Newcomers must not get freed quota ahead of the parked, nor may a long pass starve those."""
        if self._is_resting(tree):
            return False
        now = self._context.now
        if tree.wake_by is None:
            tree.wake_by = now + _PATIENCE_SECONDS
        return tree.fresh_until is None and (tree.newcomers or now >= tree.wake_by)

    def _wake(self, tree: RootCohort) -> bool:
        """Returns whether there is anybody to try."""
        tree.freed, tree.shifted, tree.hurried, tree.wake_by = False, False, False, None
        self._context.backfill.forget(tree)
        tree.parked = {queue: None for queue in tree.parked if queue.line.parked.items}
        for queue in tree.parked:
            queue.line.wake()
        tree.ready.update(tree.parked)
        tree.waking.update(tree.parked)
        tree.tries = len(tree.parked)
        tree.effort += len(tree.parked) // _EFFORT_PER_STEP
        self._earn_rest(tree)
        return bool(tree.ready)

    def _give_up(self, tree: RootCohort) -> bool:
        """Whether nobody in the tree can start. Then those who are owed a try stay parked without it.

        It is all or none, since even a refusal keeps quota from the later turns of its round.
        """
        if not tree.waking and len(tree.ready) <= 1:
            return False
        settings = self._context.settings
        for queue in tree.ready:
            if has_chance(tree, queue, settings):
                return False
            tree.effort += 1
        for queue in list(tree.waking):
            line = queue.line
            if queue in tree.ready and not (line.favoured or queue.spec.strict_fifo):
                line.rest()
                del tree.waking[queue]
                self._context.reporter.refresh(queue)
                if not line.active:
                    del tree.ready[queue]
        return True

    def _pass_over(self, tree: RootCohort) -> Iterator[None]:
        """Where a refusal has no effect on anybody else, a turn that is sure to end in one is saved."""
        context = self._context
        for queue in list(tree.waking):
            line, spec = queue.line, queue.spec
            alone = not (tree.branches or spec.strict_fifo) and spec.preemption.within_queue == "Never"
            while (alone or line.laned) and not queue.inactive and (batch := line.first_owed()):
                refused = alone and not has_quota(batch.entries.first(), context.settings)
                if not (refused or line.laned):
                    break
                context.cache.set_parked(queue, batch, refused)
                context.reporter.refresh(queue)
                tree.tries += 1
                yield

    def _activate(self, queue: ClusterQueueNode) -> Iterator[None]:
        while not queue.inactive and (batch := queue.line.first_owed()):
            self._context.cache.set_parked(queue, batch, False)
            yield
        queue.line.rest()


def _best_head(tree: RootCohort) -> Rank:
    heads = [*(claim.entry for claim in tree.pledges), *(queue.line.head() for queue in tree.ready)]
    return min((head.rank for head in heads if head is not None), default=())
