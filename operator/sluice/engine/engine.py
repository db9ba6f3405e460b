"""The engine's one entrance. Every call is idempotent, and facts may arrive in any order."""

from collections.abc import Collection, Mapping

from sluice.engine.accounts import Account, Tally
from sluice.engine.claims import Claims
from sluice.engine.constraints import Labels
from sluice.engine.decisions import Changes, CohortReport, Decision, QueueReport, Usage
from sluice.engine.diagnosis import Diagnosis, diagnose, outlines
from sluice.engine.forest import Forest, absent
from sluice.engine.ledger import Ledger, usage_of
from sluice.engine.model import (
    UNQUEUED,
    Admission,
    ClusterQueue,
    Cohort,
    Flavor,
    Key,
    LocalQueue,
    Reservation,
    Settings,
    Timing,
    Workload,
)
from sluice.engine.nodes import NodeModel
from sluice.engine.placing.replanning import Replanning
from sluice.engine.placing.tenancy import Tenancy
from sluice.engine.placing.watch import RoomWatch
from sluice.engine.reasons import Reporter
from sluice.engine.rounds import Context
from sluice.engine.scheduler import Scheduler
from sluice.engine.state import NO_OUSTERS, Entry, Holder, Queue, Tree
from sluice.engine.timing.ageing import Ager
from sluice.engine.timing.backfill import Backfill


