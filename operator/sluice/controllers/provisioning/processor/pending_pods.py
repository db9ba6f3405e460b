"""The pods that kube-scheduler has yet to bind, by shape. They have first call on the nodes' room."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Container, Iterator
from dataclasses import replace

import orjson

from sluice.api.base import Obj
from sluice.kube.time_slices import time_sliced
from sluice.scheduler.nodes.placement.types import PodSetDemand
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key
from sluice.translate.records import labels_of
from sluice.translate.shapes import pod_shape

# The request that such pods consume or stand in for, and their shape without labels.
_Group = tuple[Key | None, PodShape]


class PendingPods:
    """Most pods bind at once, so a shape is worked out only when it is asked for, and then kept."""

    def __init__(self) -> None:
        self._unread: OrderedDict[str, tuple[Key | None, bytes]] = OrderedDict()
        self._group_of: dict[str, _Group] = {}
        self._labels: dict[_Group, dict[str, tuple[tuple[str, str], ...]]] = {}  # of each pod, by UID

    def add(self, pod: Obj, request: Key | None) -> None:
        metadata, template = pod["metadata"], {"metadata": {"labels": labels_of(pod)}, "spec": pod["spec"]}
        self._unread[metadata["uid"]] = request, orjson.dumps([metadata["namespace"], template])

    def discard(self, uid: str) -> None:
        self._unread.pop(uid, None)
        if kind := self._group_of.pop(uid, None):
            del (alike := self._labels[kind])[uid]
            if not alike:
                del self._labels[kind]

    async def catch_up(self) -> None:
        """Leaves `demands` little to do, without holding the event loop."""
        async for uid in time_sliced(self._backlog()):
            self._read(uid)

    def _backlog(self) -> Iterator[str]:
        while self._unread:
            yield next(iter(self._unread))

    def _read(self, uid: str) -> None:
        request, raw = self._unread.pop(uid)
        with contextlib.suppress(ValueError):  # one pod must not fail every request
            shape = pod_shape(*orjson.loads(raw))
            self._group_of[uid] = kind = request, replace(shape, labels=())
            self._labels.setdefault(kind, {})[uid] = shape.labels

    def demands(self, booked: Container[Key], checked: Container[Key] = ()) -> list[PodSetDemand]:
        """But for the consumers of these requests, which count them already."""
        for uid in self._backlog():
            self._read(uid)
        kinds = [
            (shape, pods)
            for (request, shape), pods in self._labels.items()
            if request is None or not (request in booked or request in checked)
        ]
        seen = {key for shape, _ in kinds for key in shape.label_keys()}
        alike: Counter[PodShape] = Counter()
        for shape, pods in kinds:
            visible = (tuple([label for label in labels if label[0] in seen]) for labels in pods.values())
            for labels, count in Counter(visible).items() if seen else [((), len(pods))]:
                alike[replace(shape, labels=labels)] += count
        return [PodSetDemand(shape, count) for shape, count in alike.items()]
