"""Tells the API server where the webhooks are, and checks that it calls them."""

import asyncio
import base64
import contextlib
import hashlib
import logging
from collections.abc import Callable, Sequence

import orjson

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.api.crds import CONVERTED, restored_versions
from sluice.api.resources import (
    CRDS,
    LOCAL_QUEUES,
    MUTATING_WEBHOOKS,
    POD_GROUPS,
    PROVISIONING_REQUESTS,
    SELF_REVIEWS,
    VALIDATING_WEBHOOKS,
    WORKLOADS,
    Resource,
)
from sluice.kube.client import ApiError, Client
from sluice.kube.store import Store
from sluice.state.queue_sync import QueueSync
from sluice.webhooks import manifests
from sluice.webhooks.cert_rotator import CertRotator
from sluice.webhooks.manifests import Endpoint
from sluice.webhooks.server import PROBE, PROBE_ANSWER

logger = logging.getLogger(__name__)

NAME = "sluice"
_CHECK_EVERY, _PROBE_EVERY, _PATIENCE = 30.0, 0.05, 10.0  # seconds
_OLD_WORKLOADS = Resource(WORKLOADS.group, "v1beta1", WORKLOADS.kind, WORKLOADS.plural)


class Registrar:
    def __init__(
        self,
        client: Client,
        *,
        configuration: Configuration,
        identity: CertRotator,
        namespace: str,
        url: str | None,
        store: Store,
    ) -> None:
        self._client, self._configuration, self._identity = client, configuration, identity
        self._namespace, self._url = namespace, url
        self._changed = asyncio.Event()
        identity.listeners.append(self._changed.set)
        self._store, self._user = store, ""
        self._requests = False  # whether the webhooks were last written for ProvisioningRequests
        self.covered: Sequence[str] | None = (
            None  # the namespaces with a default queue that are known to be served
        )

    @property
    def _endpoint(self) -> Endpoint:
        return Endpoint(self._namespace, self._url, self._identity.authority)

    async def register(self) -> None:
        """Before anything is listed, since that may need conversion."""
        await self._point_conversion()
        selected = self._client.list(LOCAL_QUEUES, fieldSelector=f"metadata.name={keys.DEFAULT}")
        try:
            defaulted = sorted([queue["metadata"]["namespace"] async for queue in selected])
        except ApiError:
            # Those stored as v1beta1 cannot be listed until a replica is ready, and none is without webhooks.
            if await self.registered():
                return
            defaulted = []
        await self._write(defaulted)

    async def registered(self) -> bool:
        """Whether some replica has filled in the mutating webhooks, which are written last."""
        stored = await self._client.get(MUTATING_WEBHOOKS, "", NAME) or {}
        bundles = [hook["clientConfig"].get("caBundle", "") for hook in stored.get("webhooks") or ()]
        return any(self._identity.trusted_by(base64.b64decode(bundle)) for bundle in bundles)

    async def maintain(self, queue_sync: QueueSync, covered: Callable[[str], None]) -> None:
        """Follows the default LocalQueues, and undoes whatever else changes the configurations."""
        changed, complaint = self._changed, ""
        queue_sync.subscribe(
            lambda topic: (
                changed.set() if topic[0] is LOCAL_QUEUES and topic[1].name == keys.DEFAULT else None
            )
        )
        self._store.listen(PROVISIONING_REQUESTS, lambda *_: None if self._requests else changed.set())
        while True:
            changed.clear()
            defaulted, authority = queue_sync.default_queue_namespaces(), self._identity.authority
            try:
                await self._point_conversion()
                token = await self._write(defaulted)
                self._identity.published(authority)
                if defaulted != self.covered:
                    await self._probe(token)
            except ApiError as error:
                if error.reason not in ("Unreachable", "NotLeader") and str(error) != complaint:
                    logger.warning(
                        "Cannot confirm that the webhooks are in force: %s", complaint := str(error)
                    )
                await asyncio.sleep(1)
                continue
            fresh, self.covered = set(defaulted).difference(self.covered or ()), defaulted
            for namespace in fresh:
                covered(namespace)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _CHECK_EVERY)

    async def _point_conversion(self) -> None:
        wanted = self._endpoint.client("/convert")
        for name in CONVERTED:
            crd = await self._client.get(CRDS, "", name)
            if crd and crd["spec"].get("conversion", {}).get("webhook", {}).get("clientConfig") != wanted:
                webhook = {
                    "conversionReviewVersions": ["v1"],
                    "clientConfig": {"url": None, "service": None} | wanted,
                }
                spec = {"conversion": {"strategy": "Webhook", "webhook": webhook}} | restored_versions(crd)
                await self._client.patch(CRDS, "", name, {"spec": spec})

    async def _write(self, defaulted: Sequence[str]) -> str:
        """Returns a token that only these very configurations answer to."""
        if not self._user:
            self._user = (await self._client.create(SELF_REVIEWS, {}))["status"]["userInfo"]["username"]
        mutating = manifests.mutating(
            self._configuration,
            self._endpoint,
            defaulted,
            self._user,
            gangs=POD_GROUPS in self._store.resources,
        )
        self._requests = self._may_have_requests()
        validating = manifests.validating(
            self._configuration, self._endpoint, self._user, requests=self._requests
        )
        validating += manifests.held_checks(self._configuration, self._endpoint, mutating)
        token = hashlib.sha256(orjson.dumps([mutating, validating])).hexdigest()[:16]
        first, second = manifests.probes(self._endpoint, token)
        for resource, name, hooks in (
            (MUTATING_WEBHOOKS, keys.LAST_WEBHOOKS, manifests.last(self._configuration, mutating)),
            (VALIDATING_WEBHOOKS, NAME, [*validating, second]),
            (MUTATING_WEBHOOKS, NAME, [*mutating, first]),
        ):
            stored = await self._client.get(resource, "", name)
            if stored is None:
                await self._client.create(resource, {"metadata": {"name": name}, "webhooks": hooks})
            elif not _contains(stored.get("webhooks"), hooks):
                await self._client.patch(resource, "", name, {"webhooks": hooks})
        return token

    def _may_have_requests(self) -> bool:
        store, kind = self._store, PROVISIONING_REQUESTS
        return kind in store.resources and (not store.has_listed(kind) or bool(store.all(kind)))

    async def _probe(self, token: str) -> None:
        """A dry run in the old version needs conversion, mutation and validation."""
        template = {"spec": {"containers": [{"name": "probe"}]}}
        workload = {
            "metadata": {"namespace": "default", "name": f"sluice-probe-{token}", "labels": {PROBE: token}},
            "spec": {"podSets": [{"name": keys.MAIN, "count": 1, "template": template}]},
        }
        cause = "the API server does not call them"
        for _ in range(int(_PATIENCE / _PROBE_EVERY)):
            try:
                await self._client.create(_OLD_WORKLOADS, workload, dry_run=True)
            except ApiError as error:
                if PROBE_ANSWER in str(error):
                    return
                cause = str(error)
            await asyncio.sleep(_PROBE_EVERY)
        raise ApiError(0, "Unregistered", cause)


def _contains(stored: object, wanted: object) -> bool:
    """Equal, but for the fields that the API server defaults."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return all(_contains(stored.get(key), value) for key, value in wanted.items())
    if isinstance(stored, list) and isinstance(wanted, list):
        return len(stored) == len(wanted) and all(map(_contains, stored, wanted))
    return stored == wanted or not (stored or wanted)
