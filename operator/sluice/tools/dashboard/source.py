"""What the dashboard asks, and how the operator's read API answers it. `copy_source.py` has the other source."""

from typing import Protocol

from sluice.api.base import Obj
from sluice.api.resources import WORKLOADS
from sluice.api.visibility import (
    BudgetUsage,
    EstimateList,
    EstimateQuery,
    Explanation,
    NodeUsageList,
    QueueTreeNode,
    RecentPreemption,
    UsageList,
    UsageQuery,
)
from sluice.kube.client import Client, if_allowed, list_all
from sluice.kube.read_api import ReadApi, UnavailableError
from sluice.scheduler.types import Key
from sluice.tools.dashboard.answers import Answer


class Source(Protocol):
    """Each answer covers the whole cluster if the viewer may see that, and otherwise the viewer's namespace."""

    async def queue_trees(self) -> Answer[list[QueueTreeNode]]: ...

    async def nodes(self, name: str = "") -> Answer[NodeUsageList]:
        """With a name, it has that node alone, with its work."""

    async def estimates(self, query: EstimateQuery) -> Answer[EstimateList]: ...

    async def explanation(self, key: Key, version: str) -> Answer[Explanation]:
        """`version` is a resourceVersion that the Workload has had."""

    async def preemptions(self) -> Answer[list[RecentPreemption]]: ...

    async def usage(self, query: UsageQuery) -> Answer[UsageList]: ...

    async def budgets(self) -> Answer[list[BudgetUsage]]: ...


async def find_workload(client: Client, key: Key) -> Obj | None:
    """Lists it by name, since the right to list is the one that the rest of the dashboard needs."""
    named = list_all(client, WORKLOADS, key.namespace, fieldSelector=f"metadata.name={key.name}")
    return next(iter(await if_allowed(named) or ()), None)


class ApiSource:
    """Its methods raise UnavailableError, or ApiError if the API server itself cannot be used."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._api, self._namespace = client, ReadApi(client), namespace

    async def queue_trees(self) -> Answer[list[QueueTreeNode]]:
        found = await self._api.queue_trees(self._namespace)
        if not (namespace := found.only_namespace):
            return Answer(found.roots)
        if found.roots:
            rest = f"so these are only the ones behind namespace {namespace}"
        else:
            rest = f"and namespace {namespace} has no LocalQueue that leads to one"
        return Answer(found.roots, f"You may not list ClusterQueues, {rest}.")

    async def nodes(self, name: str = "") -> Answer[NodeUsageList]:
        found = await self._api.nodes(self._namespace, [name] * bool(name), work=bool(name))
        return Answer(found, "You may not list nodes, so you see only their totals." * found.only_totals)

    async def estimates(self, query: EstimateQuery) -> Answer[EstimateList]:
        try:
            return Answer(await self._api.estimates(query))
        except UnavailableError as error:
            if error.cause.status != 403:
                raise
        return Answer(await self._api.estimates(query.model_copy(update={"namespace": self._namespace})))

    async def explanation(self, key: Key, version: str) -> Answer[Explanation]:
        try:
            return Answer(await self._api.explanation(WORKLOADS.plural, *key, version))
        except UnavailableError as error:
            # A Workload that has just been deleted gets the same status as a read API that is absent.
            if error.cause.status not in (403, 404) or await find_workload(self._client, key):
                raise
        return Answer()

    async def preemptions(self) -> Answer[list[RecentPreemption]]:
        return Answer(await self._api.preemptions(self._namespace))

    async def usage(self, query: UsageQuery) -> Answer[UsageList]:
        return Answer(await self._api.usage(query, self._namespace))

    async def budgets(self) -> Answer[list[BudgetUsage]]:
        found = await self._api.budgets(self._namespace)
        if not (namespace := found.only_namespace):
            return Answer(found.items)
        rest = f"so these are only the ones that apply to your work in namespace {namespace}"
        return Answer(found.items, f"You may not list Budgets, {rest}.")
