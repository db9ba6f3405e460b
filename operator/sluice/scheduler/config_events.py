"""What follows when a queue, a LocalQueue or a namespace changes, and when a tree is rebuilt."""

from collections.abc import Hashable

from sluice.scheduler.cache.hierarchy import Hierarchy
from sluice.scheduler.cache.local_queue import LocalQueueUsage
from sluice.scheduler.cache.records import ClusterQueueNode, PendingWorkload, RootCohort
from sluice.scheduler.context import SchedulerContext
from sluice.scheduler.loop import SchedulingLoop
from sluice.scheduler.selectors import Labels, selects
from sluice.scheduler.types import UNQUEUED, ClusterQueueInfo, Key, LocalQueueInfo
from sluice.scheduler.workload_events import WorkloadEvents


class ConfigEvents:
    """Whatever has to go through all of a queue's entries is left to the scheduler, as a chore."""

    def __init__(self, context: SchedulerContext, loop: SchedulingLoop) -> None:
        self._context, self._cache, self._loop = context, context.cache, loop
        self.hierarchy = Hierarchy(context.changes, self._on_fell, self._on_grow)
        self.workload_events = WorkloadEvents(context, loop, self.hierarchy)
        self._accounts_of: dict[
            str, dict[LocalQueueUsage, None]
        ] = {}  # by the ClusterQueue that they point to

    # ClusterQueues

    def set_queue(self, spec: ClusterQueueInfo) -> None:
        if spec.name == UNQUEUED:
            return
        queue = self.hierarchy.queue(spec.name)
        # Mappings compare equal in any order, but the order of flavors matters.
        if not queue.exists or queue.spec != spec or _flavor_order(queue.spec) != _flavor_order(spec):
            self._edit_queue(queue, spec)

    def remove_queue(self, name: str) -> None:
        queue = self.hierarchy.queues.get(name)
        if queue is not None and queue.exists and name != UNQUEUED:
            self._edit_queue(queue, None)
            self.hierarchy.forget_if_unused(queue)

    def _edit_queue(self, queue: ClusterQueueNode, spec: ClusterQueueInfo | None) -> None:
        context, order, ageing = self._context, _order(queue), queue.spec.timing.ageing
        self.hierarchy.set_queue(queue, spec)
        context.backfill.note(queue)
        self._cache.touch(queue, *self._accounts_of.get(queue.name, ()))
        queue.usage_based = queue.spec.usage_based_order and context.settings.usage_decay is not None
        if queue.entries and order != _order(queue):
            self._loop.put_first(queue, self._line_up_anew)
        if queue.entries and ageing != queue.spec.timing.ageing:
            self._loop.put_first(queue, context.ager.track)

    def _line_up_anew(self, entry: PendingWorkload) -> None:
        self._cache.line_up(entry)
        self._context.reporter.tell(entry)

    def _on_fell(self, tree: RootCohort) -> None:
        self._context.claims.close_all(tree)
        self._loop.abandon(tree)

    def _on_grow(self, tree: RootCohort) -> None:
        for queue in tree.queues:
            queue.epoch += 1
            self._cache.touch(queue, *self._accounts_of.get(queue.name, ()))
            self._note_placement(queue)
            self._context.backfill.note(queue)
            if queue.entries:
                for batch in [batch for batch in queue.line.parked.items if batch.hopeless]:
                    self._cache.set_parked(queue, batch, False)
                queue.line.wake()
                tree.parked[queue] = tree.waking[queue] = None
                self._context.reporter.reconsider(queue)
                self._loop.stir_queue(queue)

    def _note_placement(self, queue: ClusterQueueNode) -> None:
        """Workloads that are alike to the quota may differ to the nodes."""
        flavors = [option.flavor for options in queue.options for option in options]
        places = queue.name == UNQUEUED or any(flavor.node_fit or flavor.levels for flavor in flavors)
        if places != queue.places:
            queue.places = places
            if queue.entries:
                self._loop.put_first(queue, self._line_up_anew)

    # LocalQueues

    def set_local_queue(self, spec: LocalQueueInfo) -> None:
        account = self._cache.account(spec.key)
        if account.spec != spec:
            self._edit_account(account, spec)

    def remove_local_queue(self, key: Key) -> None:
        if (account := self._cache.accounts.get(key)) is not None:
            account.consumed, account.sampled_at, account.restored = {}, None, False
            self._edit_account(account, None)
            self._cache.forget_if_unused(account)

    def queue_of(self, account: LocalQueueUsage) -> ClusterQueueNode | None:
        return self.hierarchy.queues.get(account.spec.queue) if account.spec else None

    def note_share(self, account: LocalQueueUsage) -> None:
        self._context.changes.local_queues.add(account.key)
        queue = self.queue_of(account)
        if queue is not None and queue.usage_based:
            self._context.backfill.review(queue.tree)
            if queue.line.active:
                self._loop.stir_queue(queue)

    def _edit_account(self, account: LocalQueueUsage, spec: LocalQueueInfo | None) -> None:
        if account.spec is not None:
            siblings = self._accounts_of[account.spec.queue]
            del siblings[account]
            if not siblings:
                del self._accounts_of[account.spec.queue]
        if spec is not None:
            self._accounts_of.setdefault(spec.queue, {})[account] = None
        account.spec = spec
        account.update_share()
        self.note_share(account)

    # Namespaces

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        cache = self._cache
        before = cache.namespaces.pop(name, {})
        if labels:
            cache.namespaces[name] = dict(labels)
        if before == (labels or {}) or not cache.entries:
            return
        for queue in self.hierarchy.queues.values():
            selector = queue.spec.namespace_selector
            if selector and queue.entries and selects(selector, before) != selects(selector, labels or {}):
                self._loop.put_first(queue, self._reselect, name)

    def _reselect(self, entry: PendingWorkload, namespace: str) -> None:
        barred = entry.batch is not None and entry.batch.barred
        if entry.workload.key.namespace == namespace and self._cache.is_barred(entry) != barred:
            self.workload_events.readmit(entry)


def _order(queue: ClusterQueueNode) -> Hashable:
    return queue.usage_based, queue.spec.namespace_selector, queue.spec.strict_fifo


def _flavor_order(spec: ClusterQueueInfo) -> list[str]:
    return [name for group in spec.groups for name in group.flavors]
