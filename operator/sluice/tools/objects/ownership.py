"""Finds the pods and Workloads that belong to an object of any kind, by following owner references."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import POD_GROUPS, PODS, WORKLOADS, Resource, is_path_segment
from sluice.errors import UserError
from sluice.jobs.sweeps import is_sweep
from sluice.kube.client import Client, if_allowed
from sluice.kube.discovery import Discovery
from sluice.state.slices import without_other_slices
from sluice.tools.objects.metadata import owner_uids, owners_of
from sluice.translate.records import annotation_or_label, labels_of

_GETS_BEFORE_LIST = 20
_IDENTITY = ("namespace", "name", "uid", "ownerReferences")
_Relation = Callable[[Obj, Sequence[Obj]], Awaitable[list[Obj]]]


async def fetch(client: Client, resource: Resource, namespace: str, name: str) -> Obj:
    if not is_path_segment(name):
        raise UserError(f"{name!r} is not the name of a {resource.kind}")
    if (obj := await client.get(resource, namespace, name)) is None:
        where = f" in namespace {namespace}" * resource.namespaced
        raise UserError(f"{resource.kind} {name} does not exist{where}")
    return obj


def pod_groups_named_in(part: object) -> list[str]:
    """Returns the PodGroups that a pod, or any pod template within an object, joins by its label."""
    if isinstance(part, list):
        return list(dict.fromkeys(name for item in part for name in pod_groups_named_in(item)))
    if not isinstance(part, dict):
        return []
    labels = part.get("labels")
    if isinstance(labels, dict) and isinstance(name := labels.get(keys.POD_GROUP), str):
        return [name]
    return pod_groups_named_in(list(part.values()))


class OwnerResolver:
    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._ancestors_by_uid: dict[str, set[str]] = {}
        self._reads = Counter[str]()
        self._listings: dict[str, dict[str, Obj]] = {}

    async def find(self, target: str, namespace: str) -> tuple[Resource, Obj]:
        resource, name = await self._parse(target)
        return resource, await fetch(self._client, resource, namespace, name)

    async def related(
        self, target: str, namespace: str, among: Sequence[Obj], relation: _Relation
    ) -> list[Obj]:
        """Returns those of `among` that belong to TYPE/NAME. Without a namespace, it is looked for in all of them."""
        resource, name = await self._parse(target)
        if namespace:
            return await relation(await fetch(self._client, resource, namespace, name), among)
        found = []
        async for obj in self._client.list(resource, fieldSelector=f"metadata.name={name}"):
            its_namespace = obj["metadata"].get("namespace")
            beside = [each for each in among if each["metadata"]["namespace"] == its_namespace]
            found += await relation(obj, beside)
        return found

    async def _parse(self, target: str) -> tuple[Resource, str]:
        kind, _, name = target.partition("/")
        if not (kind and name):
            raise UserError(f"name it as TYPE[.GROUP]/NAME, such as job/train, not {target!r}")
        return await self._discovery.named(kind), name

    async def owners_or_selves(self, workloads: Sequence[Obj]) -> list[tuple[Resource, Obj]]:
        """Returns each Workload's owners, or the Workload itself if none of them exists. Nothing is repeated."""
        by_uid: dict[str, tuple[Resource, Obj]] = {}
        for obj in workloads:
            owners = [owner for each in owners_of(obj) if (owner := await self._owner(obj, each))]
            by_uid |= {found[1]["metadata"]["uid"]: found for found in owners or [(WORKLOADS, obj)]}
        return list(by_uid.values())

    async def _owner(self, obj: Obj, reference: Obj) -> tuple[Resource, Obj] | None:
        """Returns None if the owner is gone, even if its name was reused. It may have only `_IDENTITY` fields."""
        resource = await self._discovery.of(reference)
        if resource is None:
            return None
        namespace = obj["metadata"].get("namespace", "")
        found = (await self._listed(resource, namespace)).get(reference["uid"])
        found = found or await self._client.get(resource, namespace, reference["name"])
        return (resource, found) if found and found["metadata"]["uid"] == reference["uid"] else None

    async def _listed(self, resource: Resource, namespace: str) -> dict[str, Obj]:
        """Returns a kind's objects by UID once so many were asked for that one LIST beats more GETs, else {}."""

        async def identities() -> dict[str, Obj]:
            return {
                obj["metadata"]["uid"]: {key: obj[key] for key in ("apiVersion", "kind")}
                | {"metadata": {key: value for key, value in obj["metadata"].items() if key in _IDENTITY}}
                async for obj in self._client.list(resource, namespace)
            }

        self._reads[path := resource.path(namespace)] += 1
        if self._reads[path] == _GETS_BEFORE_LIST:
            self._listings[path] = await if_allowed(identities()) or {}
        return self._listings.get(path, {})

    async def pods(self, obj: Obj, among: Sequence[Obj]) -> list[Obj]:
        name, roots = obj["metadata"]["name"], {obj["metadata"]["uid"]}
        if obj["kind"] == POD_GROUPS.kind:
            return [pod for pod in among if labels_of(pod).get(keys.POD_GROUP) == name]
        if obj["kind"] == WORKLOADS.kind:
            roots = owner_uids([obj])
            return [
                pod
                for pod in among
                if annotation_or_label(pod, keys.WORKLOAD) == name or roots & await self._ancestors(pod)
            ]
        return [pod for pod in among if roots & await self._ancestors(pod)]

    async def workloads(self, obj: Obj, among: Sequence[Obj]) -> list[Obj]:
        """Returns the object's own Workloads, else its ancestors', its PodGroups' or its descendants'."""
        uid, prebuilt = obj["metadata"]["uid"], annotation_or_label(obj, keys.PREBUILT_WORKLOAD)
        if obj["kind"] == WORKLOADS.kind:
            return [each for each in among if each["metadata"]["uid"] == uid]
        for uids in ({uid}, await self._ancestors(obj)):
            if found := [each for each in among if uids & owner_uids([each])]:
                return without_other_slices(found)
        suspendable = "suspend" in obj.get("spec", {}) and keys.QUEUE in labels_of(obj) and not is_sweep(obj)
        if not (prebuilt or suspendable) and (found := _of_pod_groups(pod_groups_named_in(obj), among)):
            return found
        if prebuilt or obj["kind"] == PODS.kind:
            name = prebuilt or annotation_or_label(obj, keys.WORKLOAD)
            return [each for each in among if each["metadata"]["name"] == name]
        if suspendable:
            # It is about to get a Workload of its own.
            return []
        return [each for each in among if uid in await self._ancestors(each)]

    async def _ancestors(self, obj: Obj) -> set[str]:
        """Returns the UIDs of the object and of all its ancestors, as far as the caller may read them."""
        uids = {obj["metadata"]["uid"]}
        for reference in owners_of(obj):
            if (uid := reference["uid"]) not in self._ancestors_by_uid:
                # This is set before recursing, since owner references can form a cycle.
                self._ancestors_by_uid[uid] = {uid}
                if owner := await if_allowed(self._owner(obj, reference)):
                    self._ancestors_by_uid[uid] = await self._ancestors(owner[1])
            uids |= self._ancestors_by_uid[uid]
        return uids


def _of_pod_groups(names: Sequence[str], workloads: Sequence[Obj]) -> list[Obj]:
    wanted = {(POD_GROUPS.kind, name) for name in names}
    return [
        each
        for each in workloads
        if any((owner["kind"], owner["name"]) in wanted for owner in owners_of(each))
    ]
