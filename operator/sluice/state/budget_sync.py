"""Gives the scheduler each Budget, with what the usage totals say that it has used.

Between two readings of the totals the scheduler counts on by itself, so that it knows when a budget will run out.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection

from sluice.api import conditions
from sluice.api.budget import Budget
from sluice.api.resources import BUDGETS, CLUSTER_QUEUES, COHORTS
from sluice.api.validation import problems
from sluice.clock import Clock
from sluice.kube.store import Change, Store
from sluice.scheduler.heap import Timers
from sluice.scheduler.quantity import millis
from sluice.scheduler.scheduler import Scheduler
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import BudgetInfo, BudgetUse
from sluice.state.accounting.totals import UsageTotals
from sluice.state.queue_sync import ObjectRef, QueueSync
from sluice.translate import budgets

logger = logging.getLogger(__name__)

_INTERVAL, _BUDGETS_PER_SECOND = 5.0, 50  # seconds between two readings for one budget, unless there are many
_AHEAD = 0.1  # seconds before a budget runs out at which the totals have the last word


class BudgetSync:
    """Take the steps of `sync` once the Workloads are synced, and then whenever `due_in` has passed."""

    def __init__(
        self,
        store: Store,
        scheduler: Scheduler,
        queue_sync: QueueSync,
        totals: UsageTotals,
        clock: Clock,
        wake: Callable[[], None],
    ) -> None:
        self._scheduler, self._queue_sync, self._totals = scheduler, queue_sync, totals
        self._clock, self._wake = clock, wake
        self.specs: dict[str, BudgetInfo] = {}  # the valid ones
        self.problems: dict[str, str] = {}  # why each of the others is invalid
        self._revisions: dict[str, object] = {}
        # By budget, the start of a period and the resources that its status already showed as spent in it.
        self._spent: dict[str, tuple[int, list[str]]] = {}
        self._due: Timers[str] = Timers()  # by the monotonic clock
        self._members: dict[str, list[str]] | None = None  # by cohort, the queues under it; None if stale
        store.listen(BUDGETS, self._on_change)
        queue_sync.subscribe(self._on_config)

    def _on_config(self, ref: ObjectRef) -> None:
        if ref[0] in (CLUSTER_QUEUES, COHORTS):
            self._members = None

    def _on_change(self, change: Change) -> None:
        name, obj = change.key.name, change.obj
        revision = obj and (obj["metadata"].get("uid"), obj.get("spec"))
        if revision != self._revisions.get(name):
            for known in (self.specs, self.problems, self._revisions, self._spent):
                known.pop(name, None)
            if obj:
                self._revisions[name] = revision
                if problem := "; ".join(problems(obj)):
                    logger.warning("Budget %s is invalid, and limits nothing: %s", name, problem)
                    self.problems[name] = problem
                else:
                    self.specs[name] = budgets.budget(Budget.model_validate(obj), self._totals.calendar)
            self._due.set(name, -math.inf)
            self._wake()
        if obj and name in self.specs:
            self._note_spent(Budget.model_validate(obj), self.specs[name])

    def _note_spent(self, wire: Budget, spec: BudgetInfo) -> None:
        """A crash can lose the last seconds of the totals, and those must not reopen a budget that was spent."""
        status, exhausted = wire.status, conditions.find_true(wire.status.conditions, conditions.EXHAUSTED)
        if exhausted and exhausted.observed_generation == wire.metadata.generation:
            self._spent[spec.name] = millis(conditions.seconds(status.period_start)), status.spent

    @property
    def due_in(self) -> float:
        """The seconds until `sync` will have something to do. They may be negative or infinite."""
        due = self._due.earliest
        return math.inf if due is None else due - self._clock.monotonic()

    def sync(self, *, at_once: bool = False) -> Steps[None]:
        if not self._due:
            return
        names = list(self._due) if at_once else self._scheduler.budgets_due(self._clock.now() + _AHEAD)
        for name in names:
            self._due.set(name, -math.inf)
        began = self._clock.monotonic()
        while (due := self._due.earliest) is not None and due <= began:
            # A budget stays due until it is read, since the caller may be cancelled during a pause.
            if spec := self.specs.get(name := self._due.first()):
                yield from self._totals.load(spec.periods.around(millis(self._clock.now()))[0] / 1000)
            self._read(name)
            yield

    def _read(self, name: str) -> None:
        if (spec := self.specs.get(name)) is None:
            self._due.discard(name)
            self._scheduler.remove_budget(name)
            return
        now = self._clock.now()
        start, _ = spec.periods.around(millis(now))
        used = self._totals.used(
            start / 1000,
            cluster_queues=self.queues_of(spec),
            namespace=spec.namespace or None,
            user=spec.user or None,
        )
        since, spent = self._spent.get(name, (None, []))
        least = {
            resource: spec.limits[resource]
            for resource in spec.limits
            if since == start and resource in spent
        }
        use = {resource: max(used[resource], least.get(resource, 0)) for resource in spec.limits}
        self._scheduler.set_budget(spec, BudgetUse(now, use))
        self._due.set(name, self._clock.monotonic() + max(_INTERVAL, len(self.specs) / _BUDGETS_PER_SECOND))

    def queues_of(self, spec: BudgetInfo) -> Collection[str] | None:
        """Returns the ClusterQueues in its scope, or None for all. A cohort's are its present ones."""
        if not spec.cohort:
            return [spec.queue] if spec.queue else None
        if self._members is None:
            self._members = defaultdict(list)
            for queue in self._queue_sync.cluster_queues:
                for cohort in self._scheduler.queue_report(queue).path:
                    self._members[cohort].append(queue)
        return [queue for queue in self._members.get(spec.cohort, ()) if spec.queue in ("", queue)]

    def mistake(self, spec: BudgetInfo) -> str:
        """Returns why a part of it can have no effect, such as a misspelt name."""
        known, names = self._queue_sync.cluster_queues, self.queues_of(spec)
        if spec.queue and spec.queue not in known:
            return f"ClusterQueue {spec.queue} does not exist"
        if spec.cohort and not names:
            subject = f"ClusterQueue {spec.queue} is not" if spec.queue else "No ClusterQueue is"
            return f"{subject} under cohort {spec.cohort}"
        if spec.namespace and spec.namespace not in self._queue_sync.namespaces:
            return f"Namespace {spec.namespace} does not exist"
        for resource in spec.limits:
            groups = (
                g
                for name in (known if names is None else names)
                for g in known[name].obj.spec.resource_groups
            )
            if not any(resource in group.covered_resources for group in groups):
                return f"No ClusterQueue in its scope has quota for {resource}, so none of that is counted"
        return ""

    def give_unused(self) -> None:
        """For a simulation, in which nothing has been used yet and the scheduler does all the counting."""
        for spec in self.specs.values():
            self._scheduler.set_budget(spec)
