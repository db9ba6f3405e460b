"""Keeps v1beta1 readable once Sluice, and with it the CRDs' conversion webhook, is uninstalled."""

from sluice.api import crds
from sluice.api.base import Obj
from sluice.api.resources import CRDS, MUTATING_WEBHOOKS, WORKLOADS
from sluice.kube.client import FIELD_MANAGER, Client
from sluice.tools import installation


async def orphaned_crds(client: Client) -> list[Obj]:
    """Those that call the webhook of a Sluice that is no longer installed."""
    if await client.get(MUTATING_WEBHOOKS, "", installation.SLUICE):
        return []
    found = [await client.get(CRDS, "", name) for name in crds.CONVERTED]
    return [crd for crd in found if crd and _calls_sluice(crd)]


def _calls_sluice(crd: Obj) -> bool:
    address = crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig", {})
    if "url" in address:  # as for an operator outside the cluster
        return any(entry["manager"] == FIELD_MANAGER for entry in crd["metadata"].get("managedFields", ()))
    return bool(address.get("service", {}).get("name") == installation.WEBHOOK_SERVICE)


def needs_conversion(crd: Obj) -> bool:
    """Whether etcd may hold objects in the old version, which only the webhook can read correctly."""
    return bool(crd["status"]["storedVersions"] != [WORKLOADS.version])


async def turn_off(client: Client, crd: Obj) -> None:
    name = crd["metadata"]["name"]
    stored = await client.patch(CRDS, "", name, {"spec": crds.without_conversion(crd)})
    # Fields that nobody manages can be applied again by the next install, which would otherwise meet a conflict.
    others = [entry for entry in stored["metadata"]["managedFields"] if entry["manager"] != FIELD_MANAGER]
    await client.patch(CRDS, "", name, {"metadata": {"managedFields": others or [{}]}})
