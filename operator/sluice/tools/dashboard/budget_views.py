"""The JSON of a page of budgets, each with its burn-down."""

from collections.abc import Sequence
from itertools import pairwise

from sluice.api.base import Obj
from sluice.api.visibility import BudgetLimit, BudgetUsage

PAGE = 12
_DAY = 25 * 3600  # seconds, at the most


def page_of(budgets: Sequence[BudgetUsage], search: str, page: int) -> Obj:
    """Those with the least left come first."""
    words = search[:1000].lower().split()
    found = [each for each in budgets if all(w in f"{each.name} {_scope(each)}".lower() for w in words)]
    found.sort(key=lambda each: (not each.exhausted, -max(map(_spent, each.limits), default=0), each.name))
    pages = max(1, -(-len(found) // PAGE))
    page = min(page, pages)
    items = [_budget(each) for each in found[(page - 1) * PAGE : page * PAGE]]
    return {"page": page, "pages": pages, "total": len(budgets), "items": items}


def _spent(limit: BudgetLimit) -> float:
    return limit.used_hours / limit.limit_hours if limit.limit_hours else 1.0


def _scope(budget: BudgetUsage) -> str:
    parts = {
        "cohort": budget.cohort,
        "ClusterQueue": budget.cluster_queue,
        "namespace": budget.namespace,
        "user": budget.user,
    }
    return ", ".join(f"{kind} {name}" for kind, name in parts.items() if name) or "all work"


def _budget(budget: BudgetUsage) -> Obj:
    limits = [
        each.model_dump(by_alias=True, exclude={"history"}) | {"left": _burn_down(budget, each)}
        for each in budget.limits
    ]
    return budget.model_dump(by_alias=True, exclude={"limits"}) | {"scope": _scope(budget), "limits": limits}


def _burn_down(budget: BudgetUsage, limit: BudgetLimit) -> list[tuple[float, float]]:
    """Returns moments, and the hours that were left at each. The last is now."""
    points = [(each.at, max(0.0, limit.limit_hours - each.used_hours)) for each in limit.history]
    # The history leaves out idle days, over which the line must stay level. With Once, a gap may be an old month.
    level = [(end - _DAY, left) for (start, left), (end, _) in pairwise(points) if end - start > _DAY]
    return points if budget.period == "Once" else sorted(points + level, key=lambda point: point[0])
