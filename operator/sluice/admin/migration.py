"""Takes a cluster over from Kueue. The steps follow from what is there now, so a rerun does what is left."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from sluice.admin import backup, helm, survey, unsupported
from sluice.admin.survey import API_SERVICES, SLUICE, Kueue, everything, name_of
from sluice.api import cel, crds, policies
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.resources import CRDS, KUEUE_GROUP, Resource
from sluice.api.writes import merge_patch
from sluice.errors import UserError
from sluice.facts.records import annotations_of, key_of
from sluice.kube.client import ApiError, Client

PROTECTED = "sluice.dev/protected"  # a label on a CRD

_Answer = TypeVar("_Answer")
_POLL_EVERY = 0.25  # seconds
_NO_CONVERSION = {"strategy": "None", "webhook": None}
_OURS = {crd["metadata"]["name"]: crd for crd in crds.definitions() if crd["spec"]["group"] == KUEUE_GROUP}


class Step(NamedTuple):
    words: str
    run: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Migration:
    client: Client
    patience: float  # seconds, for each wait
    kueue: Kueue
    definitions: list[Obj]  # the CRDs of Kueue's group
    objects: dict[str, list[Obj]]  # by kind
    helm_secrets: list[Obj]
    installed: bool  # Sluice is, though it may not have started
    address: Obj | None

    @classmethod
    async def survey(cls, client: Client, patience: float) -> Self:
        kueue = await survey.find_kueue(client)
        definitions = [crd for crd in await everything(client, CRDS) if crd["spec"]["group"] == KUEUE_GROUP]
        objects = {}
        for resource in map(survey.stored_resource, definitions):
            try:
                objects[resource.kind] = await everything(client, resource)
            except ApiError as error:
                hint = "if their conversion webhook is down, start Kueue or restart Sluice"
                raise UserError(
                    f"cannot read the {resource.plural} to back them up ({hint}): {error}"
                ) from error
        secrets = [
            secret
            for namespace, name in sorted(kueue.releases | survey.releases_of(definitions))
            for secret in await everything(
                client, kinds.SECRETS, namespace, labelSelector=f"owner=helm,name={name}"
            )
        ]
        installed = await client.get(kinds.MUTATING_WEBHOOKS, "", SLUICE) is not None
        address = await survey.sluice_address(client)
        return cls(client, patience, kueue, definitions, objects, secrets, installed, address)

    def unsupported(self) -> list[str]:
        return unsupported.in_use(self.objects)

    def obstacles(self) -> Iterator[str]:
        if not self.installed:
            yield "Sluice is not installed: install its chart first, which is safe beside Kueue"
        if not self.kueue.deployments and any(map(survey.held, self.kueue.leases)):
            yield "a Kueue holds its Lease, but its Deployment was not found: stop it yourself"
        for crd in self.definitions:
            ours = _OURS.get(crd["metadata"]["name"], crd)
            served = {version["name"] for version in ours["spec"]["versions"]}
            if older := sorted(set(crd["status"]["storedVersions"]) - served):
                yield f"{name_of(crd)} may hold objects stored as {', '.join(older)}: upgrade Kueue first"

    def save(self, parent: Path) -> Path:
        kueue = self.kueue
        parts = [*kueue.deployments, *(obj for _, obj in kueue.webhooks), *kueue.api_services]
        files = {
            "kueue.json": backup.as_list([*map(backup.reapplicable, parts)]),
            "crds.json": backup.as_list([*map(backup.reapplicable, self.definitions)]),
            "helm.json": backup.as_list([*map(backup.reapplicable, self.helm_secrets)]),
            "objects.json": backup.as_list([obj for found in self.objects.values() for obj in found]),
        }
        if kueue.configurations:
            files["config.yaml"] = kueue.configurations[0]
        return backup.save(parent, files)

    def steps(self) -> list[Step]:
        """At no point between them is queued work unguarded, or a webhook left without its server."""
        return [*self._protect(), *self._upgrade(), *self._retire(), *self._convert()]

    def _protect(self) -> Iterator[Step]:
        bare = [crd for crd in self.definitions if not helm.KEEP.items() <= annotations_of(crd).items()]
        if bare:
            yield Step(f"Protect {len(bare)} CRDs from deletion", partial(self._forbid_deletion, bare))
        for secret in self.helm_secrets:
            if patch := helm.keeping_crds(secret):
                words = f"Make `helm uninstall` keep the CRDs, in the Secret {name_of(secret)}"
                yield Step(words, partial(self.client.patch, kinds.SECRETS, *key_of(secret), patch))

    async def _forbid_deletion(self, definitions: list[Obj]) -> None:
        """Against `kubectl delete -f` of Kueue's manifests, and tools that prune."""
        message = f"deleting this CRD would delete its objects, which Sluice uses: first remove its label {PROTECTED}"
        match = {"resourceRules": cel.requests([CRDS], "DELETE")}
        for manifest in cel.policy("sluice-protected-crds", match, [("false", message)], labels=[PROTECTED]):
            await self.client.apply(policies.KINDS[manifest["kind"]], manifest)
        for crd in definitions:
            labels = {PROTECTED: "true"} if name_of(crd) in _OURS else {}
            patch = {"metadata": {"annotations": helm.KEEP, "labels": labels}}
            await self.client.patch(CRDS, "", name_of(crd), patch)

    def _upgrade(self) -> Iterator[Step]:
        live = {name_of(crd): crd for crd in self.definitions}
        outdated = [
            crd
            for name, crd in _OURS.items()
            if name not in live or survey.stored_resource(live[name]).version != kinds.WORKLOADS.version
        ]
        if outdated:
            yield Step(
                f"Bring {len(outdated)} CRDs to {kinds.WORKLOADS.version}", partial(self._define, outdated)
            )
        if outdated or self.address is None:
            yield Step("Wait for Sluice to register its webhooks", self._await_sluice)

    async def _define(self, definitions: list[Obj]) -> None:
        for crd in definitions:
            name = name_of(crd)
            if await self.client.get(CRDS, "", name) is None:
                await self.client.create(
                    CRDS, crd | {"metadata": crd["metadata"] | {"annotations": helm.KEEP}}
                )
                continue
            spec = {"conversion": _NO_CONVERSION} | crd["spec"]
            if name in crds.CONVERTED and self.address:
                spec["conversion"] = _conversion(self.address)
            await self.client.patch(CRDS, "", name, {"spec": spec})

    async def _await_sluice(self) -> Obj:
        advice = "Sluice has not registered its webhooks: see its log, and `sluice doctor`"
        return await self._until(partial(survey.sluice_address, self.client), advice)

    def _retire(self) -> Iterator[Step]:
        kueue = self.kueue
        for resource, obj in (*kueue.webhooks, *((API_SERVICES, service) for service in kueue.api_services)):
            yield Step(f"Delete the {resource.kind} {name_of(obj)}", partial(self._delete, resource, obj))
        running = [
            d for d in kueue.deployments if d["spec"].get("replicas", 1) or d["status"].get("replicas")
        ]
        for deployment in running:
            words = f"Scale the Deployment {name_of(deployment)} to zero, and wait for its pods to go"
            yield Step(words, partial(self._stop, deployment))
        # While it runs, Kueue puts its own certificate back into the CRDs.
        if running or any(self._conversion_patch(crd, self.address) for crd in self.definitions):
            yield Step("Point the CRDs' conversion at Sluice", self._point_conversion)
        for lease in kueue.leases:
            yield Step(f"Delete the Lease {name_of(lease)}", partial(self._delete, kinds.LEASES, lease))

    async def _delete(self, resource: Resource, obj: Obj) -> None:
        try:
            await self.client.delete(resource, *key_of(obj), obj["metadata"]["uid"])
        except ApiError as error:
            if error.status != 404:
                raise

    async def _stop(self, deployment: Obj) -> None:
        namespace, name = key_of(deployment)
        await self.client.patch(kinds.DEPLOYMENTS, namespace, name, {"spec": {"replicas": 0}})
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        wanted = deployment["spec"]["selector"].get("matchLabels") or labels
        selectors = {
            "labelSelector": ",".join(f"{key}={value}" for key, value in wanted.items()),
            "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
        }

        async def gone() -> bool | None:
            return None if await everything(self.client, kinds.PODS, namespace, **selectors) else True

        await self._until(gone, f"{namespace}/{name} still has pods: does something scale it up again?")

    @staticmethod
    def _conversion_patch(crd: Obj, address: Obj | None) -> Obj:
        current = crd["spec"].get("conversion") or {"strategy": "None"}
        if name_of(crd) not in crds.CONVERTED:
            return {} if current["strategy"] == "None" else _NO_CONVERSION
        if address is None:
            return current
        stale = merge_patch(current.get("webhook", {}).get("clientConfig", {}), address)
        return _conversion(address) if stale else {}

    async def _point_conversion(self) -> None:
        address = await self._await_sluice()
        for name in map(name_of, self.definitions):
            if (crd := await self.client.get(CRDS, "", name)) and (
                patch := self._conversion_patch(crd, address)
            ):
                await self.client.patch(CRDS, "", name, {"spec": {"conversion": patch}})

    def _convert(self) -> Iterator[Step]:
        """What stays in the old version can be read only while a conversion webhook runs."""
        for crd in self.definitions:
            ours = _OURS.get(name_of(crd))
            if ours and crd["status"]["storedVersions"] != [
                (resource := survey.stored_resource(ours)).version
            ]:
                words = f"Store the {resource.plural} as {resource.version}"
                yield Step(words, partial(self._rewrite, name_of(crd), resource))

    async def _rewrite(self, crd: str, resource: Resource) -> None:
        complaint = f"the {resource.plural} cannot be converted: see `sluice doctor`"
        found = await self._until(partial(everything, self.client, resource), complaint)
        # Resource versions break ties in a queue's order, so they must rise as they did.
        found.sort(key=lambda o: (o["metadata"]["creationTimestamp"], int(o["metadata"]["resourceVersion"])))
        for obj in found:
            try:
                await self.client.patch(resource, *key_of(obj), {})
            except ApiError as error:
                if error.status != 404:
                    raise
        await self.client.patch(CRDS, "", crd, {"status": {"storedVersions": [resource.version]}}, "status")

    async def _until(self, probe: Callable[[], Awaitable[_Answer | None]], complaint: str) -> _Answer:
        deadline = time.monotonic() + self.patience
        while True:
            try:
                if (answer := await probe()) is not None:
                    return answer
            except ApiError as error:
                if not error.transient:
                    raise
            if time.monotonic() > deadline:
                raise UserError(f"after {self.patience:g} s, {complaint}")
            await asyncio.sleep(_POLL_EVERY)


def _conversion(address: Obj) -> Obj:
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": None, "service": None} | address}
    return {"strategy": "Webhook", "webhook": webhook}
