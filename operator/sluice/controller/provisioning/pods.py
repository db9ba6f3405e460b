"""The pods that bear on ProvisioningRequests: placeholders, consumers, and those that wait to bind."""

from collections import Counter
from collections.abc import Callable, Container, Set
from dataclasses import dataclass

import orjson

from sluice.api.base import Obj
from sluice.api.provisioning import (
    PLACEHOLDER_AVOIDS,
    PLACEHOLDER_FOR,
    PLACEHOLDER_SET,
    consumed_request,
)
from sluice.engine.model import Key
from sluice.engine.nodes import Demand
from sluice.engine.shape import PodShape
from sluice.facts.placeholders import stands_in_for
from sluice.facts.records import Pod, Record, annotations_of, labels_of
from sluice.facts.shapes import pod_shape


@dataclass(frozen=True, slots=True)
class Placeholder:
    key: Key
    uid: str
    request_uid: str
    pod_set: int
    version: int = 0
    node: str = ""
    avoids: frozenset[str] = frozenset()
    ended: bool = False
    waited: bool = False  # kube-scheduler has at some time found no node for it

    def outdated(self, booked_nodes: Set[str]) -> bool:
        """It holds no room, and never will or could do better as a new pod."""
        return self.ended or (not self.node and not self.avoids <= booked_nodes)

    @property
    def reference(self) -> Obj:
        return {"metadata": {**self.key._asdict(), "uid": self.uid, "resourceVersion": str(self.version)}}


@dataclass(frozen=True, slots=True)
class Consumer:
    """Not gated, so kube-scheduler is looking for its node or has found it."""

    uid: str
    shape: PodShape
    node: str = ""
    created: float = 0.0
    leaving: bool = False


def _placeholder(pod: Pod, obj: Obj, waited: bool) -> Placeholder:
    labels, found = labels_of(obj), obj.get("status", {}).get("conditions") or ()
    return Placeholder(
        pod.key,
        pod.uid,
        labels[PLACEHOLDER_FOR],
        int(labels[PLACEHOLDER_SET]),
        pod.version,
        pod.node,
        frozenset(annotations_of(obj).get(PLACEHOLDER_AVOIDS, "").split()),
        pod.ended,
        waited or any(condition.get("reason") == "Unschedulable" for condition in found),
    )


class Pods:
    """Takes every pod from the mirror. Placeholders and consumers are filed under their request's key."""

    def __init__(self, changed: Callable[[Key, str], None]) -> None:
        """`changed` gets the request's key and the pod's UID."""
        self._changed = changed
        self.placeholders: dict[Key, dict[str, Placeholder]] = {}
        self.consumers: dict[Key, dict[str, Consumer]] = {}
        self._filed: dict[str, Key] = {}
        self._unbound: dict[str, bytes] = {}  # most bind at once, so shapes are worked out only on demand

    def take(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        uid = old.uid if old else new.uid if new else ""
        self._unbound.pop(uid, None)
        waited = False
        if before := self._filed.pop(uid, None):
            waited = bool((gone := self.placeholders.get(before, {}).pop(uid, None)) and gone.waited)
            self.consumers.get(before, {}).pop(uid, None)
            for index in (self.placeholders, self.consumers):
                if not index.get(before):
                    index.pop(before, None)
        if obj and isinstance(new, Pod):
            self._file(new, obj, waited)
        for request in {before, self._filed.get(uid)}:
            if request:
                self._changed(request, uid)

    def _file(self, pod: Pod, obj: Obj, waited: bool) -> None:
        spec, namespace = obj["spec"], pod.key.namespace
        gated, leaving = bool(spec.get("schedulingGates")), pod.ended or pod.deleting
        # A planned pod occupies its node in the model already.
        if not (pod.node or pod.planned_node or gated or leaving):
            self._unbound[pod.uid] = orjson.dumps(
                [namespace, {"metadata": {"labels": labels_of(obj)}, "spec": spec}]
            )
        if name := stands_in_for(obj):
            if pod.deleting or gated:
                return
            self._filed[pod.uid] = request = Key(namespace, name)
            self.placeholders.setdefault(request, {})[pod.uid] = _placeholder(pod, obj, waited)
        elif (name := consumed_request(annotations_of(obj))) and not gated and (pod.node or not leaving):
            consumer = Consumer(pod.uid, pod_shape(namespace, obj), pod.node, pod.created, leaving)
            self._filed[pod.uid] = request = Key(namespace, name)
            self.consumers.setdefault(request, {})[pod.uid] = consumer

    def waiting(self, booked: Container[Key], checked: Container[Key] = ()) -> list[Demand]:
        """The pods that wait to bind, but for the consumers of these requests, which count them already."""
        shapes: Counter[PodShape] = Counter()
        for uid, raw in self._unbound.items():
            if (request := self._filed.get(uid)) is None or not (request in booked or request in checked):
                shapes[pod_shape(*orjson.loads(raw))] += 1
        seen = {key for shape in shapes for key in shape.label_keys()}
        alike: Counter[PodShape] = Counter()
        for shape, count in shapes.items():
            alike[shape.seen_through(seen)] += count
        return [Demand(shape, count) for shape, count in alike.items()]
