"""Budget: a limit on the resource-hours that a cohort, a queue, a namespace or a user may use in a period."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from sluice.api import labels
from sluice.api.base import Conditions, Model, Object, empty, optional
from sluice.api.field_types import Count, DnsLabel, Name, Timestamp
from sluice.api.schema import DURATION, REQUIRED, Schema, ValidationRule
from sluice.scheduler.types import WhenExhausted

BudgetPeriod = Literal["Daily", "Weekly", "Monthly", "Once"]

MISTAKES = ("Invalid", "Misconfigured")  # reasons of the condition Exhausted

_MOST_LIMITS = 16
_NOT_A_DURATION = "must be a duration with a unit, such as 1000h, 12.5h or 90m"

Limit = Annotated[
    str,
    Schema(minLength=1, maxLength=32),
    ValidationRule(f"self.matches('{DURATION}')", _NOT_A_DURATION),
]


class BudgetSpec(Model):
    cluster_queue: Name | None = optional("Only work in this ClusterQueue counts.")
    cohort: Name | None = optional("Only work in the ClusterQueues anywhere under this cohort counts.")
    namespace: DnsLabel | None = optional("Only work in this namespace counts.")
    user: Annotated[str, Schema(minLength=1, maxLength=512)] | None = optional(
        "Only work that this user submitted counts, as its sluice.dev/submitter annotation names them."
    )
    period: BudgetPeriod = Field(
        "Monthly",
        description="It renews each midnight, each Monday or on each first of a month, in the operator's"
        " sluice.usage.timeZone. Once never renews, and counts from the month in which it was created.",
    )
    limits: Annotated[dict[str, Limit], REQUIRED, Schema(minProperties=1, maxProperties=_MOST_LIMITS)] = (
        empty(
            dict,
            "By resource, for how long one unit may be held, such as 1000h. A unit is a core of cpu, or a GiB.",
        )
    )
    when_exhausted: WhenExhausted = Field(
        "Hold", description="New work is held or goes last. HoldAndDrain also evicts the work that runs."
    )


class BudgetStatus(Model):
    conditions: Conditions = empty(list, "Exhausted says whether a limit is spent.")
    period_start: Timestamp | None = optional("From when use is counted.")
    renews_at: Timestamp | None = optional("When the next period begins.")
    used: dict[str, str] = empty(dict, "By resource, what has been used in this period.")
    spent: list[str] = empty(list, "The resources whose limits are reached.")
    used_percent: Count | None = optional("The largest part that is used of any limit, rounded down.")


class Budget(Object):
    """Limits what the work that matches all of its scope may use in a period. With no scope, it limits all work."""

    api_version: str = "sluice.dev/v1alpha1"
    kind: str = "Budget"
    spec: Annotated[BudgetSpec, REQUIRED] = empty(BudgetSpec, "Its scope, its period and its limits.")
    status: BudgetStatus = empty(BudgetStatus, "What has been used.")


def budget_problems(budget: Budget) -> Iterator[str]:
    if not budget.spec.limits:
        yield "spec.limits: at least one resource is required"
    for resource, limit in budget.spec.limits.items():
        yield from labels.key_problems(resource, "spec.limits")
        if not (limit and re.fullmatch(DURATION, limit)):
            yield f"spec.limits[{resource}]: {_NOT_A_DURATION}, not {limit!r}"
