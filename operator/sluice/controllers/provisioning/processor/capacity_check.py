"""Takes up requests one after another, so that each verdict sees the room that the last one booked."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sluice.api.config import Provisioning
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
from sluice.kube.client import ApiError, Client
from sluice.kube.time_slices import time_sliced
from sluice.scheduler.nodes.booked_capacity import BookedCapacity, Shares
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import measure_rooms
from sluice.translate import resource_quotas

logger = logging.getLogger(__name__)

# Seconds. `kubectl apply` may create a request just before its template.
_TEMPLATE_PATIENCE, _TEMPLATE_POLL, _AFTER_ERROR = 3.0, 0.25, 3.0
_MOST_WARMED = 50  # shapes; the node model would not remember many more


@dataclass(frozen=True, slots=True)
class Parts:
    settings: Provisioning
    processor: ProcessorPolicy
    cache: RequestCache
    model: NodeCache
    bookings: BookedCapacity
    cluster: CachedClient


def events_for(update: Update, request: RequestInfo) -> list[Event]:
    """One for each verdict that is news."""
    before = {(c["type"], c["reason"]) for c in request.obj.get("status", {}).get("conditions") or ()}
    news = [c for c in update.patch["status"]["conditions"] if (c["type"], c["reason"]) not in before]
    failed = [condition for condition in news if condition["type"] == FAILED]
    return [
        Event(request.obj, c["reason"], c["message"], bool(failed) or c["reason"] == NOT_FOUND, not failed)
        for c in failed or news
        if c["type"] != ACCEPT.kind
    ]


class CapacityCheck:
    def __init__(self, parts: Parts, client: Client) -> None:
        self._parts, self._client = parts, client
        self._cache, self._processor = parts.cache, parts.processor
        self.wake = asyncio.Event()

    async def run(self) -> None:
        while True:
            self.wake.clear()
            now, cases = time.time(), self._cache.open
            if picked := self._processor.pick(
                (c.request for c in cases.values() if c.not_before <= now), now
            ):
                await self._take_up([cases[request.key] for request in picked])
                continue
            due = ((self._processor.due_at(case.request), case.not_before) for case in cases.values())
            soonest = min((max(at, held) - now for at, held in due if at is not None), default=None)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wake.wait(), soonest)

    async def _take_up(self, cases: Sequence[RequestState]) -> None:
        prepared = await asyncio.gather(*map(self._prepare, cases), return_exceptions=True)
        left = deque(
            case
            for case, outcome in zip(cases, prepared, strict=True)
            if self._went_well(case, outcome) and outcome
        )
        if not left:
            return
        async with asyncio.TaskGroup() as tasks:
            try:
                await self._warm_up()
                async for verdicts in time_sliced(self._turns(left)):
                    for verdict in verdicts:
                        tasks.create_task(self._deliver(*verdict))
            except Exception as error:
                for case in left:
                    self._went_well(case, error)

    def _went_well(self, case: RequestState, outcome: object) -> bool:
        """A request that cannot be answered now must not hold up the others."""
        if isinstance(outcome, BaseException):
            case.not_before = time.time() + _AFTER_ERROR
            trace = None if isinstance(outcome, ApiError) else outcome
            logger.warning(
                "Cannot answer ProvisioningRequest %s: %s", case.request.key, outcome, exc_info=trace
            )
        return not isinstance(outcome, BaseException)

    async def _prepare(self, case: RequestState) -> bool:
        """Whether it goes on to be checked against the nodes."""
        request = case.request
        try:
            if fault := self._processor.fault(request):
                raise ValueError(fault)
            if not await self._templates_settled(case):
                return False
            case.needs = self._cache.read_needs(request)
        except ValueError as error:
            await self._write(
                request, ACCEPT, RequestCondition(FAILED, True, "FailedToCreatePods", str(error))
            )
            return False
        if request.atomic:
            shortage = await self._quota_shortage(case, case.needs)
            started = (
                RequestCondition(PROVISIONED, False, NOT_FOUND, shortage)
                if shortage
                else progress(0, request.total)
            )
            self._processor.tried(request, time.time())
            await self._write(request, ACCEPT, started)
            return False
        return not self._processor.accepted_first(request) or await self._write(request, ACCEPT)

    async def _templates_settled(self, case: RequestState) -> bool:
        absent, now = self._cache.absent_templates(case.request), time.time()
        if absent and case.request.created <= now < case.request.created + _TEMPLATE_PATIENCE:
            case.not_before = now + _TEMPLATE_POLL
            return False
        for key in absent:
            await self._parts.cluster.refresh(POD_TEMPLATES, key)
        return True

    async def _quota_shortage(self, case: RequestState, needs: RequestedPods) -> str:
        """A quota on the real pods' priority class would miss the placeholders, so Sluice counts them there."""
        namespace = case.request.key.namespace
        quotas = [quota async for quota in self._client.list(RESOURCE_QUOTAS, namespace)]
        own = ScaleUp(case.request, needs, (), self._cache.consumers(case)).wanted
        held = [
            pods
            for other in (self._cache.open.values() if quotas else ())
            if other.needs and other.request.key.namespace == namespace and other.request.atomic
            if other.request.scaling or other.request.booked
            for pods in zip(
                other.needs.specs,
                ScaleUp(other.request, other.needs, (), self._cache.consumers(other)).wanted,
                strict=True,
            )
        ]
        disguise = {"priorityClassName": PLACEHOLDER_CLASS, "activeDeadlineSeconds": None}
        for quota in quotas:
            uncounted = [(spec, n) for spec, n in held if not resource_quotas.covers(quota, spec | disguise)]
            if cause := resource_quotas.shortage(quota, [*zip(needs.specs, own, strict=True), *uncounted]):
                return cause
        return ""

    async def _warm_up(self) -> None:
        """Does in slices what it can of the first turn's work. No verdict depends on this."""
        parts, unbound = self._parts, self._cache.pods.unbound
        async for _ in time_sliced(parts.bookings.repairs()):
            pass
        await unbound.catch_up()
        async for demand in time_sliced(unbound.demands(parts.bookings)[:_MOST_WARMED]):
            measure_rooms(parts.model, demand)

    def _turns(self, left: deque[RequestState]) -> Iterator[list[tuple[RequestState, RequestCondition]]]:
        """The verdicts of a batch, a few at a time. Within a turn nobody else can take the room that it finds.

        A turn simulates afresh if anything has changed since the last. It then goes on checking for as long
        as that took, so that constant change at most doubles the cost of a batch.
        """
        parts, batch = self._parts, {case.request.key for case in left}
        ends_at, future, basis = time.monotonic() + parts.settings.batch_timebox, parts.model, None
        while left:
            started = time.monotonic()
            parts.bookings.repair()
            waiting = self._cache.pods.unbound.demands(parts.bookings, batch)
            if basis != (parts.model.changed, waiting):
                future = rules.simulation(parts.model, waiting)
            now, verdicts = time.monotonic(), []
            pause_at = min(now + (now - started), ends_at)
            while left:
                verdicts += self._check(left.popleft(), future)
                if time.monotonic() > pause_at:
                    break
            basis = parts.model.changed, waiting
            yield verdicts
            if time.monotonic() > ends_at:
                return

    def _check(self, case: RequestState, future: NodeCache) -> list[tuple[RequestState, RequestCondition]]:
        """No verdict if it no longer needs one."""
        request = case.request
        if not (
            self._cache.open.get(request.key) is case and case.needs and (request.new or request.refused)
        ):
            return []
        try:
            self._processor.tried(request, time.time())
            early = [(pod.uid, pod.shape) for pod in self._cache.consumers(case) if pod.node]
            answer, plan = rules.check(request, Shares(case.needs.demands, early).unclaimed(), future)
        except Exception as error:
            self._went_well(case, error)
            return []
        if plan:
            self._parts.bookings.book(request.key, case.needs.demands, plan)
            self._cache.consumers(case)
        case.answering = True
        return [(case, answer)]

    async def _deliver(self, case: RequestState, answer: RequestCondition) -> None:
        try:
            await self._write(case.request, ACCEPT, answer)
        except Exception as error:
            self._went_well(case, error)
        finally:
            case.answering = False
            # If a write that got no reply did land, its echo books the room again.
            if not case.request.booked:
                self._parts.bookings.release(case.request.key)

    async def _write(self, request: RequestInfo, *answers: RequestCondition) -> bool:
        update = request.answer(time.time(), *answers)
        if update.patch["status"]["conditions"] == request.obj.get("status", {}).get("conditions"):
            return True  # the same answer within one second
        return await self._parts.cluster.write([update], events_for(update, request))
