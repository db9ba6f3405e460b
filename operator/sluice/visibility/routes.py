"""The read API's resources, as HTTP routes. Each checks its caller, asks the Explainer and hides what it must."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import orjson
from aiohttp import web
from pydantic import ValidationError

from sluice.api import visibility as api
from sluice.api.base import Model, Obj
from sluice.api.conditions import timestamp
from sluice.api.history import HistoryRecord
from sluice.api.parse_errors import describe
from sluice.api.resources import BUDGETS, CLUSTER_QUEUES, FLAVORS, NODES, USAGE_TOTALS, WORKLOADS, Resource
from sluice.config_file import document_of
from sluice.errors import UserError
from sluice.history.database_thread import DatabaseThread
from sluice.kube.client import ApiError
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import Key, WorkloadInfo
from sluice.state.accounting.report import Report
from sluice.translate.records import annotations_of, set_submitter
from sluice.visibility import (
    access,
    budgets,
    defragmentation,
    history_records,
    pending_workloads,
    queue_tree,
    targets,
)
from sluice.visibility.access import Access
from sluice.visibility.explainer import Explainer, Manifest
from sluice.visibility.explainer_cache import ExplainerCache

T = TypeVar("T")

_WATCH_LAG = 2.0  # seconds that a question waits for the store to see an object that the caller has
_POLL = 0.02  # seconds


@dataclass(frozen=True)
class Question:
    """One request, whose caller may use its verb on its resource."""

    request: web.Request
    resource: Resource
    namespace: str
    name: str
    caller: Access
    cache: ExplainerCache
    database: DatabaseThread | None = None  # the history's, unless that is off

    async def ask(self, question: Callable[[Explainer], Steps[T]]) -> T:
        return await self.cache.ask(self.caller.username, question)

    async def run(self, steps: Steps[T]) -> T:
        return await self.cache.run(self.caller.username, steps)

    async def require_workloads(self) -> None:
        await self.caller.require("list", WORKLOADS, self.namespace)

    async def list_of(self, items: Iterable[Obj], **fields: object) -> bytes:
        head = {"apiVersion": self.resource.api_version, "kind": f"{self.resource.kind}List", "metadata": {}}
        return await self.run(_encoded(head | fields, items))

    def item(self, model: Model, name: str, namespace: str = "", created: float | None = None) -> Obj:
        """Returns the model as an object that kubectl can print."""
        metadata = {"name": name, "namespace": namespace, "creationTimestamp": created and timestamp(created)}
        own = {"metadata": {field: value for field, value in metadata.items() if value}}
        return self.resource.type_meta | own | model.model_dump(by_alias=True)


def _encoded(head: Obj, items: Iterable[Obj]) -> Steps[bytes]:
    parts = []
    for item in items:
        parts.append(bytes(memoryview(orjson.dumps(item))))  # orjson's own buffer is sized for growth
        yield
    return b'%s,"items":[%s]}' % (orjson.dumps(head)[:-1], b",".join(parts))


def _invalid(error: Exception) -> ApiError:
    cause = "; ".join(describe(error)) if isinstance(error, ValidationError) else str(error)
    return ApiError(400, "BadRequest", cause)


async def explanation(q: Question) -> bytes:
    await q.require_workloads()
    state, query, key = q.cache.state, q.request.query, Key(q.namespace, q.name)
    try:
        resource, _ = targets.parse_target(f"{query.get('kind', 'workload')}/{q.name}", state.configuration)
        version = int(query.get("resourceVersion") or 0)
    except (UserError, ValueError) as error:
        raise _invalid(error) from None
    if resource in state.store.resources:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_LAG if version else 0):
                while not ((record := state.store.get(resource, key)) and record.version >= version):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL)
        if state.store.get(resource, key) is None:
            raise ApiError(
                404, "NotFound", f"{resource.kind} {q.name} does not exist in namespace {q.namespace}"
            )
    answer = await q.ask(lambda explainer: explainer.explain(resource, key))
    await _redact(q, [answer])
    return orjson.dumps(q.item(answer, q.name, q.namespace, answer.created))


async def _redact(q: Question, answers: Sequence[api.Explanation]) -> None:
    others = (name for answer in answers for name in access.namespaces_in(answer) if name != q.namespace)
    readable = {q.namespace} | await q.caller.readable(others)
    for answer in answers:
        if not readable.issuperset(access.namespaces_in(answer)):
            await q.run(access.redact(answer, readable))


async def dry_run(q: Question) -> bytes:
    await q.require_workloads()
    kinds = {
        (each.api_version, each.kind): each for each in targets.dry_run_kinds(q.cache.state.configuration)
    }
    try:
        request = api.DryRunRequest.model_validate_json(await q.request.read())
        manifests = [
            _manifest(obj, request.pods, kinds, q.namespace, q.caller.username) for obj in request.objects
        ]
        answers = await q.ask(lambda explainer: explainer.dry_run(manifests))
    except ValueError as error:
        raise _invalid(error) from None
    await _redact(q, answers)
    items = (answer.model_dump(by_alias=True) for answer in answers)
    return await q.run(_encoded(q.resource.type_meta | {"metadata": {}}, items))


def _manifest(
    obj: Obj, pods: Mapping[str, Obj], kinds: Mapping[tuple[str, str], Resource], namespace: str, user: str
) -> Manifest:
    """Raises ValueError. The namespace and the submitter are the request's, whatever the object says."""
    resource, metadata = kinds.get((str(obj.get("apiVersion")), str(obj.get("kind")))), obj.get("metadata")
    if resource is None:
        raise ValueError(f"Sluice does not queue the kind {obj.get('kind')} of {obj.get('apiVersion')}")
    if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
        raise ValueError(f"a {resource.kind} has no name")
    metadata["namespace"] = namespace
    pod = pods.get(f"{resource.kind}/{metadata['name']}")
    for each in filter(None, (obj, pod)):
        try:
            set_submitter(each, user)
        except (AttributeError, TypeError):
            raise ValueError(f"{resource.kind} {metadata['name']} has malformed metadata") from None
    return resource, obj, pod


