"""Finds out whether an object was made for queued work, which has paid for it.

Anyone can write an owner reference, so one counts only if the request comes from that owner's controller, which is
known by its permissions. An object in between, such as a JobSet's Job, keeps the proof in the child label, which
only this webhook gives.
"""

from dataclasses import dataclass

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.equality import semantically_equal
from sluice.api.frameworks import value_at
from sluice.api.resources import DEPLOYMENTS, JOBS, WORKLOADS, Resource
from sluice.jobs import child_jobs, registry
from sluice.jobs.injection import add_gate, marked_workload
from sluice.jobs.integration import Integration
from sluice.kube.client import Client
from sluice.kube.reviews import Reviews, action
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import ObjectRecord, annotations_of, controller_of, is_gated, key_of, labels_of

_MAX_DEPTH = 16  # Owner references can form a circle.


@dataclass(frozen=True, slots=True)
class QueuedAncestor:
    resource: Resource
    workload: str


class Ancestors:
    """Every method may raise ApiError. `user` is the UserInfo of the request."""

    def __init__(self, configuration: Configuration, store: Store, client: Client, reviews: Reviews) -> None:
        self._configuration, self._store, self._client = configuration, store, client
        self._reviews = reviews
        self._framework_kinds = registry.framework_kinds(configuration)
        self._external = registry.external_kinds(configuration)
        self._owners = {
            (r.api_version, r.kind): r for r in (*registry.INTERMEDIATE_KINDS, *self._framework_kinds)
        }
        self._suspendable = {
            each.resource for each in registry.integrations(configuration) if each.suspend_path
        }

    def has_framework_owner(self, obj: Obj) -> bool:
        return registry.is_controlled_by(obj, self._framework_kinds)

    async def payer(self, namespace: str, obj: Obj, user: Obj) -> QueuedAncestor | None:
        """Returns the queued ancestor that pays for the object, if its owner's controller sent it."""
        found = await self._queued_ancestor(namespace, obj)
        return found if found and await self._is_owners_controller(namespace, obj, user) else None

    async def label_pod(self, namespace: str, pod: Obj, payer: QueuedAncestor | None) -> bool:
        """Labels a new pod that runs on the quota of a framework's object, and returns whether it does.

        A pod that only carries the marks of an admission, such as an executor that a Spark driver creates, is gated
        until its pod set has room for it. So it does not matter who wrote the marks.
        """
        labels = labels_of(pod)
        labels.pop(keys.CHILD, None)
        if payer and payer.resource is not JOBS:
            proof = "true"
        elif not payer and await self._names_framework_workload(namespace, pod):
            proof = keys.UNVERIFIED
            add_gate(pod["spec"], keys.TOPOLOGY_GATE)
        else:
            return False
        if keys.CHARGED_TO not in annotations_of(pod) or not (payer and is_gated(pod["spec"])):
            # The pod keeps this label only if its gang gated it in an earlier call.
            labels.pop(keys.MANAGED, None)
        pod["metadata"]["labels"] = labels | {keys.CHILD: proof}
        annotations_of(pod).pop(keys.SUBMITTER, None)  # Nothing checks it in a framework's templates.
        return True

    async def label_child(self, namespace: str, obj: Obj, old: Obj | None, user: Obj) -> bool:
        """Like `label_pod`, for other kinds. Raises ValueError for an edit that only the owner may make."""
        labels, before = labels_of(obj), labels_of(old or {})
        labels.pop(keys.CHILD, None)
        if old and keys.CHILD in before:
            same_owner = controller_of(obj) == controller_of(old)
            changed = not (same_owner and semantically_equal(obj.get("spec"), old.get("spec")))
            resized = changed and same_owner and _only_resizes(obj, old)
            allowed = not changed or resized or await self._is_owners_controller(namespace, old, user)
            if not (allowed or await self._may_admit(namespace, user)):
                raise ValueError(f"this {obj['kind']} runs on its owner's quota: change the owner instead")
        else:
            payer = None if keys.MANAGED in before else await self.payer(namespace, obj, user)
            if payer is None or payer.resource is JOBS:
                _default_job(obj, old, paid=False)
                return False
        # Some controllers copy their object's labels, which would put the child under a queued object's guards.
        kept = {key: value for key, value in labels.items() if key not in (keys.QUEUE, keys.MANAGED)}
        obj["metadata"]["labels"] = kept | {keys.CHILD: "true"}
        _default_job(obj, old, paid=True)
        return True

    async def check_scale(self, integration: Integration, scale: Obj, old: Obj, user: Obj) -> None:
        """Refuses to scale running work, with ValueError. The policies cannot see whose Scale this is."""
        resource, (namespace, name) = integration.resource, key_of(scale)
        resized = scale.get("spec") != old.get("spec")
        if not (resized and (obj := await self._client.get(resource, namespace, name))):
            return
        queued = registry.owner_record(resource, obj, self._configuration).workload
        runs = queued and not value_at(obj, integration.suspend_path)
        if queued and keys.RESIZABLE in annotations_of(obj):
            return
        if (runs or keys.CHILD in labels_of(obj)) and not await self._may_admit(namespace, user):
            raise ValueError(
                f"a queued {resource.kind} can be scaled only while it is suspended, and it then queues again"
            )

    async def find(self, namespace: str, resource: Resource, name: str) -> Obj | None:
        record = self._cached(resource, namespace, name)
        return record.load() if record else await self._client.get(resource, namespace, name)

    async def _is_owners_controller(self, namespace: str, obj: Obj, user: Obj) -> bool:
        resource = self._owner_kind(obj)
        if resource is None:
            return False
        subresource = registry.controller_subresource(resource)
        for verb in ("update", "patch"):
            if await self._reviews.allows(user, action(verb, resource, subresource, namespace)):
                return True
        return False

    async def _may_admit(self, namespace: str, user: Obj) -> bool:
        """Whether the user may write admissions, and so could hand out the quota anyway."""
        return await self._reviews.allows(user, action("patch", WORKLOADS, "status", namespace))

    async def _names_framework_workload(self, namespace: str, pod: Obj) -> bool:
        name = marked_workload(pod)
        if not (self._framework_kinds and name and keys.POD_SET in labels_of(pod)):
            return False
        workload = await self.find(namespace, WORKLOADS, name) or self._later_slice(namespace, name)
        # Sluice has no job for an external framework's Workload, so nothing would ungate the pod.
        if workload is None or registry.is_controlled_by(workload, self._external):
            return False
        return self.has_framework_owner(workload)

    def _later_slice(self, namespace: str, first: str) -> Obj | None:
        """An elastic job's pods go on naming its first Workload after a retention policy has deleted that."""
        prefix = first.rpartition("-")[0][:200]  # Their names start like its own.
        records = (r for r in self._store.all(WORKLOADS) if r.key.namespace == namespace)
        nearby = (record.load() for record in records if record.key.name.startswith(prefix))
        return next((each for each in nearby if annotations_of(each).get(keys.SLICE_NAME) == first), None)

    def _cached(self, resource: Resource, namespace: str, name: str) -> ObjectRecord | None:
        return self._store.get(resource, Key(namespace, name)) if resource in self._store.resources else None

    def _owner_kind(self, obj: Obj) -> Resource | None:
        owner = controller_of(obj) or {}
        return self._owners.get((owner.get("apiVersion", ""), owner.get("kind", "")))

    async def _queued_ancestor(self, namespace: str, obj: Obj) -> QueuedAncestor | None:
        # The marks spare a look-up for each pod of an ordinary Deployment.
        marked = any(keys.POD_SET in labels_of(part) for part in (obj, value_at(obj, "spec.template", {})))
        for _ in range(_MAX_DEPTH):
            resource, owner = self._owner_kind(obj), controller_of(obj)
            if resource is None or owner is None or not owner.get("name"):
                return None
            can_pay = resource in self._suspendable
            if not (can_pay or (self._framework_kinds and (marked or resource.group != DEPLOYMENTS.group))):
                return None
            record = self._cached(resource, namespace, owner["name"])
            if can_pay and record and record.uid == owner.get("uid") and record.workload:
                return QueuedAncestor(resource, record.workload)
            found = await self._client.get(resource, namespace, owner["name"])
            if found is None or found["metadata"]["uid"] != owner.get("uid"):
                return None
            obj = found
            if can_pay and (name := registry.owner_record(resource, obj, self._configuration).workload):
                return QueuedAncestor(resource, name)
            if keys.CHILD not in labels_of(obj):
                return self._external_payer(resource, obj)
        return None

    def _external_payer(self, resource: Resource, obj: Obj) -> QueuedAncestor | None:
        queued = keys.QUEUE in labels_of(obj) or self._configuration.manage_jobs_without_queue_name
        if not (queued and resource in self._external):
            return None
        name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
        return QueuedAncestor(resource, keys.workload_name(resource.kind, resource.group, name, uid))


def _only_resizes(obj: Obj, old: Obj) -> bool:
    kinds = (each for each in registry.INTEGRATIONS if each.resource.kind == obj["kind"])
    return any(
        each.resource.api_version == obj["apiVersion"] and each.only_resizes(obj, old) for each in kinds
    )


def _default_job(obj: Obj, old: Obj | None, *, paid: bool) -> None:
    if obj["kind"] == JOBS.kind and old is None:
        for integration in registry.INTEGRATIONS:
            integration.default_new_job(obj, paid=paid)
    elif obj["kind"] == JOBS.kind and old and paid:
        child_jobs.remove_stale_entries(obj, old)
