"""From what a user names to the object, and on to its Workload."""

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.frameworks import LEADER_WORKER_SETS, SUSPENDABLE
from sluice.api.resources import Resource
from sluice.controller.mirror import Mirror
from sluice.engine.constraints import selects
from sluice.engine.model import Key
from sluice.errors import UserError
from sluice.facts.records import Pod, controller_of, is_gated, key_of, labels_of
from sluice.facts.selectors import label_selector
from sluice.integrations.frameworks.leader_worker_set import Groups
from sluice.kube.client import Client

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
} | {framework.resource: framework.kind.lower() for framework in SUSPENDABLE.values()}


def parse_target(text: str) -> tuple[Resource, str]:
    """KIND/NAME as kubectl takes and prints it."""
    kind, _, name = text.partition("/")
    kind = kind.lower().partition(".")[0]
    if not name or "/" in name or name in (".", ".."):
        raise UserError(f"name the work as KIND/NAME, such as job/train, not {text!r}")
    for resource, short in _SHORT_NAMES.items():
        if kind in (resource.kind.lower(), resource.plural, short):
            return resource, name
    known = ", ".join(resource.kind.lower() for resource in _SHORT_NAMES)
    raise UserError(f"cannot explain the kind {kind!r}: name its Workload, or use one of {known}")


async def representative(client: Client, resource: Resource, obj: Obj) -> tuple[Resource, Obj, str]:
    """The object that has the Workload, with a note if that is one pod of many."""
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
    note = f"Its pods queue one by one, and {waiting} of {len(pods)} wait. This is pod/{pod['metadata']['name']}."
    return kinds.PODS, pod, note


def _belongs(pod: Obj, resource: Resource, owner: Obj) -> bool:
    if resource is kinds.DEPLOYMENTS:
        return selects(label_selector(owner["spec"]["selector"]), labels_of(pod))
    return any(
        task.get("name") == pod["metadata"]["name"] for task in owner.get("status", {}).get("tasks", ())
    )


def _holds_quota(mirror: Mirror, key: Key) -> bool:
    record = mirror.get(kinds.WORKLOADS, key)
    return bool(record and record.load().get("status", {}).get("admission"))


def workload_key(mirror: Mirror, resource: Resource, obj: Obj) -> Key | None:
    """The mirror must have seen the object. None if it is not queued."""
    key = key_of(obj)
    if resource is kinds.WORKLOADS:
        return key
    record = mirror.get(resource, key) if resource in mirror.resources else None
    if isinstance(record, Groups):  # the first that waits, if any does
        groups = (Key(key.namespace, name) for name in record.claims)
        return min(groups, key=lambda group: _holds_quota(mirror, group), default=None)
    name = record and record.workload
    if isinstance(record, Pod) and record.gang and (record.gated or not name):
        name = name if record.managed and name else record.gang
    return Key(key.namespace, name) if name else None
