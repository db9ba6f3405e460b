"""Frees what an operator that is gone has left gated, suspended or held by a finalizer."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.conditions import ADMITTED, FINISHED
from sluice.api.config import Configuration
from sluice.api.frameworks import SUSPENDABLE, Framework, put_at, value_at
from sluice.api.provisioning import PLACEHOLDER_FOR
from sluice.api.resources import Resource
from sluice.api.writes import Delete, Update, Write, with_finalizer
from sluice.jobs.registry import FRAMEWORKS, OWNERS
from sluice.kube.client import ApiError, Client
from sluice.kube.reading import everything
from sluice.kube.writer import perform
from sluice.tools import installation
from sluice.tools.migrate import conversion
from sluice.tools.names import name_of
from sluice.translate.records import annotations_of, controller_of, is_gated, key_of, labels_of
from sluice.translate.status import holds

_GATES = (keys.ADMISSION_GATE, keys.TOPOLOGY_GATE)
_SHARED = (kinds.CLUSTER_QUEUES, kinds.FLAVORS, kinds.ADMISSION_CHECKS, kinds.TOPOLOGIES)
_TRIES = 8

# What is done, in words, and the write that does it. None if nothing is left to do.
Remedy = Callable[[Resource, Obj], tuple[str, Write] | None]


@dataclass
class ReleaseReport:
    done: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


async def held_lease(client: Client) -> str | None:
    """The Lease of a Sluice or a Kueue that is running."""
    leases = [*await installation.sluice_leases(client), *(await installation.find_kueue(client)).leases]
    return next((name_of(lease) for lease in leases if installation.is_held(lease)), None)


def unknown_owners(workloads: Iterable[Obj], frameworks: Iterable[Resource]) -> list[str]:
    """Remarks on waiting work of kinds that only an administrator's configuration describes."""
    known = {(r.api_version, r.kind) for r in (*FRAMEWORKS.values(), *OWNERS, *frameworks)}
    owners = Counter(
        (owner["apiVersion"], owner["kind"])
        for workload in workloads
        if (owner := controller_of(workload)) and not (holds(workload, ADMITTED) or holds(workload, FINISHED))
    )
    return [
        f"{kind} ({version}): {count} stay held. Give the configuration that describes this kind with --config"
        for (version, kind), count in sorted(owners.items())
        if (version, kind) not in known
    ]


def _ended(framework: Framework | None, job: Obj) -> bool:
    if framework is None:
        return holds(job, "Complete") or holds(job, "Failed")
    return any(sign.shown_by(job) is not None for sign in (*framework.succeeded, *framework.failed))


def _has_gate(part: object) -> bool:
    """In any of the pod templates that it holds."""
    if isinstance(part, dict):
        return is_gated(part) or any(map(_has_gate, part.values()))
    return isinstance(part, list) and any(map(_has_gate, part))


