"""Runs one real reconciler in virtual time, with a client that records its calls and can refuse them."""

import asyncio
import copy
import itertools
from types import SimpleNamespace

from sluice.api import conditions
from sluice.api.config import Configuration
from sluice.api.writes import Update
from sluice.kube.store import Store
from sluice.state import watched_kinds
from sluice.state.cluster_state import ClusterState
from tests.clocks import NOW, LoopClock


class ControllerScenario:
    """Acts as the reconciler's client. Only updates reach the store. Make it inside `run_in_virtual_time`."""

    def __init__(self, config=None, served=()):
        configuration, clock = Configuration.model_validate(config or {}), LoopClock()
        self.store = Store(watched_kinds.readers(configuration, served), clock)
        self.state = ClusterState(configuration, self.store, clock, namespace="sluice-system")
        self.writes, self.recorded, self.refusals = [], [], {}  # `refusals` has an ApiError by type of write
        self.events, self.loaded = SimpleNamespace(record=self.recorded.append), lambda: False
        self._versions = itertools.count(1)

    def show(self, *objects):
        for obj in map(copy.deepcopy, objects):
            [resource] = [r for r in self.store.resources if r.kind == obj["kind"]]
            given = {"uid": f"uid-{obj['metadata']['name']}", "creationTimestamp": conditions.timestamp(NOW)}
            given |= {"generation": 1} | ({"namespace": "team"} if resource.namespaced else {})
            metadata = given | obj["metadata"] | {"resourceVersion": str(next(self._versions))}
            self.store.observe(resource, obj | {"metadata": metadata})

    def stored(self, resource):
        [record] = self.store.all(resource)
        return record.load()

    async def write(self, writes, events=(), *, report=False):
        self.writes += writes
        await asyncio.sleep(0.01)
        for write in writes:
            if error := self.refusals.get(type(write)):
                raise error
            if isinstance(write, Update):
                self.show(
                    write.obj | {part: write.obj.get(part, {}) | write.patch[part] for part in write.patch}
                )
        self.recorded += events
        return True
