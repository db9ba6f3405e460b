"""Decides when this replica runs the controllers. Its webhooks are served all the while.

A replica stands by until it holds the Lease and no Kueue runs, and then leads. When it can lead no longer, or
etcd has been restored, it forgets all that it knew and stands by again.
"""

import asyncio
import contextlib
import gc
import logging
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.history.recorder import Recorder
from sluice.kube.catch_up import catch_up
from sluice.kube.client import ApiError, Client, retry_transient
from sluice.kube.drift_check import DriftCheck
from sluice.kube.informers import Informers
from sluice.kube.lease import Lease
from sluice.manager.crd_upgrade import upgrade_crds
from sluice.manager.kueue_guard import KueueGuard
from sluice.manager.options import Options
from sluice.manager.setup import Controllers
from sluice.metrics.process import ReplicaMetrics
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_warnings import QueueWarnings
from sluice.state.watched_kinds import add_late_kinds
from sluice.visibility.explainer_cache import ExplainerCache
from sluice.visibility.preemptions import PreemptionLog
from sluice.visibility.registration import ApiServices
from sluice.webhooks.registrar import Registrar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_FOR_WEBHOOKS = 0.25  # seconds
_GRACE_PERIOD = 30.0  # seconds that cancelled tasks are given to end


async def first_completed(*runners: Coroutine[Any, Any, T | None]) -> T | None:
    """Returns the result of the first to end, once the others have been cancelled and have ended too.

    If they go on, the process exits. It would otherwise pass its probes, and yet never lead again.
    """
    async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        tasks = [group.create_task(runner) for runner in runners]
        try:
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            stack.callback(asyncio.get_running_loop().call_later(_GRACE_PERIOD, _exit_as_stuck).cancel)
        for task in pending:
            task.cancel()
    return next(task for task in tasks if task in done).result()


def _exit_as_stuck() -> None:
    stuck = {
        getattr(task.get_coro(), "__qualname__", "") for task in asyncio.all_tasks() if task.cancelling()
    }
    logger.error("Exiting, since these go on after they were cancelled: %s", ", ".join(sorted(stuck)))
    sys.exit(1)


