"""Builds the JSON that the page shows. Searching and paging happen here, so that the page holds few rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from sluice.api.base import Obj
from sluice.api.visibility import (
    Estimate,
    EstimateQuery,
    Explanation,
    KueuectlStatus,
    NodeUsage,
    NodeUsageList,
    QueueTreeNode,
    QuotaUse,
    walk,
)
from sluice.scheduler.steps import finish
from sluice.tools.dashboard import bars
from sluice.tools.dashboard.overview import Overview
from sluice.tools.dashboard.usage import UsageHistory
from sluice.tools.objects.amounts import readable
from sluice.tools.objects.history import HistoryEntry
from sluice.visibility.nodes import is_device, resource_totals

PAGE = 50
_MOST_CELLS = 16  # a node with more units than this is drawn as a bar
_TABS: dict[str, tuple[KueuectlStatus, ...]] = {
    "waiting": ("Pending", "QuotaReserved", "Deactivated"),
    "admitted": ("Admitted",),
    "finished": ("Finished",),
    "all": (),
}

_TREE_FIELDS = {"kind", "name", "problem", "waiting", "admitted"}
_ROW_FIELDS = {"state", "reason", "message", "position", "priority", "local_queue", "cluster_queue"}


class Views:
    def __init__(self, overview: Overview, usage: UsageHistory) -> None:
        self._overview, self._usage = overview, usage
        self._tree_nodes = list(walk(overview.tree))
        self._maps: dict[str, Obj] = {}

    def page(self, query: Mapping[str, str]) -> Obj:
        overview, resources, name = self._overview, self._resources, query.get("queue", "")
        resource = query["resource"] if query.get("resource") in resources else resources[0]
        roots = [node for _, node in self._tree_nodes if node.name == name][:1] if name else overview.tree
        queues = {name, *(node.name for _, node in walk(roots))} if name else None
        quotas = [use.quota for root in roots for use in root.resources if use.resource == resource]
        if resource not in self._maps:
            self._maps[resource] = node_map(overview.nodes, resource)
        return {
            "at": overview.at,
            "note": overview.note,
            "resources": resources,
            "resource": resource,
            "tree": self._tree,
            "usage": self._usage.series(resource, queues)
            | {"quota": None if None in quotas else float(sum(filter(None, quotas)))},
            "nodes": self._maps[resource],
            "work": self._work(query, name, bool(name and roots and roots[0].kind == "Cohort")),
            "preemptions": [each.model_dump() for each in overview.preemptions],
        }

    @cached_property
    def _resources(self) -> list[str]:
        """Accelerators come first, since they are what people wait for."""
        named = {use.resource for _, node in self._tree_nodes for use in node.resources}
        named |= {each.resource for each in self._overview.nodes.totals}
        return sorted(
            named | {"cpu", "memory"}, key=lambda name: ("gpu" not in name, not is_device(name), name)
        )

    @cached_property
    def _tree(self) -> list[Obj]:
        return [
            {"depth": depth, "title": bars.title(node), "bars": [_bar(node, use) for use in node.resources]}
            | node.model_dump(include=_TREE_FIELDS)
            for depth, node in self._tree_nodes
        ]

    def _work(self, query: Mapping[str, str], queue: str, is_cohort: bool) -> Obj:
        state, asked = query["state"] if query.get("state") in _TABS else "waiting", query.get("page", "")[:9]
        wanted = EstimateQuery(
            status=_TABS[state],
            search=query.get("q", "")[:1000],
            cohort=queue if is_cohort else "",
            cluster_queue="" if is_cohort else queue,
            limit=0,
        )
        pages = max(1, -(-finish(self._overview.explainer.estimates(wanted)).total // PAGE))
        page = min(max(1, int(asked)), pages) if asked.isdecimal() else 1
        wanted = wanted.model_copy(update={"offset": (page - 1) * PAGE, "limit": PAGE})
        found = finish(self._overview.explainer.estimates(wanted))
        counts = {
            tab: sum(n for status, n in found.counts.items() if not each or status in each)
            for tab, each in _TABS.items()
        }
        rows = [_row(answer, self._overview.at) for answer in found.items]
        return {"state": state, "counts": counts, "page": page, "pages": pages, "rows": rows}


def _bar(node: QueueTreeNode, use: QuotaUse) -> Obj:
    whole = max(use.used, use.quota or 0)
    own = 0 if use.quota is None else (use.used - use.excess) / whole
    shares = {"own": own, "borrowed": use.excess / whole}
    return {
        "label": bars.label(use),
        "figures": bars.figures(use),
        "remark": bars.remark(node, use),
        **shares,
    }


def _row(answer: Estimate, now: float) -> Obj:
    return {
        "key": f"{answer.namespace}/{answer.workload}",
        "created": answer.created,
        "startsAt": None if answer.starts_in_seconds is None else now + answer.starts_in_seconds,
        **answer.model_dump(by_alias=True, include=_ROW_FIELDS | {"can_never_fit", "estimate"}),
    }


def detail(answer: Explanation, entries: Sequence[HistoryEntry], now: float) -> Obj:
    return {
        **answer.model_dump(by_alias=True),
        **_row(answer, now),
        "podSets": [f"{each.name}: {each.count}" for each in answer.pod_sets],
        "history": [entry._asdict() for entry in entries],
    }


def node_map(nodes: NodeUsageList, resource: str) -> Obj:
    """Shows fragmentation: how many pods of each size fit, and how many would if the free capacity were on one node."""
    totals = resource_totals(nodes.items, resource)
    return {
        "free": readable(resource, totals.free),
        "largest": readable(resource, totals.largest),
        "fits": [each.model_dump() | {"size": readable(resource, each.size)} for each in totals.fits],
        "nodes": [_tile(node, resource) for node in nodes.items if resource in node.allocatable],
    }


def _tile(node: NodeUsage, resource: str) -> Obj:
    total, free = node.allocatable[resource], node.free[resource]
    if node.schedulable:
        fill = "empty" if free == total else "partial" if free else "full"
        text = f"{readable(resource, free)} of {readable(resource, total)} free"
    else:
        fill, text = "closed", "cordoned" if node.ready else "not ready"
    return {
        "name": node.name,
        "fill": fill,
        "share": 1 - free / total,
        "cells": total if is_device(resource) and total <= _MOST_CELLS else 0,
        "text": text,
    }
