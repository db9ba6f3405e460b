"""Bounds the scheduler's work: how long one call takes, and how often fruitless tries are repeated.

Other modules report what they have looked at, and this one turns that into steps and seconds of backoff.
"""

from dataclasses import dataclass

VISITS_PER_STEP = 8
_STEPS_PER_NODE_SEARCH = 4
_NODES_PER_STEP = 100

# Freed quota may let any queue of a root cohort start, so it costs a try of every head. A root cohort backs off in
# proportion to the tries that failed and handles that period's releases together, so a release has a constant cost.
FREE_TRIES = 32
_BACKOFF_PER_TRY, _MAX_BACKOFF = 0.001, 1.0  # seconds

# A try on the nodes costs in proportion to their number, and the backoff lasts about as long as the tries took.
_NODE_BACKOFF_PER_TRY, _NODE_BACKOFF_PER_TRY_AND_NODE = 0.0005, 0.000002  # seconds
_MIN_NODE_BACKOFF, _MAX_NODE_BACKOFF = 0.01, 2.0


def node_backoff_seconds(tries: int, nodes: int) -> float:
    cost = tries * (_NODE_BACKOFF_PER_TRY + _NODE_BACKOFF_PER_TRY_AND_NODE * nodes)
    return min(cost, _MAX_NODE_BACKOFF) if cost >= _MIN_NODE_BACKOFF else 0.0


@dataclass(slots=True)
class CohortCost:
    """What scheduling one root cohort has cost lately, and the backoff that follows from it."""

    visits: int = 0  # queues and victims that were looked at, and not yet charged to an allowance
    failed_tries: int = 0  # since the pass began, or since inadmissible workloads were last woken
    backoff_until: float = 0.0
    urgent: bool = False  # suspends the backoff until inadmissible workloads have been woken

    def is_backing_off(self, now: float) -> bool:
        """The upper bound ends a backoff if the clock jumps back."""
        return not self.urgent and 0 < self.backoff_until - now <= _MAX_BACKOFF

    def back_off(self, now: float) -> None:
        if self.failed_tries > FREE_TRIES:
            self.backoff_until = now + min(self.failed_tries * _BACKOFF_PER_TRY, _MAX_BACKOFF)


@dataclass(slots=True)
class StepAllowance:
    """The steps left to the current call of `schedule`. A step is about one try of one workload."""

    left: int = 0
    extra: int = 0  # the cost of work on the nodes, which is charged with the next step

    def add_node_search(self, nodes: int, times: int = 1) -> None:
        self.extra += times * (_STEPS_PER_NODE_SEARCH + nodes // _NODES_PER_STEP)

    def spend_step(self, cost: CohortCost | None = None) -> None:
        if cost and (self.extra or cost.visits >= VISITS_PER_STEP):
            self.extra += cost.visits // VISITS_PER_STEP
            cost.visits = 0
        self.left -= 1 + self.extra
        self.extra = 0
