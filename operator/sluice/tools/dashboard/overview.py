"""The cluster at one moment: its quota tree, its nodes and its work."""

import heapq
import string
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from sluice.api.base import Obj
from sluice.api.resources import EVENTS, PODS, WORKLOADS, Resource
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.types import Key
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.dashboard import quota_tree
from sluice.tools.explain.cache import ExplanationCache
from sluice.tools.explain.explainer import Explainer, describe_forbidden
from sluice.tools.explain.explanation import Explanation, order_of
from sluice.tools.explain.stored import Preemptors
from sluice.tools.objects.history import event_entry
from sluice.translate.records import ObjectRecord

_MOST_PREEMPTIONS = 50


class ExplainedWorkload(NamedTuple):
    record: ObjectRecord
    answer: Explanation


class RecentPreemption(NamedTuple):
    at: float
    victim: str
    preemptor: str | None
    message: str


@dataclass
class Overview:
    at: float
    tree: list[quota_tree.QuotaTreeNode]
    nodes: list[NodeInfo]
    forbidden: list[Resource]
    work: dict[Key, ExplainedWorkload] = field(default_factory=dict)  # what waits comes first, in order
    preemptions: list[RecentPreemption] = field(default_factory=list)  # newest first

    @property
    def note(self) -> str:
        return f"{describe_forbidden(self.forbidden)}, so this is a partial view." if self.forbidden else ""


def build_overview(
    cluster: ClusterCopy,
    stored: Mapping[Resource, Iterable[bytes]],
    forbidden: list[Resource],
    detailed: Collection[Key] | None,
    cache: ExplanationCache,
) -> Overview:
    """Fills an empty ClusterCopy. `detailed` are explained in full; with None, no work is listed."""
    now, store = time.time(), cluster.store
    for resource in store.resources:
        for packed in stored.get(resource, ()):
            store.observe(resource, resource.type_meta | orjson.loads(packed))
    records = () if detailed is None else store.all(WORKLOADS)
    explainer = Explainer(cluster, [each for each in forbidden if each is not EVENTS], now)
    explainer.sync(keys := {record.key for record in records}, cache)
    tree = quota_tree.counted(cluster) if explainer.sees_queues else quota_tree.reported(cluster)
    nodes = sorted(
        cluster.scheduler.nodes.node_infos(),
        key=lambda state: (state.name.rstrip(string.digits), len(state.name), state.name),
    )
    overview = Overview(now, tree, [] if PODS in forbidden else nodes, forbidden)
    if detailed is not None:
        answers = explainer.about_workloads(keys, detailed)
        for key, answer in answers.items():  # An inadmissible Workload is not in a queue, but names one.
            if local := cluster.queue_sync.local_queues.get(Key(key.namespace, answer.local_queue or "")):
                answer.cluster_queue = answer.cluster_queue or local.obj.spec.cluster_queue
        work = [ExplainedWorkload(record, answers[record.key]) for record in records]
        work.sort(key=lambda each: (order_of(each.answer), -each.record.created, each.record.key))
        overview.work = {each.record.key: each for each in work}
        overview.preemptions = _preemptions(map(orjson.loads, stored.get(EVENTS, ())), explainer.preemptors)
    return overview


def _preemptions(events: Iterable[Obj], preemptors: Preemptors) -> list[RecentPreemption]:
    """Events outlive the Workload of a pod, which is deleted when it is preempted."""
    found = []
    for event in heapq.nlargest(_MOST_PREEMPTIONS, events, key=lambda event: event_entry(event).at):
        about, (at, _, message) = event["involvedObject"], event_entry(event)
        victim = Key(about.get("namespace", ""), about.get("name", ""))
        found.append(RecentPreemption(at, str(victim), preemptors.named_in(message), message))
    return found
