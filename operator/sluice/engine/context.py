"""The parts of an engine that all its work shares."""

from sluice.engine.claims import Claims
from sluice.engine.decisions import Changes, Decision
from sluice.engine.ledger import Ledger
from sluice.engine.model import Settings
from sluice.engine.placing.tenancy import Tenancy
from sluice.engine.placing.watch import RoomWatch
from sluice.engine.reporter import Reporter
from sluice.engine.state import Tree
from sluice.engine.timing.ageing import Ager
from sluice.engine.timing.backfill import Backfill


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
