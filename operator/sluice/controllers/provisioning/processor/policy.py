"""The cluster autoscaler's rules for ProvisioningRequests: who answers them, when they are tried and expire."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from sluice.api.config import Provisioning
from sluice.api.provisioning import ACCEPTED, BOOKING_EXPIRED, CHECK_CAPACITY, FAILED, PROVISIONED
from sluice.api.resources import PROVISIONING_REQUESTS
from sluice.api.scalars import parse_count
from sluice.api.writes import Delete, Update, Write
from sluice.scheduler.nodes.booked_capacity import add_placed_pods, place_most
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.types import Placement, PodSetDemand
from sluice.state.request_info import RequestCondition, RequestInfo

NOT_FOUND = "CapacityIsNotFound"
ACCEPT = RequestCondition(ACCEPTED, True, "Accepted", "Sluice answers this request")
FOUND = RequestCondition(PROVISIONED, True, "CapacityIsFound", "The present nodes have room for all its pods")

_VALID_UNTIL = "ValidUntilSeconds"


class ProcessorPolicy:
    """Its only state is the backoffs, which start again from the shortest after a restart."""

    def __init__(self, settings: Provisioning) -> None:
        self._settings = settings
        self.backoffs: dict[str, float] = {}  # seconds, by UID
        self._skipping_backoff: set[str] = set()

    def handles(self, request: RequestInfo) -> bool:
        instance, name = self._settings.processor_instance, request.spec.provisioning_class_name
        if not self._settings.enabled:
            return False
        if request.atomic:
            return not instance
        if addressee := request.spec.parameters.get("processorInstance"):
            return addressee == instance and name == CHECK_CAPACITY
        return name == instance + CHECK_CAPACITY

    def forget(self, uid: str) -> None:
        self.backoffs.pop(uid, None)
        self._skipping_backoff.discard(uid)

    def skip_backoff(self, requests: Iterable[RequestInfo]) -> None:
        """Call this when a node becomes usable. Each request is then tried once without waiting for its backoff."""
        self._skipping_backoff.update(r.uid for r in requests if r.awaits_retry or (r.new and not r.atomic))

    def due_at(self, request: RequestInfo) -> float | None:
        """Returns the time of the request's next attempt, or None if it needs none."""
        if not (request.new or request.awaits_retry) or not self.handles(request):
            return None
        return 0.0 if request.new or request.uid in self._skipping_backoff else self._retry_at(request)

    def _retry_at(self, request: RequestInfo) -> float:
        backoff = self.backoffs.get(request.uid, self._settings.initial_backoff)
        return request.since(PROVISIONED) + max(1.0, backoff)  # conditions count whole seconds

    def pick(self, requests: Iterable[RequestInfo], now: float) -> list[RequestInfo]:
        """Returns the oldest request that is due or, in batch mode, the oldest several check-capacity requests."""
        due = [r for r in requests if (at := self.due_at(r)) is not None and at <= now]
        due.sort(key=attrgetter("arrival"))
        if due and self._settings.batch_processing and not due[0].atomic:
            return [request for request in due if not request.atomic][: self._settings.max_batch_size]
        return due[:1]

    def accepts_first(self, request: RequestInfo) -> bool:
        """Whether Accepted is written before the check. In batch mode it goes with the verdict, to save a write."""
        return request.atomic or not self._settings.batch_processing

    def record_attempt(self, request: RequestInfo, now: float) -> None:
        self._skipping_backoff.discard(request.uid)
        if request.awaits_retry and self._retry_at(request) <= now:
            last = self.backoffs.get(request.uid, self._settings.initial_backoff)
            self.backoffs[request.uid] = min(2 * last, self._settings.max_backoff)

    def validation_error(self, request: RequestInfo) -> str:
        """Returns the reason why the request can never succeed, or an empty string."""
        if request.total > (limit := self._settings.max_pods):
            return f"It asks for {request.total} pods, and the limit is {limit} (sluice.provisioning.maxPods)"
        if request.atomic and _VALID_UNTIL in request.spec.parameters and _validity(request) is None:
            given = request.spec.parameters[_VALID_UNTIL]
            return f"{_VALID_UNTIL} must be a whole number of seconds from 1, not {given!r}"
        return ""

    def next_timeout(self, request: RequestInfo, now: float) -> tuple[float, Write] | None:
        """Returns when the request next times out, and the write to make then."""
        settings = self._settings
        if request.deleting:
            return None
        if request.finished:
            kept_until = request.since(FAILED if request.failed else PROVISIONED) + settings.retention_time
            return kept_until, Delete(PROVISIONING_REQUESTS, request.obj)
        if request.booked:
            message = f"Its room was held for {settings.booking_time:.0f} s"
            expired = RequestCondition(BOOKING_EXPIRED, True, "CapacityReservationTimeExpired", message)
            return request.since(PROVISIONED) + settings.booking_time, request.answer(now, expired)
        validity = _validity(request) if request.atomic else None
        limit = min(settings.expiration_time, validity or math.inf)
        last = f": {request.verdict.message}" if request.verdict else ""
        gave_up_at = request.since(ACCEPTED) + settings.scale_up_timeout
        if request.scaling and gave_up_at < request.created + limit:
            message = f"Its nodes did not all come within {settings.scale_up_timeout:.0f} s{last}"
            return gave_up_at, request.answer(now, not_found(message))
        message = f"Not provisioned within {limit:.0f} s{last}"
        return request.created + limit, failure(request, "Expired", message, now)


def _validity(request: RequestInfo) -> int | None:
    return parse_count(request.spec.parameters.get(_VALID_UNTIL, ""), most=2**63 - 1) or None


def not_found(message: str) -> RequestCondition:
    return RequestCondition(PROVISIONED, False, NOT_FOUND, message)


def failure(request: RequestInfo, reason: str, message: str, now: float) -> Update:
    answers = [RequestCondition(FAILED, True, reason, message)]
    if request.scaling:
        answers.append(not_found(message))
    return request.answer(now, *answers)


def snapshot_with_pending(node_cache: NodeCache, pending: Sequence[PodSetDemand]) -> NodeCache:
    """Returns the nodes as they will be once the pending pods are bound. Pods that fit nowhere are left out."""
    snapshot = node_cache.snapshot()
    add_placed_pods(snapshot, pending, place_most(snapshot, pending) if pending else ())
    return snapshot


def check_capacity(
    request: RequestInfo, demands: Sequence[PodSetDemand], snapshot: NodeCache
) -> tuple[RequestCondition, Placement | None]:
    """Returns the verdict. If the pods fit, it also adds them to `snapshot` and returns their placement."""
    found = place(snapshot, demands)
    if isinstance(found, Placement):
        add_placed_pods(snapshot, demands, found.nodes)
        message = FOUND.message
        if unmodeled := sorted({rule for rules in found.unmodeled for rule in rules}):
            message += f", leaving aside {', '.join(unmodeled)}"
        return FOUND._replace(message=message), found
    message = f"No room for PodTemplate {request.spec.pod_sets[found.demand].pod_template_ref.name}: {found.message}"
    if request.spec.parameters.get("noRetry") == "true":
        return RequestCondition(FAILED, True, NOT_FOUND, message), None
    return not_found(message), None