async def estimates(q: Question) -> bytes:
    await q.require_workloads()
    given = q.request.query
    fields: Obj = {
        **given,
        **{name: given.getall(name, ()) for name in ("name", "status")},
        "namespace": q.namespace,
    }
    try:
        query = api.EstimateQuery.model_validate(
            fields | {"offset": given.get("continue") or given.get("offset")}
        )
    except ValidationError as error:
        raise _invalid(error) from None
    query = query.model_copy(update={"limit": min(query.limit, api.MAX_ITEMS)})
    found = await q.ask(lambda explainer: explainer.estimates(query))
    following = query.offset + query.limit
    metadata = {"continue": str(following)} if query.limit and following < found.total else {}
    items = (q.item(each, each.workload or "", each.namespace, each.created) for each in found.items)
    return await q.list_of(items, metadata=metadata, total=found.total, counts=found.counts)


async def queue_trees(q: Question) -> bytes:
    """Those who may not list ClusterQueues see the ones behind their own LocalQueues."""
    whole = await q.caller.may_list(CLUSTER_QUEUES)
    if not whole:
        await (q.require_workloads() if q.namespace else q.caller.require("list", CLUSTER_QUEUES, ""))
        whole = not q.namespace
    roots = await q.ask(Explainer.queue_trees)
    if not whole:
        local = q.cache.state.queue_sync.local_queues.items()
        roots = queue_tree.pruned(
            roots, {e.obj.spec.cluster_queue for key, e in local if key.namespace == q.namespace}
        )
    items = (
        q.resource.type_meta | {"metadata": {"name": r.name}, "root": r.model_dump(by_alias=True)}
        for r in roots
    )
    return await q.list_of(items, onlyNamespace=None if whole else q.namespace)


