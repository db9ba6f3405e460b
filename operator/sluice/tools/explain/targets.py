"""Finds the object that a user names, and that object's Workload."""

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import Resource, is_path_segment
from sluice.errors import UserError
from sluice.jobs import registry
from sluice.jobs.kinds.leader_worker_set import LEADER_WORKER_SETS, LeaderWorkerSetRecord
from sluice.kube.client import Client
from sluice.kube.store import Store
from sluice.scheduler.selectors import selects
from sluice.scheduler.types import Key
from sluice.translate.records import PodRecord, controller_of, is_gated, key_of, labels_of
from sluice.translate.selectors import label_selector

_SHORT_NAMES = {
    kinds.PODS: "po",
    kinds.JOBS: "job",
    kinds.DEPLOYMENTS: "deploy",
    kinds.STATEFUL_SETS: "sts",
    kinds.POD_GROUPS: "pg",
    kinds.WORKLOADS: "wl",
    kinds.PROVISIONING_REQUESTS: "provreq",
    kinds.BATCH_APPLICATIONS: "app",
    LEADER_WORKER_SETS: "lws",
}


def parse_target(text: str, configuration: Configuration) -> tuple[Resource, str]:
    """Parses KIND[.GROUP]/NAME, as kubectl takes and prints it."""
    kind, _, name = text.partition("/")
    kind, _, group = kind.lower().partition(".")
    if not is_path_segment(name):
        raise UserError(f"name the work as KIND/NAME, such as job/train, not {text!r}")
    frameworks = [i for i in (*registry.frameworks(configuration), *registry.INTEGRATIONS) if i.is_framework]
    known = dict.fromkeys((*_SHORT_NAMES, *(framework.resource for framework in frameworks)))
    for resource in known:
        named = kind in (resource.kind.lower(), resource.plural, _SHORT_NAMES.get(resource))
        # Several groups have a kind called Job.
        if named and resource.group.startswith(group.removeprefix(f"{resource.version}.")):
            return resource, name
    choices = ", ".join(resource.kind.lower() for resource in known)
    raise UserError(
        f"cannot explain the kind {text.partition('/')[0]!r}: use one of {choices}; "
        "for a kind of your own, give the operator's --config"
    )


async def representative(client: Client, resource: Resource, obj: Obj) -> tuple[Resource, Obj, str]:
    """Returns the object that has the Workload, with a note if that is one pod of many."""
    namespace, owner = obj["metadata"]["namespace"], controller_of(obj)
    if resource is kinds.PROVISIONING_REQUESTS and owner and owner["kind"] == kinds.WORKLOADS.kind:
        workload = await client.get(kinds.WORKLOADS, namespace, owner["name"])
        return (kinds.WORKLOADS, workload, "") if workload else (resource, obj, "")
    if resource not in (kinds.DEPLOYMENTS, kinds.BATCH_APPLICATIONS):
        return resource, obj, ""
    pods = [pod async for pod in client.list(kinds.PODS, namespace) if _belongs(pod, resource, obj)]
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


def _holds_quota(store: Store, key: Key) -> bool:
    record = store.get(kinds.WORKLOADS, key)
    return bool(record and record.load().get("status", {}).get("admission"))


def workload_key(store: Store, resource: Resource, obj: Obj) -> Key | None:
    """Returns None if the object is not queued. The store must have seen it."""
    key = key_of(obj)
    if resource is kinds.WORKLOADS:
        return key
    record = store.get(resource, key) if resource in store.resources else None
    # Of its groups, the first that waits is chosen, if any does.
    if isinstance(record, LeaderWorkerSetRecord):
        groups = (Key(key.namespace, name) for name in record.workload_names)
        return min(groups, key=lambda group: _holds_quota(store, group), default=None)
    name = record and record.workload
    if isinstance(record, PodRecord) and record.gang and (record.gated or not name):
        name = name if record.managed and name else record.gang
    return Key(key.namespace, name) if name else None
