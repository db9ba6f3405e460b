"""Chooses and orders the Workloads that `sluice list workloads` shows, each with its estimate."""

from collections.abc import Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import LOCAL_QUEUES, WORKLOADS
from sluice.api.visibility import Estimate, EstimateQuery, order_of
from sluice.kube.client import Client, if_allowed, list_all
from sluice.scheduler.types import Key
from sluice.tools.explain.inquiry import Inquiry
from sluice.tools.objects.ownership import OwnerResolver
from sluice.translate.records import annotations_of, key_of
from sluice.visibility.stored import kueuectl_status


class WorkloadList:
    """Either call `ask_read_api`, or `choose` and then `estimate`."""

    def __init__(self, client: Client, inquiry: Inquiry, query: EstimateQuery) -> None:
        self._client, self._inquiry, self._query = client, inquiry, query
        self._queues: dict[Key, str] = {}
        self.objects: list[Obj] = []
        self.answers: list[Estimate] = []
        self.total = 0  # on all pages

    async def ask_read_api(self, *, objects: bool) -> bool:
        """Returns False if there is none. It lists no Workloads, which is what takes long in a deep queue."""
        if (page := await self._inquiry.page(self._query)) is None:
            return False
        self.answers, self.total = page.items, page.total
        for each in page.items if objects else ():
            if obj := await self._client.get(WORKLOADS, each.namespace, each.workload or ""):
                self.objects.append(obj)
        return True

    async def choose(self, listed: Sequence[Obj], owner: str) -> None:
        """Keeps those that match the query, and that belong to `owner` if that is given as TYPE/NAME."""
        query = self._query
        found = [obj for obj in listed if not query.status or kueuectl_status(obj) in query.status]
        found = [obj for obj in found if query.local_queue in ("", obj["spec"].get("queueName"))]
        if owner:
            resolver = OwnerResolver(self._client)
            found = await resolver.related(owner, query.namespace, found, resolver.workloads)
        self._queues = await self._cluster_queues(found)
        self.objects = [obj for obj in found if query.cluster_queue in ("", self._queues[key_of(obj)])]
        self.total = len(self.objects)

    async def estimate(self, *, ordered: bool) -> None:
        """With `ordered`, it also sorts them as the table does, and keeps only the query's page."""
        query = self._query
        answers = await self._inquiry.estimates(self.objects, query.namespace)
        for key, answer in answers.items():
            answer.cluster_queue = self._queues[key] or answer.cluster_queue
        if ordered:
            self.objects.sort(key=lambda obj: order_of(answers[key_of(obj)]))
            self.objects = self.objects[query.offset : query.offset + query.limit]
        self.answers = [answers[key_of(obj)] for obj in self.objects]

    async def _cluster_queues(self, workloads: Sequence[Obj]) -> dict[Key, str]:
        """Returns for each Workload the ClusterQueue that admitted it, or else the one behind its LocalQueue."""
        queues = await if_allowed(list_all(self._client, LOCAL_QUEUES, self._query.namespace)) or ()
        behind = {key_of(queue): queue.get("spec", {}).get("clusterQueue", "") for queue in queues}
        return {
            key_of(obj): obj.get("status", {}).get("admission", {}).get("clusterQueue")
            or behind.get(Key(obj["metadata"]["namespace"], obj["spec"].get("queueName", "")), "")
            for obj in workloads
        }


def annotated(workloads: Sequence[Obj], answers: Sequence[Estimate]) -> Sequence[Obj]:
    """Adds positions and estimates as annotations, so that each object stays a valid Workload."""
    by_key = {Key(each.namespace, each.workload or ""): each for each in answers}
    for obj in workloads:
        answer = by_key[key_of(obj)]
        figures = {keys.POSITION: answer.position, keys.STARTS_IN_SECONDS: answer.starts_in_seconds}
        if added := {key: str(value) for key, value in figures.items() if value is not None}:
            obj["metadata"]["annotations"] = annotations_of(obj) | added
    return workloads
