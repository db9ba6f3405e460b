"""What `sluice explain` says. Its JSON is this model, by alias."""

from typing import Literal

from pydantic import Field

from sluice.api.base import Model

NO_RIGHTS = "your rights do not show enough"  # in place of an estimate


class ResourceShortfall(Model):
    resource: str
    needs: str
    free: str
    possible: str


class FlavorRefusal(Model):
    pod_set: str
    flavor: str
    message: str
    shortfalls: list[ResourceShortfall]


class AdmittedNeighbour(Model):
    workload: str
    cluster_queue: str
    priority: int
    usage: dict[str, str]
    ends_in_seconds: int | None = None


class Eviction(Model):
    reason: str
    message: str
    rule: str | None = None  # of a preemption
    preemptor: str | None = None


class Explanation(Model):
    subject: str
    namespace: str
    state: Literal["Waiting", "Reserved", "Admitted", "Evicted", "Finished", "NotQueued", "Unknown"]
    reason: str
    message: str
    workload: str | None = None
    local_queue: str | None = None
    cluster_queue: str | None = None
    can_never_fit: bool = False
    position: int | None = None  # from 0
    pending: int | None = None
    priority: int | None = None
    ageing_boost: int = 0
    time_limit_seconds: float | None = None
    starts_in_seconds: int | None = None
    estimate: str = ""  # what that number rests on, or why there is none
    preempts: list[str] = Field(default_factory=list)
    flavors: list[FlavorRefusal] = Field(default_factory=list)
    nodes: str = ""
    holders: list[AdmittedNeighbour] = Field(default_factory=list)
    eviction: Eviction | None = None
    advice: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


def order_of(answer: Explanation) -> tuple[int, bool, int]:
    """A sort key that puts waiting work first, by its position, and finished work last."""
    stage = {"Waiting": 0, "Admitted": 2, "Finished": 3}.get(answer.state, 1)
    return stage, answer.position is None, answer.position or 0
