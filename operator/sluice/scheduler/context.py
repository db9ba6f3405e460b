"""Creates the components that the scheduling loop and the event handlers share."""

from sluice.scheduler.backfill.easy import Backfill
from sluice.scheduler.budget import WorkBudget
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.cache import Cache
from sluice.scheduler.decisions import Decision
from sluice.scheduler.diagnosis.throttle import WaitReporter
from sluice.scheduler.queue.manager import QueueManager
from sluice.scheduler.queue.pending_preemptions import PendingPreemptions
from sluice.scheduler.types import SchedulerSettings


class SchedulerContext:
    def __init__(self, settings: SchedulerSettings) -> None:
        self.budget = WorkBudget()
        self.cache = Cache(settings)
        self.assumed_pods = AssumedPods(settings.stuck_after, self.budget)
        self.reporter = WaitReporter(self.cache, self.assumed_pods)
        self.backfill = Backfill(self.cache, self.assumed_pods)
        self.queues = QueueManager(self.cache, self.assumed_pods, self.reporter, self.backfill)
        self.preemptions = PendingPreemptions(self.cache, self.queues, self.reporter)
        # A cycle may span several calls of `schedule`, each of which sets these two anew.
        self.decisions: list[Decision] = []
        self.now = 0.0
