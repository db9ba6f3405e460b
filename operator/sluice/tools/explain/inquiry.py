"""Asks the read API. Where that is absent, it reads what the caller may read, and gives the best answer it can."""

import time
from collections.abc import Awaitable, Callable, Sequence, Set
from pathlib import Path
from typing import TypeVar

from sluice.api import keys
from sluice.api import visibility as api
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import (
    EVENTS,
    LOCAL_QUEUES,
    NODES,
    POD_GROUPS,
    PODS,
    PROVISIONING_REQUESTS,
    WORKLOADS,
    Resource,
)
from sluice.api.visibility import NO_RIGHTS, Estimate, EstimateQuery, Eviction, Explanation
from sluice.errors import UserError, as_user_error
from sluice.jobs.elastic import asks_to_be_elastic
from sluice.jobs.kinds.leader_worker_set import LEADER_WORKER_SETS
from sluice.jobs.sweeps import is_sweep
from sluice.kube.client import Client, if_allowed, list_all
from sluice.kube.read_api import ReadApi, UnavailableError
from sluice.scheduler.steps import finish
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.explain.local import FOR_MANY, FOR_ONE, local_explainer
from sluice.tools.explain.manifests import accepted, read_manifests
from sluice.tools.explain.targets import representative
from sluice.tools.objects.metadata import owner_uids
from sluice.tools.objects.ownership import pod_groups_named_in
from sluice.translate.records import ObjectRecord, find_condition, key_of, labels_of, true_condition
from sluice.visibility import stored, sweeps
from sluice.visibility.explainer import Effort, Explainer, Manifest, not_queued
from sluice.visibility.forbidden import describe_forbidden, hiding_work
from sluice.visibility.targets import parse_target, workload_key

T = TypeVar("T")

_MOST_NAMED = 50  # Workloads in one query. For more, it asks about all in their namespace
_PREEMPTIONS = ("WorkloadEvictedDueToPreempted", "PreemptionByScheduler")  # actions of a Stopped Event


