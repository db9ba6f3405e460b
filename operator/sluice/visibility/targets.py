"""Finds the kind that a user names, and an object's Workload."""

from sluice.api import resources as kinds
from sluice.api.config import Configuration
from sluice.api.resources import Resource, is_path_segment
from sluice.errors import UserError
from sluice.jobs import registry
from sluice.jobs.kinds.leader_worker_set import LEADER_WORKER_SETS, LeaderWorkerSetRecord
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import PodRecord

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


def _holds_quota(store: Store, key: Key) -> bool:
    record = store.get(kinds.WORKLOADS, key)
    return bool(record and record.load().get("status", {}).get("admission"))


def workload_key(store: Store, resource: Resource, key: Key) -> Key | None:
    """Returns None if the object is not queued. The store must have seen it."""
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


def dry_run_kinds(configuration: Configuration) -> list[Resource]:
    """Returns the kinds that a dry run takes."""
    usual = (
        kinds.PODS,
        kinds.JOBS,
        kinds.DEPLOYMENTS,
        kinds.STATEFUL_SETS,
        kinds.POD_GROUPS,
        kinds.WORKLOADS,
    )
    return list(dict.fromkeys((*usual, *registry.enabled(configuration))))