class Engine:
    """Tell it facts, then call `schedule`. Call that again while `busy`, and when `wake_at` has come."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._changes = Changes()
        self._ledger = Ledger(settings, self._changes)
        self._tenancy = tenancy = Tenancy()
        self._reporter = Reporter(self._ledger, tenancy)
        self._claims = Claims(self._ledger, self._reporter)
        self._backfill, self._ager = Backfill(self._ledger, tenancy), Ager()
        watch = RoomWatch(tenancy, rests=not settings.virtual)
        self._context = Context(
            self._ledger, self._claims, self._reporter, tenancy, watch, self._backfill, self._ager, {}, []
        )
        self._scheduler = Scheduler(self._context)
        self._forest = Forest(self._changes, self._on_fell, self._on_grow)
        self._accounts_of: dict[str, dict[Account, None]] = {}  # by the ClusterQueue that they point to

    # Decisions

    def schedule(self, now: float, budget: int = 500) -> list[Decision]:
        """Takes about `budget` steps at most. A workload may be admitted and preempted in one list."""
        self._forest.grow()
        return self._scheduler.schedule(now, budget)

    @property
    def busy(self) -> bool:
        """Whether `schedule` has more to do right now."""
        return self._scheduler.busy or self._forest.edited

    @property
    def wake_at(self) -> float | None:
        """When `schedule` will have more to do, even if no fact changes."""
        return self._scheduler.wake_at

    def replan(
        self, workload: Workload, admission: Admission, movable: Mapping[str, Collection[int]]
    ) -> Admission | str:
        """The admission with a good place for each `movable` rank, or why there is none. Changes nothing.

        `movable` has, by pod set, the ranks that no pod is pinned to or whose node has failed.
        """
        reservation = self.reservation(workload.key)
        replanning = Replanning(self._tenancy, self._forest.flavors, workload, admission, movable)
        return replanning.run(reservation.pods if reservation else ())

    # Configuration

    @property
    def nodes(self) -> NodeModel:
        """Feed it like any other fact. `busy` and `wake_at` tell whether a change concerns anybody."""
        return self._tenancy.model

    def set_flavor(self, flavor: Flavor) -> None:
        self._forest.set_flavor(flavor.name, flavor)

    def remove_flavor(self, name: str) -> None:
        self._forest.set_flavor(name, None)

    def set_cohort(self, cohort: Cohort) -> None:
        self._forest.set_cohort(cohort.name, cohort)

    def remove_cohort(self, name: str) -> None:
        self._forest.set_cohort(name, None)

    def set_queue(self, spec: ClusterQueue) -> None:
        if spec.name == UNQUEUED:
            return
        queue = self._forest.queue(spec.name)
        # Mappings compare equal in any order, but the order of flavors matters.
        if not queue.exists or queue.spec != spec or _flavor_order(queue.spec) != _flavor_order(spec):
            self._edit_queue(queue, spec)

    def remove_queue(self, name: str) -> None:
        queue = self._forest.queues.get(name)
        if queue is not None and queue.exists and name != UNQUEUED:
            self._edit_queue(queue, None)
            self._forest.forget_if_unused(queue)

    def timing(self, queue: str) -> Timing:
        found = self._forest.queues.get(queue)
        return found.spec.timing if found else Timing()

    def set_local_queue(self, spec: LocalQueue) -> None:
        account = self._ledger.account(spec.key)
        if account.spec != spec:
            self._edit_account(account, spec)

    def remove_local_queue(self, key: Key) -> None:
        if (account := self._ledger.accounts.get(key)) is not None:
            account.consumed, account.sampled_at, account.restored = {}, None, False
            self._edit_account(account, None)
            self._ledger.forget_if_unused(account)

    def set_namespace(self, name: str, labels: Labels) -> None:
        if self._ledger.namespaces.get(name) != labels:
            self._ledger.namespaces[name] = dict(labels)
            self._reselect(name)

    def remove_namespace(self, name: str) -> None:
        if self._ledger.namespaces.pop(name, None):
            self._reselect(name)

    # Workloads

    def submit(self, workload: Workload) -> None:
        """It is pending. Quota that it held is released."""
        ledger = self._ledger
        old = ledger.entries.get(workload.key) or ledger.holders.get(workload.key)
        if isinstance(old, Entry) and old.workload == workload:
            return
        same = old if old and old.workload.uid == workload.uid else None
        tree = old.queue.tree if old else None
        held_back = isinstance(same, Holder) and tree is not None and same.claim in tree.fresh
        self._withdraw(old)
        self._tenancy.release(workload.key)
        ousted_by = same.ousted_by if same and same.workload.priority == workload.priority else NO_OUSTERS
        entry = ledger.add_entry(workload, self._forest.queue(workload.queue), ousted_by)
        if isinstance(same, Entry):
            entry.told = same.told
        self._ager.track(entry)
        if held_back and tree is not None and tree is entry.queue.tree:
            tree.returned.append(entry)
        else:
            self._arrive(entry, is_new=not isinstance(same, Holder))
        self._tidy(old)

    def reserve(self, workload: Workload, reservation: Reservation) -> None:
        """It holds this quota, whether or not there is room. Also confirms an `Admit`."""
        ledger = self._ledger
        old = ledger.entries.get(workload.key) or ledger.holders.get(workload.key)
        if isinstance(old, Holder) and _same_charge(old, workload, reservation):
            holder = old
            self._update_holder(holder, workload, reservation)
        else:
            holder = self._replace_holder(old, workload, reservation)
        self._tenancy.hold(holder)
        if holder.entering and reservation.admitted:
            ledger.set_entering(holder, False)
            holder.account.consume(holder.usage)

    def remove(self, key: Key) -> None:
        old = self._ledger.entries.get(key) or self._ledger.holders.get(key)
        if isinstance(old, Holder) and not old.reservation.evicting:
            old.queue.epoch += 1
        self._withdraw(old)
        self._tenancy.release(key)
        self._tidy(old)

    def reservation(self, key: Key) -> Reservation | None:
        holder = self._ledger.holders.get(key)
        return holder.reservation if holder else None

    def workload(self, key: Key) -> Workload | None:
        party = self._ledger.entries.get(key) or self._ledger.holders.get(key)
        return party.workload if party else None

    # Reports

    def holdings(self) -> list[tuple[Workload, float]]:
        """The workloads that hold quota, each with the time by which it will have ended."""
        return [(holder.workload, holder.ends_at) for holder in self._ledger.holders.values()]

    def verdict(self, key: Key) -> tuple[str, str] | None:
        """The reason and message of a pending workload, as they are now."""
        self._forest.grow()
        entry = self._ledger.entries.get(key)
        return self._reporter.verdict(entry) if entry else None

    def diagnose(self, key: Key) -> Diagnosis | None:
        """Of a pending workload."""
        self._forest.grow()
        entry = self._ledger.entries.get(key)
        return diagnose(self._context, entry) if entry else None

    def outline(self, keys: Collection[Key]) -> dict[Key, Diagnosis]:
        self._forest.grow()
        return outlines(self._context, keys)

    def queue_report(self, name: str) -> QueueReport:
        self._forest.grow()
        queue = self._forest.queues.get(name)
        if queue is None or name == UNQUEUED:
            return QueueReport(absent(name), Tally().report(False), {}, 0.0, ())
        usage = queue.tally.report(active=queue.inactive is None)
        path = tuple(branch.name for branch in queue.branches) or tuple(filter(None, [queue.spec.cohort]))
        return QueueReport(queue.inactive, usage, dict(queue.pending_requests), queue.weighted_share(), path)

    def local_queue_usage(self, key: Key) -> Usage:
        self._forest.grow()
        account = self._ledger.accounts.get(key)
        if account is None:
            return Tally().report(False)
        queue = self._queue_of(account)
        return account.tally.report(active=queue is not None and queue.inactive is None)

    def cohort_report(self, name: str) -> CohortReport:
        self._forest.grow()
        branch = self._forest.branches.get(name)
        if branch is None:
            return CohortReport((), False, {}, {}, 0, 0.0)
        path = tuple(node.name for node in branch.ancestors())
        quota = {key: cell.quota for key, cell in branch.cells.items() if cell.quota}
        tally = branch.tally
        return CohortReport(
            path, bool(branch.cycle), quota, dict(tally.reserved), tally.admitted, branch.weighted_share()
        )

    def cohort_names(self) -> list[str]:
        self._forest.grow()
        return sorted(self._forest.branches)

    def take_changes(self) -> Changes:
        self._forest.grow()
        changes = self._changes
        if UNQUEUED in changes.queues:
            changes.queues.remove(UNQUEUED)
            changes.local_queues = {key for key in changes.local_queues if key.name}
        taken = Changes(changes.queues, changes.local_queues, changes.cohorts)
        changes.queues, changes.local_queues, changes.cohorts = set(), set(), set()
        return taken

    # Admission fair sharing

    def sample_usage(self, now: float) -> None:
        for account in self._ledger.accounts.values():
            queue = self._queue_of(account)
            if queue is not None and queue.usage_based:
                account.sample(now)
                self._on_share_change(account)

    def consumed(self, key: Key) -> tuple[Mapping[str, float], float] | None:
        account = self._ledger.accounts.get(key)
        if account is None or account.sampled_at is None:
            return None
        return dict(account.consumed), account.sampled_at

    def restore_consumed(self, key: Key, consumed: Mapping[str, float], updated_at: float) -> None:
        """Takes the history from before a restart. After the first call, only a newer one counts."""
        account = self._ledger.account(key)
        if not account.restored or updated_at > (account.sampled_at or 0.0):
            account.consumed, account.sampled_at, account.restored = dict(consumed), updated_at, True
            account.update_share()
            self._on_share_change(account)

    def local_queue_share(self, key: Key) -> float:
        account = self._ledger.accounts.get(key)
        return account.share if account else 0.0

    # Consequences

    def _on_fell(self, tree: Tree) -> None:
        self._claims.close_all(tree)
        self._scheduler.abandon(tree)

    def _on_grow(self, tree: Tree) -> None:
        for queue in tree.queues:
            queue.epoch += 1
            self._ledger.touch(queue, *self._accounts_of.get(queue.name, ()))
            self._note_placement(queue)
            self._backfill.note(queue)
            if queue.entries:
                for entry in queue.entries:
                    self._ager.track(entry)
                for batch in queue.line.batches.values():
                    batch.demand = None
                    queue.line.set_parked(batch, False)
                    self._ledger.touch(queue, *batch.accounts)
                tree.ready[queue] = None
                self._reporter.reconsider(queue)
                self._scheduler.stir(tree)

    def _note_placement(self, queue: Queue) -> None:
        """Workloads that are alike to the quota may differ to the nodes."""
        flavors = [option.flavor for options in queue.options for option in options]
        places = queue.name == UNQUEUED or any(flavor.node_fit or flavor.levels for flavor in flavors)
        if places != queue.places:
            queue.places = places
            for entry in queue.entries:
                self._ledger.line_up(entry)
                self._reporter.tell(entry)

    def _edit_queue(self, queue: Queue, spec: ClusterQueue | None) -> None:
        before = queue.usage_based, queue.spec.namespace_selector, queue.spec.strict_fifo
        self._forest.set_queue(queue, spec)
        self._backfill.note(queue)
        self._changes.queues.add(queue.name)
        self._changes.local_queues.update(account.key for account in self._accounts_of.get(queue.name, ()))
        queue.usage_based = queue.spec.usage_based_order and self.settings.usage_decay is not None
        if before != (queue.usage_based, queue.spec.namespace_selector, queue.spec.strict_fifo):
            for entry in queue.entries:
                self._ledger.line_up(entry)
                self._reporter.tell(entry)

    def _edit_account(self, account: Account, spec: LocalQueue | None) -> None:
        if account.spec is not None:
            siblings = self._accounts_of[account.spec.queue]
            del siblings[account]
            if not siblings:
                del self._accounts_of[account.spec.queue]
        if spec is not None:
            self._accounts_of.setdefault(spec.queue, {})[account] = None
        account.spec = spec
        account.update_share()
        self._on_share_change(account)

    def _queue_of(self, account: Account) -> Queue | None:
        return self._forest.queues.get(account.spec.queue) if account.spec else None

    def _on_share_change(self, account: Account) -> None:
        self._changes.local_queues.add(account.key)
        queue = self._queue_of(account)
        if queue is not None and queue.usage_based and queue.line.active:
            self._stir(queue)

    def _reselect(self, namespace: str) -> None:
        accounts = self._ledger.accounts
        if not any(key.namespace == namespace and account.tally.pending for key, account in accounts.items()):
            return
        for queue in self._forest.queues.values():
            for entry in queue.entries if queue.spec.namespace_selector else ():
                if entry.workload.key.namespace != namespace:
                    continue
                if self._ledger.is_barred(entry) != (entry.batch is not None and entry.batch.barred):
                    self._drop_claim(entry)
                    self._arrive(entry, is_new=True)

    def _stir(self, queue: Queue) -> None:
        if queue.tree is not None:
            queue.tree.ready[queue] = None
            self._scheduler.stir(queue.tree)

    def _arrive(self, entry: Entry, is_new: bool) -> None:
        queue = entry.queue
        self._ledger.line_up(entry)
        self._reporter.tell(entry)
        batch = entry.batch
        if batch is None or queue.tree is None:
            return
        if (
            queue.spec.preemption.within_queue == "LowerOrNewerEqualPriority"
            and batch.entries.first() is entry
        ):
            queue.line.set_parked(batch, False)  # being older, it may preempt where the others could not
            self._ledger.touch(queue, *batch.accounts)
        if not batch.parked or queue.nested:
            queue.tree.newcomers |= is_new
            self._stir(queue)

    def _withdraw(self, old: Entry | Holder | None) -> None:
        if isinstance(old, Entry):
            was_active = old.batch is not None and not old.batch.parked
            self._ledger.drop_entry(old)
            self._reporter.forget(old)
            self._ager.forget(old)
            self._tenancy.revoke(old)
            self._drop_claim(old)
            if old.queue.entries:
                self._reporter.refresh(old.queue)
            if was_active or old.queue.nested:
                self._stir(old.queue)
        elif old is not None:
            self._release(old)

    def _release(self, holder: Holder) -> None:
        tree = holder.queue.tree
        self._ledger.drop_holder(holder)
        if tree is None or holder.claim is None:
            self._ledger.vacate(holder)
        else:
            self._claims.victim_left(tree, holder.claim)
        if tree is not None:
            self._scheduler.free(tree)

    def _drop_claim(self, party: Entry | Holder) -> None:
        tree = party.queue.tree
        if party.claim is not None and tree is not None:
            self._claims.close(tree, party.claim)
            self._scheduler.free(tree)

    def _update_holder(self, holder: Holder, workload: Workload, reservation: Reservation) -> None:
        before = holder.workload.priority, holder.workload.queued_at, holder.reservation.evicting
        new_terms = holder.workload.terms != workload.terms
        self._ledger.update_holder(holder, workload, reservation)
        if new_terms and holder.queue.tree is not None:
            self._scheduler.free(holder.queue.tree)
        if before != (workload.priority, workload.queued_at, reservation.evicting):
            if not reservation.evicting:
                self._drop_claim(holder)
            if before[:2] != (workload.priority, workload.queued_at):
                holder.queue.epoch += 1
            if holder.queue.tree is not None:
                self._scheduler.free(holder.queue.tree)

    def _replace_holder(
        self, old: Entry | Holder | None, workload: Workload, reservation: Reservation
    ) -> Holder:
        same = old if old and old.workload.uid == workload.uid else None
        entering = isinstance(same, Holder) and same.entering
        queue = self._forest.queue(reservation.admission.queue)
        # A victim whose usage shrinks as its pods stop still owes the rest to its preemptor.
        still_victim = isinstance(same, Holder) and same.queue is queue and reservation.evicting
        if old is not None and not still_victim:
            self._drop_claim(old)
        claim = old.claim if old else None
        self._withdraw(old)
        holder = self._ledger.add_holder(workload, reservation, queue, same.ousted_by if same else NO_OUSTERS)
        self._ledger.set_entering(holder, entering)
        if claim is not None and queue.tree is not None:
            self._claims.add_victim(queue.tree, claim, holder)
        if queue.tree is not None and queue.tree.ready:  # a blocked head may now have a victim
            self._scheduler.stir(queue.tree)
        if queue.entries:
            self._reporter.refresh(queue)
        self._tidy(old)
        return holder

    def _tidy(self, old: Entry | Holder | None) -> None:
        if old is not None:
            self._forest.forget_if_unused(old.queue)
            self._ledger.forget_if_unused(old.account)


def _flavor_order(spec: ClusterQueue) -> list[str]:
    return [name for group in spec.groups for name in group.flavors]


def _same_charge(holder: Holder, workload: Workload, reservation: Reservation) -> bool:
    old, admission = holder.workload, reservation.admission
    if (old.uid, old.local_queue, holder.queue.name) != (workload.uid, workload.local_queue, admission.queue):
        return False
    return admission == holder.reservation.admission or usage_of(admission) == holder.usage
