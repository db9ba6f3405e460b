"""Takes up requests one after another, so that each verdict sees the room that the last one booked."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Iterator, Sequence

from sluice.api.provisioning import FAILED, PLACEHOLDER_CLASS, PROVISIONED
from sluice.api.resources import POD_TEMPLATES, RESOURCE_QUOTAS
from sluice.api.writes import Event, Update
from sluice.controllers.provisioning.processor import policy as rules
from sluice.controllers.provisioning.processor.atomic_scale_up import ScaleUp, progress
from sluice.controllers.provisioning.processor.cache import RequestCache, RequestState
from sluice.controllers.provisioning.processor.policy import ACCEPT, NOT_FOUND, ProcessorPolicy
from sluice.controllers.provisioning.processor.request_info import (
    RequestCondition,
    RequestedPods,
    RequestInfo,
)
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.time_slices import time_sliced
from sluice.scheduler.nodes.booked_capacity import Shares
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import measure_rooms
from sluice.state.cluster_state import ClusterState
from sluice.translate import resource_quotas

logger = logging.getLogger(__name__)

# Seconds. `kubectl apply` may create a request just before its template.
_TEMPLATE_PATIENCE, _TEMPLATE_POLL, _AFTER_ERROR = 3.0, 0.25, 3.0
_MOST_WARMED = 50  # shapes; the node model would not remember many more


def events_for(update: Update) -> list[Event]:
    """Returns an Event for each condition whose reason this status update changes."""
    before = {(c["type"], c["reason"]) for c in update.obj.get("status", {}).get("conditions") or ()}
    news = [c for c in update.patch["status"]["conditions"] if (c["type"], c["reason"]) not in before]
    failed = [condition for condition in news if condition["type"] == FAILED]
    return [
        Event(update.obj, c["reason"], c["message"], bool(failed) or c["reason"] == NOT_FOUND, not failed)
        for c in failed or news
        if c["type"] != ACCEPT.kind
    ]


class CapacityCheck:
    def __init__(
        self, state: ClusterState, client: CachedClient, policy: ProcessorPolicy, cache: RequestCache
    ) -> None:
        self._client, self._clock, self._policy, self._cache = client, state.clock, policy, cache
        self._node_cache, self._bookings = state.node_sync.model, state.node_sync.bookings
        self._timebox = state.configuration.sluice.provisioning.batch_timebox
        self.wake = asyncio.Event()

    async def run(self) -> None:
        while True:
            self.wake.clear()
            now, entries = self._clock.now(), self._cache.active
            if picked := self._policy.pick((c.request for c in entries.values() if c.not_before <= now), now):
                await self._process([entries[request.key] for request in picked])
                continue
            due = ((self._policy.due_at(entry.request), entry.not_before) for entry in entries.values())
            soonest = min((max(at, held) - now for at, held in due if at is not None), default=None)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wake.wait(), soonest)

    async def _process(self, entries: Sequence[RequestState]) -> None:
        prepared = await asyncio.gather(*map(self._prepare, entries), return_exceptions=True)
        left = deque(
            entry
            for entry, outcome in zip(entries, prepared, strict=True)
            if self._went_well(entry, outcome) and outcome
        )
        if not left:
            return
        async with asyncio.TaskGroup() as tasks:
            try:
                await self._warm_up()
                async for verdicts in time_sliced(self._slices(left)):
                    for verdict in verdicts:
                        tasks.create_task(self._deliver(*verdict))
            except Exception as error:
                for entry in left:
                    self._went_well(entry, error)

    def _went_well(self, entry: RequestState, outcome: object) -> bool:
        """A request that cannot be answered now must not hold up the others."""
        if isinstance(outcome, BaseException):
            entry.not_before = self._clock.now() + _AFTER_ERROR
            trace = None if isinstance(outcome, ApiError) else outcome
            logger.warning(
                "Cannot answer ProvisioningRequest %s: %s", entry.request.key, outcome, exc_info=trace
            )
        return not isinstance(outcome, BaseException)

    async def _prepare(self, entry: RequestState) -> bool:
        """Whether it goes on to be checked against the nodes."""
        request = entry.request
        try:
            if validation_error := self._policy.validation_error(request):
                raise ValueError(validation_error)
            if not await self._templates_read(entry):
                return False
            entry.requested = self._cache.read_requested(request)
        except ValueError as error:
            await self._write(
                request, ACCEPT, RequestCondition(FAILED, True, "FailedToCreatePods", str(error))
            )
            return False
        if request.atomic:
            shortage = await self._quota_shortage(entry, entry.requested)
            started = (
                RequestCondition(PROVISIONED, False, NOT_FOUND, shortage)
                if shortage
                else progress(0, request.total)
            )
            self._policy.record_attempt(request, self._clock.now())
            await self._write(request, ACCEPT, started)
            return False
        return not self._policy.accepts_first(request) or await self._write(request, ACCEPT)

    async def _templates_read(self, entry: RequestState) -> bool:
        absent, now = self._cache.absent_templates(entry.request), self._clock.now()
        if absent and entry.request.created <= now < entry.request.created + _TEMPLATE_PATIENCE:
            entry.not_before = now + _TEMPLATE_POLL
            return False
        for key in absent:
            await self._client.refresh(POD_TEMPLATES, key)
        return True

    async def _quota_shortage(self, entry: RequestState, requested: RequestedPods) -> str:
        """A quota on the real pods' priority class would miss the placeholders, so Sluice counts them there."""
        namespace = entry.request.key.namespace
        quotas = [quota async for quota in self._client.api.list(RESOURCE_QUOTAS, namespace)]
        own = ScaleUp(entry.request, requested, (), self._cache.consumers(entry)).wanted
        held = [
            pods
            for other in (self._cache.active.values() if quotas else ())
            if other.requested and other.request.key.namespace == namespace and other.request.atomic
            if other.request.scaling or other.request.booked
            for pods in zip(
                other.requested.specs,
                ScaleUp(other.request, other.requested, (), self._cache.consumers(other)).wanted,
                strict=True,
            )
        ]
        disguise = {"priorityClassName": PLACEHOLDER_CLASS, "activeDeadlineSeconds": None}
        for quota in quotas:
            uncounted = [(spec, n) for spec, n in held if not resource_quotas.covers(quota, spec | disguise)]
            if cause := resource_quotas.shortage(
                quota, [*zip(requested.specs, own, strict=True), *uncounted]
            ):
                return cause
        return ""

    async def _warm_up(self) -> None:
        """Does in slices what it can of the first turn's work. No verdict depends on this."""
        pending = self._cache.pods.pending
        async for _ in time_sliced(self._bookings.repairs()):
            pass
        await pending.catch_up()
        async for demand in time_sliced(pending.demands(self._bookings)[:_MOST_WARMED]):
            measure_rooms(self._node_cache, demand)

    def _slices(self, left: deque[RequestState]) -> Iterator[list[tuple[RequestState, RequestCondition]]]:
        """The verdicts of a batch, a few at a time. Within a turn nobody else can take the room that it finds.

        A turn simulates afresh if anything has changed since the last. It then goes on checking for as long
        as that took, so that constant change at most doubles the cost of a batch.
        """
        batch = {entry.request.key for entry in left}
        ends_at, snapshot, basis = self._clock.monotonic() + self._timebox, self._node_cache, None
        while left:
            started = self._clock.monotonic()
            self._bookings.repair()
            waiting = self._cache.pods.pending.demands(self._bookings, batch)
            if basis != (self._node_cache.changed, waiting):
                snapshot = rules.snapshot_with_pending(self._node_cache, waiting)
            now, verdicts = self._clock.monotonic(), []
            pause_at = min(now + (now - started), ends_at)
            while left:
                verdicts += self._check(left.popleft(), snapshot)
                if self._clock.monotonic() > pause_at:
                    break
            basis = self._node_cache.changed, waiting
            yield verdicts
            if self._clock.monotonic() > ends_at:
                return

    def _check(self, entry: RequestState, snapshot: NodeCache) -> list[tuple[RequestState, RequestCondition]]:
        """No verdict if it no longer needs one."""
        request = entry.request
        if not (
            self._cache.active.get(request.key) is entry
            and entry.requested
            and (request.new or request.awaits_retry)
        ):
            return []
        try:
            self._policy.record_attempt(request, self._clock.now())
            early = [(pod.uid, pod.shape) for pod in self._cache.consumers(entry) if pod.node]
            answer, plan = rules.check_capacity(
                request, Shares(entry.requested.demands, early).unclaimed(), snapshot
            )
        except Exception as error:
            self._went_well(entry, error)
            return []
        if plan:
            self._bookings.book(request.key, entry.requested.demands, plan)
            self._cache.consumers(entry)
        entry.answering = True
        return [(entry, answer)]

    async def _deliver(self, entry: RequestState, answer: RequestCondition) -> None:
        try:
            await self._write(entry.request, ACCEPT, answer)
        except Exception as error:
            self._went_well(entry, error)
        finally:
            entry.answering = False
            # If a write that got no reply did land, its echo books the room again.
            if not entry.request.booked:
                self._bookings.release(entry.request.key)

    async def _write(self, request: RequestInfo, *answers: RequestCondition) -> bool:
        update = request.answer(self._clock.now(), *answers)
        if update.patch["status"]["conditions"] == request.obj.get("status", {}).get("conditions"):
            return True  # the same answer within one second
        return await self._client.write([update], events_for(update))