class Inquiry:
    """Answers one command. Without the read API, the whole cluster is listed only if the answer depends on it."""

    def __init__(self, client: Client, configuration: Callable[[], Awaitable[Configuration]]) -> None:
        self._client, self._api = client, ReadApi(client)
        self._read_configuration = configuration
        self._configuration: Configuration | None = None
        self._cluster: ClusterCopy | None = None
        self._forbidden: list[Resource] | None = None  # None until the cluster has been listed
        self._api_failed = False

    async def _from_api(self, ask: Callable[[ReadApi], Awaitable[T]]) -> T | None:
        """Returns None if the answer must be worked out here."""
        try:
            return None if self._api_failed else await ask(self._api)
        except UnavailableError as error:
            error.warn()
            self._api_failed = True
            return None

    async def configuration(self) -> Configuration:
        self._configuration = self._configuration or await self._read_configuration()
        return self._configuration

    async def _copy(self) -> ClusterCopy:
        self._cluster = self._cluster or await ClusterCopy.for_cluster(
            await self.configuration(), self._client
        )
        return self._cluster

    async def _list(self) -> list[Resource]:
        if self._forbidden is None:
            self._forbidden = await (await self._copy()).list_all(self._client)
        return self._forbidden

    async def _explainer(self, effort: Effort, only: Set[Key] | None = None) -> Explainer:
        return local_explainer(await self._copy(), await self._list(), time.time(), effort, only=only)

    # One piece of work

    async def about(self, target: str, namespace: str) -> Explanation:
        """`target` is KIND/NAME."""
        try:
            resource, name = parse_target(target, Configuration())
        except UserError:
            # The operator knows its own kinds, even for a caller who may not read its Configuration.
            kind, _, name = target.partition("/")
            if name and (
                answer := await self._from_api(lambda remote: remote.explanation(kind, namespace, name))
            ):
                return answer
            resource, name = parse_target(target, await self.configuration())
        subject = f"{resource.kind.lower()}/{name}"
        if (obj := await self._client.get(resource, namespace, name)) is None:
            return await self._from_last_event(subject, resource, Key(namespace, name))
        if is_sweep(obj):
            return await self._about_sweep(obj)
        resource, obj, note = await representative(self._client, resource, obj)
        answer = await self._explain(resource, obj)
        if answer.state in ("NotQueued", "Admitted") and resource not in (PODS, POD_GROUPS, WORKLOADS):
            answer = await self._through_pod_group(obj, answer)
        answer.subject = subject
        answer.notes += [note] * bool(note)
        return answer

    async def _about_sweep(self, job: Obj) -> Explanation:
        """Its pods are listed here, so that the counts are current and need no read API."""
        own = f"{sweeps.JOB_UID}={job['metadata']['uid']}"
        sweep = sweeps.Sweep(
            job, await list_all(self._client, PODS, key_of(job).namespace, labelSelector=own)
        )
        return sweep.explanation(await self._explain(PODS, sweep.pod) if sweep.pod else None)

    async def _through_pod_group(self, obj: Obj, own: Explanation) -> Explanation:
        """Pods that are in a PodGroup wait for its Workload, whether or not their job has one of its own."""
        named, (namespace, job) = pod_groups_named_in(obj.get("spec")), key_of(obj)
        if named and (ended := true_condition(obj, "Complete", "Failed")) and own.state == "NotQueued":
            own.state, own.reason, own.message = (
                "Finished",
                ended["type"],
                ended.get("message") or "it has ended",
            )
            return own
        # A framework's controller names the PodGroup that it makes after the job.
        for name in named or [job]:
            group = await if_allowed(self._client.get(POD_GROUPS, namespace, name))
            if group is None and named:
                own.state, own.reason = "Waiting", "Misconfigured"
                own.message = (
                    f"its pods wait for PodGroup {name}, which does not exist or which you may not read"
                )
            elif group and (named or obj["metadata"]["uid"] in owner_uids([group])):
                answer = await self._explain(POD_GROUPS, group)
                if answer.state != "NotQueued" and (own.state == "NotQueued" or answer.state != "Admitted"):
                    answer.notes.append(f"Its pods are in PodGroup {name}. This is about that group.")
                    own = answer
            if own.state not in ("NotQueued", "Admitted"):
                break
        return own

    async def _explain(self, resource: Resource, obj: Obj) -> Explanation:
        if resource is PROVISIONING_REQUESTS:
            return request_for_capacity(obj)
        return await self._ask_about(resource, obj) or await self._explain_here(resource, obj)

    async def _ask_about(self, resource: Resource, obj: Obj) -> Explanation | None:
        kind, version = f"{resource.plural}.{resource.group}", obj["metadata"]["resourceVersion"]
        return await self._from_api(lambda remote: remote.explanation(kind, *key_of(obj), version))

    async def _explain_here(self, resource: Resource, obj: Obj) -> Explanation:
        """The object and its Workload are stored, since a caller who may not list them may still get them."""
        cluster, key = await self._copy(), key_of(obj)
        if resource in cluster.store.resources:
            cluster.store.observe(resource, obj)
        if asks_to_be_elastic(obj):  # Only its slices tell which of them stands for it.
            own = f"{keys.JOB_UID}={labels_of(obj).get(keys.JOB_UID, obj['metadata']['uid'])}"
            for each in (
                await if_allowed(list_all(self._client, WORKLOADS, key.namespace, labelSelector=own)) or ()
            ):
                cluster.store.observe(WORKLOADS, each)
        if (
            name := workload_key(cluster.store, resource, key)
        ) is None and resource is not LEADER_WORKER_SETS:
            return not_queued(resource, key)
        if workload := await self._client.get(WORKLOADS, *name) if name else None:
            cluster.store.observe(WORKLOADS, workload)
        answer = stored.from_conditions(workload, time.time(), Explanation) if workload else None
        if answer is None or answer.state == "Waiting" or answer.eviction or resource is LEADER_WORKER_SETS:
            only = {name} if name and resource is not LEADER_WORKER_SETS else None
            return finish((await self._explainer(FOR_ONE, only)).explain(resource, key))
        if answer.state == "Admitted" and resource is not PODS and self._forbidden is None:
            for pod in await if_allowed(list_all(self._client, PODS, key.namespace)) or ():
                cluster.store.observe(PODS, pod)
        # Nothing else has been listed, so to the Explainer it is as if nothing else could be.
        return finish(local_explainer(cluster, [WORKLOADS], time.time()).explain(resource, key))

    async def _from_last_event(self, name: str, resource: Resource, key: Key) -> Explanation:
        """An evicted pod is deleted, and only its Event tells why."""
        selector = f"involvedObject.kind={resource.kind},reason=Stopped"
        listed = await if_allowed(list_all(self._client, EVENTS, key.namespace, fieldSelector=selector))
        events = [event for event in listed or () if event["involvedObject"].get("name") == key.name]
        if resource is not PODS or not events:
            raise UserError(f"{name} does not exist in namespace {key.namespace}")
        last = max(events, key=lambda event: ObjectRecord(event).version)
        message, reason = last["message"], "Preempted" if last.get("action") in _PREEMPTIONS else "Stopped"
        return Explanation(
            subject=name,
            namespace=key.namespace,
            state="Evicted",
            reason=reason,
            message=message,
            eviction=Eviction(
                reason=reason, message=message, preemptor=await self._preemptor(message, key.namespace)
            ),
            notes=["The pod has been deleted. This is from its last Event."],
        )

    async def _preemptor(self, message: str, namespace: str) -> str | None:
        recent = await self._from_api(lambda remote: remote.preemptions(namespace))
        if recent is None:
            return (await self._explainer(FOR_MANY)).preemptions.preemptor_in(message, namespace)
        return next((each.preemptor for each in recent if each.message in message), None)

    # Work that is not submitted yet

    async def about_file(self, path: Path, namespace: str) -> list[Explanation]:
        by_namespace: dict[str, list[Manifest]] = {}
        subjects = {}  # A manifest whose name is taken gets another, but is spoken of by the one that it was given.
        for resource, obj in read_manifests(path, namespace, await self.configuration()):
            manifest = await accepted(self._client, resource, obj)
            key, kind = key_of(manifest[1]), resource.kind.lower()
            by_namespace.setdefault(key.namespace, []).append(manifest)
            subjects[key.namespace, f"{kind}/{key.name}"] = (
                f"{kind}/{obj['metadata'].get('name') or key.name}"
            )
        answers = [answer for each in by_namespace.items() for answer in await self._dry_run(*each)]
        for answer in answers:
            answer.subject = subjects[answer.namespace, answer.subject]
            if answer.estimate == NO_RIGHTS:
                await self._without_rights(answer)
        return answers

    async def _dry_run(self, namespace: str, manifests: Sequence[Manifest]) -> list[Explanation]:
        pods = {f"{resource.kind}/{obj['metadata']['name']}": pod for resource, obj, pod in manifests if pod}
        request = api.DryRunRequest(objects=[obj for _, obj, _ in manifests], pods=pods)
        if answers := await self._from_api(lambda remote: remote.dry_run(namespace, request)):
            return answers
        explainer = await self._explainer(FOR_ONE)
        with as_user_error("the work"):
            return finish(explainer.dry_run(manifests))

    async def _without_rights(self, answer: Explanation) -> None:
        """Says the little that can be said of a manifest, which has no condition to fall back on."""
        answer.state, answer.reason = "Unknown", "Unknown"
        answer.message = "the API server would accept it; whether it fits cannot be seen with your rights"
        if name := answer.local_queue:
            queue = await self._client.get(LOCAL_QUEUES, answer.namespace, name)
            if queue is None:
                answer.state, answer.reason = "Waiting", "Misconfigured"
                answer.message = f"LocalQueue {name} does not exist in namespace {answer.namespace}"
            else:
                answer.pending = queue.get("status", {}).get("pendingWorkloads")

    # Many Workloads

    async def page(self, query: EstimateQuery) -> api.EstimateList | None:
        """Returns None without the read API."""
        return await self._from_api(lambda remote: remote.estimates(query))

    async def estimates(self, workloads: Sequence[Obj], namespace: str) -> dict[Key, Estimate]:
        """`namespace` is the one that they were listed in, if any. What is not pending is told from its object."""
        now = time.time()
        answers = {key_of(obj): stored.from_conditions(obj, now, Estimate) for obj in workloads}
        asked = {key for key, answer in answers.items() if answer.state in ("Waiting", "Admitted")}
        names = tuple(sorted({key.name for key in asked})) if len(asked) <= _MOST_NAMED else ()
        query = EstimateQuery(namespace=namespace, name=names, status=("Pending", "Deactivated", "Admitted"))
        found = await self.page(query) if asked else None
        if found is None and (waiting := {key for key in asked if answers[key].state == "Waiting"}):
            found = finish((await self._with_workloads(workloads, FOR_MANY, waiting)).estimates(query))
        for each in found.items if found else ():
            key = Key(each.namespace, each.workload or "")
            if key in asked and each.status == answers[key].status:
                answers[key] = each
        return answers

    async def explanations(self, workloads: Sequence[Obj]) -> dict[Key, Explanation]:
        now, answers = time.time(), {}
        for obj in workloads:
            found = await self._ask_about(WORKLOADS, obj)
            answers[key_of(obj)] = found or stored.from_conditions(obj, now, Explanation)
        if self._api_failed and (
            waiting := {key for key, answer in answers.items() if answer.state == "Waiting"}
        ):
            explainer = await self._with_workloads(workloads, FOR_ONE, waiting)
            present = (key for key in waiting if self._cluster and self._cluster.store.get(WORKLOADS, key))
            answers |= {key: finish(explainer.explain(WORKLOADS, key)) for key in present}
        return answers

    async def _with_workloads(self, workloads: Sequence[Obj], effort: Effort, only: Set[Key]) -> Explainer:
        await self._list()
        for obj in workloads:
            (await self._copy()).store.observe(WORKLOADS, obj)
        return await self._explainer(effort, only)

    # Queues and nodes

    async def nodes(self, namespace: str, names: Sequence[str]) -> api.NodeUsageList:
        if found := await self._from_api(lambda remote: remote.nodes(namespace, names)):
            return found
        if {NODES, PODS}.intersection(await self._list()):
            raise UserError(
                "you may not list nodes and pods in the whole cluster, and there is no read API for you"
            )
        found = finish((await self._explainer(FOR_MANY)).nodes())
        return found.model_copy(
            update={"items": [node for node in found.items if not names or node.name in names]}
        )

    async def defragmentations(self, namespace: str) -> api.DefragmentationList:
        if found := await self._from_api(lambda remote: remote.defragmentations(namespace)):
            return found
        if forbidden := hiding_work(await self._list()):
            raise UserError(f"{describe_forbidden(forbidden)}, and there is no read API for you")
        return finish((await self._explainer(FOR_ONE)).defragmentations())


def request_for_capacity(obj: Obj) -> Explanation:
    answer = not_queued(PROVISIONING_REQUESTS, key_of(obj))
    final = true_condition(obj, "Failed", "BookingExpired")
    last = final or find_condition(obj, "Provisioned") or find_condition(obj, "Accepted")
    answer.state = "Finished" if final else "Admitted" if true_condition(obj, "Provisioned") else "Waiting"
    answer.reason = last.get("reason", "PendingEvaluation")
    answer.message = last.get("message", "it has no answer yet")
    return answer