async def node_usages(q: Question) -> bytes:
    """Those who may not list nodes see only the totals."""
    found, query = await q.ask(Explainer.nodes), q.request.query
    totals = [each.model_dump(by_alias=True) for each in found.totals]
    if not await q.caller.may_list(NODES):
        return await q.list_of((), totals=totals, onlyTotals=True)
    names = set(query.getall("name", ()))
    nodes: Iterable[api.NodeUsage] = [node for node in found.items if not names or node.name in names]
    if query.get("work") == "false":
        nodes = (node.model_copy(update={"work": []}) for node in nodes)
    else:
        present = [each.namespace for node in nodes for each in node.work]
        readable = await q.caller.readable(filter(None, [q.namespace, *present]))
        nodes = (access.redacted_node(node, readable) for node in nodes)
    reservations = [each.model_dump(by_alias=True) for each in found.reservations]
    items = (q.item(node, node.name) for node in nodes)
    return await q.list_of(items, totals=totals, reservations=reservations, onlyTotals=False)


async def preemptions(q: Question) -> bytes:
    await q.require_workloads()
    recent = q.cache.preemptions.recent(q.namespace)
    readable = await q.caller.readable(
        access.namespace_of(each.preemptor) for each in recent if each.preemptor
    )
    items = []
    for each in recent:
        if each.preemptor and access.namespace_of(each.preemptor) not in readable:
            each.preemptor = None
        namespace, _, name = each.victim.partition("/")
        items.append(q.item(each, name, namespace, each.at))
    return await q.list_of(items)


async def defragmentations(q: Question) -> bytes:
    await q.require_workloads()
    found = await q.ask(Explainer.defragmentations)
    present = [name for item in found.items for name in defragmentation.namespaces_in(item)]
    shown = defragmentation.redacted(found, await q.caller.readable(filter(None, [q.namespace, *present])))
    items = (q.item(each, str(index)) for index, each in enumerate(shown))
    return await q.list_of(items, movable=found.movable, notes=found.notes)


async def usages(q: Question) -> bytes:
    """With `allNamespaces`, a list in one namespace also covers the others that the caller may read."""
    await q.require_workloads()
    state, given = q.cache.state, q.request.query
    repeated = {
        name: given.getall(name) for name in ("by", "clusterQueue", "user", "resource") if name in given
    }
    flavors = {record.key.name: annotations_of(record.load()) for record in state.store.all(FLAVORS)}
    namespaces, notes = {q.namespace} if q.namespace else None, []
    try:
        report = Report(
            state.usage.snapshot(state.clock.now()), api.UsageQuery.model_validate({**given, **repeated})
        )
        if namespaces and given.get("allNamespaces") == "true":
            others = await q.run(report.namespaces(q.caller.username))
            namespaces |= await q.caller.readable(others)
            if len(others) > access.MOST_NAMESPACES and not namespaces.issuperset(others):
                notes.append("Namespaces in which you submitted nothing may be missing: ask for each by name")
        answer = await q.run(report.answer(namespaces, flavors))
    except ValueError as error:
        raise _invalid(error) from None
    if USAGE_TOTALS not in state.store.resources:
        notes.append("Usage is not stored, and a restart loses it: install the CRD of UsageTotal")
    answer["notes"] += notes
    rows = enumerate(answer.pop("items"))
    return await q.list_of(
        (q.resource.type_meta | {"metadata": {"name": str(n)}} | row for n, row in rows), **answer
    )


async def history(q: Question) -> bytes:
    """`allNamespaces` is as for `usages`."""
    await q.require_workloads()
    try:
        query = history_records.query_of(q.request.query, q.namespace)
    except ValidationError as error:
        raise _invalid(error) from None
    user, namespaces = q.caller.username, None
    if q.namespace and q.request.query.get("allNamespaces") == "true":
        query = query.model_copy(update={"namespace": ""})
        others = await history_records.ask(q.database, user, lambda db: db.namespaces(query, user))
        namespaces = {q.namespace} | await q.caller.readable(others)
    page = await history_records.ask(q.database, user, lambda db: db.read(query, namespaces))
    records = map(HistoryRecord.model_validate_json, page.records)
    return await q.list_of(
        (q.item(each, each.workload, each.namespace, each.submitted) for each in records),
        metadata={"continue": page.following} if page.following else {},
        gaps=[gap.wire() for gap in page.gaps],
        asOf=int(q.cache.state.clock.now()),
    )


