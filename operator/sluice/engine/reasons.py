"""Says why workloads wait: once each, again when the reason changes, and with fresh numbers near the head."""

from collections import Counter
from collections.abc import Callable

from sluice.engine import quota
from sluice.engine.amounts import format_amount
from sluice.engine.decisions import Decision, Wait
from sluice.engine.flavors import Need, demand_of
from sluice.engine.ledger import Ledger
from sluice.engine.line import Batch
from sluice.engine.model import UNQUEUED
from sluice.engine.placing.prospects import why_never, why_not_now
from sluice.engine.placing.tenancy import Tenancy
from sluice.engine.quota import Cell, Charge
from sluice.engine.state import Claim, Entry, Queue

FRONT = 3  # how many at the head of a queue have their numbers kept fresh
_NAMED = 5  # how many victims, or queues of victims, a message names
_MOST_CHOICES = 1000
_WAITS_FOR_ROOM = "must wait for room on the nodes"

Verdict = tuple[str, str]  # a reason code and a message


class Reporter:
    def __init__(self, ledger: Ledger, tenancy: Tenancy) -> None:
        self._ledger = ledger
        self._tenancy = tenancy
        self._entries: dict[Entry, bool] = {}  # whether a new message alone is worth telling
        self._batches: dict[Batch, None] = {}
        self._queues: dict[Queue, None] = {}
        self._verdicts: dict[Batch, Verdict] = {}

    @property
    def busy(self) -> bool:
        return bool(self._entries or self._batches or self._queues)

    def tell(self, entry: Entry, refresh: bool = False) -> None:
        self._entries[entry] = refresh or self._entries.get(entry, False)

    def forget(self, entry: Entry) -> None:
        self._entries.pop(entry, None)

    def refresh(self, queue: Queue) -> None:
        """Its numbers may have changed."""
        self._queues[queue] = None

    def recheck(self, batch: Batch) -> None:
        """Its reason code may have changed."""
        self._batches[batch] = None

    def reconsider(self, queue: Queue) -> None:
        """Its reason codes may have changed too."""
        self._queues[queue] = None
        self._batches.update(dict.fromkeys(queue.line.batches.values()))

    def report(self, decisions: list[Decision], budget: int) -> None:
        if self._ledger.settings.virtual:
            self._entries, self._batches, self._queues = {}, {}, {}
            return
        while budget > 0:
            if self._entries:
                self._report_entry(decisions, *self._entries.popitem())
            elif self._batches:
                batch, _ = self._batches.popitem()
                if batch.entries:
                    self._batch_verdict(batch)
            elif self._queues:
                queue, _ = self._queues.popitem()
                self._entries.update(dict.fromkeys(queue.line.front(FRONT), True))
                if self._ledger.settings.block_until_ready:  # whether they fit decides the reason
                    self._batches.update(dict.fromkeys(queue.line.batches.values()))
            else:
                break
            budget -= 1 + self._tenancy.take_effort() if self._tenancy.effort else 1
        self._verdicts.clear()

    def verdict(self, entry: Entry) -> Verdict:
        if entry.claim is not None:
            return "WaitingForPreemptedWorkloads", _awaited(entry.claim)
        return self._explain(entry, self._ledger.is_barred(entry))

    def _report_entry(self, decisions: list[Decision], entry: Entry, refresh: bool) -> None:
        if entry.claim is not None:
            verdict = self.verdict(entry)
        elif entry.batch is not None:
            verdict = self._batch_verdict(entry.batch)
        else:
            return
        told = entry.told
        if told != verdict and (refresh or told is None or _kind(told) != _kind(verdict)):
            entry.told = verdict
            decisions.append(Wait(entry.workload.key, *verdict))

    def _batch_verdict(self, batch: Batch) -> Verdict:
        verdict = self._verdicts.get(batch)
        if verdict is None:
            verdict = self._verdicts[batch] = self._explain(batch.entries.first(), batch.barred)
            kind = _kind(verdict)
            if batch.reason not in (None, kind):
                for entry in batch.entries:
                    self.tell(entry)
            batch.reason = kind
        return verdict

    def _explain(self, entry: Entry, barred: bool) -> Verdict:
        queue = entry.queue
        if queue.inactive and not queue.exists:
            return "Misconfigured", queue.inactive.message
        if queue.inactive:
            return "Suspended", f"ClusterQueue {queue.name} is inactive: {queue.inactive.message}"
        if barred:
            return (
                "Misconfigured",
                f"the namespaceSelector of ClusterQueue {queue.name} excludes this namespace",
            )
        demand = demand_of(entry, self._ledger.settings)
        if demand.uncovered:
            return (
                "NoMatchingFlavor",
                f"ClusterQueue {queue.name} has no quota for {', '.join(demand.uncovered)}",
            )
        if demand.unlevelled:
            lack = (
                "it has no queue" if queue.name == UNQUEUED else f"ClusterQueue {queue.name} has none for it"
            )
            return (
                "NoMatchingFlavor",
                f"pod set {demand.unlevelled[0]} needs a flavor with a topology, and {lack}",
            )
        if unmatched := [need for need in demand.needs if all(mismatch for _, mismatch in need.options)]:
            causes = _refusals(entry, unmatched, _potential)
            return "NoMatchingFlavor", f"no flavor of ClusterQueue {queue.name} suits it: {causes}"
        if not _could_ever_fit(entry, demand.needs):
            causes = _refusals(entry, demand.needs, _potential)
            return "ExceedsMaxQuota", f"can never fit in ClusterQueue {queue.name}: {causes}"
        return self._ledger.limits.refusal(entry.workload) or self._explain_wait(entry, demand.needs)

    def _explain_wait(self, entry: Entry, needs: list[Need]) -> Verdict:
        queue, settings, placed = entry.queue, self._ledger.settings, entry.may_be_placed
        if placed and (causes := why_never(self._tenancy, entry, settings)):
            return "TopologyPlacementFailed", f"can never fit on the present nodes: {causes}"
        if causes := _refusals(entry, needs, Cell.available):
            return "WaitingForQuota", f"must wait for quota in ClusterQueue {queue.name}: {causes}"
        if placed and (causes := why_not_now(self._tenancy, entry, settings)):
            return "TopologyPlacementFailed", f"{_WAITS_FOR_ROOM}: {causes}"
        if entry.batch is not None and entry.batch.held_for:
            return "WaitingForQuota", _held(entry, entry.batch.held_for)
        if queue.name == UNQUEUED:
            return "TopologyPlacementFailed", f"{_WAITS_FOR_ROOM}: other workloads go first"
        if self._ledger.blocked:
            return "WaitingForPodsReady", "must wait until the pods of all admitted workloads are ready"
        return "WaitingForQuota", f"must wait its turn in ClusterQueue {queue.name}: other workloads go first"