class Release:
    def __init__(self, client: Client, configuration: Configuration, *, apply: bool) -> None:
        self._client, self._apply = client, apply
        # Built-in frameworks count whether or not they are on: the configuration may have gone with the chart.
        frameworks = (*SUSPENDABLE.values(), *configuration.sluice.custom_frameworks)
        self._frameworks = {framework.resource: framework for framework in frameworks}
        self.report = ReleaseReport()

    async def run(self, namespaces: Sequence[str]) -> ReleaseReport:
        """Without namespaces, the whole cluster, and its queues and CRDs too."""
        for crd in () if namespaces else await conversion.orphaned_crds(self._client):
            await self._stop_converting(crd)
        for namespace in namespaces or [""]:
            workloads = await self._list(kinds.WORKLOADS, namespace)
            self.report.remarks += unknown_owners(workloads, self._frameworks)
            for resource in (kinds.JOBS, *self._frameworks):
                await self._apply_all(
                    resource, await self._held(resource, namespace, workloads), [self._resume]
                )
            pods = await self._list(kinds.PODS, namespace)
            await self._apply_all(kinds.PODS, pods, [_delete_placeholder, _ungate, _remove_finalizer])
            await self._apply_all(kinds.WORKLOADS, workloads, [_remove_finalizer])
        for resource in () if namespaces else _SHARED:
            await self._apply_all(resource, await self._list(resource, ""), [_remove_finalizer])
        return self.report

    async def _stop_converting(self, crd: Obj) -> None:
        if conversion.needs_conversion(crd):
            self.report.remarks.append(
                f"{name_of(crd)} may hold objects stored as v1beta1, which cannot be read without Sluice: "
                "install it again, run `sluice migrate --apply`, and then uninstall it"
            )
            return
        try:
            if self._apply:
                await conversion.turn_off(self._client, crd)
        except ApiError as error:
            self.report.failures.append(f"{crd['kind']} {name_of(crd)}: {error}")
        else:
            self.report.done["CRDs that stop calling the conversion webhook"] += 1

    async def _list(self, resource: Resource, namespace: str) -> list[Obj]:
        found = (
            await everything(self._client, resource, namespace) if await self._client.serves(resource) else []
        )
        return sorted(found, key=lambda obj: obj["metadata"]["creationTimestamp"])

    async def _held(self, resource: Resource, namespace: str, workloads: Collection[Obj]) -> list[Obj]:
        inactive = {
            owner["uid"]
            for workload in workloads
            if workload.get("spec", {}).get("active") is False
            for owner in workload["metadata"].get("ownerReferences", ())
        }
        held = []
        for job in await self._list(resource, namespace):
            labelled = {keys.QUEUE, keys.MANAGED} & labels_of(job).keys()
            if not (labelled or keys.RESTARTING in annotations_of(job)) or _ended(
                self._frameworks.get(resource), job
            ):
                continue
            if job["metadata"]["uid"] in inactive:
                self.report.remarks.append(
                    f"{resource.kind} {name_of(job)} stays suspended: its Workload is deactivated"
                )
                continue
            if _has_gate(job.get("spec")):
                self.report.remarks.append(
                    f"{resource.kind} {name_of(job)} gates each pod that it makes: "
                    f"run this again, or create the {resource.kind} anew"
                )
            held.append(job)
        return held

    def _resume(self, resource: Resource, job: Obj) -> tuple[str, Write] | None:
        flag = self._frameworks[resource].suspend if resource in self._frameworks else "spec.suspend"
        if not value_at(job, flag):
            return None
        patch: Obj = {}
        put_at(patch, flag, False)
        return f"{resource.kind}s resumed", Update(resource, job, patch)

    async def _apply_all(
        self, resource: Resource, objects: Sequence[Obj], remedies: Sequence[Remedy]
    ) -> None:
        for obj in objects:
            try:
                for remedy in remedies:
                    await self._apply_one(resource, obj, remedy)
            except ApiError as error:
                self.report.failures.append(f"{resource.kind} {name_of(obj)}: {error}")

    async def _apply_one(self, resource: Resource, obj: Obj, remedy: Remedy) -> None:
        for tries_left in reversed(range(_TRIES)):
            if (needed := remedy(resource, obj)) is None:
                return
            try:
                if self._apply:
                    await perform(self._client, needed[1])
            except ApiError as error:
                if not (error.stale and tries_left):
                    raise
                current = await self._client.get(resource, *key_of(obj))
                if current is None or current["metadata"]["uid"] != obj["metadata"]["uid"]:
                    return
                obj = current
            else:
                self.report.done[needed[0]] += 1
                return


def _delete_placeholder(resource: Resource, pod: Obj) -> tuple[str, Write] | None:
    if PLACEHOLDER_FOR not in labels_of(pod) or "deletionTimestamp" in pod["metadata"]:
        return None
    return "placeholder pods deleted", Delete(resource, pod)


def _ungate(resource: Resource, pod: Obj) -> tuple[str, Write] | None:
    if not is_gated(pod["spec"]):
        return None
    others = [gate for gate in pod["spec"]["schedulingGates"] if gate["name"] not in _GATES]
    return "pods ungated", Update(resource, pod, {"spec": {"schedulingGates": others}})


def _remove_finalizer(resource: Resource, obj: Obj) -> tuple[str, Write] | None:
    writes = with_finalizer(resource, obj, keys.MANAGED if resource is kinds.PODS else keys.IN_USE, False)
    return (f"finalizers taken off {resource.plural}", writes[0]) if writes else None
