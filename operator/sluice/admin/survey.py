"""Finds what Sluice and Kueue have installed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.resources import KUEUE_GROUP, Resource
from sluice.facts.records import annotations_of, labels_of
from sluice.kube.client import Client

SLUICE = "sluice"  # the name of its Deployment, its Lease and its webhook configurations
CERTIFICATE = "sluice-webhook-cert"  # a Secret
API_SERVICES = Resource("apiregistration.k8s.io", "v1", "APIService", "apiservices", False)
CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps")
WEBHOOKS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)

_APP = "app.kubernetes.io/name"
_NAMES_SHOWN = 5

Found = tuple[Resource, Obj]


@dataclass(frozen=True)
class Kueue:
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


async def everything(client: Client, resource: Resource, namespace: str = "", **selectors: str) -> list[Obj]:
    return [obj async for obj in client.list(resource, namespace, **selectors)]


async def find_kueue(client: Client) -> Kueue:
    deployments = [d for d in await everything(client, kinds.DEPLOYMENTS) if _runs_kueue(d)]
    homes = {deployment["metadata"]["namespace"] for deployment in deployments}
    maps = [item for home in sorted(homes) for item in await everything(client, CONFIG_MAPS, home)]
    return Kueue(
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
    """By the paths that Kueue serves. A policy engine's webhook may well cover Kueue's kinds too."""
    prefixes = tuple(f"/{verb}-{KUEUE_GROUP.replace('.', '-')}-" for verb in ("mutate", "validate"))
    services = (hook["clientConfig"].get("service") or {} for hook in configuration.get("webhooks") or ())
    return any(service.get("path", "").startswith(prefixes) for service in services)


async def sluice_address(client: Client) -> Obj | None:
    """The clientConfig of Sluice's conversion webhook. None until an operator has registered itself."""
    configuration = await client.get(kinds.MUTATING_WEBHOOKS, "", SLUICE)
    if not configuration or not configuration.get("webhooks"):
        return None
    address: Obj = configuration["webhooks"][0]["clientConfig"]
    if url := address.get("url"):
        return address | {"url": f"https://{url.split('/')[2]}/convert"}
    return address | {"service": address["service"] | {"path": "/convert"}}


async def sluice_leases(client: Client) -> list[Obj]:
    return await everything(client, kinds.LEASES, fieldSelector=f"metadata.name={SLUICE}")


def held(lease: Obj) -> bool:
    spec = lease.get("spec", {})
    expiry: float = seconds(spec.get("renewTime")) + spec.get("leaseDurationSeconds", 15)
    return bool(spec.get("holderIdentity")) and time.time() < expiry


def releases_of(objects: Sequence[Obj]) -> set[tuple[str, str]]:
    marks = (annotations_of(obj) for obj in objects)
    name, namespace = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
    return {(mark[namespace], mark[name]) for mark in marks if name in mark and namespace in mark}


def stored_resource(crd: Obj) -> Resource:
    spec = crd["spec"]
    version = next(entry["name"] for entry in spec["versions"] if entry["storage"])
    names = spec["names"]
    return Resource(spec["group"], version, names["kind"], names["plural"], spec["scope"] == "Namespaced")


def name_of(obj: Obj) -> str:
    return "/".join(filter(None, (obj["metadata"].get("namespace"), obj["metadata"]["name"])))


def listed(objects: Sequence[Obj]) -> str:
    more = f" and {len(objects) - _NAMES_SHOWN} more" if len(objects) > _NAMES_SHOWN else ""
    return ", ".join(map(name_of, objects[:_NAMES_SHOWN])) + more
