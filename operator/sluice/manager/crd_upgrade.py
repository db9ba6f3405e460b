"""Upgrades the CRDs that were there before the Helm release, since Helm refuses to touch those."""

import logging
from collections.abc import Collection
from functools import partial

from sluice.api import crds
from sluice.api.base import Obj
from sluice.api.resources import CRDS, KUEUE_GROUP
from sluice.kube.client import ApiError, Client, retry_transient

logger = logging.getLogger(__name__)

_APP_LABEL = "app.kubernetes.io/name"


async def upgrade_crds(client: Client, names: Collection[str]) -> None:
    for crd in crds.definitions() if names else ():
        if (name := crd["metadata"]["name"]) in names:
            try:
                await retry_transient(partial(_upgrade, client, crd))
            except ApiError as error:
                logger.warning("Cannot upgrade the CRD %s: %s", name, error)


async def _upgrade(client: Client, crd: Obj) -> None:
    live = await client.get(CRDS, "", crd["metadata"]["name"])
    if live is None:
        return
    # Sluice replaces Kueue, but only stands in for the projects that the other kinds belong to.
    if crd["spec"]["group"] != KUEUE_GROUP and live["metadata"].get("labels", {}).get(_APP_LABEL) != "sluice":
        return
    spec = {field: value for field, value in crd["spec"].items() if field != "conversion"}
    patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "spec": spec}
    stored = await client.patch(CRDS, "", crd["metadata"]["name"], patch)
    if stored["metadata"]["generation"] != live["metadata"]["generation"]:
        logger.info("Upgraded the CRD %s", crd["metadata"]["name"])
