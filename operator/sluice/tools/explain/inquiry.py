"""Reads what the caller may read, and gives the best answer that it allows."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import EVENTS, LOCAL_QUEUES, PODS, WORKLOADS, Resource
from sluice.api.workload import Workload
from sluice.errors import UserError
from sluice.jobs.kinds.leader_worker_set import LEADER_WORKER_SETS
from sluice.kube.client import Client, if_allowed, list_all
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain import drafts, stored, targets
from sluice.tools.explain.explainer import Explainer, Subject
from sluice.tools.explain.explanation import NO_RIGHTS, Eviction, Explanation
from sluice.translate.records import ObjectRecord, key_of


class Inquiry:
    """Answers one question. The whole cluster is listed only if the answer depends on it."""

    def __init__(self, client: Client, cluster: ClusterCopy, now: float) -> None:
        self._client, self._cluster, self._now = client, cluster, now

    @classmethod
    async def open(cls, client: Client, configuration: Configuration, now: float) -> Self:
        return cls(client, await ClusterCopy.for_cluster(configuration, client), now)

    async def about(self, resource: Resource, key: Key) -> Explanation:
        name = f"{resource.kind.lower()}/{key.name}"
        obj = await self._client.get(resource, *key)
        if obj is None:
            return await self._from_last_event(name, resource, key)
        resource, obj, note = await targets.representative(self._client, resource, obj)
        workload = await self._read(resource, obj)
        answer = stored.from_conditions(Workload.model_validate(workload)) if workload else None
        if answer is None or answer.state == "Waiting" or answer.eviction or resource is LEADER_WORKER_SETS:
            explainer = await self._list()
            self._add_missing_workloads(explainer)
            (answer,) = explainer.about([Subject(name, resource, obj)])
        answer.subject = name
        answer.notes += [note] * bool(note)
        return answer

    async def about_file(self, path: Path, namespace: str) -> list[Explanation]:
        accepted = [
            (resource, draft["metadata"].get("name"), await drafts.dry_run(self._client, resource, draft))
            for resource, draft in drafts.read_drafts(path, namespace, self._cluster.configuration)
        ]
        explainer, subjects = await self._list(), []
        for resource, given, obj in accepted:
            name = f"{resource.kind.lower()}/{given or obj['metadata']['name']}"
            added = await drafts.add_draft(self._client, self._cluster, resource, obj, self._now)
            subjects.append(Subject(name, *added))
        self._add_missing_workloads(explainer)
        answers = explainer.about(subjects)
        for answer in answers:
            if answer.estimate == NO_RIGHTS:
                await self._without_rights(answer)
            answer.workload = None
            answer.notes.append("It has not been submitted: this is what would happen if it were, now.")
        return answers

    async def about_workloads(
        self, workloads: Sequence[Obj], detailed: Collection[Key]
    ) -> dict[Key, Explanation]:
        """Workloads that have been deleted since they were read get no explanation."""
        explainer, store = await self._list(), self._cluster.store
        for obj in workloads:
            store.observe(WORKLOADS, obj)
        self._add_missing_workloads(explainer)
        present = {key for key in map(key_of, workloads) if store.get(WORKLOADS, key)}
        return explainer.about_workloads(present, detailed)

    async def _read(self, resource: Resource, obj: Obj) -> Obj | None:
        """Returns the object's Workload. Both are stored, since a caller who may not list them may still get them."""
        store = self._cluster.store
        if resource in store.resources:
            store.observe(resource, obj)
        key = targets.workload_key(store, resource, obj)
        workload = await self._client.get(WORKLOADS, *key) if key else None
        if workload:
            store.observe(WORKLOADS, workload)
        return workload

    async def _list(self) -> Explainer:
        return Explainer(self._cluster, await self._cluster.list_all(self._client), self._now)

    def _add_missing_workloads(self, explainer: Explainer) -> None:
        if explainer.sees_queues:
            drafts.make_workloads(self._cluster, self._now)

    async def _without_rights(self, answer: Explanation) -> None:
        """Says the little that can be said of a draft, which has no condition to fall back on."""
        answer.state, answer.reason = "Unknown", "Unknown"
        answer.message = "the API server would accept it; whether it fits cannot be seen with your rights"
        if name := answer.local_queue:
            queue = await self._client.get(LOCAL_QUEUES, answer.namespace, name)
            if queue is None:
                answer.state, answer.reason = "Waiting", "Misconfigured"
                answer.message = f"LocalQueue {name} does not exist in namespace {answer.namespace}"
            else:
                answer.pending = queue.get("status", {}).get("pendingWorkloads")

    async def _from_last_event(self, name: str, resource: Resource, key: Key) -> Explanation:
        """An evicted pod is deleted, and only its Event tells why."""
        selector = f"involvedObject.kind={resource.kind},reason=Stopped"
        listed = await if_allowed(list_all(self._client, EVENTS, key.namespace, fieldSelector=selector))
        events = [event for event in listed or () if event["involvedObject"].get("name") == key.name]
        if resource is not PODS or not events:
            raise UserError(f"{name} does not exist in namespace {key.namespace}")
        message = max(events, key=lambda event: ObjectRecord(event).version)["message"]
        reason = "Preempted" if message.startswith("Preempted") else "Stopped"
        preemptor = (await self._list()).preemptors.named_in(message)
        return Explanation(
            subject=name,
            namespace=key.namespace,
            state="Evicted",
            reason=reason,
            message=message,
            eviction=Eviction(reason=reason, message=message, preemptor=preemptor),
            notes=["The pod has been deleted. This is from its last Event."],
        )