async def configurations(q: Question) -> bytes:
    await q.caller.require("list", CLUSTER_QUEUES, "")
    settings = document_of(q.cache.state.configuration)
    return await q.list_of([q.resource.type_meta | {"metadata": {"name": "sluice"}, "document": settings}])


async def budget_usages(q: Question) -> bytes:
    """Those who may not list Budgets see the ones that apply to their own work."""
    state, whole = q.cache.state, await q.caller.may_list(BUDGETS)
    if not whole:
        await (q.require_workloads() if q.namespace else q.caller.require("list", BUDGETS, ""))
        whole = not q.namespace
    shown = None if whole else budgets.applying_to(state, q.namespace, q.caller.username)
    found = await q.run(budgets.budget_usages(state, shown))
    return await q.list_of(
        (q.item(each, each.name) for each in found), onlyNamespace=None if whole else q.namespace
    )


async def pending_in_cluster_queue(q: Question) -> bytes:
    if q.name not in q.cache.state.queue_sync.cluster_queues:
        raise ApiError(404, "NotFound", f"ClusterQueue {q.name} does not exist")
    order = await _order(q, q.name)
    readable = await q.caller.readable(await q.run(pending_workloads.namespaces(order)), most=None)
    return await _summary(q, order, lambda workload: workload.key.namespace in readable)


async def pending_in_local_queue(q: Question) -> bytes:
    if (entry := q.cache.state.queue_sync.local_queues.get(Key(q.namespace, q.name))) is None:
        raise ApiError(404, "NotFound", f"LocalQueue {q.name} does not exist in namespace {q.namespace}")
    order = await _order(q, entry.obj.spec.cluster_queue)
    return await _summary(
        q, order, lambda each: each.local_queue == q.name and each.key.namespace == q.namespace
    )


async def _order(q: Question, queue: str) -> Sequence[WorkloadInfo]:
    return await q.ask(lambda explainer: explainer.order(queue))


async def _summary(
    q: Question, order: Sequence[WorkloadInfo], shown: Callable[[WorkloadInfo], bool]
) -> bytes:
    page = pending_workloads.page_of(q.request.query)
    items = await q.run(pending_workloads.pending_workloads(q.cache.state.store, order, shown, page))
    return await q.run(_encoded(q.resource.type_meta | {"metadata": {}}, items))


@dataclass(frozen=True)
class Route:
    verb: str  # get, list or create
    resource: Resource
    handler: Callable[[Question], Awaitable[bytes]]
    subresource: str = ""


ROUTES = [
    Route("get", api.EXPLANATIONS, explanation),
    Route("list", api.ESTIMATES, estimates),
    Route("create", api.DRY_RUNS, dry_run),
    Route("list", api.QUEUE_TREES, queue_trees),
    Route("list", api.NODE_USAGES, node_usages),
    Route("list", api.PREEMPTIONS, preemptions),
    Route("list", api.DEFRAGMENTATIONS, defragmentations),
    Route("list", api.BUDGET_USAGES, budget_usages),
    Route("list", api.USAGES, usages),
    Route("list", api.HISTORY_RECORDS, history),
    Route("list", api.CONFIGURATIONS, configurations),
    *(
        Route(
            "get",
            Resource(api.KUEUE_VISIBILITY_GROUP, version, "PendingWorkloadsSummary", plural, namespaced),
            handler,
            "pendingworkloads",
        )
        for version in api.KUEUE_VISIBILITY_VERSIONS
        for plural, namespaced, handler in (
            ("clusterqueues", False, pending_in_cluster_queue),
            ("localqueues", True, pending_in_local_queue),
        )
    ),
]
