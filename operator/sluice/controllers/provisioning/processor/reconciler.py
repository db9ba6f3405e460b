"""Answers ProvisioningRequests, and sees each through to its end: placeholders, booking, expiry, deletion."""

import asyncio
import logging
import time
from collections.abc import Iterable
from itertools import islice

from sluice.api.base import Obj
from sluice.api.provisioning import BOOKING_EXPIRED, PLACEHOLDER_MARKS, PROVISIONED
from sluice.api.resources import NODES, PODS, PROVISIONING_REQUESTS
from sluice.api.writes import Create, Update, Write
from sluice.controllers.provisioning.processor.atomic_scale_up import ScaleUp, deletions, refusal
from sluice.controllers.provisioning.processor.cache import RequestCache, RequestState
from sluice.controllers.provisioning.processor.capacity_check import CapacityCheck, Parts, events_for
from sluice.controllers.provisioning.processor.policy import ProcessorPolicy, failure, snapshot_with_pending
from sluice.controllers.provisioning.processor.request_info import RequestCondition, RequestedPods
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.time_slices import time_sliced
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.nodes.node_info import Node
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate import nodes
from sluice.translate.records import Record, labels_of

logger = logging.getLogger(__name__)

_GATHER = 0.1  # seconds over which news of pods and nodes is gathered
_REPAIR_EVERY = 1.0  # seconds
_PODS_AT_ONCE = 32  # leaves the rest of the cluster's writes their share


