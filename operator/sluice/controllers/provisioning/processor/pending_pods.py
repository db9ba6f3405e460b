"""The pods that kube-scheduler has yet to bind, grouped by shape. They get free capacity before requests do."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Container, Iterator
from dataclasses import replace

import orjson

from sluice.api.base import Obj
from sluice.clock import Clock
from sluice.kube.time_slices import time_sliced
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key
from sluice.translate.records import labels_of
from sluice.translate.shapes import pod_shape

# The request that the pods consume or are placeholders for, and their shape without labels.
_Group = tuple[Key | None, PodShape]


class PendingPods:
    """Most pods are bound at once, so a pod's shape is computed only when it is first needed."""

    def __init__(self) -> None:
        self._unread: OrderedDict[str, tuple[Key | None, bytes]] = OrderedDict()
        self._group_of: dict[str, _Group] = {}
        self._labels: dict[_Group, dict[str, tuple[tuple[str, str], ...]]] = {}  # of each pod, by UID

    def add(self, pod: Obj, request: Key | None) -> None:
        metadata, template = pod["metadata"], {"metadata": {"labels": labels_of(pod)}, "spec": pod["spec"]}
        self._unread[metadata["uid"]] = request, orjson.dumps([metadata["namespace"], template])

    def discard(self, uid: str) -> None:
        self._unread.pop(uid, None)
        if group := self._group_of.pop(uid, None):
            del (alike := self._labels[group])[uid]
            if not alike:
                del self._labels[group]

    async def catch_up(self, clock: Clock) -> None:
        """Computes the shapes in time slices, so that `demands` does not block the event loop for long."""
        async for uid in time_sliced(self._backlog(), clock):
            self._read(uid)

    def _backlog(self) -> Iterator[str]:
        while self._unread:
            yield next(iter(self._unread))

    def _read(self, uid: str) -> None:
        request, raw = self._unread.pop(uid)
        with contextlib.suppress(ValueError):  # one pod must not fail every request
            shape = pod_shape(*orjson.loads(raw))
            self._group_of[uid] = group = request, replace(shape, labels=())
            self._labels.setdefault(group, {})[uid] = shape.labels

    def demands(self, booked: Container[Key], checked: Container[Key] = ()) -> list[PodSetDemand]:
        """Leaves out the pods of the `booked` and `checked` requests, since those count them already."""
        for uid in self._backlog():
            self._read(uid)
        groups = [
            (shape, pods)
            for (request, shape), pods in self._labels.items()
            if request is None or not (request in booked or request in checked)
        ]
        # Pods that differ only in labels that no pending pod selects on are placed as one demand.
        seen = {key for shape, _ in groups for key in shape.label_keys()}
        alike: Counter[PodShape] = Counter()
        for shape, pods in groups:
            visible = (tuple([label for label in labels if label[0] in seen]) for labels in pods.values())
            for labels, count in Counter(visible).items() if seen else [((), len(pods))]:
                alike[replace(shape, labels=labels)] += count
        return [PodSetDemand(shape, count) for shape, count in alike.items()]
