"""A client of the operator's read API."""

import sys
from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from sluice.api import visibility as api
from sluice.api.base import Obj
from sluice.api.history import PAGE_SIZE, HistoryList, HistoryQuery
from sluice.api.resources import Resource
from sluice.errors import UserError
from sluice.kube.client import ApiError, Client
from sluice.text import printable

_TRIES = 2  # The second may reach the other replica, if the first is still listing the cluster.


class UnavailableError(UserError):
    """The cluster has no read API, it does not answer, or the caller may not use it. `cause.status` tells which."""

    def __init__(self, cause: ApiError) -> None:
        super().__init__(f"the read API does not answer: {cause}")
        self.cause = cause

    def warn(self) -> None:
        """An API that is absent or forbidden is nothing unusual."""
        if self.cause.status not in (403, 404):
            print(printable(f"warning: {self}; reading the cluster instead"), file=sys.stderr)


class ReadApi:
    """Its methods raise UnavailableError, or ApiError if the API server itself cannot be used."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def _request(self, path: str, params: Mapping[str, object], body: Obj | None = None) -> Obj:
        url = f"{path}?{urlencode(params, doseq=True)}" if params else path
        try:
            return await self._client.request("POST" if body else "GET", url, body, tries=_TRIES)
        except ApiError as error:
            if error.status in (0, 400, 401):
                raise
            raise UnavailableError(error) from error

    async def _widest(self, resource: Resource, namespace: str, params: Mapping[str, object]) -> Obj:
        """Lists in the whole cluster, or else in this namespace."""
        try:
            return await self._request(resource.path(), params)
        except UnavailableError as error:
            if error.cause.status != 403:
                raise
        return await self._request(resource.path(namespace), params)

    async def explanation(self, kind: str, namespace: str, name: str, version: str = "") -> api.Explanation:
        """`kind` is as for kubectl. With the object's resourceVersion, the answer is about that one or a later one."""
        params = {"kind": kind} | ({"resourceVersion": version} if version else {})
        return api.Explanation.model_validate(
            await self._request(api.EXPLANATIONS.path(namespace, name), params)
        )

    async def dry_run(self, namespace: str, request: api.DryRunRequest) -> list[api.Explanation]:
        body = api.DRY_RUNS.type_meta | request.model_dump(by_alias=True)
        found = await self._request(api.DRY_RUNS.path(namespace), {}, body)
        return [api.Explanation.model_validate(item) for item in found["items"]]

    async def estimates(self, query: api.EstimateQuery) -> api.EstimateList:
        params = query.model_dump(by_alias=True, exclude_defaults=True, exclude={"namespace"})
        return api.EstimateList.model_validate(
            await self._request(api.ESTIMATES.path(query.namespace), params)
        )

    async def queue_trees(self, namespace: str) -> api.QueueTrees:
        found = await self._widest(api.QUEUE_TREES, namespace, {})
        return api.QueueTrees.model_validate(found | {"roots": [item["root"] for item in found["items"]]})

    async def nodes(
        self, namespace: str, names: Sequence[str] = (), *, work: bool = True
    ) -> api.NodeUsageList:
        params = {"name": names, "work": str(work).lower()}
        return api.NodeUsageList.model_validate(await self._widest(api.NODE_USAGES, namespace, params))

    async def preemptions(self, namespace: str) -> list[api.RecentPreemption]:
        found = await self._widest(api.PREEMPTIONS, namespace, {})
        return [api.RecentPreemption.model_validate(item) for item in found["items"]]

    async def defragmentations(self, namespace: str) -> api.DefragmentationList:
        return api.DefragmentationList.model_validate(await self._widest(api.DEFRAGMENTATIONS, namespace, {}))

    async def usage(self, query: api.UsageQuery, namespace: str, *, only: bool = False) -> api.UsageList:
        """Covers `only` this namespace, or else all that the caller may read."""
        params = query.model_dump(by_alias=True, exclude_defaults=True)
        if only:
            return api.UsageList.model_validate(await self._request(api.USAGES.path(namespace), params))
        found = await self._widest(api.USAGES, namespace, params | {"allNamespaces": "true"})
        return api.UsageList.model_validate(found)

    async def configuration(self) -> Obj:
        """Returns the operator's settings, as a file would hold them."""
        document: Obj = (await self._request(api.CONFIGURATIONS.path(), {}))["items"][0]["document"]
        return document

    async def history(self, query: HistoryQuery, most: int | None, *, only: bool) -> HistoryList:
        """Returns all that matches, or the `most` that were submitted last, oldest first.

        It covers `only` the query's namespace, or else all that the caller may read.
        """
        params = query.model_dump(by_alias=True, exclude_defaults=True, exclude={"namespace"})
        whole = HistoryList(items=[], since=query.since, until=query.until)
        while most is None or len(whole.items) < most:
            params["limit"] = PAGE_SIZE if most is None else min(PAGE_SIZE, most - len(whole.items))
            if only:
                found = await self._request(api.HISTORY_RECORDS.path(query.namespace), params)
            else:
                found = await self._widest(
                    api.HISTORY_RECORDS, query.namespace, params | {"allNamespaces": "true"}
                )
            page = HistoryList.model_validate(found)
            whole.items += page.items
            whole.gaps, whole.as_of = page.gaps, page.as_of
            if not (following := found["metadata"].get("continue")):
                break
            params["continue"] = following
        whole.items.reverse()
        return whole

    async def budgets(self, namespace: str) -> api.BudgetUsageList:
        return api.BudgetUsageList.model_validate(await self._widest(api.BUDGET_USAGES, namespace, {}))
