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
        self.hierarchy = Hierarchy(context.changes, self._on_invalidate, self._on_rebuild)
        self.workload_events = WorkloadEvents(context, loop, self.hierarchy)
        self._local_queues_of: dict[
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
        self._cache.touch(queue, *self._local_queues_of.get(queue.name, ()))
        queue.usage_based = queue.spec.usage_based_order and context.settings.usage_decay is not None
        if queue.pending and order != _order(queue):
            self._loop.put_first(queue, self._push_again)
        if queue.pending and ageing != queue.spec.timing.ageing:
            self._loop.put_first(queue, context.ager.track)

    def _push_again(self, entry: PendingWorkload) -> None:
        self._cache.push(entry)
        self._context.reporter.mark(entry)

    def _on_invalidate(self, root: RootCohort) -> None:
        self._context.preemptions.close_all(root)
        self._loop.abandon(root)

    def _on_rebuild(self, root: RootCohort) -> None:
        for queue in root.queues:
            queue.epoch += 1
            self._cache.touch(queue, *self._local_queues_of.get(queue.name, ()))
            self._note_placement(queue)
            self._context.backfill.note(queue)
            if queue.pending:
                for eq_class in [
                    eq_class for eq_class in queue.order.inadmissible.items if eq_class.unresolvable
                ]:
                    self._cache.set_inadmissible(queue, eq_class, False)
                queue.order.wake()
                root.inadmissible[queue] = root.waking[queue] = None
                self._context.reporter.reconsider(queue)
                self._loop.stir_queue(queue)

    def _note_placement(self, queue: ClusterQueueNode) -> None:
        """Workloads that are alike to the quota may differ to the nodes."""
        flavors = [option.flavor for options in queue.options for option in options]
        places = queue.name == UNQUEUED or any(flavor.node_fit or flavor.levels for flavor in flavors)
        if places != queue.checks_nodes:
            queue.checks_nodes = places
            if queue.pending:
                self._loop.put_first(queue, self._push_again)

    # LocalQueues

    def set_local_queue(self, spec: LocalQueueInfo) -> None:
        local_queue = self._cache.local_queue(spec.key)
        if local_queue.spec != spec:
            self._edit_local_queue(local_queue, spec)

    def remove_local_queue(self, key: Key) -> None:
        if (local_queue := self._cache.local_queues.get(key)) is not None:
            local_queue.consumed, local_queue.sampled_at, local_queue.restored = {}, None, False
            self._edit_local_queue(local_queue, None)
            self._cache.forget_if_unused(local_queue)

    def queue_of(self, local_queue: LocalQueueUsage) -> ClusterQueueNode | None:
        return self.hierarchy.queues.get(local_queue.spec.queue) if local_queue.spec else None

    def note_share(self, local_queue: LocalQueueUsage) -> None:
        self._context.changes.local_queues.add(local_queue.key)
        queue = self.queue_of(local_queue)
        if queue is not None and queue.usage_based:
            self._context.backfill.review(queue.root)
            if queue.order.active:
                self._loop.stir_queue(queue)

    def _edit_local_queue(self, local_queue: LocalQueueUsage, spec: LocalQueueInfo | None) -> None:
        if local_queue.spec is not None:
            siblings = self._local_queues_of[local_queue.spec.queue]
            del siblings[local_queue]
            if not siblings:
                del self._local_queues_of[local_queue.spec.queue]
        if spec is not None:
            self._local_queues_of.setdefault(spec.queue, {})[local_queue] = None
        local_queue.spec = spec
        local_queue.update_share()
        self.note_share(local_queue)

    # Namespaces

    def set_namespace(self, name: str, labels: Labels | None) -> None:
        cache = self._cache
        before = cache.namespaces.pop(name, {})
        if labels:
            cache.namespaces[name] = dict(labels)
        if before == (labels or {}) or not cache.pending:
            return
        for queue in self.hierarchy.queues.values():
            selector = queue.spec.namespace_selector
            if selector and queue.pending and selects(selector, before) != selects(selector, labels or {}):
                self._loop.put_first(queue, self._reselect, name)

    def _reselect(self, entry: PendingWorkload, namespace: str) -> None:
        excluded = entry.eq_class is not None and entry.eq_class.excluded
        if entry.workload.key.namespace == namespace and self._cache.is_excluded(entry) != excluded:
            self.workload_events.readmit(entry)


def _order(queue: ClusterQueueNode) -> Hashable:
    return queue.usage_based, queue.spec.namespace_selector, queue.spec.strict_fifo


def _flavor_order(spec: ClusterQueueInfo) -> list[str]:
    return [name for group in spec.groups for name in group.flavors]
