"""Keeps a connection to one MultiKueueCluster, and makes a new one whenever its kubeconfig changes or it fails."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Callable, Sequence
from pathlib import Path

from sluice.api import keys, multikueue
from sluice.api.multikueue import ClusterSource
from sluice.api.resources import SECRETS, WORKLOADS, Resource, is_path_segment
from sluice.controllers.multicluster.connection import Dispatches, WorkerConnection
from sluice.errors import UserError
from sluice.jobs import registry
from sluice.jobs.integration import Integration
from sluice.jobs.interface import Cause
from sluice.kube.client import ApiError, Client
from sluice.kube.credentials import WorkerCredentials
from sluice.state.cluster_state import ClusterState

logger = logging.getLogger(__name__)

_POLL = 2.0  # seconds between two readings of the kubeconfig, and between two tries to connect
_SILENT_AFTER = 10.0  # seconds without a reply until a worker counts as unreachable
_LOOK_FOR_KINDS = 15  # polls between two looks for the kinds that a worker lacked
_LARGEST_FILE = 2**20  # bytes, as for a Secret
CONNECTED = Cause("Active", "Connected")


class BadKubeconfigError(UserError):
    pass


class Worker:
    def __init__(
        self,
        name: str,
        source: ClusterSource,
        state: ClusterState,
        client: Client,
        manager: Dispatches,
        changed: Callable[[], None],
    ) -> None:
        self.name, self.source = name, source
        self._state, self._client, self._manager, self._changed = state, client, manager, changed
        self.connection: WorkerConnection | None = None  # It is set only while its store is synced.
        self.verdict: Cause | None = None  # None until the first try to connect has ended

    async def run(self) -> None:
        while True:
            # Before Python 3.13, a TaskGroup that is ending with an error drops a cancellation. With each
            # attempt in a task of its own, this loop still gets it.
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._attempt())
            await asyncio.sleep(0 if self.verdict == CONNECTED else _POLL)

    async def _attempt(self) -> None:
        try:
            await self._connect(await self._read_kubeconfig())
        except* UserError as errors:
            error = errors.exceptions[0]
            reason = "BadKubeConfig" if isinstance(error, BadKubeconfigError) else "ClientConnectionFailed"
            self._conclude(Cause(reason, str(error)))
        except* Exception:  # What a worker sends must not stop the manager.
            logger.exception("The connection to the worker %s has failed", self.name)
            self._conclude(Cause("ClientConnectionFailed", "The connection has failed: see Sluice's log"))

    def _conclude(self, verdict: Cause) -> None:
        if verdict != self.verdict:
            level = logging.INFO if verdict == CONNECTED else logging.WARNING
            logger.log(level, "Worker %s: %s", self.name, verdict.message)
        if verdict != self.verdict or verdict == CONNECTED:
            self.verdict = verdict
            self._changed()

    async def _read_kubeconfig(self) -> bytes:
        """Raises BadKubeconfigError, or ApiError if the manager's own API server fails."""
        if (where := self.source.kube_config) is None:
            raise BadKubeconfigError("Sluice does not support clusterProfileRef: give a kubeConfig")
        if where.location_type == "Path":
            return await asyncio.to_thread(_read_file, Path(where.location))
        namespace, name = self._state.namespace, where.location
        if not (
            secret := await self._client.get(SECRETS, namespace, name) if is_path_segment(name) else None
        ):
            raise BadKubeconfigError(f"The Secret {name} does not exist in the namespace {namespace}")
        if not (data := (secret.get("data") or {}).get(multikueue.SECRET_KEY)):
            raise BadKubeconfigError(f"The Secret {name} has no key {multikueue.SECRET_KEY}")
        return b64decode(data)

    async def _connect(self, kubeconfig: bytes) -> None:
        """Returns when a new connection is due. Raises UserError if this one has failed."""
        try:
            credentials = await asyncio.to_thread(WorkerCredentials, kubeconfig)
        except UserError as error:
            raise BadKubeconfigError(f"The kubeconfig is refused: {error}") from None
        async with Client(credentials) as client, asyncio.TaskGroup() as tasks:
            await self._probe(client, WORKLOADS)
            kinds = [each for each in self._kinds() if await self._lists(client, each.resource)]
            connection = WorkerConnection(
                self.name, client.guarded(self._client.may_write), kinds, self._manager
            )
            children = [tasks.create_task(connection.watch()), tasks.create_task(self._serve(connection))]
            try:
                await self._monitor(connection, kubeconfig)
            finally:
                self.connection = None
                for child in children:
                    child.cancel()

    async def _serve(self, connection: WorkerConnection) -> None:
        await connection.store.synced.wait()
        self.connection = connection
        self._conclude(CONNECTED)
        await connection.run()

    async def _monitor(self, connection: WorkerConnection, kubeconfig: bytes) -> None:
        client, polls = connection.client.api, 0
        while not connection.store.rewound.is_set():
            await asyncio.wait([connection.failure], timeout=_POLL)
            if connection.failure.done():
                raise connection.failure.result()
            if await self._has_changed(kubeconfig):
                return
            # A watch would take much longer to notice a silent network.
            await self._probe(client, WORKLOADS, keys.DEFAULT)
            if (polls := polls + 1) % _LOOK_FOR_KINDS == 0:
                for resource in (each.resource for each in self._kinds()):
                    if resource not in connection.store.resources and await self._lists(client, resource):
                        return

    async def _has_changed(self, kubeconfig: bytes) -> bool:
        try:
            return await self._read_kubeconfig() != kubeconfig
        except ApiError:
            return False  # An outage of the manager's API server says nothing about the worker.

    def _kinds(self) -> Sequence[Integration]:
        """Returns the kinds that the manager itself watches. That includes pods, even if plain ones are not queued."""
        known = dict.fromkeys((*registry.INTEGRATIONS, *registry.integrations(self._state.configuration)))
        return [each for each in known if each.dispatchable and each.resource in self._state.store.resources]

    async def _probe(self, client: Client, resource: Resource, namespace: str = "") -> None:
        """Lists one name from the API server's cache, which is cheap. Raises ApiError."""
        params = {"limit": "1", "fieldSelector": "metadata.name=probe", "resourceVersion": "0"}
        try:
            async with asyncio.timeout(_SILENT_AFTER):
                await client.page(resource, namespace, params)
        except TimeoutError as error:
            raise client.unreachable(error) from None
        except ApiError as error:
            if error.status == 404:
                message = f"it does not serve {resource.kind} {resource.api_version}"
                raise ApiError(404, error.reason, message) from None
            if error.status != 429:
                raise

    async def _lists(self, client: Client, resource: Resource) -> bool:
        try:
            await self._probe(client, resource)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return False
        return True


def _read_file(path: Path) -> bytes:
    try:
        if not (path.is_absolute() and path.is_file()) or path.stat().st_size > _LARGEST_FILE:
            raise BadKubeconfigError(f"{path} is not the absolute path of a file of at most 1 MiB")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise BadKubeconfigError(f"Cannot read {path}: {error}") from None
