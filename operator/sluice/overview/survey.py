"""Turns the feed into overviews. Each is worked out on a fresh replica, since a forecast uses one up."""

import asyncio
import contextlib
import string
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import orjson

from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import CONFIG_MAPS, EVENTS, PODS, WORKLOADS, Resource
from sluice.controller.decider import new_mirror
from sluice.controller.mirror import Listing, Mirror
from sluice.engine.model import Key
from sluice.engine.nodes.cluster import NodeState
from sluice.errors import UserError
from sluice.explain.answer import Answer, order_of
from sluice.explain.inquiry import Inquiry
from sluice.explain.stored import preemptor_in
from sluice.facts.records import Record
from sluice.kube.client import Client
from sluice.overview import quota_tree
from sluice.overview.feed import Feed
from sluice.overview.history import moment_of
from sluice.replica import Replica

_MOST_PREEMPTIONS = 50
_PATIENCE = 30.0  # seconds
_SHORTEST_REST, _LONGEST_REST = 0.5, 15.0  # seconds between overviews; estimates age even if nothing happens


class Work(NamedTuple):
    record: Record
    answer: Answer


class Preemption(NamedTuple):
    at: float
    victim: str
    preemptor: str | None
    message: str


@dataclass
class Overview:
    at: float
    tree: list[quota_tree.Branch]
    nodes: list[NodeState]
    forbidden: list[Resource]
    work: dict[Key, Work] = field(default_factory=dict)  # what waits comes first, in order
    preemptions: list[Preemption] = field(default_factory=list)  # newest first

    @property
    def note(self) -> str:
        names = [resource.plural for resource in self.forbidden]
        hidden = ", ".join(names[:3]) + f" and {len(names) - 3} more kinds" * (len(names) > 3)
        return f"You may not list {hidden} in the whole cluster, so this is a partial view." * bool(names)


class Surveyor:
    def __init__(self, client: Client, configuration: Configuration, mirror: Mirror, feed: Feed) -> None:
        self._client, self._configuration, self._mirror, self.feed = client, configuration, mirror, feed
        self._failure = ""
        self.with_work = False
        self.detailed: Collection[Key] = ()  # the workloads to explain in full

    @classmethod
    async def open(cls, client: Client, configuration: Configuration, namespace: str) -> Self:
        mirror = await new_mirror(configuration, client)
        feed = Feed(client, (*mirror.resources, EVENTS), namespace)
        await feed.fill()
        return cls(client, configuration, mirror, feed)

    async def take(self) -> Overview:
        self.feed.changed.clear()
        self._mirror.reset()
        replica = Replica(self._configuration, self._mirror)
        try:
            async with asyncio.timeout(_PATIENCE):
                hidden = [] if await replica.take_hierarchy(self._client) else [CONFIG_MAPS]
        except TimeoutError:
            raise UserError("the API server does not answer") from None
        forbidden = [*self.feed.forbidden, *hidden]
        return await asyncio.to_thread(self._survey, replica, self.feed.copy(), forbidden, set(self.detailed))

    async def overviews(self, overview: Overview) -> AsyncIterator[Overview]:
        """Those after this one. While the cluster is away, the last is repeated. Something must follow the feed."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_SHORTEST_REST, took))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.feed.changed.wait(), max(_LONGEST_REST, 10 * took))
            started = time.monotonic()
            if not self.feed.problem:
                try:
                    overview, self._failure = await self.take(), ""
                except UserError as error:
                    self._failure = str(error)
                    self.feed.changed.set()
            took = 0 if self.problem else time.monotonic() - started
            yield overview

    @property
    def problem(self) -> str:
        """Why the last overview may be out of date."""
        return self.feed.problem or self._failure

    def _survey(
        self,
        replica: Replica,
        stored: Mapping[Resource, list[bytes]],
        forbidden: list[Resource],
        detailed: set[Key],
    ) -> Overview:
        now, mirror = time.time(), replica.mirror
        for resource in mirror.resources:
            items = map(orjson.loads, stored.get(resource, ()))
            Listing(mirror, resource).take({"items": items, "metadata": {"resourceVersion": 0}})
        inquiry = Inquiry(self._client, replica, [each for each in forbidden if each is not EVENTS], now)
        if inquiry.sees_queues:
            replica.settle()
        tree = quota_tree.counted(replica) if inquiry.sees_queues else quota_tree.reported(replica)
        nodes = sorted(
            replica.engine.nodes.states(),
            key=lambda state: (state.name.rstrip(string.digits), len(state.name), state.name),
        )
        overview = Overview(now, tree, [] if PODS in forbidden else nodes, forbidden)
        if self.with_work:
            answers = inquiry.about_workloads([record.load() for record in mirror.all(WORKLOADS)], detailed)
            for key, answer in answers.items():  # one that is held back is in no line, but has a queue
                if local := replica.catalog.local_queues.get(Key(key.namespace, answer.local_queue or "")):
                    answer.cluster_queue = answer.cluster_queue or local.wire.spec.cluster_queue
            work = [Work(record, answers[record.key]) for record in mirror.all(WORKLOADS)]
            work.sort(key=lambda each: (order_of(each.answer), -each.record.created, each.record.key))
            overview.work = {each.record.key: each for each in work}
            overview.preemptions = _preemptions(list(map(orjson.loads, stored[EVENTS])), mirror)
        return overview


def _preemptions(events: list[Obj], mirror: Mirror) -> list[Preemption]:
    """Events outlive the Workload of a pod, which is deleted when it is preempted."""
    events.sort(key=lambda event: moment_of(event).at, reverse=True)
    found = []
    for event in events[:_MOST_PREEMPTIONS]:
        about, (at, _, message) = event["involvedObject"], moment_of(event)
        victim = Key(about.get("namespace", ""), about.get("name", ""))
        found.append(Preemption(at, str(victim), preemptor_in(message, mirror), message))
    return found
