"""Takes a cluster over from Kueue. The steps follow from what is there now, so a rerun does what is left."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from sluice.api import cel, crds, keys, policies
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import CRDS, KUEUE_GROUP, Resource
from sluice.api.writes import merge_patch
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.kube.reading import everything
from sluice.tools import installation
from sluice.tools.installation import API_SERVICES, SLUICE, KueueInstallation
from sluice.tools.migrate import backup, helm, unsupported
from sluice.tools.names import name_of
from sluice.translate.records import annotations_of, key_of

PROTECTED = "sluice.dev/protected"  # a label on a CRD

_Answer = TypeVar("_Answer")
_VERSION = kinds.WORKLOADS.version
_POLL_EVERY, _CRD_DELAY = 0.25, 2.0  # seconds; the latter for every API server to take up a changed CRD
_NO_CONVERSION = {"strategy": "None", "webhook": None}
_OURS = {crd["metadata"]["name"]: crd for crd in crds.definitions() if crd["spec"]["group"] == KUEUE_GROUP}


class MigrationStep(NamedTuple):
    description: str
    run: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Migration:
    client: Client
    wait_seconds: float  # seconds, for each wait
    kueue: KueueInstallation
    definitions: list[Obj]  # the CRDs of Kueue's group
    objects: dict[str, list[Obj]]  # by kind
    helm_secrets: list[Obj]
    namespace: str | None  # the namespace of Sluice's Deployment
    address: Obj | None  # of its conversion webhook, which it registers only once no Kueue runs

    @classmethod
    async def read(cls, client: Client, wait_seconds: float) -> Self:
        kueue = await installation.find_kueue(client)
        definitions = [crd for crd in await everything(client, CRDS) if crd["spec"]["group"] == KUEUE_GROUP]
        objects = {crd["spec"]["names"]["kind"]: await _read(client, crd) for crd in definitions}
        secrets = [
            secret
            for namespace, name in sorted(kueue.releases | installation.releases_of(definitions))
            for secret in await everything(
                client, kinds.SECRETS, namespace, labelSelector=f"owner=helm,name={name}"
            )
        ]
        deployments = await everything(client, kinds.DEPLOYMENTS, fieldSelector=f"metadata.name={SLUICE}")
        namespace = deployments[0]["metadata"]["namespace"] if deployments else None
        address = await installation.conversion_address(client)
        return cls(client, wait_seconds, kueue, definitions, objects, secrets, namespace, address)

    def unsupported(self, configuration: Configuration) -> list[str]:
        return unsupported.in_use(self.objects, configuration)

    def obstacles(self) -> Iterator[str]:
        if not self.kueue.deployments and any(map(installation.is_held, self.kueue.leases)):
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

    def steps(self) -> list[MigrationStep]:
        """Kueue works until Sluice is ready to, and queued work is held or refused throughout."""
        return [*self._protect(), *self._prepare(), *self._hand_over(), *self._clear(), *self._convert()]

    def _protect(self) -> Iterator[MigrationStep]:
        bare = [crd for crd in self.definitions if not helm.KEEP.items() <= annotations_of(crd).items()]
        if bare:
            yield MigrationStep(
                f"Protect {len(bare)} CRDs from deletion", partial(self._forbid_deletion, bare)
            )
        for secret in self.helm_secrets:
            if patch := helm.keeping_crds(secret):
                description = f"Make `helm uninstall` keep the CRDs, in the Secret {name_of(secret)}"
                yield MigrationStep(
                    description, partial(self.client.patch, kinds.SECRETS, *key_of(secret), patch)
                )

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

    def _prepare(self) -> Iterator[MigrationStep]:
        served = {
            name_of(crd): [v["name"] for v in crd["spec"]["versions"] if v["served"]]
            for crd in self.definitions
        }
        if outdated := [crd for name, crd in _OURS.items() if _VERSION not in served.get(name, ())]:
            yield MigrationStep(f"Add {_VERSION} to {len(outdated)} CRDs", partial(self._define, outdated))
        if self.namespace and self.address is None:
            complaint = "Sluice has not started, so Kueue runs on: see Sluice's log"
            yield MigrationStep(
                "Wait for Sluice to stand by", partial(self._until, self._standing_by, complaint)
            )

    async def _define(self, definitions: list[Obj]) -> None:
        """The stored version stays for now, so that Kueue needs no conversion."""
        for crd in definitions:
            if (live := await self.client.get(CRDS, "", name_of(crd))) is None:
                metadata = crd["metadata"] | {"annotations": helm.KEEP}
                await self.client.create(CRDS, crd | {"metadata": metadata})
                continue
            stored = _stored_resource(live).version
            versions = [entry | {"storage": entry["name"] == stored} for entry in crd["spec"]["versions"]]
            spec = {"conversion": _NO_CONVERSION} | crd["spec"] | {"versions": versions}
            await self.client.patch(CRDS, "", name_of(crd), {"spec": spec})

    async def _standing_by(self) -> bool | None:
        assert self.namespace
        deployment = await self.client.get(kinds.DEPLOYMENTS, self.namespace, SLUICE) or {}
        secret = await self.client.get(kinds.SECRETS, self.namespace, installation.CERTIFICATE) or {}
        return True if deployment.get("status", {}).get("readyReplicas") and secret.get("data") else None

    async def _await_sluice(self) -> Obj:
        advice = "Sluice has not registered its webhooks: see its log, and `sluice doctor`"
        return await self._until(partial(installation.conversion_address, self.client), advice)

    def _hand_over(self) -> Iterator[MigrationStep]:
        kueue = self.kueue
        running = [
            d for d in kueue.deployments if d["spec"].get("replicas", 1) or d["status"].get("replicas")
        ]
        if kueue.webhooks and not self._queues_unlabelled_work():
            yield MigrationStep("Confine Kueue's webhooks to work that names a queue", self._confine)
        for deployment in running:
            description = f"Scale the Deployment {name_of(deployment)} to zero, and wait for its pods to go"
            yield MigrationStep(description, partial(self._stop, deployment))
        for lease in kueue.leases:
            yield MigrationStep(
                f"Delete the Lease {name_of(lease)}", partial(self._delete, kinds.LEASES, lease)
            )
        if self.address is None:
            yield MigrationStep("Wait for Sluice to register its webhooks", self._await_sluice)

    def _queues_unlabelled_work(self) -> bool:
        always = any(
            re.search(r"^manageJobsWithoutQueueName: *true", t, re.M) for t in self.kueue.configurations
        )
        return always or any(
            q["metadata"]["name"] == keys.DEFAULT for q in self.objects.get("LocalQueue", ())
        )

    async def _confine(self) -> None:
        """They outlive Kueue by a moment, in which they would refuse nearly every pod."""
        queued = {"objectSelector": {"matchExpressions": [{"key": keys.QUEUE, "operator": "Exists"}]}}
        for resource, name in ((resource, name_of(obj)) for resource, obj in self.kueue.webhooks):
            if live := await self.client.get(resource, "", name):
                await self.client.patch(
                    resource, "", name, {"webhooks": [h | queued for h in live["webhooks"]]}
                )

    def _clear(self) -> Iterator[MigrationStep]:
        kueue = self.kueue
        for resource, obj in (*kueue.webhooks, *((API_SERVICES, service) for service in kueue.api_services)):
            yield MigrationStep(
                f"Delete the {resource.kind} {name_of(obj)}", partial(self._delete, resource, obj)
            )
        if any(self._conversion_patch(crd, self.address) for crd in self.definitions):
            yield MigrationStep("Point the CRDs' conversion at Sluice", self._point_conversion)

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

    def _convert(self) -> Iterator[MigrationStep]:
        """What stays in the old version can be read only while a conversion webhook runs."""
        old = [
            c for c in self.definitions if name_of(c) in _OURS and c["status"]["storedVersions"] != [_VERSION]
        ]
        if old:
            description = f"Store the objects of {len(old)} CRDs as {_VERSION}"
            yield MigrationStep(description, partial(self._store, [_OURS[name_of(crd)] for crd in old]))

    async def _store(self, definitions: list[Obj]) -> None:
        for crd in definitions:
            await self.client.patch(CRDS, "", name_of(crd), {"spec": {"versions": crd["spec"]["versions"]}})
        await asyncio.sleep(_CRD_DELAY)
        for crd in definitions:
            await self._rewrite(name_of(crd), _stored_resource(crd))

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
        deadline = time.monotonic() + self.wait_seconds
        while True:
            try:
                if (answer := await probe()) is not None:
                    return answer
            except ApiError as error:
                if not error.transient:
                    raise
            if time.monotonic() > deadline:
                raise UserError(f"after {self.wait_seconds:g} s, {complaint}")
            await asyncio.sleep(_POLL_EVERY)


async def _read(client: Client, crd: Obj) -> list[Obj]:
    resource = _stored_resource(crd)
    try:
        return await everything(client, resource)
    except ApiError as error:
        hint = "if their conversion webhook is down, start Kueue or restart Sluice"
        raise UserError(f"cannot read the {resource.plural} to back them up ({hint}): {error}") from error


def _stored_resource(crd: Obj) -> Resource:
    spec = crd["spec"]
    version = next(entry["name"] for entry in spec["versions"] if entry["storage"])
    names = spec["names"]
    return Resource(spec["group"], version, names["kind"], names["plural"], spec["scope"] == "Namespaced")


def _conversion(address: Obj) -> Obj:
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": None, "service": None} | address}
    return {"strategy": "Webhook", "webhook": webhook}
