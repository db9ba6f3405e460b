"""A cluster for running one real reconciler in virtual time, with a client that can refuse its requests."""

import asyncio
from types import SimpleNamespace

from sluice.api.config import Configuration
from sluice.kube.store import Store
from sluice.state import watched_kinds
from sluice.state.cluster_state import ClusterState
from tests.clocks import LoopClock
from tests.controllers.failing_client import FailingClient


class ControllerScenario:
    """Make it inside `run_in_virtual_time`. `served` are the optional kinds that the cluster has."""

    def __init__(self, reconciler, config=None, served=()):
        configuration, clock = Configuration.model_validate(config or {}), LoopClock()
        self.store = Store(watched_kinds.readers(configuration, served), clock)
        state = ClusterState(configuration, self.store, clock, namespace="sluice-system")
        self.requests, self.events, self.refusals = [], [], {}  # `refusals` has an ApiError by verb.
        self._client = FailingClient(state, self._refusal)
        self._client.cached.events = SimpleNamespace(record=self.events.append)
        self.reconciler = reconciler(state, self._client.cached)
        self._running = asyncio.create_task(self.reconciler.queue.run())

    def _refusal(self, request):
        self.requests.append(request)
        return self.refusals.get(request.split()[0])

    def show(self, *objects):
        for obj in objects:
            [resource] = [r for r in self.store.resources if r.kind == obj["kind"]]
            given = {"generation": 1} | ({"namespace": "team"} if resource.namespaced else {})
            self._client.put(resource, obj | {"metadata": given | obj["metadata"]})

    def stored(self, resource):
        [record] = self.store.all(resource)
        return record.load()

    def count(self, prefix):
        return sum(request.startswith(prefix) for request in self.requests)
