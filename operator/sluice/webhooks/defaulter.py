"""Holds new work back: the gate on a pod, `suspend` on a Job, the marks on a template."""

import re
import uuid

from sluice.api import keys
from sluice.api.application import SCHEDULER, TASK
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import LEADER_WORKER_SETS
from sluice.api.limits import check_pod_count
from sluice.api.resources import (
    JOBS,
    LOCAL_QUEUES,
    NODES,
    POD_GROUPS,
    PODS,
    STATEFUL_SETS,
    WORKLOAD_PRIORITY_CLASSES,
    Resource,
)
from sluice.api.schema import SUBDOMAIN
from sluice.jobs import batch_job, gates, pod_group, registry, serving, yunikorn
from sluice.jobs.frameworks import leader_worker_set, suspendable
from sluice.jobs.new_workload import execution_limit
from sluice.kube.client import Client
from sluice.kube.reviews import Reviews, action
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import annotations_of, controller_of, is_gated, labels_of
from sluice.translate.yunikorn import pod_metadata
from sluice.webhooks import user_info
from sluice.webhooks.ancestors import Ancestors


class Defaulter:
    def __init__(self, configuration: Configuration, store: Store, client: Client) -> None:
        self._configuration, self._store, self._client = configuration, store, client
        self._enabled, self._reviews = registry.enabled(configuration), Reviews(client)
        self._kinds = {(resource.group, resource.kind): resource for resource in (PODS, *self._enabled)}
        self._frameworks = {framework.resource: framework for framework in configuration.suspendable}
        self._lineage = Ancestors(configuration, store, client, self._reviews)

    async def hold(self, request: Obj) -> None:
        """Changes the request's object. Raises ValueError with what is wrong with it."""
        namespace, obj, old = request["namespace"], request["object"], request.get("oldObject")
        resource = self._kinds[request["kind"]["group"], request["kind"]["kind"]]
        if resource is PODS:
            await self._hold_pod(namespace, obj, request["userInfo"])
        elif await self._paid_for(resource, request) or not await self._queued(namespace, obj, old):
            return
        elif resource is JOBS or resource in self._frameworks:
            self._suspend(resource, obj)
        elif old is None or keys.QUEUE in labels_of(obj):
            queued = old if old and keys.QUEUE in labels_of(old) else None
            if resource is LEADER_WORKER_SETS:
                leader_worker_set.mark_templates(obj, queued)
            else:
                check_pod_count(f"the {resource.kind}", obj["spec"].get("replicas", 1))
                serving.mark_template(obj, queued)

    async def claim(self, request: Obj) -> None:
        """Only tells a framework's children from what claims to be one. Raises ValueError."""
        namespace, obj, sender = request["namespace"], request["object"], request["userInfo"]
        if request["kind"]["kind"] == PODS.kind:
            await self._lineage.claim_pod(namespace, obj, await self._lineage.payer(namespace, obj, sender))
        else:
            await self._lineage.claim(namespace, obj, request.get("oldObject"), sender)

    async def check_scale(self, request: Obj) -> None:
        """Raises ValueError."""
        scaled = request["resource"]["group"], request["resource"]["resource"]
        for resource in (r for r in self._frameworks if (r.group, r.plural) == scaled):
            await self._lineage.check_scale(
                resource, request["object"], request["oldObject"], request["userInfo"]
            )

    async def _paid_for(self, resource: Resource, request: Obj) -> bool:
        obj, framework = request["object"], self._frameworks.get(resource)
        if resource is STATEFUL_SETS and leader_worker_set.is_member(template := obj["spec"]["template"]):
            # Its pods are gated by their own labels.
            return keys.QUEUE in labels_of(template) or self._configuration.manage_jobs_without_queue_name
        if framework and suspendable.layout_of(framework).exempt(obj):
            return True
        return await self._lineage.claim(
            request["namespace"], obj, request.get("oldObject"), request["userInfo"]
        )

    def _suspend(self, resource: Resource, obj: Obj) -> None:
        if resource is JOBS:
            batch_job.suspend(obj)
        else:
            suspendable.suspend(self._frameworks[resource], obj)
        # By this label the policies guard it, and it is known not to be its owner's to pay for.
        if keys.QUEUE not in labels_of(obj) or registry.of_framework(obj, self._configuration):
            obj["metadata"]["labels"] = labels_of(obj) | {keys.MANAGED: "true"}

    async def hold_task(self, request: Obj) -> None:
        """Changes the request's object, which is a pod for YuniKorn or makes such pods. Raises ValueError."""
        settings, namespace, obj = (
            self._configuration.sluice.applications,
            request["namespace"],
            request["object"],
        )
        if request["kind"]["kind"] != PODS.kind:
            user_info.sign_template(request, settings.trusted_users)
            return
        if obj["spec"].get("schedulerName") == SCHEDULER:
            obj["spec"]["schedulerName"] = pod_metadata.DEFAULT_SCHEDULER
        labels_of(obj).pop(TASK, None)
        if await self._charged_otherwise(namespace, obj, request["userInfo"]):
            return
        user_info.sign_pod(request, settings.trusted_users)
        yunikorn.gate(
            obj, pod_metadata.application_id(obj, namespace, str(uuid.uuid4()) if settings.unique_ids else "")
        )

    async def _charged_otherwise(self, namespace: str, pod: Obj, sender: Obj) -> bool:
        labels, annotations = labels_of(pod), annotations_of(pod)
        return bool(
            (labels.get(keys.POD_GROUP) and POD_GROUPS in self._store.resources)
            or (keys.QUEUE in labels and (PODS in self._enabled or keys.SUSPENDING_PARENT in annotations))
            or (keys.STATIC_POD in annotations and await self._mirrored(pod, sender))
            or (payer := await self._lineage.payer(namespace, pod, sender))
            or await self._lineage.claim_pod(namespace, pod, payer)
        )

    async def _queued(self, namespace: str, obj: Obj, old: Obj | None) -> bool:
        """Gives it the default labels, if it is."""
        labels = labels_of(obj)
        if old is None:
            labels = await self._defaults(namespace, labels) | labels
        if keys.QUEUE not in labels and not self._configuration.manage_jobs_without_queue_name:
            return False
        obj["metadata"]["labels"] = labels
        if old is None or labels_of(old) != labels:
            _check_labels(obj)
        return True

    async def _hold_pod(self, namespace: str, pod: Obj, sender: Obj) -> None:
        labels, annotations = labels_of(pod), annotations_of(pod)
        in_gang = bool(labels.get(keys.POD_GROUP)) and POD_GROUPS in self._store.resources
        held = is_gated(pod["spec"]) and labels.get(keys.MANAGED) == "true"
        if keys.STATIC_POD in annotations and await self._mirrored(pod, sender):
            return
        if held and TASK in labels and self._configuration.sluice.applications.enabled:
            return  # `hold_task` came first, and leaves the label on nothing else
        payer = await self._lineage.payer(namespace, pod, sender)
        if await self._lineage.claim_pod(namespace, pod, payer) or payer:
            # A Job that was placed whole pins its own pods.
            if payer and in_gang and (held or not is_gated(pod["spec"])):
                gates.gate(pod)
                pod["metadata"]["annotations"][keys.CHARGED_TO] = payer.workload
            return
        await self._inherit_queue(namespace, pod)
        wanted = (
            in_gang
            or PODS in self._enabled
            or keys.SUSPENDING_PARENT in annotations
            or keys.MANAGED in labels
        )
        if wanted and (await self._queued(namespace, pod, None) or in_gang):
            gates.gate(pod)
            await self._join_leader(namespace, pod)
            pod_group.prepare(pod)

    async def _inherit_queue(self, namespace: str, pod: Obj) -> None:
        """For the pod of a StatefulSet that Kueue marked, whose template names no queue."""
        owner, parent = controller_of(pod), annotations_of(pod).get(keys.SUSPENDING_PARENT)
        if (
            keys.QUEUE in labels_of(pod)
            or parent != serving.STATEFUL_SET
            or not (owner and owner.get("name"))
        ):
            return
        found = await self._lineage.find(STATEFUL_SETS, namespace, owner["name"])
        if found and (queue := labels_of(found).get(keys.QUEUE)):
            pod["metadata"]["labels"] = labels_of(pod) | {keys.QUEUE: queue}

    async def _join_leader(self, namespace: str, pod: Obj) -> None:
        name = labels_of(pod).get(leader_worker_set.SET_NAME)
        member = LEADER_WORKER_SETS in self._enabled and leader_worker_set.is_member(pod)
        if member and name and (owner := await self._lineage.find(LEADER_WORKER_SETS, namespace, name)):
            leader_worker_set.join(pod, owner)

    async def _mirrored(self, pod: Obj, sender: Obj) -> bool:
        """Whether it stands for a static pod, which its kubelet runs whatever the cluster says."""
        owner, node = controller_of(pod), pod["spec"].get("nodeName")
        if not node or (owner and owner["kind"] != NODES.kind):
            return False
        return await self._reviews.allows(sender, action("patch", NODES, "status", name=node))

    async def _defaults(self, namespace: str, labels: dict[str, str]) -> dict[str, str]:
        defaults = {}
        if keys.QUEUE not in labels and await self._exists(LOCAL_QUEUES, Key(namespace, keys.DEFAULT)):
            defaults[keys.QUEUE] = keys.DEFAULT
        if keys.PRIORITY_CLASS not in labels and await self._exists(
            WORKLOAD_PRIORITY_CLASSES, Key("", keys.DEFAULT)
        ):
            defaults[keys.PRIORITY_CLASS] = keys.DEFAULT
        return defaults

    async def _exists(self, resource: Resource, key: Key) -> bool:
        if self._store.has_listed(resource):
            return self._store.get(resource, key) is not None
        return await self._client.get(resource, *key) is not None


def _check_labels(obj: Obj) -> None:
    labels = labels_of(obj)
    for key in (keys.QUEUE, keys.PRIORITY_CLASS, keys.PREBUILT_WORKLOAD):
        if key in labels and not re.fullmatch(SUBDOMAIN, labels[key]):
            raise ValueError(
                f"the label {key} names an object, so {labels[key]!r} must be lower case letters, digits, - or ."
            )
    if keys.MAX_EXECUTION_TIME in labels and execution_limit(obj) is None:
        given = labels[keys.MAX_EXECUTION_TIME]
        raise ValueError(
            f"the label {keys.MAX_EXECUTION_TIME} must be a whole number of seconds from 1, not {given!r}"
        )
