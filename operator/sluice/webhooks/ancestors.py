"""Whether an object was made for queued work, which has paid for it.

Anyone can write an owner reference, so one counts only from that owner's controller, known by its rights.
An object in between, such as a JobSet's Job, keeps the proof as a label that only this webhook gives.
"""

from dataclasses import dataclass

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import controller_subresource, go_betweens, value_at
from sluice.api.resources import DEPLOYMENTS, JOBS, WORKLOADS, Resource
from sluice.jobs import registry
from sluice.jobs.frameworks import child_jobs
from sluice.jobs.frameworks.suspendable import Owner
from sluice.jobs.injection import add_topology_gate
from sluice.kube.client import Client
from sluice.kube.reviews import Reviews, action
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import Record, annotations_of, controller_of, is_gated, labels_of

_DEEPEST = 16  # owner references can form a circle


@dataclass(frozen=True, slots=True)
class QueuedAncestor:
    resource: Resource
    workload: str


class Ancestors:
    """Its methods raise ApiError."""

    def __init__(self, configuration: Configuration, store: Store, client: Client, reviews: Reviews) -> None:
        self._configuration, self._store, self._client = configuration, store, client
        self._reviews = reviews
        self._frameworks = {framework.resource for framework in configuration.suspendable}
        self._owners = {(r.api_version, r.kind): r for r in go_betweens(configuration.suspendable)}
        self._roots = {*self._frameworks, JOBS}.intersection(registry.enabled(configuration))

    async def payer(self, namespace: str, obj: Obj, sender: Obj) -> QueuedAncestor | None:
        """`sender` is a UserInfo."""
        found = await self._root(namespace, obj)
        return found if found and await self._runs_owner(namespace, obj, sender) else None

    async def claim_pod(self, namespace: str, pod: Obj, payer: QueuedAncestor | None) -> bool:
        """Labels a new pod that runs on the quota of a framework's object, and tells whether it does.

        One that only carries the marks, such as an executor that a Spark driver creates, is gated until its
        pod set has room for it. So it does not matter who wrote them.
        """
        labels = labels_of(pod)
        labels.pop(keys.CHILD, None)
        if payer and payer.resource is not JOBS:
            proof = "true"
        elif not payer and await self._names_framework(namespace, pod):
            proof = keys.UNVERIFIED
            add_topology_gate(pod["spec"])
        else:
            return False
        if keys.CHARGED_TO not in annotations_of(pod) or not (payer and is_gated(pod["spec"])):
            labels.pop(keys.MANAGED, None)  # unless its gang gated it in an earlier call
        pod["metadata"]["labels"] = labels | {keys.CHILD: proof}
        return True

    async def claim(self, namespace: str, obj: Obj, old: Obj | None, sender: Obj) -> bool:
        """The same for anything else. Raises ValueError for a change that only its owner's controller may make."""
        labels, before = labels_of(obj), labels_of(old or {})
        labels.pop(keys.CHILD, None)
        if old and keys.CHILD in before:
            changed = obj.get("spec") != old.get("spec") or controller_of(obj) != controller_of(old)
            if changed and not (
                await self._runs_owner(namespace, old, sender) or await self._trusted(namespace, sender)
            ):
                raise ValueError(f"this {obj['kind']} runs on its owner's quota: change the owner instead")
        else:
            payer = None if keys.MANAGED in before else await self.payer(namespace, obj, sender)
            if payer is None or payer.resource is JOBS:
                if obj["kind"] == JOBS.kind and old is None:
                    child_jobs.correct_unpaid(obj)
                return False
        # Some controllers copy their object's labels, which would put the child under a queued object's guards.
        kept = {key: value for key, value in labels.items() if key not in (keys.QUEUE, keys.MANAGED)}
        obj["metadata"]["labels"] = kept | {keys.CHILD: "true"}
        if obj["kind"] == JOBS.kind:
            child_jobs.correct(obj, old)
        return True

    async def check_scale(self, resource: Resource, scale: Obj, old: Obj, sender: Obj) -> None:
        """The policies guard the spec, but cannot see whose Scale this is. Raises ValueError."""
        namespace, name = scale["metadata"]["namespace"], scale["metadata"]["name"]
        if scale.get("spec") == old.get("spec") or not (
            obj := await self._client.get(resource, namespace, name)
        ):
            return
        record = registry.owner_record(resource, obj, self._configuration)
        assert isinstance(record, Owner)
        runs = record.workload and not value_at(obj, record.framework.suspend)
        if (runs or keys.CHILD in labels_of(obj)) and not await self._trusted(namespace, sender):
            raise ValueError(
                f"a queued {resource.kind} can be scaled only while it is suspended, and it then queues again"
            )

    async def find(self, resource: Resource, namespace: str, name: str) -> Obj | None:
        record = self._known(resource, namespace, name)
        return record.load() if record else await self._client.get(resource, namespace, name)

    async def _runs_owner(self, namespace: str, obj: Obj, sender: Obj) -> bool:
        resource = self._owner_kind(obj)
        if resource is None:
            return False
        part = controller_subresource(resource)
        for verb in ("update", "patch"):
            if await self._reviews.allows(sender, action(verb, resource, part, namespace)):
                return True
        return False

    async def _trusted(self, namespace: str, sender: Obj) -> bool:
        """Whether it could hand out the quota anyway."""
        return await self._reviews.allows(sender, action("patch", WORKLOADS, "status", namespace))

    async def _names_framework(self, namespace: str, pod: Obj) -> bool:
        name = annotations_of(pod).get(keys.WORKLOAD)
        if not (self._frameworks and name and keys.POD_SET in labels_of(pod)):
            return False
        workload = await self.find(WORKLOADS, namespace, name)
        return workload is not None and registry.of_framework(workload, self._configuration)

    def _known(self, resource: Resource, namespace: str, name: str) -> Record | None:
        return self._store.get(resource, Key(namespace, name)) if resource in self._store.resources else None

    def _owner_kind(self, obj: Obj) -> Resource | None:
        owner = controller_of(obj) or {}
        return self._owners.get((owner.get("apiVersion", ""), owner.get("kind", "")))

    async def _root(self, namespace: str, obj: Obj) -> QueuedAncestor | None:
        # The marks spare a look-up for each pod of an ordinary Deployment.
        marked = any(keys.POD_SET in labels_of(part) for part in (obj, value_at(obj, "spec.template", {})))
        for _ in range(_DEEPEST):
            resource, owner = self._owner_kind(obj), controller_of(obj)
            if resource is None or owner is None or not owner.get("name"):
                return None
            root = resource in self._roots
            if not (root or (self._frameworks and (marked or resource.group != DEPLOYMENTS.group))):
                return None
            record = self._known(resource, namespace, owner["name"])
            if root and record and record.uid == owner.get("uid") and record.workload:
                return QueuedAncestor(resource, record.workload)
            found = await self._client.get(resource, namespace, owner["name"])
            if found is None or found["metadata"]["uid"] != owner.get("uid"):
                return None
            obj = found
            if root and (name := registry.owner_record(resource, obj, self._configuration).workload):
                return QueuedAncestor(resource, name)
            if keys.CHILD not in labels_of(obj):
                return None
        return None
