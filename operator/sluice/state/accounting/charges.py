"""What each account holds now, and the recent changes from which follows what it held at any recent moment."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from sluice.api.periods import Period
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import FlavorResource
from sluice.state.accounting.rows import Account

Usage = Mapping[FlavorResource, int]

BORROWED_SCALE = 10**18  # The borrowed part of a queue's usage is a fraction of this.
CHANGES_PER_STEP = 500


class ChargeChange(NamedTuple):
    at: int
    usage: Usage
    sign: int  # 1 when the charge begins, -1 when it ends, and 0 when its work is preempted
    lost: int = 0  # how many milliseconds of work that preemption undoes


class Charges:
    """The maps in `held` are replaced and never changed, so a copy is cheap."""

    def __init__(self) -> None:
        self.held: dict[Account, Usage] = {}
        self.changes: dict[Account, list[ChargeChange]] = {}  # in no order
        self.count = 0  # of the changes

    def copy(self) -> Self:
        copy = type(self)()
        copy.held, copy.count = dict(self.held), self.count
        copy.changes = {account: list(changes) for account, changes in self.changes.items()}
        return copy

    def add(self, account: Account, change: ChargeChange) -> None:
        held = dict(self.held.get(account, {}))
        for key, amount in change.usage.items() if change.sign else ():
            if total := held.pop(key, 0) + change.sign * amount:
                held[key] = total
        if held:
            self.held[account] = held
        else:
            self.held.pop(account, None)
        self.changes.setdefault(account, []).append(change)
        self.count += 1

    def forget_until(self, moment: int) -> None:
        kept = ((account, [c for c in changes if c.at > moment]) for account, changes in self.changes.items())
        self.changes = {account: changes for account, changes in kept if changes}
        self.count = sum(map(len, self.changes.values()))


Weight = Callable[[FlavorResource, int], int]  # a clock that may run more slowly for some resources


def integrate(
    held: Usage, changes: Iterable[ChargeChange], period: Period, weight: Weight | None = None
) -> dict[FlavorResource, int]:
    """Returns amounts times milliseconds. It is linear, so the changes can be given a few at a time.

    What is held now counts for the whole period. Each change then takes back its share of the time before it.
    """
    start, end = period
    terms = [(held, 1, end), *((c.usage, -c.sign, min(c.at, end)) for c in changes if c.at > start)]
    sums: dict[FlavorResource, int] = {}
    for usage, sign, until in terms:
        for key, amount in usage.items():
            time = weight(key, until) - weight(key, start) if weight else until - start
            sums[key] = sums.get(key, 0) + sign * amount * time
    return sums


def preempted(changes: Iterable[ChargeChange], period: Period) -> Counter[FlavorResource]:
    lost = Counter[FlavorResource]()
    for change in changes:
        if change.lost and period.start < change.at <= period.end:
            lost.update({key: amount * change.lost for key, amount in change.usage.items()})
    return lost


class BorrowedTime:
    """A clock that runs as fast as the part of one queue's usage which is above its nominal quota.

    Quota has no owner within a queue, so all its work borrows in proportion to what it holds.
    """

    def __init__(self) -> None:
        # By resource, each moment at which the speed changes, and there the clock's reading and its new speed.
        self.moments: dict[FlavorResource, list[int]] = {}
        self._readings: dict[FlavorResource, list[tuple[int, int]]] = {}

    @classmethod
    def of(cls, nominal: Usage, charges: Charges, accounts: Sequence[Account], start: int) -> Steps[Self]:
        """`accounts` are all of one queue's. The clock can be read from `start` on."""
        steps: defaultdict[FlavorResource, Counter[int]] = defaultdict(Counter)  # of usage, by moment
        for account in accounts:
            for key, amount in charges.held.get(account, {}).items():
                steps[key][start] += amount
            for index, change in enumerate(charges.changes.get(account, ()), 1):
                for key, amount in change.usage.items() if change.at > start else ():
                    steps[key][start] -= change.sign * amount
                    steps[key][change.at] += change.sign * amount
                if index % CHANGES_PER_STEP == 0:
                    yield
            yield
        clock = cls()
        for key, by_moment in steps.items():
            used, quota = 0, nominal.get(key, 0)
            for index, moment in enumerate(sorted(by_moment), 1):
                used += by_moment[moment]
                if used > quota or key in clock.moments:
                    clock._set_speed(
                        key, moment, (used - quota) * BORROWED_SCALE // used if used > quota else 0
                    )
                if index % CHANGES_PER_STEP == 0:
                    yield
        return clock

    def _set_speed(self, key: FlavorResource, moment: int, speed: int) -> None:
        reading = self.read(key, moment)
        self._readings.setdefault(key, []).append((reading, speed))
        self.moments.setdefault(key, []).append(moment)

    def read(self, key: FlavorResource, moment: int) -> int:
        if (index := bisect_right(self.moments.get(key, ()), moment) - 1) < 0:
            return 0
        reading, speed = self._readings[key][index]
        return reading + speed * (moment - self.moments[key][index])