class ProcessorReconciler:
    def __init__(self, state: ClusterState, cluster: CachedClient) -> None:
        settings, store, queue_sync = state.configuration.sluice.provisioning, state.store, state.queue_sync
        client, model, bookings = cluster.api, state.node_sync.model, state.node_sync.bookings
        self._settings, self._store, self._cluster = settings, store, cluster
        self._model, self._bookings, self._queue_sync = model, bookings, queue_sync
        self._policy = ProcessorPolicy(settings)
        self._cache = RequestCache(
            self._policy, store=store, queue_sync=queue_sync, bookings=bookings, changed=self._changed
        )
        self._capacity_check = CapacityCheck(
            Parts(settings, self._policy, self._cache, model, bookings, cluster), client
        )
        self._queue: WorkQueue[Key] = WorkQueue(self._reconcile, workers=8, reporters=8)
        self._nodes: dict[str, Node] = {}
        self._running = False
        store.listen(NODES, self._on_node)

    async def load(self) -> None:
        """Books again what was booked. The scheduler must not plan before this."""
        async for key in time_sliced(list(self._cache.active)):
            self._cache.resume(key)
        self._cache.restore_all()  # those that came meanwhile
        newest = max((record.created for record in self._store.all(NODES)), default=0.0)
        requests = (entry.request for entry in self._cache.active.values())
        self._policy.skip_backoff(request for request in requests if request.since(PROVISIONED) <= newest)
        self._running = True

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            tasks.create_task(self._capacity_check.run())
            while True:
                await asyncio.sleep(_REPAIR_EVERY)
                await self._repair()

    async def _repair(self) -> None:
        version = self._model.changed
        async for _ in time_sliced(self._bookings.repairs()):
            if self._model.changed != version:
                version = self._model.changed
                self._room_changed(Key("", ""))
        booked, placeholders = self._bookings.nodes(), self._cache.pods.placeholders
        async for key, pod in time_sliced(
            [(key, pod) for key, pods in placeholders.items() for pod in pods.values()]
        ):
            if pod.outdated(booked):
                self._queue.add(key)

    def _changed(self, key: Key, itself: bool) -> None:
        if itself:
            self._queue.add(key)
            self._capacity_check.wake.set()
        else:
            self._queue.add_after(key, _GATHER)
        self._room_changed(key)

    def _room_changed(self, key: Key) -> None:
        """Wakes the scheduler, and the Workloads that consume this request."""
        self._queue_sync.publish((PROVISIONING_REQUESTS, key))

    def _on_node(self, key: Key, _old: Record | None, _new: Record | None, obj: Obj | None) -> None:
        before = self._nodes.pop(key.name, None)
        if obj:
            # A new node becomes useful in steps: it turns ready, loses its taints, reports its GPUs.
            self._nodes[key.name] = node = nodes.node(obj)
            if self._running and node != before and node.ready and not node.cordoned:
                self._policy.skip_backoff(entry.request for entry in self._cache.active.values())
                asyncio.get_running_loop().call_later(_GATHER, self._capacity_check.wake.set)

    async def _reconcile(self, key: Key, _: Priority) -> None:
        if (entry := self._cache.active.get(key)) and entry.request.scaling and self._bookings.nodes():
            await self._cache.pods.pending.catch_up()
        entry = self._cache.entries.get(key)
        writes = [write async for write in time_sliced(islice(self._next_writes(key, entry), _PODS_AT_ONCE))]
        if not writes:
            return
        try:
            await self._write(entry, writes)
        except ApiError as error:
            if not (entry and isinstance(writes[0], Create) and error.status in (400, 403, 422)):
                raise
            # Markers must not stop a request that an autoscaler could serve without them.
            of_marker = PLACEHOLDER_MARKS in labels_of(writes[0].obj)
            if of_marker or any(pod.marks for pod in self._cache.pods.placeholders.get(key, {}).values()):
                logger.warning("ProvisioningRequest %s goes on without markers: %s", key, error)
                entry.may_mark = False
            if entry.request.scaling and not of_marker:
                await self._write(entry, [refusal(entry.request, error, time.time())])
        self._queue.add(key)

    async def _write(self, entry: RequestState | None, writes: list[Write]) -> None:
        first = writes[0]
        events = events_for(first, entry.request) if entry and isinstance(first, Update) else []
        await self._cluster.write(writes, events)

    def _next_writes(self, key: Key, entry: RequestState | None) -> Iterable[Write]:
        now = time.time()
        holding = entry.request.uid if entry and (entry.request.scaling or entry.request.booked) else None
        present = self._cache.pods.placeholders.get(key, {}).values()
        if orphans := [pod for pod in present if pod.request_uid != holding]:
            return deletions(orphans)
        if not holding and not (entry and entry.answering) and key in self._bookings:
            self._bookings.release(key)
            self._room_changed(key)
        if entry is None or (timed := self._policy.next_timeout(entry.request, now)) is None:
            self._queue.cancel_timer(key)
            return []
        if timed[0] <= now:
            return [timed[1]]
        self._queue.add_after(key, timed[0] - now)
        if not holding:
            return []
        try:
            requested = self._cache.restore(entry)
        except ValueError as error:
            reason = "FailedToBookCapacity" if entry.request.booked else "FailedToCreatePods"
            return [failure(entry.request, reason, str(error), now)]
        return self._hold(entry, requested, now)

    def _hold(self, entry: RequestState, requested: RequestedPods, now: float) -> Iterable[Write]:
        request, consumers = entry.request, self._cache.consumers(entry)
        if request.booked and len(entry.bound) >= request.total:
            consumed = RequestCondition(
                BOOKING_EXPIRED, True, "CapacityBookingConsumed", "All its pods have been bound"
            )
            return [request.answer(now, consumed)]
        if not request.atomic:
            return []
        scale_up = ScaleUp(
            request, requested, self._cache.pods.placeholders.get(request.key, {}).values(), consumers
        )
        booked = self._bookings.nodes()
        if surplus := scale_up.surplus(booked):
            return surplus
        if scale_up.missing():
            return scale_up.creations(
                snapshot_with_pending(self._model, self._cache.pods.pending.demands(self._bookings))
                if booked
                else self._model,
                booked,
                self._settings.placeholder_image,
                lambda name: self._store.get(PODS, Key(request.key.namespace, name)) is not None,
                may_mark=entry.may_mark,
            )
        answer = scale_up.answer()
        return [request.answer(now, answer)] if answer else []
