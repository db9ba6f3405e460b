"""Finds the budgets whose scope covers some work, without looking at the others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from sluice.scheduler.types import BudgetInfo

T = TypeVar("T")


class BudgetIndex(Generic[T]):
    """Keeps a value for each budget, under the narrowest part of its scope."""

    def __init__(self, entries: Iterable[tuple[BudgetInfo, T]]) -> None:
        self._entries: dict[tuple[int, str], list[tuple[BudgetInfo, T]]] = {}
        for spec, value in entries:
            scope = enumerate((spec.user, spec.namespace, spec.queue, spec.cohort))
            self._entries.setdefault(next((part for part in scope if part[1]), (4, "")), []).append(
                (spec, value)
            )

    def matching(self, queue: str, cohorts: Sequence[str], namespace: str, user: str) -> Iterator[T]:
        for part in ((0, user), (1, namespace), (2, queue), *((3, name) for name in cohorts), (4, "")):
            for spec, value in self._entries.get(part, ()):
                in_cohort = not spec.cohort or spec.cohort in cohorts
                if in_cohort and spec.namespace in ("", namespace) and spec.queue in ("", queue):
                    yield value
