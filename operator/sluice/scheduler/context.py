"""The parts of a scheduler that all its work shares."""

from sluice.scheduler.backfill.easy import Backfill
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.cache.records import RootCohort
from sluice.scheduler.decisions import Changes, Decision
from sluice.scheduler.diagnosis.throttle import WaitReporter
from sluice.scheduler.queue.ageing import Ager
from sluice.scheduler.queue.hints import QueueingHints
from sluice.scheduler.queue.pending_preemptions import PendingPreemptions
from sluice.scheduler.types import SchedulerSettings


class SchedulerContext:
    def __init__(self, settings: SchedulerSettings) -> None:
        self.settings = settings
        self.changes = Changes()
        self.cache = Cache(settings, self.changes)
        self.assumed_pods = AssumedPods(settings.stuck_after)
        self.reporter = WaitReporter(self.cache, self.assumed_pods)
        self.preemptions = PendingPreemptions(self.cache, self.reporter)
        self.hints = QueueingHints(self.assumed_pods, rests=not settings.virtual)
        self.backfill = Backfill(self.cache, self.assumed_pods)
        self.ager = Ager()
        self.blocked_roots: dict[
            RootCohort, None
        ] = {}  # with a head that only waits for another workload's pods
        # A round may span several calls of `schedule`, each of which sets these two.
        self.decisions: list[Decision] = []
        self.now = 0.0