class LeaderRunner:
    def __init__(
        self,
        configuration: Configuration,
        options: Options,
        informers: Informers,
        new_registrar: Callable[[Client], Registrar],
        registry: CollectorRegistry,
        recorder: Recorder | None = None,
    ) -> None:
        """Make it before the informers run, since the controllers learn of objects by listening."""
        self._configuration, self._options, self._registry = configuration, options, registry
        self._informers, self._store = informers, informers.store
        client, clock, election = informers.client, informers.clock, configuration.leader_election
        self._lease = None if options.local else Lease(client, options.namespace, election, clock)
        if self._lease:
            # It costs the API server several times as much to read a custom resource from etcd. The
            # cache may lag, which `catch_up` makes up for.
            informers.reflectors[WORKLOADS].list_from_cache = True
        self._role = "leader" if self._lease else "standalone"
        self._kueue = KueueGuard(client, election, clock)
        self._client = client.guarded(self._may_write)
        self._registrar = new_registrar(self._client)
        self._drift_check = DriftCheck(informers, registry)
        self._metrics = ReplicaMetrics(registry)
        self._metrics.blocked.set_function(self._kueue.present.is_set)
        self._metrics.failing.set_function(lambda: len(informers.health.failing))
        self._registered = False
        self.api_services: ApiServices | None = None  # None unless it registers the read API
        self._preemptions = PreemptionLog()
        self._recorder = recorder
        self.controllers = self._new_controllers()

    def _may_write(self) -> bool:
        leads = self._lease is None or self._lease.held
        return leads and not (self._kueue.obstacle or self._store.rewound.is_set())

    def _new_controllers(self) -> Controllers:
        clock, namespace = self._informers.clock, self._options.namespace
        state = ClusterState(self._configuration, self._store, clock, namespace=namespace)
        self.queue_warnings = QueueWarnings(state)
        self._explainers = ExplainerCache(state, self._preemptions) if self._options.visibility else None
        if self._recorder:
            self._recorder.follow(state)
        return Controllers(state, self._client, self._registrar, self._role)

    def explainers(self) -> ExplainerCache | None:
        """Returns None until the scheduler has been given all that the cluster holds."""
        return self._explainers if self.controllers.warm else None

    def obstacle(self) -> str:
        """Returns why this replica does not admit work, or "" if it does."""
        if not self.controllers.running:
            return self._kueue.obstacle or "the cluster is not listed yet"
        if self.api_services and not self.api_services.settled:
            return "the read API is not registered yet"
        return "the webhooks are not called yet" if self._registrar.covered is None else ""

    @property
    def work_is_held(self) -> bool:
        """Whether Sluice's webhooks, or a Kueue that it is to replace, hold new work. It never turns false."""
        return self._registered or self._kueue.seen

    async def _await_registration(self) -> None:
        while not self.work_is_held:
            with contextlib.suppress(ApiError):  # the leader reports why it cannot register them
                self._registered = await self._registrar.registered()
            await asyncio.sleep(_POLL_FOR_WEBHOOKS)

    async def run(self) -> None:
        """Releases the Lease when it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._kueue.run())
            tasks.create_task(self._metrics.measure_lag())
            tasks.create_task(self._await_registration())
            while True:
                late_kinds = add_late_kinds(self._configuration, self._informers)
                try:
                    cause = await first_completed(
                        self._term(), self._await_rewind(), self._audit(), late_kinds
                    )
                finally:
                    self._metrics.become("follower")
                    if self._lease:
                        await self._lease.release()
                if self._recorder:
                    await self._recorder.record()  # while the store still holds the latest changes
                self._reset(str(cause))

    def _reset(self, cause: str) -> None:
        """Forgets as much as a restart would, since decisions that were not written are now void."""
        self._metrics.fresh_starts.labels(cause).inc()
        self._store.reset()
        self.controllers = self._new_controllers()
        for resource in self._store.resources:
            self._informers.restart(resource)
        gc.unfreeze()
        gc.collect()

    async def _audit(self) -> None:
        await self._store.synced.wait()
        # What is loaded by now lives long, and the garbage collector need not walk it again and again.
        gc.freeze()
        await self._drift_check.run(self._configuration.sluice.audit_interval)

    async def _await_rewind(self) -> str:
        await self._store.rewound.wait()
        logger.warning("The cluster has gone back in time, as after a restore of etcd: listing it anew")
        return "Rewound"

    async def _await_kueue(self) -> str:
        await self._kueue.present.wait()
        return "Kueue"

    async def _keep(self, lease: Lease) -> str:
        logger.warning("Lost the Lease, and standing by: %s", await lease.keep())
        return "LeaseLost"

    async def _term(self) -> str | None:
        """Stands by, then leads, and returns why that ended."""
        await first_completed(self._acquire(), self.controllers.stand_by())
        renewal = [self._keep(self._lease)] if self._lease else []
        return await first_completed(self._lead(), self._await_kueue(), *renewal)

    async def _acquire(self) -> None:
        # A replica that has not listed yet leaves the Lease to one that has. If listing fails, though, it may
        # be for lack of the conversion webhook, which only a leader registers.
        while self._lease and not (self._store.synced.is_set() or self._informers.health.failing):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        while True:
            await self._kueue.absent.wait()
            if self._lease is None:
                return
            logger.info("Serving the webhooks, and waiting for the Lease")
            if not await first_completed(self._lease.acquire(), self._await_kueue()):
                return
            await self._lease.release()

    async def _register(self) -> None:
        while True:
            try:
                return await retry_transient(self._registrar.register)
            except ApiError as error:
                if self._lease is None:
                    raise
                # A starting API server refuses everyone for a moment, and an exit would stop the webhooks.
                logger.warning("Cannot register the webhooks, and will try again: %s", error)
                await asyncio.sleep(2)

    async def _lead(self) -> None:
        if self._lease is None or not (self._store.synced.is_set() and self._registered):
            await self._register()
        await self._store.synced.wait()
        if self._lease:
            await catch_up(self._informers, self._client)
        logger.info("Admitting work")
        self._metrics.become(self._role)
        self._registry.register(self.controllers.metrics)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.controllers.run())
                names, v1beta1 = self._options.upgraded_crds, self._options.v1beta1_workloads
                tasks.create_task(upgrade_crds(self._client, names, v1beta1_workloads=v1beta1))
                if self.api_services:
                    tasks.create_task(self.api_services.maintain())
        finally:
            self._registry.unregister(self.controllers.metrics)
