"""The page's data. Each route asks the viewer's questions, and says how old the answers are."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping

import orjson
from aiohttp import web

from sluice.api.base import Obj
from sluice.api.schema import DNS_LABEL
from sluice.api.visibility import BudgetUsage, EstimateQuery, NodeUsageList, QueueTreeNode, RecentPreemption
from sluice.scheduler.types import Key
from sluice.tools.dashboard import budget_views, node_views, quota_views, work_views
from sluice.tools.dashboard.answers import Answer
from sluice.tools.dashboard.usage_views import UsageChoice
from sluice.tools.dashboard.viewer import USAGE_EVERY, Reading, Rights, Viewer
from sluice.tools.dashboard.viewers import Viewers, bearer_token

Query = Mapping[str, str]
Route = Callable[[Viewer, Reading, Query], Awaitable[Obj | None]]

_NAMESPACE = re.compile(f"({DNS_LABEL})?")
_NO_TOKEN = "the request has no bearer token; open the dashboard through its authenticating proxy"
_REFUSED = "the API server does not accept your token; reload the page to sign in again"


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")


async def answer(route: Route, viewers: Viewers, by_token: bool, request: web.Request) -> web.Response:
    token, namespace = bearer_token(request.headers) if by_token else "", request.query.get("namespace", "")
    if by_token and not token:
        return _unauthorized(_NO_TOKEN)
    if not _NAMESPACE.fullmatch(namespace):
        return reply({"problem": f'"{namespace[:80]}" cannot be the name of a namespace'}, 400)
    viewer = await viewers.get(token, namespace)
    reading = Reading(viewer)
    found = await route(viewer, reading, request.query)
    state = await reading.end()
    if by_token and reading.refused:
        await viewers.forget(viewer)
        return _unauthorized(_REFUSED)
    if found is None:  # Either it does not exist, or that is not known yet.
        return reply(None) if reading.complete else reply({"problem": state.problem}, 503)
    age = time.time() - state.at  # The browser's clock may differ.
    connection = {"at": state.at, "age": age, "problem": state.problem, "complete": reading.complete}
    return reply(found | connection | {"viewerTokens": by_token})


def _unauthorized(problem: str) -> web.Response:
    response = reply({"problem": problem}, 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def view(viewer: Viewer, reading: Reading, query: Query) -> Obj:
    """A panel is None if nothing has been read for it, and then `hidden` has the reason if rights are missing."""
    rights, no_work = await _rights(viewer, reading), _no_work(viewer)
    trees: Answer[list[QueueTreeNode]] = Answer(hidden="You may not list ClusterQueues.")
    nodes: Answer[NodeUsageList] = Answer(hidden="You may not see the nodes.")
    preemptions: Answer[list[RecentPreemption]] = Answer(hidden=no_work)
    work: Answer[Obj] = Answer(hidden=no_work)
    if rights.queues:
        asked = viewer.queue_trees(), viewer.nodes()
        trees, nodes = await reading.get(asked[0]), await reading.get(asked[1])
    chosen = quota_views.Chosen.of(query, trees.value or [])
    if rights.own_work:
        started = viewer.preemptions()
        work, preemptions = await _work(viewer, reading, query, chosen), await reading.get(started)
    resources = quota_views.resource_names(trees.value or [], nodes.value)
    resource = query["resource"] if query.get("resource") in resources else resources[0]
    usage = quota_views.usage(viewer.recent_usage, trees.value, chosen, resource) if trees.value else None
    recent = preemptions.value
    return _header(viewer, rights) | {
        "note": _note(rights, viewer.namespace, work.hidden),
        "hidden": {"tree": trees.hidden, "nodes": nodes.hidden, "preemptions": preemptions.hidden}
        | {"work": "" if work.value else work.hidden},
        "resources": resources,
        "resource": resource,
        "chosen": chosen._asdict(),
        "tree": quota_views.tree_rows(trees.value or []) if trees.value is not None or trees.hidden else None,
        "usage": usage,
        "nodes": nodes.value and node_views.node_map(nodes.value, resource),
        "foundNodes": node_views.search(nodes.value, query.get("q", "")),
        "work": work.value,
        "preemptions": None if recent is None else [each.model_dump() for each in recent],
    }


async def usage_page(viewer: Viewer, reading: Reading, query: Query) -> Obj:
    rights, no_work, choice = await _rights(viewer, reading), _no_work(viewer), UsageChoice.of(query)
    hours: Answer[Obj] = Answer(hidden=no_work)
    budgets: Answer[list[BudgetUsage]] = Answer(hidden=no_work)
    if rights.own_work:
        asked = viewer.usage(choice), viewer.budgets()
        hours, budgets = await reading.get(asked[0]), await reading.get(asked[1])
    search, page = query.get("q", ""), work_views.page_number(query)
    return _header(viewer, rights) | {
        "note": "" if rights.own_work else _note(rights, viewer.namespace, no_work),
        "hidden": {"hours": hours.hidden, "budgets": budgets.hidden},
        "sharedFor": USAGE_EVERY,
        "choice": choice._asdict(),
        "hours": hours.value,
        "budgets": None if budgets.value is None else budget_views.page_of(budgets.value, search, page),
    }


async def _rights(viewer: Viewer, reading: Reading) -> Rights:
    """What is sure to be forbidden is not asked, since a refusal by the read API starts a copy of the cluster."""
    return (await reading.get(viewer.rights())).value or Rights(True, True, True)


def _no_work(viewer: Viewer) -> str:
    return f"You may not list Workloads in the whole cluster or in namespace {viewer.namespace}."


def _header(viewer: Viewer, rights: Rights) -> Obj:
    return {
        "server": viewer.client.server,
        "source": "copy" if viewer.has_copy else "readApi",
        "namespace": None if rights.all_work else viewer.namespace,
    }


def _note(rights: Rights, namespace: str, hidden: str) -> str:
    if rights.all_work:
        return hidden
    if not rights.own_work:
        return f"{hidden} Type your namespace at the top of the page."
    why = hidden or "You may not list Workloads in the whole cluster."
    return f"{why} This is the work of namespace {namespace}."


async def _work(viewer: Viewer, reading: Reading, query: Query, chosen: quota_views.Chosen) -> Answer[Obj]:
    search = " ".join(query.get("q", "")[:1000].split())
    every = EstimateQuery(search=search, cohort=chosen.cohort, cluster_queue=chosen.queue, limit=0)
    tab, page = work_views.tab_and_page(query)
    listed = await reading.get(viewer.estimates(work_views.page_query(every, tab, page)))
    if (found := listed.value) is None:
        return Answer()
    counts, unschedulable = found.counts, 0
    if tab == work_views.UNSCHEDULABLE:
        others = (await reading.get(viewer.estimates(every))).value
        counts, unschedulable = others.counts if others else {}, found.total
    elif counts.get("Admitted"):
        stuck = (await reading.get(viewer.estimates(every.model_copy(update={"unschedulable": True})))).value
        unschedulable = stuck.total if stuck else 0
    rows = work_views.rows(found, page, listed.made_at)
    return Answer(
        {"state": tab, "counts": work_views.tab_counts(counts, unschedulable), **rows}, listed.hidden
    )


async def workload(viewer: Viewer, reading: Reading, query: Query) -> Obj | None:
    namespace, _, name = query.get("key", "")[:400].partition("/")
    found = await reading.get(viewer.workload(Key(namespace, name)))
    if found.value is None:
        return {"hidden": found.hidden} if found.hidden else None
    return work_views.detail(*found.value, found.made_at)


async def node(viewer: Viewer, reading: Reading, query: Query) -> Obj | None:
    rights = (await reading.get(viewer.rights())).value
    if not (name := query.get("name", "")[:253]) or not (rights and rights.queues):
        return None
    found = await reading.get(viewer.nodes(name))
    if not (found.value and found.value.items):
        return {"hidden": found.hidden} if found.hidden else None
    return node_views.detail(found.value.items[0])


ROUTES: dict[str, Route] = {
    "/api/view": view,
    "/api/usage": usage_page,
    "/api/workload": workload,
    "/api/node": node,
}
