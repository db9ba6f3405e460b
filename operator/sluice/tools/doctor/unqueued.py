"""Finds labelled work that runs outside its queue, since it was created while no webhook was registered."""

from collections.abc import Iterator, Sequence

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.application import SCHEDULER
from sluice.api.base import Obj
from sluice.api.provisioning import PLACEHOLDER_FOR
from sluice.jobs.registry import INTEGRATIONS
from sluice.kube.client import Client, list_all
from sluice.scheduler.selectors import selects
from sluice.tools.doctor.findings import Finding, about, read_pod
from sluice.tools.installation import LIVE_PODS
from sluice.tools.objects.metadata import owner_uids
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.selectors import label_selector
from sluice.translate.yunikorn import pod_metadata

# The pods of these kinds join a queue only through the labels that the webhook puts on their templates.
_SERVING = [each.resource for each in INTEGRATIONS if each.marks_templates]


async def find(client: Client, webhooks: Sequence[Obj]) -> list[Finding]:
    """Learns from the mutating `webhooks` which namespaces and kinds the running operator manages.

    Jobs and other suspendable work are left out, since the operator queues those whenever it finds them.
    """
    by_name = {webhook["name"].partition(".")[0]: webhook for webhook in webhooks}
    if not (queued := by_name.get("queued")):
        return []
    selector = label_selector(queued.get("namespaceSelector", {}))
    namespaces = await list_all(client, kinds.NAMESPACES)
    managed = {each["metadata"]["name"] for each in namespaces if selects(selector, labels_of(each))}
    plurals = {plural for rule in queued["rules"] for plural in rule["resources"]}
    owners = [
        owner
        for resource in _SERVING
        if resource.plural in plurals and await client.serves(resource)
        for owner in await list_all(client, resource, labelSelector=keys.QUEUE)
        if owner["metadata"]["namespace"] in managed
    ]
    pods = [
        pod
        async for pod in client.list(kinds.PODS, fieldSelector=LIVE_PODS, labelSelector=f"!{keys.MANAGED}")
        if pod["metadata"]["namespace"] in managed
        and asks_to_be_held(pod, queues="pods" in plurals, gangs="gangs" in by_name, tasks="tasks" in by_name)
    ]
    # Workloads are listed after the pods, so that one that was created for such a pod is not missed.
    workloads = await list_all(client, kinds.WORKLOADS) if pods else []
    return [*of_pods(pods, workloads), *of_serving(owners)]


def asks_to_be_held(pod: Obj, *, queues: bool, gangs: bool, tasks: bool) -> bool:
    """Returns whether the pod names a queue, a PodGroup or a YuniKorn application, for a feature that is on."""
    labels, scheduler = labels_of(pod), pod["spec"].get("schedulerName", pod_metadata.DEFAULT_SCHEDULER)
    opted_in = any(key in (pod["metadata"].get(part) or {}) for part, key in pod_metadata.OPT_IN_KEYS)
    is_task = tasks and scheduler in (pod_metadata.DEFAULT_SCHEDULER, SCHEDULER) and opted_in
    return (queues and keys.QUEUE in labels) or (gangs and keys.POD_GROUP in labels) or is_task


def of_pods(pods: Sequence[Obj], workloads: Sequence[Obj]) -> Iterator[Finding]:
    """Reports those of the live, labelled `pods` that no Workload is charged for."""
    queued_owners = owner_uids(workloads)

    def charged(pod: Obj) -> bool:
        return bool(
            read_pod(pod).workload
            or {keys.CHILD, PLACEHOLDER_FOR} & labels_of(pod).keys()
            or (controller_of(pod) or {}).get("uid") in queued_owners
        )

    def removable(pod: Obj) -> bool:
        return "deletionTimestamp" not in pod["metadata"] and keys.STATIC_POD not in annotations_of(pod)

    found = [pod for pod in pods if removable(pod) and not charged(pod)]
    fix = "create them again, or charge those that run to a queue with `sluice import`"
    yield from about(found, "warning", "pods that are labelled for Sluice, but use no quota", fix)


def of_serving(owners: Sequence[Obj]) -> Iterator[Finding]:
    """Reports those `owners` that name a queue but whose pod templates do not."""

    def unmarked(owner: Obj) -> bool:
        spec = owner["spec"]
        template = spec.get("template") or spec.get("leaderWorkerTemplate", {}).get("workerTemplate", {})
        marked = keys.QUEUE in labels_of(template) or keys.SUSPENDING_PARENT in annotations_of(template)
        return not marked and keys.CHILD not in labels_of(owner)

    for kind in dict.fromkeys(owner["kind"] for owner in owners):
        found = [owner for owner in owners if owner["kind"] == kind and unmarked(owner)]
        problem = f"{kind}s that name a queue, but whose pods do not join it"
        yield from about(found, "warning", problem, "create them again")
