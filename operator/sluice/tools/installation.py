"""Finds what Sluice and Kueue have installed in a cluster."""

import time
from dataclasses import dataclass

from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.config import Configuration
from sluice.api.keys import USUAL_NAMESPACE
from sluice.api.resources import API_SERVICES, CONFIG_MAPS, KUEUE_GROUP, Resource
from sluice.api.visibility import KUEUE_VISIBILITY_GROUP, is_sluices
from sluice.config_file import parse_configuration
from sluice.kube.client import Client, if_allowed, list_all
from sluice.tools.objects.metadata import name_of, owners_of
from sluice.translate.records import labels_of

SLUICE = "sluice"  # the name of Sluice's Deployment, Lease and webhook configurations
CERTIFICATE = "sluice-webhook-cert"  # a Secret
WEBHOOKS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector

_APP = "app.kubernetes.io/name"
_CONFIG_MAP, _CONFIG_KEY = "sluice-config", "config.yaml"


@dataclass(frozen=True)
class KueueInstallation:
    """The objects of a Kueue installation, whether or not it is running."""

    deployments: list[Obj]
    webhooks: list[tuple[Resource, Obj]]
    api_services: list[Obj]
    leases: list[Obj]
    configurations: list[str]  # the text of its Configuration files

    @property
    def components(self) -> list[Obj]:
        return [*self.deployments, *(obj for _, obj in self.webhooks), *self.api_services]


async def find_kueue(client: Client) -> KueueInstallation:
    deployments = [d for d in await list_all(client, kinds.DEPLOYMENTS) if _runs_kueue(d)]
    namespaces = sorted({deployment["metadata"]["namespace"] for deployment in deployments})
    maps = [item for namespace in namespaces for item in await list_all(client, CONFIG_MAPS, namespace)]
    webhooks = [(kind, obj) for kind in WEBHOOKS for obj in await list_all(client, kind)]
    services, leases = await list_all(client, API_SERVICES), await list_all(client, kinds.LEASES)
    texts = [text for item in maps for text in (item.get("data") or {}).values()]
    return KueueInstallation(
        deployments,
        [(kind, obj) for kind, obj in webhooks if _calls_kueue(obj)],
        [
            each
            for each in services
            if each["spec"].get("group") == KUEUE_VISIBILITY_GROUP and not is_sluices(each)
        ],
        [lease for lease in leases if lease["metadata"]["name"].endswith(f".{KUEUE_GROUP}")],
        [text for text in texts if f"config.{KUEUE_GROUP}/" in text],
    )


def _runs_kueue(deployment: Obj) -> bool:
    """Checks the image too, since the chart's name can be overridden. Kueue's dashboard does not count."""
    labels, containers = labels_of(deployment), deployment["spec"]["template"]["spec"]["containers"]
    images = {c.get("image", "").rpartition("/")[2].partition("@")[0].partition(":")[0] for c in containers}
    return labels.get("control-plane") == "controller-manager" and "kueue" in {labels.get(_APP), *images}


def _calls_kueue(configuration: Obj) -> bool:
    """Goes by the paths that Kueue serves, since a policy engine's webhook may cover Kueue's kinds too."""
    prefixes = tuple(f"/{verb}-{KUEUE_GROUP.replace('.', '-')}-" for verb in ("mutate", "validate"))
    services = (hook["clientConfig"].get("service") or {} for hook in configuration.get("webhooks") or ())
    return any(service.get("path", "").startswith(prefixes) for service in services)


async def conversion_address(client: Client) -> Obj | None:
    """Returns the clientConfig of Sluice's conversion webhook, or None until an operator has registered."""
    configuration = await client.get(kinds.MUTATING_WEBHOOKS, "", SLUICE)
    if not configuration or not configuration.get("webhooks"):
        return None
    address: Obj = configuration["webhooks"][0]["clientConfig"]
    if url := address.get("url"):
        return address | {"url": f"https://{url.split('/')[2]}/convert"}
    return address | {"service": address["service"] | {"path": "/convert"}}


def namespace_at(address: Obj | None) -> str | None:
    """Returns Sluice's namespace, or None if Sluice is not installed or runs outside the cluster."""
    service: Obj = (address or {}).get("service") or {}
    return service.get("namespace")


async def sluice_configuration(client: Client) -> Configuration:
    """Reads the chart's ConfigMap. Returns the defaults if there is none that the caller may read."""
    # Any tenant can make a ConfigMap of that name, so a search of all namespaces is the last resort.
    known = namespace_at(await if_allowed(conversion_address(client)))
    for namespace in [known] if known else [USUAL_NAMESPACE, ""]:
        named = list_all(client, CONFIG_MAPS, namespace, fieldSelector=f"metadata.name={_CONFIG_MAP}")
        for found in await if_allowed(named) or ():
            if (text := found.get("data", {}).get(_CONFIG_KEY)) is not None:
                configuration, _ = parse_configuration(text, f"ConfigMap {name_of(found)}")
                return configuration.model_copy(update={"namespace": found["metadata"]["namespace"]})
    return Configuration()


async def sluice_leases(client: Client) -> list[Obj]:
    """Returns Sluice's Leases, except those of an uninstalled Sluice, which are about to be garbage collected."""
    leases = await list_all(client, kinds.LEASES, fieldSelector=f"metadata.name={SLUICE}")
    return [lease for lease in leases if not await _orphaned(client, lease)]


async def _orphaned(client: Client, lease: Obj) -> bool:
    for owner in owners_of(lease):
        if owner["kind"] == kinds.SERVICE_ACCOUNTS.kind:
            live = await client.get(kinds.SERVICE_ACCOUNTS, lease["metadata"]["namespace"], owner["name"])
            return live is None or live["metadata"]["uid"] != owner["uid"]
    return False


def is_held(lease: Obj) -> bool:
    spec = lease.get("spec", {})
    expiry: float = seconds(spec.get("renewTime")) + spec.get("leaseDurationSeconds", 15)
    return bool(spec.get("holderIdentity")) and time.time() < expiry


def serves(crd: Obj, version: str) -> bool:
    return any(entry["name"] == version and entry["served"] for entry in crd["spec"]["versions"])


def needs_conversion(crd: Obj) -> bool:
    """Returns whether etcd may hold objects in an older version, which only a conversion webhook can read."""
    return bool(crd["status"]["storedVersions"] != [kinds.WORKLOADS.version])