def _held(entry: Entry, queue: str) -> str:
    limit = entry.workload.run_limit
    how = "without a time limit" if limit is None else f"with a time limit of {limit:.0f} s"
    return f"must wait: room is reserved for the head of ClusterQueue {queue}, and {how} it could delay that"


def _potential(cell: Cell) -> int:
    return cell.potential


def _kind(verdict: Verdict) -> str:
    """Quota and nodes take turns at being short. That is no news to those far down a deep queue."""
    reason, message = verdict
    waits_for_room = reason == "TopologyPlacementFailed" and message.startswith(_WAITS_FOR_ROOM)
    return "WaitingForQuota" if waits_for_room else reason


def _could_ever_fit(entry: Entry, needs: list[Need]) -> bool:
    """Whether some choice of flavors fits an empty tree. With too many choices to try, it is assumed."""
    choices: list[tuple[int, Charge]] = [(0, {})]  # needs met so far, and what they take
    for _ in range(_MOST_CHOICES):
        if not choices:
            return False
        met, taken = choices.pop()
        if met == len(needs):
            return True
        need = needs[met]
        amounts = need.amounts(entry.workload.pod_sets[need.slot[0]].fewest)
        for (_, cells), mismatch in reversed(need.options):
            total = {cells[r]: taken.get(cells[r], 0) + amount for r, amount in amounts.items()}
            if not mismatch and all(amount <= cell.potential for cell, amount in total.items()):
                choices.append((met + 1, taken | total))
    return True


def _refusals(entry: Entry, needs: list[Need], room: Callable[[Cell], int]) -> str:
    """Why each flavor is refused, for every need that none has room for, even at the fewest pods."""
    pod_sets = entry.workload.pod_sets
    taken: Charge = {}
    refusals: list[str] = []
    for need in needs:
        pod_set = pod_sets[need.slot[0]]
        amounts = need.amounts(pod_set.fewest)
        causes: list[str] = []
        for (flavor, cells), mismatch in need.options:
            charge = {cells[resource]: amount for resource, amount in amounts.items()}
            cause = mismatch or _shortfall(charge, taken, room)
            if not cause:
                quota.merge(taken, charge)
                break
            causes.append(f"flavor {flavor.name} {cause}")
        else:
            subject = f"for pod set {pod_set.name}, " if len(pod_sets) > 1 else ""
            refusals.append(subject + ("; ".join(causes) or "its resource group lists no flavor"))
    return "; ".join(refusals)


def _shortfall(charge: Charge, taken: Charge, room: Callable[[Cell], int]) -> str:
    lacks: list[str] = []
    for cell, amount in charge.items():
        before = taken.get(cell, 0)
        if not amount or before + amount <= room(cell):
            continue
        resource = cell.key.resource
        needs = format_amount(resource, amount)
        if before:
            needs += f" besides {format_amount(resource, before)} for earlier pod sets"
        if before + amount > cell.potential:
            lacks.append(
                f"{resource}: needs {needs}, at most {format_amount(resource, cell.potential)} possible"
            )
        else:
            lacks.append(
                f"{resource}: needs {needs}, {format_amount(resource, max(0, cell.available()))} free"
            )
    return f"lacks {' and '.join(lacks)}" if lacks else ""


def _awaited(claim: Claim) -> str:
    """Names the victims in the preemptor's namespace, and only counts the others."""
    namespace = claim.entry.workload.key.namespace
    victims = [victim for victim in claim.victims if not victim.gone]
    near = sorted(v.workload.key.name for v in victims if v.workload.key.namespace == namespace)
    far = Counter(v.queue.name for v in victims if v.workload.key.namespace != namespace)
    parts = near[:_NAMED]
    parts += [f"{count} in ClusterQueue {name}" for name, count in sorted(far.items())[:_NAMED]]
    if rest := len(near[_NAMED:]) + sum(count for _, count in sorted(far.items())[_NAMED:]):
        parts.append(f"{rest} more")
    if not parts and claim.nomination.awaited:
        return "waiting for pods that are being stopped to leave its nodes"
    if not parts:
        return "waiting for workloads that others preempted to stop"
    subject = "1 preempted workload" if len(victims) == 1 else f"{len(victims)} preempted workloads"
    return f"waiting for {subject} to stop: {', '.join(parts)}"
