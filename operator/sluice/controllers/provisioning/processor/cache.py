"""The requests that Sluice answers, and what it knows of each beyond its status."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from sluice.api.base import Obj
from sluice.api.resources import POD_TEMPLATES, PODS, PROVISIONING_REQUESTS, RUNTIME_CLASSES
from sluice.controllers.provisioning.processor.pod_index import Consumer, PodIndex
from sluice.controllers.provisioning.processor.policy import ProcessorPolicy
from sluice.controllers.provisioning.processor.request_info import RequestedPods, RequestInfo, needs_of
from sluice.kube.store import Store
from sluice.scheduler.nodes.booked_capacity import BookedCapacity
from sluice.scheduler.types import Key
from sluice.state.queue_sync import QueueSync
from sluice.translate.records import Record


@dataclass(slots=True)
class RequestState:
    request: RequestInfo
    needs: RequestedPods | None = None  # as of its last try; editing a template later changes nothing
    arrived: dict[str, Consumer] = field(default_factory=dict)  # bound consumers, even if since deleted
    answering: bool = False  # a verdict is on its way, and its booking counts already
    not_before: float = 0.0
    may_mark: bool = True  # false once markers were refused, or may have used up its namespace's quota


class RequestCache:
    def __init__(
        self,
        processor: ProcessorPolicy,
        *,
        store: Store,
        queue_sync: QueueSync,
        bookings: BookedCapacity,
        changed: Callable[[Key, bool], None],
    ) -> None:
        """`changed` gets a request's key, and whether the change was to the request rather than to a pod."""
        self._processor, self._store, self._queue_sync = processor, store, queue_sync
        self._bookings, self._changed = bookings, changed
        self.cases: dict[Key, RequestState] = {}
        self.open: dict[Key, RequestState] = {}  # those that are not over
        self.pods = PodIndex(self._pod_changed)
        store.listen(PROVISIONING_REQUESTS, self._request_seen)
        store.listen(PODS, self.pods.take)

    def _request_seen(self, key: Key, old: Record | None, _: Record | None, obj: Obj | None) -> None:
        request = RequestInfo(obj) if obj else None
        self.open.pop(key, None)
        if request and self._processor.ours(request):
            case = self.cases.setdefault(key, RequestState(request))
            case.request = request
            if request.over:
                case.needs, case.arrived = None, {}
            else:
                self.open[key] = case
        elif self.cases.pop(key, None) and old:
            self._processor.forget(old.uid)
        if key not in self.open:
            self._bookings.release(key)
        self._changed(key, True)

    def _pod_changed(self, key: Key, uid: str) -> None:
        if present := self.pods.placeholders.get(key):
            self._bookings.placeholders[key] = present.keys()
        else:
            self._bookings.placeholders.pop(key, None)
        if (case := self.open.get(key)) and (consumer := self.pods.consumers.get(key, {}).get(uid)):
            self._note(case, consumer)
        if case or present or key in self.cases:
            self._changed(key, False)

    def _note(self, case: RequestState, consumer: Consumer) -> None:
        # Names come round again, and the pods of an earlier request may still be there.
        if consumer.node and not (consumer.leaving and consumer.created <= case.request.created):
            case.arrived[consumer.uid] = consumer
            self._bookings.consume(case.request.key, consumer.uid, consumer.shape, consumer.node)

    def consumers(self, case: RequestState) -> list[Consumer]:
        """Those that have been bound, and those that wait to be. Its booking is brought in line with them."""
        present = self.pods.consumers.get(case.request.key, {}).values()
        for consumer in present:
            self._note(case, consumer)
        return [*case.arrived.values(), *(consumer for consumer in present if not consumer.node)]

    def absent_templates(self, request: RequestInfo) -> list[Key]:
        return [key for key in _template_keys(request) if self._store.get(POD_TEMPLATES, key) is None]

    def read_needs(self, request: RequestInfo) -> RequestedPods:
        """Raises ValueError."""
        records = [self._store.get(POD_TEMPLATES, key) for key in _template_keys(request)]
        default = self._queue_sync.default_priority_class
        return needs_of(
            request,
            [record.load() if record else None for record in records],
            list(self._queue_sync.limit_ranges.get(request.key.namespace, {}).values()),
            lambda name: self._queue_sync.load(RUNTIME_CLASSES, name),
            default["metadata"]["name"] if default else "",
        )

    def restore_all(self) -> None:
        for key in self.open:
            self.resume(key)

    def resume(self, key: Key) -> None:
        """Restores a request if it is still open, and holds room or is about to."""
        if (case := self.open.get(key)) and (case.request.booked or case.request.scaling):
            with contextlib.suppress(ValueError):  # its turn in the queue fails it
                self.restore(case)

    def restore(self, case: RequestState) -> RequestedPods:
        """Books a provisioned request's room again, as after a restart. Raises ValueError."""
        request = case.request
        case.needs = case.needs or self.read_needs(request)
        if request.booked and not request.atomic and request.key not in self._bookings:
            self._bookings.book(request.key, case.needs.demands)
            self.consumers(case)
            self._bookings.repair()
            self._changed(request.key, False)
        return case.needs


def _template_keys(request: RequestInfo) -> list[Key]:
    return [Key(request.key.namespace, pod_set.pod_template_ref.name) for pod_set in request.spec.pod_sets]
