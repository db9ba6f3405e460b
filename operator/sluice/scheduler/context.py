"""The parts of an engine that all its work shares."""

from sluice.scheduler.backfill.easy import Backfill
from sluice.scheduler.cache.cache import Ledger
from sluice.scheduler.cache.records import Tree
from sluice.scheduler.decisions import Changes, Decision
from sluice.scheduler.diagnosis.throttle import Reporter
from sluice.scheduler.nodes.assumed_pods import Tenancy
from sluice.scheduler.preemption.nominated import Claims
from sluice.scheduler.queue.ageing import Ager
from sluice.scheduler.queue.hints import RoomWatch
from sluice.scheduler.types import Settings


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.changes = Changes()
        self.ledger = Ledger(settings, self.changes)
        self.tenancy = Tenancy(settings.stuck_after)
        self.reporter = Reporter(self.ledger, self.tenancy)
        self.claims = Claims(self.ledger, self.reporter)
        self.watch = RoomWatch(self.tenancy, rests=not settings.virtual)
        self.backfill = Backfill(self.ledger, self.tenancy)
        self.ager = Ager()
        self.blocked_trees: dict[Tree, None] = {}  # with a head that only waits for another workload's pods
        # A round may span several calls of `schedule`, each of which sets these two.
        self.decisions: list[Decision] = []
        self.now = 0.0
