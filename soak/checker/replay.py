"""Plays a history back in the order of its resource versions, for one rule at a time."""

from collections import defaultdict
from typing import NamedTuple

from soak.states import Job, Pod, Workload


class Queue(NamedTuple):
    """What the administrator has promised. Amounts are CPUs."""

    nominal: int
    borrowing: int = 0
    cohort: str = ""
    per_user: int = 0
    evictions: tuple = ()  # the reasons for which its work may be evicted
    check: str = ""  # the name of its admission check
    fitted: bool = False  # Its flavor has node fit.
    usage_based: bool = False  # It has admission fair sharing.
    parent: str = ""  # of its cohort
    from_parent: int = 0  # what its cohort may borrow


class Step(NamedTuple):
    version: int
    uid: str
    state: tuple
    gone: bool
    seen_at: float
    before: tuple | None  # the same object's previous state
    sure: bool  # No watch of the checker had a gap here.

    @property
    def ungates(self):
        return (
            isinstance(self.state, Pod) and bool(self.before) and self.before.gated and not self.state.gated
        )

    @property
    def resumes(self):
        was_suspended = isinstance(self.before, Job) and self.before.suspended
        return was_suspended and not self.state.suspended

    @property
    def starts(self):
        """A Job's pods may never have a gate."""
        return self.ungates or (isinstance(self.state, Pod) and not self.before and not self.state.gated)

    def evicts(self, reason):
        evicted = isinstance(self.state, Workload) and self.state.evicted and reason in self.state.evictions
        return evicted and not (self.before and self.before.evicted)


class Replay:
    def __init__(self, history, queues, nodes, excused):
        self.history, self.queues, self.nodes, self.excused = history, queues, nodes, excused
        self._steps, latest = [], {}
        for change in history.ordered():
            self._steps.append(Step(*change, latest.get(change.uid), not history.unseen(change.version)))
            latest[change.uid] = change.state
        self.last = latest  # by UID
        self.evicted = {
            s.state.item for s in self._steps if isinstance(s.state, Workload) and s.state.evictions
        }

    def __iter__(self):
        """Meanwhile `live` gives what exists just after each step."""
        self._live = defaultdict(dict)
        for step in self._steps:
            self._live[type(step.state)][step.uid] = step.state
            if step.gone:
                del self._live[type(step.state)][step.uid]
            yield step

    def live(self, kind, **fields):
        found = self._live[kind].values()
        for name, value in fields.items():
            found = [state for state in found if getattr(state, name) == value]
        return list(found)
