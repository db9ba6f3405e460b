"""Deletes pods that belong to no Workload, to make room for a gang of higher priority."""

import logging
from dataclasses import dataclass

from sluice.api import keys
from sluice.api.resources import PODS
from sluice.api.writes import Delete, Event
from sluice.jobs.interface import Cause, set_pod_condition
from sluice.kube.cached_client import CachedClient
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.decisions import PreemptPods
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.translate.records import find_condition, labels_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Victim:
    uid: str
    preemptor: Key
    deadline: float  # when the scheduler gives up on the pod, by the monotonic clock
    broken_gangs: set[Key]  # Gangs that have lost a member to this decision. All its victims share the set.


class PodPreemptor:
    """The store keeps no body of such a pod, so each step starts with a live read. A failed step is retried."""

    def __init__(self, state: ClusterState, client: CachedClient) -> None:
        self._state, self._scheduler, self._clock, self._client = state, state.scheduler, state.clock, client
        self._victims: dict[Key, _Victim] = {}
        self._queue = WorkQueue(self._reconcile, workers=16, report_workers=0)

    def add(self, decision: PreemptPods) -> None:
        deadline, broken_gangs = self._clock.monotonic() + PreemptPods.TIMEOUT_SECONDS, set[Key]()
        for key, uid in zip(decision.pods, decision.uids, strict=True):
            self._victims[key] = _Victim(uid, decision.preemptor, deadline, broken_gangs)
            self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run()

    async def _reconcile(self, key: Key, _: Priority) -> None:
        while victim := self._victims.get(key):
            if await self._remove(key, victim) and self._victims[key] is victim:
                del self._victims[key]

    def _must_go(self, victim: _Victim, gang: Key) -> bool:
        """The rest of a gang follows its first member, even if the preemptor has started or gone by then."""
        if gang in victim.broken_gangs and self._clock.monotonic() < victim.deadline:
            return True
        return self._scheduler.is_waiting_for_pod(victim.preemptor, victim.uid)

    async def _remove(self, key: Key, victim: _Victim) -> bool:
        """Returns whether the pod is dealt with. It first gets the condition that kube-scheduler would set."""
        pod = await self._client.refresh(PODS, key)
        if pod is None or pod["metadata"]["uid"] != victim.uid or "deletionTimestamp" in pod["metadata"]:
            return True
        gang, preemptor = Key(key.namespace, labels_of(pod).get(keys.POD_GROUP, "")), victim.preemptor
        if not self._must_go(victim, gang):
            logger.info("Pod %s is spared: %s no longer waits for it", key, preemptor)
            self._scheduler.cancel_pod_preemption([victim.uid])
            self._state.wake()
            return True
        named = preemptor.namespace == key.namespace
        by = f"Workload {preemptor.name}" if named else "a gang in another namespace"
        cause = Cause("PreemptionByScheduler", f"Preempted by {by}, whose pods have a higher priority")
        stored = find_condition(pod, keys.DISRUPTION_TARGET)  # An earlier try may have set it.
        if (stored.get("status"), stored.get("reason"), stored.get("message")) != ("True", *cause):
            update = set_pod_condition(pod, keys.DISRUPTION_TARGET, cause, self._clock.now())
            if not await self._client.write([update]):
                return False
        event = Event(pod, "Preempted", cause.message, routine=False)
        done = await self._client.write([Delete(PODS, pod)], [event])
        if done and gang.name:
            victim.broken_gangs.add(gang)
        return done
