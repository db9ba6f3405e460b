"""The ProvisioningRequests that Sluice answers, with what it knows about each beyond its status."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from sluice.api.resources import POD_TEMPLATES, PODS, PROVISIONING_REQUESTS, RUNTIME_CLASSES
from sluice.controllers.provisioning.processor.pod_index import Consumer, PodIndex
from sluice.controllers.provisioning.processor.policy import ProcessorPolicy
from sluice.kube.store import Change
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.state.request_info import RequestedPods, RequestInfo, requested_pods


@dataclass(slots=True)
class RequestState:
    request: RequestInfo
    requested: RequestedPods | None = None  # as of its last attempt, whatever its templates say now
    bound: dict[str, Consumer] = field(default_factory=dict)  # by UID, even if since deleted
    answering: bool = False  # True while a verdict is being written. Its booking counts already.
    not_before: float = 0.0  # An error or a missing template postpones the next attempt until this time.
    may_mark: bool = True  # False once markers were refused, or may have used up the namespace's quota.


class RequestCache:
    def __init__(self, state: ClusterState, changed: Callable[[Key, bool], None] = lambda *_: None) -> None:
        """`changed` is called with a request's key, and whether the request changed rather than one of its pods."""
        self._store, self._queue_sync = state.store, state.queue_sync
        self._bookings, self._changed = state.scheduler.bookings, changed
        self.policy = ProcessorPolicy(state.configuration.sluice.provisioning)
        self.entries: dict[Key, RequestState] = {}
        self.active: dict[Key, RequestState] = {}  # the entries that are not finished
        self.pods = PodIndex(self._on_pod)
        self._store.listen(PROVISIONING_REQUESTS, self._on_request)
        self._store.listen(PODS, self.pods.on_pod)

    def _on_request(self, change: Change) -> None:
        key, old, obj = change.key, change.old, change.obj
        request = RequestInfo(obj) if obj else None
        self.active.pop(key, None)
        if request and self.policy.handles(request):
            entry = self.entries.setdefault(key, RequestState(request))
            entry.request = request
            if request.finished:
                entry.requested, entry.bound = None, {}
            else:
                self.active[key] = entry
        elif self.entries.pop(key, None) and old:
            self.policy.forget(old.uid)
        if key not in self.active:
            self._bookings.release(key)
        self._changed(key, True)

    def _on_pod(self, key: Key, uid: str) -> None:
        present = self.pods.placeholders.get(key, ())
        self._bookings.set_placeholder(key, uid, exists=uid in present)
        if (entry := self.active.get(key)) and (consumer := self.pods.consumers.get(key, {}).get(uid)):
            self._record_bound(entry, consumer)
        if present or key in self.entries:
            self._changed(key, False)

    def _record_bound(self, entry: RequestState, consumer: Consumer) -> None:
        # A request's name can be reused while the pods of the earlier request are still terminating.
        if consumer.node and not (consumer.leaving and consumer.created <= entry.request.created):
            entry.bound[consumer.uid] = consumer
            self._bookings.consume(entry.request.key, consumer.uid, consumer.shape, consumer.node)

    def consumers(self, entry: RequestState) -> list[Consumer]:
        """Returns the request's bound and pending consumers, and shrinks its booking by the bound ones."""
        present = self.pods.consumers.get(entry.request.key, {}).values()
        for consumer in present:
            self._record_bound(entry, consumer)
        return [*entry.bound.values(), *(consumer for consumer in present if not consumer.node)]

    def absent_templates(self, request: RequestInfo) -> list[Key]:
        return [key for key in _template_keys(request) if self._store.get(POD_TEMPLATES, key) is None]

    def read_requested(self, request: RequestInfo) -> RequestedPods:
        """Raises ValueError if a PodTemplate is missing or unusable."""
        records = [self._store.get(POD_TEMPLATES, key) for key in _template_keys(request)]
        default = self._queue_sync.default_priority_class
        return requested_pods(
            request,
            [record.load() if record else None for record in records],
            list(self._queue_sync.limit_ranges.get(request.key.namespace, {}).values()),
            lambda name: self._queue_sync.load(RUNTIME_CLASSES, name),
            default["metadata"]["name"] if default else "",
        )

    def restore_all(self) -> None:
        for key in self.active:
            self.resume(key)

    def resume(self, key: Key) -> None:
        """Restores a request that holds capacity or is scaling up."""
        if (entry := self.active.get(key)) and (entry.request.booked or entry.request.scaling):
            with contextlib.suppress(ValueError):  # The reconciler will mark the request as failed.
                self.restore(entry)

    def restore(self, entry: RequestState) -> RequestedPods:
        """Books a provisioned request's capacity if it has no booking, as after a restart. Raises ValueError."""
        request = entry.request
        entry.requested = entry.requested or self.read_requested(request)
        if request.booked and not request.atomic and request.key not in self._bookings:
            self._bookings.book(request.key, entry.requested.demands)
            self.consumers(entry)
            self._bookings.repair()
            self._changed(request.key, False)
        return entry.requested


def _template_keys(request: RequestInfo) -> list[Key]:
    return [Key(request.key.namespace, pod_set.pod_template_ref.name) for pod_set in request.spec.pod_sets]
