"""Indexes the pods that matter to ProvisioningRequests: placeholders, consumers and pending pods."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from sluice.api import provisioning
from sluice.api.base import Obj
from sluice.controllers.provisioning.processor.pending_pods import PendingPods
from sluice.kube.store import Change
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key
from sluice.translate.nodes import nominated_node
from sluice.translate.records import PodRecord, annotations_of, labels_of, placeholder_request_name
from sluice.translate.shapes import pod_shape


@dataclass(frozen=True, slots=True)
class Placeholder:
    key: Key
    uid: str
    request_uid: str
    pod_set: int
    version: int = 0
    node: str = ""
    avoids: frozenset[str] = frozenset()  # the booked nodes that its affinity keeps it off
    ended: bool = False
    waited: bool = False  # kube-scheduler has at some time found no node for it
    marks: str = ""  # the hostname of its node, if it is a marker

    def outdated(self, booked_nodes: Set[str]) -> bool:
        """Whether it must be replaced: it has ended, or it is pending and avoids a node that is no longer booked."""
        return not self.marks and (self.ended or (not self.node and not self.avoids <= booked_nodes))

    @property
    def reference(self) -> Obj:
        return {"metadata": {**self.key._asdict(), "uid": self.uid, "resourceVersion": str(self.version)}}


@dataclass(frozen=True, slots=True)
class Consumer:
    """An ungated pod whose annotation says that it consumes a request."""

    uid: str
    shape: PodShape
    node: str = ""
    created: float = 0.0
    leaving: bool = False  # It has ended or is terminating.


def _placeholder(pod: PodRecord, obj: Obj, waited: bool) -> Placeholder:
    labels, found = labels_of(obj), obj.get("status", {}).get("conditions") or ()
    return Placeholder(
        pod.key,
        pod.uid,
        labels[provisioning.PLACEHOLDER_FOR],
        int(labels[provisioning.PLACEHOLDER_SET]),
        pod.version,
        pod.node,
        frozenset(annotations_of(obj).get(provisioning.PLACEHOLDER_AVOIDS, "").split()),
        pod.ended,
        waited or any(condition.get("reason") == "Unschedulable" for condition in found),
        labels.get(provisioning.PLACEHOLDER_MARKS, ""),
    )


class PodIndex:
    def __init__(self, changed: Callable[[Key, str], None]) -> None:
        """`changed` is called with a request's key and the UID of its placeholder or consumer that changed."""
        self._changed = changed
        self.placeholders: dict[Key, dict[str, Placeholder]] = {}  # by request, then by UID
        self.consumers: dict[Key, dict[str, Consumer]] = {}
        self._request_of: dict[str, Key] = {}
        self.pending = PendingPods()

    def on_pod(self, change: Change) -> None:
        old, new, obj = change.old, change.new, change.obj
        uid = old.uid if old else new.uid if new else ""
        self.pending.discard(uid)
        waited = False
        if before := self._request_of.pop(uid, None):
            waited = bool((gone := self.placeholders.get(before, {}).pop(uid, None)) and gone.waited)
            self.consumers.get(before, {}).pop(uid, None)
            for index in (self.placeholders, self.consumers):
                if not index.get(before):
                    index.pop(before, None)
        if obj and isinstance(new, PodRecord):
            self._index(new, obj, waited)
            # A planned or nominated pod is on its node in the node cache already.
            placed = new.node or new.planned_node or nominated_node(obj)
            if not (placed or new.ended or new.deleting or obj["spec"].get("schedulingGates")):
                self.pending.add(obj, self._request_of.get(uid))
        for request in {before, self._request_of.get(uid)}:
            if request:
                self._changed(request, uid)

    def _index(self, pod: PodRecord, obj: Obj, waited: bool) -> None:
        namespace, annotations = pod.key.namespace, annotations_of(obj)
        gated, leaving = bool(obj["spec"].get("schedulingGates")), pod.ended or pod.deleting
        if name := placeholder_request_name(obj):
            if pod.deleting or gated:
                return
            self._request_of[pod.uid] = request = Key(namespace, name)
            self.placeholders.setdefault(request, {})[pod.uid] = _placeholder(pod, obj, waited)
        elif (name := provisioning.consumed_request(annotations)) and not gated and (pod.node or not leaving):
            consumer = Consumer(pod.uid, pod_shape(namespace, obj), pod.node, pod.created, leaving)
            self._request_of[pod.uid] = request = Key(namespace, name)
            self.consumers.setdefault(request, {})[pod.uid] = consumer
