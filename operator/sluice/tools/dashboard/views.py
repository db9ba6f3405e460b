"""Builds the JSON that the page shows. Searching and paging happen here, so that the page holds few rows."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from sluice.api.base import Obj
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.tools.dashboard.overview import ExplainedWorkload, Overview
from sluice.tools.dashboard.quota_tree import Bar, QuotaTreeNode, readable, walk
from sluice.tools.dashboard.usage import UsageHistory
from sluice.tools.objects.history import HistoryEntry
from sluice.tools.objects.metadata import owners_of

PAGE = 50
_MOST_CELLS = 16  # a node with more units than this is drawn as a bar
_GROUPS = {"Admitted": "admitted", "Finished": "finished"}  # every other state counts as waiting

_TREE_FIELDS = ("kind", "name", "title", "problem", "waiting", "admitted")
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
        quotas = [bar.quota for root in roots for bar in root.bars() if bar.resource == resource]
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
            "work": self._work(query, queues),
            "preemptions": [each._asdict() for each in overview.preemptions],
        }

    @cached_property
    def _resources(self) -> list[str]:
        """Accelerators come first, since they are what people wait for."""
        named = {bar.resource for _, node in self._tree_nodes for bar in node.bars()}
        for node in self._overview.nodes:
            named |= {name for name, amount in node.allocatable.items() if amount and "/" in name}
        return sorted(named | {"cpu", "memory"}, key=lambda name: ("gpu" not in name, "/" not in name, name))

    @cached_property
    def _tree(self) -> list[Obj]:
        return [
            {"depth": depth, "bars": [_bar(node, bar) for bar in node.bars()]}
            | {field: getattr(node, field) for field in _TREE_FIELDS}
            for depth, node in self._tree_nodes
        ]

    @cached_property
    def _searchable(self) -> list[tuple[str, ExplainedWorkload]]:
        def words(work: ExplainedWorkload) -> str:
            answer = work.answer
            queues = f"{answer.local_queue or ''} {answer.cluster_queue or ''}"
            return f"{work.record.key} {queues} {answer.reason} {answer.message}"

        return [(words(work).lower(), work) for work in self._overview.work.values()]

    def _work(self, query: Mapping[str, str], queues: Collection[str] | None) -> Obj:
        found = self._searchable
        for word in query.get("q", "").lower().split():
            found = [each for each in found if word in each[0]]
        matches = [work for _, work in found if queues is None or work.answer.cluster_queue in queues]
        counts = Counter(_GROUPS.get(work.answer.state, "waiting") for work in matches)
        counts["all"] = len(matches)
        state = query["state"] if query.get("state") in ("admitted", "finished", "all") else "waiting"
        matches = [work for work in matches if state in ("all", _GROUPS.get(work.answer.state, "waiting"))]
        pages, asked = max(1, -(-len(matches) // PAGE)), query.get("page", "")[:9]
        page = min(max(1, int(asked)), pages) if asked.isdecimal() else 1
        rows = [_row(work, self._overview.at) for work in matches[(page - 1) * PAGE : page * PAGE]]
        return {"state": state, "counts": dict(counts), "page": page, "pages": pages, "rows": rows}


def _bar(node: QuotaTreeNode, bar: Bar) -> Obj:
    whole = max(bar.used, bar.quota or 0)
    own = 0 if bar.quota is None else (bar.used - bar.excess) / whole
    shares = {"own": own, "borrowed": bar.excess / whole}
    return {"label": bar.label, "figures": bar.figures, "remark": node.remark(bar), **shares}


def _row(work: ExplainedWorkload, now: float) -> Obj:
    answer = work.answer
    return {
        "key": str(work.record.key),
        "created": work.record.created,
        "startsAt": None if answer.starts_in_seconds is None else now + answer.starts_in_seconds,
        **answer.model_dump(by_alias=True, include=_ROW_FIELDS | {"can_never_fit", "estimate"}),
    }


def detail(work: ExplainedWorkload, obj: Obj, entries: Sequence[HistoryEntry], now: float) -> Obj:
    return {
        **work.answer.model_dump(by_alias=True),
        **_row(work, now),
        "owners": [f"{each['kind']}/{each['name']}" for each in owners_of(obj)[:10]],
        "podSets": [f"{each.get('name')}: {each.get('count')}" for each in obj["spec"].get("podSets", ())],
        "history": [entry._asdict() for entry in entries],
    }


def node_map(states: Sequence[NodeInfo], resource: str) -> Obj:
    """Shows fragmentation: how many pods of each size fit, and how many would if the free capacity were on one node."""
    unit = 1000 if resource == "cpu" else 1 if "/" in resource else 2**30
    states = [state for state in states if state.allocatable.get(resource)]
    frees = [state.free(resource) for state in states if state.schedulable]
    largest = max((state.allocatable[resource] for state in states), default=0)
    sizes = [unit << power for power in range((largest // unit).bit_length())][-4:]
    return {
        "free": readable(resource, sum(frees)),
        "largest": readable(resource, max(frees, default=0)),
        "fits": [
            {
                "size": readable(resource, size),
                "pods": sum(free // size for free in frees),
                "unbroken": sum(frees) // size,
            }
            for size in sizes
        ],
        "nodes": [_tile(state, resource) for state in states],
    }


def _tile(state: NodeInfo, resource: str) -> Obj:
    total, free = state.allocatable[resource], state.free(resource)
    if state.schedulable:
        fill = "empty" if free == total else "partial" if free else "full"
        text = f"{readable(resource, free)} of {readable(resource, total)} free"
    else:
        fill, text = "closed", "cordoned" if state.ready else "not ready"
    return {
        "name": state.name,
        "fill": fill,
        "share": 1 - free / total,
        "cells": total if "/" in resource and total <= _MOST_CELLS else 0,
        "text": text,
    }
