"""When each tree gets its rounds, and when its parked workloads get another try.

A pass runs rounds until they change nothing. Quota that was freed goes first to the heads that never
stopped asking: preemptors, their victims and the heads of StrictFIFO queues. Then the parked are woken.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import islice

from sluice.engine import quota
from sluice.engine.decisions import Decision
from sluice.engine.flavors import has_quota
from sluice.engine.heap import Rank
from sluice.engine.line import Batch
from sluice.engine.rounds import Context, Round
from sluice.engine.state import Tree

# The longest that a pass which never comes to rest can put off waking the parked.
_PATIENCE_SECONDS = 2.0

# Waking costs in proportion to what is parked. A tree with much parked therefore rests in that proportion
# and takes the releases of that time together, which keeps the cost of each of them constant.
_FREE_WAKES = 32
_REST_SECONDS_PER_BATCH = 0.001
_LONGEST_REST_SECONDS = 1.0


class Scheduler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._running: dict[Tree, None] = {}
        self._timers: dict[Tree, float] = {}
        self._woken: list[Tree] = []  # for room on the nodes, and not through with that
        self._retries: dict[Tree, None] = {}  # those with a `retry_at`
        self._layout = 0  # of the nodes, when their waiters were last woken

    @property
    def busy(self) -> bool:
        context = self._context
        return bool(
            self._running
            or context.reporter.busy
            or context.watch.busy
            or context.backfill.released()
            or (context.blocked_trees and not context.ledger.blocked)
        )

    @property
    def wake_at(self) -> float | None:
        times = [self._context.watch.wake_at, self._context.ager.wake_at, *self._timers.values()]
        times += [tree.retry_at for tree in self._retries]
        return min((time for time in times if time is not None), default=None)

    def stir(self, tree: Tree) -> None:
        tree.stirred = True
        self._running[tree] = None

    def free(self, tree: Tree) -> None:
        tree.freed = tree.review_pledges = True
        self.stir(tree)

    def abandon(self, tree: Tree) -> None:
        self._running.pop(tree, None)
        self._timers.pop(tree, None)
        self._retries.pop(tree, None)
        self._context.blocked_trees.pop(tree, None)
        self._context.backfill.forget(tree)
        tree.task = None

    def schedule(self, now: float, budget: int) -> list[Decision]:
        context = self._context
        context.now, context.decisions = now, []
        for tree in [tree for tree, due in self._timers.items() if due <= now]:
            self._running[tree] = None
        context.tenancy.tick(now)
        self._wake_for_time(now)
        self._wake_for_room(now)
        if context.ledger.settings.block_until_ready and not context.ledger.blocked:
            self._unblock()
        budget = max(budget, 1)
        for tree in list(islice(self._running, budget)):
            budget -= self._advance(tree, budget)
            if budget <= 0:
                break
        if not self._running:
            context.reporter.report(context.decisions, budget)
        if self._woken:
            context.watch.rest_from(now)
            self._woken = [tree for tree in self._woken if tree in self._running]
        context.tenancy.tick(now)
        return context.decisions

    def _wake_for_time(self, now: float) -> None:
        context = self._context
        for queue in context.ager.advance(now):
            context.reporter.refresh(queue)
            if queue.tree is not None:
                queue.tree.ready[queue] = None
                self.stir(queue.tree)
        for tree in context.backfill.released():
            context.backfill.forget(tree)
            self.free(tree)
        for tree in [tree for tree in self._retries if tree.retry_at <= now]:
            del self._retries[tree]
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
            if isinstance(waiter, Batch):
                queue.line.set_parked(waiter, False)
                context.ledger.touch(queue, *waiter.accounts)
                queue.tree.ready[queue] = None
            else:
                queue.tree.review_pledges = True
            if queue.spec.strict_fifo and self._layout != context.tenancy.model.layout:
                context.reporter.reconsider(queue)  # those behind the head get no turn to find out
            self.stir(queue.tree)
        self._layout = context.tenancy.model.layout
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

    def _advance(self, tree: Tree, budget: int) -> int:
        """Returns the steps taken. A pass that is not finished goes to the back."""
        del self._running[tree]
        if tree.task is None:
            self._timers.pop(tree, None)
            tree.task = self._pass(tree)
        quota.add(tree.holds)
        tree.now = self._context.now
        steps, tenancy = 0, self._context.tenancy
        for _ in tree.task:
            steps += 1 + tenancy.take_effort() if tenancy.effort else 1
            if steps >= budget:
                quota.add(tree.holds, -1)  # between calls the cells hold facts only
                self._running[tree] = None
                return steps
        tree.task = None
        if tree.retry_at < math.inf:
            self._retries[tree] = None
        return max(steps, 1)

    def _pass(self, tree: Tree) -> Iterator[None]:
        context = self._context
        # Newcomers would take the room ahead of those who waited for it.
        if context.watch.quiet_until and context.watch.owes(tree.queues):
            self._timers[tree] = context.watch.quiet_until
            return
        resting = tree.freed and self._is_resting(tree)  # newcomers wait too, or they would jump the queue
        while not resting:
            yield from self._rounds(tree)
            if context.claims.awaits_victims(tree):
                break
            if tree.fresh or tree.fresh_until is not None:
                context.claims.end_window(tree)
            elif (tree.freed or tree.shifted) and not (resting := self._is_resting(tree)):
                yield from self._wake(tree)
            else:
                break
        if resting:
            self._timers[tree] = tree.quiet_until
            return
        if tree.fresh_until is not None:
            self._timers[tree] = tree.fresh_until
        if context.tenancy.promises:
            context.tenancy.revoke_unclaimed(tree)

    def _is_resting(self, tree: Tree) -> bool:
        return 0 < tree.quiet_until - self._context.now <= _LONGEST_REST_SECONDS

    def _rounds(self, tree: Tree) -> Iterator[None]:
        """Ends when the heads are back at flavor searches that have already led to nothing."""
        context = self._context
        fruitless: set[frozenset[Hashable]] = set()
        while True:
            if context.claims.window_expired(tree, context.now):
                context.claims.end_window(tree)
            current = Round(context, tree)
            if tree.review_pledges:
                tree.review_pledges = False
                yield from current.review_pledges()
            if self._must_wake(tree):
                yield from self._wake(tree)
            tree.stirred = tree.newcomers = False
            yield from current.run()
            if current.progressed or tree.stirred or tree.review_pledges:
                fruitless.clear()
                continue
            fruitless.add(frozenset(current.searches_before))
            if frozenset(current.searches_after()) in fruitless:
                for entry in current.heads:
                    entry.resume = None
                return

    def _must_wake(self, tree: Tree) -> bool:
        """Newcomers must not get freed quota ahead of the parked, nor may a long pass starve those."""
        if not tree.freed or self._is_resting(tree):
            return False
        now = self._context.now
        if tree.wake_by is None:
            tree.wake_by = now + _PATIENCE_SECONDS
        return tree.fresh_until is None and (tree.newcomers or now >= tree.wake_by)

    def _wake(self, tree: Tree) -> Iterator[None]:
        queues, tree.parked = tree.parked, {}
        tree.freed, tree.shifted, tree.wake_by = False, False, None
        self._context.backfill.forget(tree)
        settings, woken = self._context.ledger.settings, 0
        for queue in queues:
            # Where a refusal has no effect on anybody else, a turn that is sure to end in one is saved.
            alone = not tree.branches and queue.spec.preemption.within_queue == "Never"
            for batch in list(queue.line.parked):
                if not batch.entries or batch.barred or batch.hopeless:
                    continue
                woken += 1
                if alone and not has_quota(batch.entries.first(), settings):
                    tree.parked[queue] = None
                    self._context.reporter.refresh(queue)
                    continue
                queue.line.set_parked(batch, False)
                self._context.ledger.touch(queue, *batch.accounts)
                tree.ready[queue] = None
                yield
        if woken > _FREE_WAKES and not settings.virtual:
            tree.quiet_until = self._context.now + min(woken * _REST_SECONDS_PER_BATCH, _LONGEST_REST_SECONDS)


def _best_head(tree: Tree) -> Rank:
    heads = [*(claim.entry for claim in tree.pledges), *(queue.line.head() for queue in tree.ready)]
    return min((head.rank for head in heads if head is not None), default=())
