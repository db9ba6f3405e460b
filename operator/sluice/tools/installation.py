"""Finds what Sluice and Kueue have installed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.config import Configuration, parse_configuration
from sluice.api.keys import USUAL_NAMESPACE
from sluice.api.resources import CONFIG_MAPS, KUEUE_GROUP, Resource
from sluice.kube.client import Client
from sluice.kube.reading import everything, if_allowed
from sluice.tools.names import name_of
from sluice.translate.records import annotations_of, labels_of

SLUICE = "sluice"  # the name of its Deployment, its Lease and its webhook configurations
CERTIFICATE = "sluice-webhook-cert"  # a Secret
WEBHOOK_SERVICE = "sluice-webhook"
API_SERVICES = Resource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
WEBHOOKS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)

_APP = "app.kubernetes.io/name"
_CONFIG_MAP, _CONFIG_KEY = "sluice-config", "config.yaml"

Found = tuple[Resource, Obj]


@dataclass(frozen=True)
class KueueInstallation:
    """What is there of a Kueue, running or not."""

    deployments: list[Obj]
    webhooks: list[Found]
    api_services: list[Obj]
    leases: list[Obj]
    configurations: list[str]  # the text of its Configuration files

    @property
    def releases(self) -> set[tuple[str, str]]:
        """The namespace and name of each Helm release that these belong to."""
        return releases_of([*self.deployments, *self.api_services, *(obj for _, obj in self.webhooks)])


async def find_kueue(client: Client) -> KueueInstallation:
    deployments = [d for d in await everything(client, kinds.DEPLOYMENTS) if _runs_kueue(d)]
    homes = {deployment["metadata"]["namespace"] for deployment in deployments}
    maps = [item for home in sorted(homes) for item in await everything(client, CONFIG_MAPS, home)]
    return KueueInstallation(
        deployments,
        [(kind, obj) for kind in WEBHOOKS for obj in await everything(client, kind) if _calls_kueue(obj)],
        [
            s
            for s in await everything(client, API_SERVICES)
            if s["spec"].get("group") == f"visibility.{KUEUE_GROUP}"
        ],
        [
            e
            for e in await everything(client, kinds.LEASES)
            if e["metadata"]["name"].endswith(f".{KUEUE_GROUP}")
        ],
        [
            text
            for item in maps
            for text in (item.get("data") or {}).values()
            if f"config.{KUEUE_GROUP}/" in text
        ],
    )


def _runs_kueue(deployment: Obj) -> bool:
    """The chart's name can be overridden, and then the image tells. Its dashboard is no controller."""
    labels, containers = labels_of(deployment), deployment["spec"]["template"]["spec"]["containers"]
    images = {c.get("image", "").rpartition("/")[2].partition("@")[0].partition(":")[0] for c in containers}
    return labels.get("control-plane") == "controller-manager" and "kueue" in {labels.get(_APP), *images}


def _calls_kueue(configuration: Obj) -> bool:
    """By the paths that Kueue serves. A policy scheduler's webhook may well cover Kueue's kinds too."""
    prefixes = tuple(f"/{verb}-{KUEUE_GROUP.replace('.', '-')}-" for verb in ("mutate", "validate"))
    services = (hook["clientConfig"].get("service") or {} for hook in configuration.get("webhooks") or ())
    return any(service.get("path", "").startswith(prefixes) for service in services)


async def conversion_address(client: Client) -> Obj | None:
    """The clientConfig of Sluice's conversion webhook. None until an operator has registered itself."""
    configuration = await client.get(kinds.MUTATING_WEBHOOKS, "", SLUICE)
    if not configuration or not configuration.get("webhooks"):
        return None
    address: Obj = configuration["webhooks"][0]["clientConfig"]
    if url := address.get("url"):
        return address | {"url": f"https://{url.split('/')[2]}/convert"}
    return address | {"service": address["service"] | {"path": "/convert"}}


def namespace_at(address: Obj | None) -> str | None:
    """Sluice's own, unless it runs outside the cluster."""
    service: Obj = (address or {}).get("service") or {}
    return service.get("namespace")


async def sluice_configuration(client: Client) -> Configuration | None:
    """From the chart's ConfigMap, if there is one that the caller may read."""
    # Any tenant can make a ConfigMap of that name, so a search of all namespaces is the last resort.
    known = namespace_at(await if_allowed(conversion_address(client)))
    for namespace in [known] if known else [USUAL_NAMESPACE, ""]:
        named = everything(client, CONFIG_MAPS, namespace, fieldSelector=f"metadata.name={_CONFIG_MAP}")
        for found in await if_allowed(named) or ():
            if (text := found.get("data", {}).get(_CONFIG_KEY)) is not None:
                configuration, _ = parse_configuration(text, f"ConfigMap {name_of(found)}")
                return configuration.model_copy(update={"namespace": found["metadata"]["namespace"]})
    return None


async def sluice_leases(client: Client) -> list[Obj]:
    """Without those of an uninstalled Sluice, which the garbage collector is about to delete."""
    leases = await everything(client, kinds.LEASES, fieldSelector=f"metadata.name={SLUICE}")
    return [lease for lease in leases if not await _orphaned(client, lease)]


async def _orphaned(client: Client, lease: Obj) -> bool:
    for owner in lease["metadata"].get("ownerReferences", ()):
        if owner["kind"] == kinds.SERVICE_ACCOUNTS.kind:
            account = await client.get(kinds.SERVICE_ACCOUNTS, lease["metadata"]["namespace"], owner["name"])
            return account is None or account["metadata"]["uid"] != owner["uid"]
    return False


def is_held(lease: Obj) -> bool:
    spec = lease.get("spec", {})
    expiry: float = seconds(spec.get("renewTime")) + spec.get("leaseDurationSeconds", 15)
    return bool(spec.get("holderIdentity")) and time.time() < expiry


def releases_of(objects: Sequence[Obj]) -> set[tuple[str, str]]:
    marks = (annotations_of(obj) for obj in objects)
    name, namespace = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
    return {(mark[namespace], mark[name]) for mark in marks if name in mark and namespace in mark}
