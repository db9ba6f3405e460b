"""Replicas that count the same charges and write to one set of UsageTotals, without an API server."""

import copy
import itertools

from sluice.api.config import Usage
from sluice.api.periods import Calendar
from sluice.api.resources import USAGE_TOTALS
from sluice.api.visibility import UsageQuery
from sluice.api.writes import Create, Delete
from sluice.controllers.accounting.batches import plan_batch
from sluice.controllers.accounting.folding import plan_folding
from sluice.kube.store import Store
from sluice.scheduler.quantity import millis
from sluice.scheduler.steps import finish
from sluice.scheduler.types import FlavorResource
from sluice.state.accounting import rows
from sluice.state.accounting.charges import ChargeChange
from sluice.state.accounting.report import Report
from sluice.state.accounting.rows import Account
from sluice.state.accounting.shards import ShardRecord
from sluice.state.accounting.totals import UsageTotals

GPU = FlavorResource("default", "gpu")
ALICE, BOB = Account("cq", "a", "alice"), Account("cq", "b", "bob")
DAY, HOUR = 86400, 3600


class Objects:
    """Applies a write only to the version that it names."""

    def __init__(self):
        self.by_name, self._versions = {}, itertools.count(1)

    def apply(self, write):
        name, version = write.obj["metadata"]["name"], str(next(self._versions))
        old = self.by_name.get(name)
        if (old and old["metadata"]["resourceVersion"]) != write.obj["metadata"].get("resourceVersion"):
            return False
        if isinstance(write, Delete):
            del self.by_name[name]
            return True
        uid = old["metadata"]["uid"] if old else f"uid-{version}"
        spec = write.obj["spec"] if isinstance(write, Create) else old["spec"] | write.patch["spec"]
        self.by_name[name] = {
            "metadata": {"name": name, "uid": uid, "resourceVersion": version},
            "spec": spec,
        }
        return True

    def edit(self, name, **spec):
        self.by_name[name]["spec"] |= spec
        self.by_name[name]["metadata"]["resourceVersion"] = str(next(self._versions))

    def show(self, store):
        for obj in self.by_name.values():
            store.observe(USAGE_TOTALS, copy.deepcopy(obj))
        store.listed(USAGE_TOTALS, {obj["metadata"]["uid"] for obj in self.by_name.values()})


class Replica:
    def __init__(self, clock, objects=None, *, zone="UTC", nominal=None):
        self.clock, self.objects = clock, objects or Objects()
        self.store = Store({USAGE_TOTALS: ShardRecord}, clock)
        self.totals = UsageTotals(self.store, clock, Calendar(zone), lambda _: nominal)
        self.catch_up()

    def catch_up(self):
        self.objects.show(self.store)

    def charge(self, account, amount, *, at=None, key=GPU):
        """A negative amount ends a charge."""
        moment = millis(self.clock.now() if at is None else at)
        self.totals.record(account, ChargeChange(moment, {key: abs(amount)}, 1 if amount > 0 else -1))

    def run(self, account, amount, seconds, key=GPU):
        self.charge(account, amount, key=key)
        self.clock.time += seconds
        self.charge(account, -amount, key=key)

    def snapshot(self):
        return self.totals.snapshot(self.clock.now())

    def writes(self):
        """One round's, each of which is to be sent only if those before it succeeded."""
        snapshot, complete, writes = self.snapshot(), True, []
        batches = finish(snapshot.unwritten())
        for number, (shard, batch) in enumerate(batches.items(), 1):
            write, fits = plan_batch(snapshot, shard, batch, last=complete and number == len(batches))
            complete &= fits
            writes.append(write)
        return writes

    def flush(self):
        while writes := self.writes():
            assert all(map(self.objects.apply, writes))
            self.catch_up()

    def folding(self, **settings):
        return finish(plan_folding(self.snapshot(), Usage(**settings)))

    def fold(self, **settings):
        while writes := self.folding(**settings):
            assert all(map(self.objects.apply, writes))
            self.catch_up()

    def stored(self):
        return rows.add({}, (row for _, record in self.totals.stored.in_force() for row in record.rows()))

    def report(self, namespaces=None, annotations=None, **query):
        return finish(Report(self.snapshot(), UsageQuery(**query)).answer(namespaces, annotations or {}))
