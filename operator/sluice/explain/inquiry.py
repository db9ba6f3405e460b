"""Reads what the caller may read, and gives the best answer that it allows."""

import math
from collections.abc import Collection, Sequence, Set
from pathlib import Path

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import EVENTS, LOCAL_QUEUES, PODS, PROVISIONING_REQUESTS, WORKLOADS, Resource
from sluice.controller import nodes
from sluice.controller.decider import new_mirror
from sluice.controller.workloads.ledger import Account
from sluice.controller.workloads.steps import Planner
from sluice.engine.model import Key
from sluice.errors import UserError
from sluice.explain import drafts, live, stored, targets
from sluice.explain.answer import BLIND, Answer, Eviction
from sluice.facts.records import Record, key_of
from sluice.kube.client import ApiError, Client
from sluice.replica import Replica

_Subject = tuple[str, Resource, Obj]  # as the user knows it, and the object that stands for it


class Inquiry:
    """Good for one question."""

    def __init__(self, client: Client, replica: Replica, forbidden: Sequence[Resource], now: float) -> None:
        self._client, self._replica, self._forbidden, self._now = client, replica, forbidden, now

    @classmethod
    async def open(cls, client: Client, configuration: Configuration, now: float) -> "Inquiry":
        replica = Replica(configuration, await new_mirror(configuration, client))
        return cls(client, replica, await replica.take_in(client), now)

    async def about(self, resource: Resource, key: Key) -> Answer:
        subject = f"{resource.kind.lower()}/{key.name}"
        obj = await self._client.get(resource, *key)
        if obj is None:
            return await self._departed(subject, resource, key)
        resource, obj, note = await targets.representative(self._client, resource, obj)
        mirror = self._replica.mirror
        if resource in mirror.resources:
            mirror.observe(resource, obj)
        name = targets.workload_key(mirror, resource, obj)
        if name and (workload := await self._client.get(WORKLOADS, *name)):
            mirror.observe(WORKLOADS, workload)
        (answer,) = self._answers([(subject, resource, obj)])
        answer.notes += [note] * bool(note)
        return answer

    async def about_file(self, path: Path, namespace: str) -> list[Answer]:
        subjects: list[_Subject] = []
        for resource, draft in drafts.read_drafts(path, namespace, self._replica.configuration):
            obj = await drafts.dry_run(self._client, resource, draft)
            subject = f"{resource.kind.lower()}/{draft['metadata'].get('name') or obj['metadata']['name']}"
            subjects.append(
                (subject, *await drafts.add_draft(self._client, self._replica, resource, obj, self._now))
            )
        answers = self._answers(subjects)
        for answer in answers:
            if answer.state == "Waiting" and answer.position is None and self._forbidden:
                await self._without_rights(answer)
            answer.workload = None
            answer.notes.append("It has not been submitted: this is what would happen if it were, now.")
        return answers

    def about_workloads(self, workloads: Sequence[Obj], detailed: Collection[Key]) -> dict[Key, Answer]:
        """Of any number at once. Only those in `detailed` get more than a reason, a position and an estimate."""
        keys, mirror = [key_of(obj) for obj in workloads], self._replica.mirror
        for obj in workloads:
            mirror.observe(WORKLOADS, obj)
        subjects = [
            (f"workload/{key.name}", WORKLOADS, obj) for key, obj in zip(keys, workloads, strict=True)
        ]
        return dict(zip(keys, self._answers(subjects, {*keys}.difference(detailed)), strict=True))

    def _answers(self, subjects: Sequence[_Subject], brief: Set[Key] = frozenset()) -> list[Answer]:
        replica = self._replica
        if self.sees_queues:
            drafts.make_workloads(replica, self._now)
            replica.settle()
        answers: list[Answer] = []
        by_key: dict[Key, Answer] = {}
        pending: dict[Key, Answer] = {}
        for subject, resource, obj in subjects:
            key = targets.workload_key(replica.mirror, resource, obj)
            if key is None:
                answers.append(_unqueued(subject, resource, obj))
            elif key not in by_key:
                answer = by_key[key] = self._stored(subject, key)
                answers.append(answer)
                if not self.sees_queues or (self._forbidden and replica.view(key).may_be_placed):
                    self._admit_blindness(answer)
                elif answer.state == "Waiting" and answer.workload:
                    pending[key] = answer
        live.complete(pending, replica, self._now, brief)
        return answers

    @property
    def sees_queues(self) -> bool:
        """All but the nodes, which matter only to work that is placed on them."""
        return all(resource in nodes.RESOURCES for resource in self._forbidden)

    def _stored(self, subject: str, key: Key) -> Answer:
        view = self._replica.view(key)
        if view.workload:
            return stored.from_conditions(subject, view.workload, view.mirror)
        message = "it has no Workload yet"
        if self.sees_queues:
            planner = Planner(view, Account(), ("", ""), math.inf)  # with no patience for what is missing
            planner.next_step()
            message = planner.problems[0].message if planner.problems else message
        queue = view.job.queue if view.job else None
        return Answer(
            subject=subject,
            namespace=key.namespace,
            state="Waiting",
            reason="PendingEvaluation",
            message=message,
            local_queue=queue or None,
            estimate="it is not in line",
        )

    def _admit_blindness(self, answer: Answer) -> None:
        if answer.state != "Waiting":
            return
        names = [resource.plural for resource in self._forbidden]
        hidden = ", ".join(names[:3]) + f" and {len(names) - 3} more kinds" * (len(names) > 3)
        answer.estimate = BLIND
        answer.notes.append(
            f"You may not list {hidden} in the whole cluster, so this is only what its own namespace holds: "
            "its Workload's condition, with no position and no estimate."
        )

    async def _without_rights(self, answer: Answer) -> None:
        """A draft has no condition to fall back on."""
        answer.state, answer.reason = "Unknown", "Unknown"
        answer.message = "the API server would accept it; whether it fits cannot be seen with your rights"
        if name := answer.local_queue:
            queue = await self._client.get(LOCAL_QUEUES, answer.namespace, name)
            if queue is None:
                answer.state, answer.reason = "Waiting", "Misconfigured"
                answer.message = f"LocalQueue {name} does not exist in namespace {answer.namespace}"
            else:
                answer.pending = queue.get("status", {}).get("pendingWorkloads")

    async def _departed(self, subject: str, resource: Resource, key: Key) -> Answer:
        """An evicted pod is deleted, and only its Event tells why."""
        selector = f"involvedObject.kind={resource.kind},reason=Stopped"
        try:
            listed = [e async for e in self._client.list(EVENTS, key.namespace, fieldSelector=selector)]
        except ApiError as error:
            if error.status != 403:
                raise
            listed = []
        events = [event for event in listed if event["involvedObject"].get("name") == key.name]
        if resource is not PODS or not events:
            raise UserError(f"{subject} does not exist in namespace {key.namespace}")
        message = max(events, key=lambda event: Record(event).version)["message"]
        reason = "Preempted" if message.startswith("Preempted") else "Stopped"
        preemptor = stored.preemptor_in(message, self._replica.mirror)
        return Answer(
            subject=subject,
            namespace=key.namespace,
            state="Evicted",
            reason=reason,
            message=message,
            eviction=Eviction(reason=reason, message=message, preemptor=preemptor),
            notes=["The pod has been deleted. This is from its last Event."],
        )


def _unqueued(subject: str, resource: Resource, obj: Obj) -> Answer:
    answer = Answer(
        subject=subject,
        namespace=obj["metadata"]["namespace"],
        state="NotQueued",
        reason="NotQueued",
        message="Sluice does not hold it: it is in no queue, or has no pods",
    )
    if resource is PROVISIONING_REQUESTS:
        told = {each["type"]: each for each in obj.get("status", {}).get("conditions") or ()}
        final = [
            told[kind] for kind in ("Failed", "BookingExpired") if told.get(kind, {}).get("status") == "True"
        ]
        answer.state, answer.reason, answer.message = "Waiting", "PendingEvaluation", "it has no answer yet"
        if last := final[0] if final else told.get("Provisioned") or told.get("Accepted"):
            granted = last["type"] == "Provisioned" and last["status"] == "True"
            answer.state = "Finished" if final else "Admitted" if granted else "Waiting"
            answer.reason, answer.message = last["reason"], last["message"]
    return answer
