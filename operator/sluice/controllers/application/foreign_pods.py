"""Warns of pods that YuniKorn left unbound. A pod's scheduler cannot change, so nothing will ever run them."""

from sluice.api.application import SCHEDULER
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.writes import Event
from sluice.kube.event_recorder import EventRecorder
from sluice.kube.store import Store
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.types import Key
from sluice.state.queue_sync import QueueSync
from sluice.translate.records import Pod, Record

_MESSAGE = f"It waits for the scheduler {SCHEDULER}. Create it again, since Sluice takes over only new pods"


class ForeignPods:
    def __init__(self, store: Store, queue_sync: QueueSync, events: EventRecorder) -> None:
        self._store, self._queue_sync, self._events = store, queue_sync, events
        self._queue = WorkQueue(self._warn, workers=1, reporters=1)
        store.listen(PODS, self._on_pod)

    async def run(self) -> None:
        await self._queue.run()

    def _on_pod(self, key: Key, old: Record | None, new: Record | None, obj: Obj | None) -> None:
        if old is None and obj and obj["spec"].get("schedulerName") == SCHEDULER and _unbound(new):
            self._queue.add((key, obj["metadata"]["uid"]), Priority.REPORTS)

    async def _warn(self, found: tuple[Key, str], _: Priority) -> None:
        key, uid = found
        pod = self._store.get(PODS, key)
        if pod and pod.uid == uid and _unbound(pod) and self._queue_sync.manages(key.namespace):
            about = {
                "apiVersion": PODS.api_version,
                "kind": PODS.kind,
                "metadata": {**key._asdict(), "uid": uid},
            }
            self._events.record(Event(about, "NoScheduler", _MESSAGE, warning=True, routine=False))


def _unbound(pod: Record | None) -> bool:
    return isinstance(pod, Pod) and not (pod.node or pod.ended or pod.deleting)
