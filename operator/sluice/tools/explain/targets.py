"""Finds the object that has a Workload, for an object that has none of its own."""

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.kube.client import Client
from sluice.scheduler.selectors import selects
from sluice.translate.records import controller_of, is_gated, labels_of
from sluice.translate.selectors import label_selector


async def representative(client: Client, resource: Resource, obj: Obj) -> tuple[Resource, Obj, str]:
    """Returns the object that has the Workload, with a note if that is one pod of many."""
    namespace, owner = obj["metadata"]["namespace"], controller_of(obj)
    if resource is kinds.PROVISIONING_REQUESTS and owner and owner["kind"] == kinds.WORKLOADS.kind:
        workload = await client.get(kinds.WORKLOADS, namespace, owner["name"])
        return (kinds.WORKLOADS, workload, "") if workload else (resource, obj, "")
    if resource not in (kinds.DEPLOYMENTS, kinds.BATCH_APPLICATIONS):
        return resource, obj, ""
    labels = (obj["spec"].get("selector") or {}).get("matchLabels") or {}
    listed = client.list(kinds.PODS, namespace, labelSelector=",".join(map("=".join, labels.items())))
    pods = [pod async for pod in listed if _belongs(pod, resource, obj)]
    if not pods:
        return resource, obj, ""
    pod = min(pods, key=lambda p: (not is_gated(p["spec"]), p["metadata"]["creationTimestamp"]))
    waiting = sum(is_gated(each["spec"]) for each in pods)
    note = f"Pods that wait: {waiting} of {len(pods)}. This is about pod/{pod['metadata']['name']}."
    return kinds.PODS, pod, note


def _belongs(pod: Obj, resource: Resource, owner: Obj) -> bool:
    if resource is kinds.DEPLOYMENTS:
        return selects(label_selector(owner["spec"]["selector"]), labels_of(pod))
    tasks = owner.get("status", {}).get("tasks", ())
    return any(task.get("name") == pod["metadata"]["name"] for task in tasks)
