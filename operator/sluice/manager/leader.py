"""A replica's terms: it stands by, decides while it may, and then starts afresh. Its webhooks never stop."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import Callable

from prometheus_client import CollectorRegistry

from sluice.api.config import Configuration
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client, patiently
from sluice.kube.drift_check import DriftCheck
from sluice.kube.first_completed import first_completed
from sluice.kube.lease import Lease
from sluice.kube.store import Store
from sluice.manager.crd_upgrade import upgrade_crds
from sluice.manager.kopf_adapter import Watches
from sluice.manager.kueue_guard import KueueGuard
from sluice.manager.options import Options
from sluice.manager.setup import Controllers
from sluice.metrics.process import ReplicaMetrics
from sluice.state.watched_kinds import awaited_kinds, new_store
from sluice.webhooks.registrar import Registrar

logger = logging.getLogger(__name__)

_LOOK_FOR_CRDS = 2.0  # seconds between two looks, while a kind is missing
_LOOK_FOR_WEBHOOKS = 0.25  # seconds between two looks, until they are registered


class LeaderRunner:
    def __init__(
        self,
        configuration: Configuration,
        options: Options,
        *,
        client: Client,
        store: Store,
        watches: Watches,
        registration: Callable[[Client], Registrar],
        registry: CollectorRegistry,
    ) -> None:
        self._configuration, self._options, self._registry = configuration, options, registry
        self._store, self._watches = store, watches
        election = configuration.leader_election
        self._lease = None if options.local else Lease(client, options.namespace, election)
        self._rival = KueueGuard(client, election)
        self._client = client.guarded(self._may_write)
        self._registration = registration(self._client)
        self._audit = DriftCheck(client, store, watches.streams.relist, registry)
        self._metrics = ReplicaMetrics(registry)
        self._metrics.blocked.set_function(self._rival.present.is_set)
        self._metrics.failing.set_function(lambda: len(watches.streams.failing))
        self._registered = False
        self._prepare()  # it listens to the store before anything is listed

    def _may_write(self) -> bool:
        return (self._lease is None or self._lease.held) and not (
            self._rival.obstacle or self._store.rewound.is_set()
        )

    def _prepare(self) -> None:
        self._reported = CollectorRegistry()
        self.decider = Controllers(
            self._configuration,
            self._options,
            client=self._client,
            store=self._store,
            registration=self._registration,
            registry=self._reported,
        )

    def obstacle(self) -> str:
        """Why this replica does not decide, if it does not."""
        if not self.decider.running:
            return self._rival.obstacle or "the cluster is not listed yet"
        return "the webhooks are not called yet" if self._registration.covered is None else ""

    @property
    def work_is_held(self) -> bool:
        """By Sluice's webhooks, or by a Kueue that it is to take over from. Once true, it stays so."""
        return self._registered or self._rival.seen

    async def _await_registration(self) -> None:
        while not self.work_is_held:
            with contextlib.suppress(ApiError):  # the leader reports why it cannot register them
                self._registered = await self._registration.registered()
            await asyncio.sleep(_LOOK_FOR_WEBHOOKS)

    async def read_gauges(self) -> None:
        await self.decider.read_gauges()

    async def run(self) -> None:
        """The Lease is given up when this is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rival.run())
            tasks.create_task(self._metrics.measure_lag())
            tasks.create_task(self._await_registration())
            while True:
                try:
                    cause = await first_completed(
                        self._term(), self._rewind(), self._check_store(), self._await_kinds()
                    )
                finally:
                    self._metrics.become("follower")
                    if self._lease:
                        await self._lease.release()
                self._start_afresh(str(cause))

    def _start_afresh(self, cause: str) -> None:
        """What it decided and did not write is void, so it forgets as much as a restart would."""
        self._metrics.fresh_starts.labels(cause).inc()
        self._store.reset()
        self._prepare()
        for resource in self._store.resources:
            self._watches.streams.relist(resource)
        gc.unfreeze()
        gc.collect()

    async def _check_store(self) -> None:
        await self._store.synced.wait()
        # What is loaded by now lives long, and the collector need not walk it again and again.
        gc.freeze()
        await self._audit.run(self._configuration.sluice.audit_interval)

    async def _rewind(self) -> str:
        await self._store.rewound.wait()
        logger.warning("The cluster has gone back in time, as after a restore of etcd: listing it anew")
        return "Rewound"

    async def _await_kinds(self) -> str:
        """Returns when a CRD has appeared. Nothing may be decided until its objects are listed too."""
        absent = [kind for kind in awaited_kinds(self._configuration) if kind not in self._store.resources]
        while True:
            await asyncio.sleep(_LOOK_FOR_CRDS)
            with contextlib.suppress(UserError):  # the watches report an outage
                if new := [resource.kind for resource in absent if await self._client.serves(resource)]:
                    await self._watches.extend((await new_store(self._configuration, self._client)).readers)
                    logger.info("The cluster now has %s: listing it anew", ", ".join(new))
                    return "NewKind"

    async def _term(self) -> str | None:
        await first_completed(self._win(), self.decider.stand_by())
        endings = [self._decide(), self._give_way()]
        return await first_completed(*endings, *([self._keep(self._lease)] if self._lease else []))

    async def _win(self) -> None:
        if self._lease:
            # A cold replica leaves the Lease to a warm one, unless listing needs what only a leader sets up.
            while not (self._store.synced.is_set() or self._watches.streams.failing):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        while True:
            await self._rival.absent.wait()
            if self._lease is None:
                return
            logger.info("Serving the webhooks, and waiting for the Lease")
            if not await first_completed(self._lease.acquire(), self._give_way()):
                return
            await self._lease.release()

    async def _keep(self, lease: Lease) -> str:
        logger.warning("Lost the Lease, and standing by: %s", await lease.keep())
        return "LeaseLost"

    async def _give_way(self) -> str:
        await self._rival.present.wait()
        return "Kueue"

    async def _register(self) -> None:
        while True:
            try:
                return await patiently(self._registration.register)
            except ApiError as error:
                if self._lease is None:
                    raise
                # An API server that is starting refuses everyone for a moment, and an exit would stop the webhooks.
                logger.warning("Cannot register the webhooks, and will try again: %s", error)
                await asyncio.sleep(2)

    async def _decide(self) -> None:
        if self._lease is None or not (self._store.synced.is_set() and self._registered):
            await self._register()
        await self._store.synced.wait()
        if self._lease:
            await self._watches.catch_up()  # the last holder's final writes may not have arrived yet
        logger.info("Admitting work")
        self._metrics.become("leader" if self._lease else "standalone")
        self._registry.register(self._reported)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.decider.run())
                tasks.create_task(upgrade_crds(self._client, self._options.upgraded_crds))
        finally:
            self._registry.unregister(self._reported)
