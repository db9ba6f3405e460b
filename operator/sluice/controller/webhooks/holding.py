"""Holds new work back: the gate on a pod, `suspend` on a Job, the marks on a template."""

import re
import uuid

from sluice.api import keys
from sluice.api.application import SCHEDULER, TASK
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.limits import check_pod_count
from sluice.api.resources import (
    JOBS,
    LOCAL_QUEUES,
    NODES,
    POD_GROUPS,
    PODS,
    WORKLOAD_PRIORITY_CLASSES,
    Resource,
)
from sluice.api.schema import SUBDOMAIN
from sluice.controller.mirror import Mirror
from sluice.controller.webhooks import submitters
from sluice.engine.model import Key
from sluice.facts.records import annotations_of, controller_of, is_gated, labels_of
from sluice.facts.yunikorn import marks
from sluice.integrations import batch_job, gates, group, kinds, serving, task
from sluice.integrations.compose import execution_limit
from sluice.kube.client import Client
from sluice.kube.reviews import Reviews, action


class Holding:
    def __init__(self, configuration: Configuration, mirror: Mirror, client: Client) -> None:
        self._configuration, self._mirror, self._client = configuration, mirror, client
        self._enabled, self._reviews = kinds.enabled(configuration), Reviews(client)

    async def hold(self, resource: Resource, namespace: str, obj: Obj, old: Obj | None, sender: Obj) -> None:
        """Changes `obj`. `sender` is a UserInfo. Raises ValueError with what is wrong with it."""
        if resource is PODS:
            await self._hold_pod(namespace, obj, sender)
        elif not await self._queued(namespace, obj, old):
            return
        elif resource is JOBS:
            batch_job.suspend(obj)
        elif old is None or keys.QUEUE in labels_of(obj):
            check_pod_count(f"the {resource.kind}", obj["spec"].get("replicas", 1))
            serving.mark_template(obj)

    async def hold_task(self, request: Obj) -> None:
        """Changes the request's object, which is a pod for YuniKorn or makes such pods. Raises ValueError."""
        settings, namespace, obj = (
            self._configuration.sluice.applications,
            request["namespace"],
            request["object"],
        )
        if request["kind"]["kind"] != PODS.kind:
            submitters.sign_template(request, settings.trusted_users)
            return
        if obj["spec"].get("schedulerName") == SCHEDULER:
            obj["spec"]["schedulerName"] = marks.DEFAULT_SCHEDULER
        labels_of(obj).pop(TASK, None)
        if await self._charged_otherwise(namespace, obj, request["userInfo"]):
            return
        submitters.sign_pod(request, settings.trusted_users)
        task.gate(obj, marks.application_id(obj, namespace, str(uuid.uuid4()) if settings.unique_ids else ""))

    async def _charged_otherwise(self, namespace: str, pod: Obj, sender: Obj) -> bool:
        labels, annotations = labels_of(pod), annotations_of(pod)
        return bool(
            (labels.get(keys.POD_GROUP) and POD_GROUPS in self._mirror.resources)
            or (keys.QUEUE in labels and (PODS in self._enabled or keys.SUSPENDING_PARENT in annotations))
            or (keys.STATIC_POD in annotations and await self._mirrored(pod, sender))
            or await self._payer(namespace, pod, sender)
        )

    async def _payer(self, namespace: str, pod: Obj, sender: Obj) -> str | None:
        """The Workload of its Job. Anyone can write an owner reference, so it counts only from whoever runs Jobs."""
        payer = await self._owner_workload(namespace, pod)
        return (
            payer
            if payer and await self._reviews.allows(sender, action("update", JOBS, "status", namespace))
            else None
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
        in_gang = bool(labels.get(keys.POD_GROUP)) and POD_GROUPS in self._mirror.resources
        held = is_gated(pod["spec"]) and labels.get(keys.MANAGED) == "true"
        if keys.STATIC_POD in annotations and await self._mirrored(pod, sender):
            return
        if held and TASK in labels and self._configuration.sluice.applications.enabled:
            return  # `hold_task` came first, and leaves the label on nothing else
        if payer := await self._payer(namespace, pod, sender):
            # A Job that was placed whole pins its own pods.
            if in_gang and (held or not is_gated(pod["spec"])):
                gates.gate(pod)
                pod["metadata"]["annotations"][keys.CHARGED_TO] = payer
            return
        wanted = (
            in_gang
            or PODS in self._enabled
            or keys.SUSPENDING_PARENT in annotations
            or keys.MANAGED in labels
        )
        if wanted and (await self._queued(namespace, pod, None) or in_gang):
            gates.gate(pod)
            group.prepare(pod)

    async def _mirrored(self, pod: Obj, sender: Obj) -> bool:
        """Whether it stands for a static pod, which its kubelet runs whatever the cluster says."""
        owner, node = controller_of(pod), pod["spec"].get("nodeName")
        if not node or (owner and owner["kind"] != NODES.kind):
            return False
        return await self._reviews.allows(sender, action("patch", NODES, "status", name=node))

    async def _owner_workload(self, namespace: str, pod: Obj) -> str | None:
        owner = controller_of(pod)
        if (
            not owner
            or JOBS not in self._enabled
            or (owner["apiVersion"], owner["kind"]) != (JOBS.api_version, JOBS.kind)
        ):
            return None
        record = self._mirror.get(JOBS, Key(namespace, owner["name"]))
        if record and record.uid == owner["uid"] and record.workload:
            return record.workload
        job = await self._client.get(JOBS, namespace, owner["name"])
        if job is None or job["metadata"]["uid"] != owner["uid"]:
            return None
        return kinds.owner_record(JOBS, job, self._configuration).workload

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
        if self._mirror.has_listed(resource):
            return self._mirror.get(resource, key) is not None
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
