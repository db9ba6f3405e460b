"""Plans the write that adds recent use to one shard. It performs no I/O."""

from sluice.api.resources import USAGE_TOTALS
from sluice.api.writes import Create, Update, Write
from sluice.state.accounting import rows
from sluice.state.accounting.rows import Rows
from sluice.state.accounting.shards import MAX_BYTES, MAX_DEPTH, ShardId
from sluice.state.accounting.snapshot import UsageSnapshot


def plan_batch(snapshot: UsageSnapshot, shard: ShardId, batch: Rows, *, last: bool) -> tuple[Write, bool]:
    """Returns the write, and whether it holds the batch. If not, it marks the shard as full.

    The totals and the moment up to which they count change in one write, and only if the shard is still as the
    snapshot has it. So no use is added twice. `last` tells that all other batches of the snapshot are stored.
    """
    old = snapshot.stored.get(shard)
    totals = rows.encode(rows.add(dict(old.rows() if old else ()), batch.items()))
    fits = len(totals.encode()) <= MAX_BYTES or len(shard.shard) >= MAX_DEPTH
    if fits:
        complete_until = snapshot.until if last else snapshot.complete_until
        spec = shard.spec(
            snapshot.calendar.name, totals, min(snapshot.until, shard.period.end), complete_until
        )
    else:
        totals, counted_until = (old.totals, old.counted_until) if old else ("", shard.period.start)
        spec = shard.spec(snapshot.calendar.name, totals, counted_until, snapshot.complete_until, full=True)
    if old:
        return Update(USAGE_TOTALS, old.reference, {"spec": spec}), fits
    return Create(USAGE_TOTALS, {"metadata": {"name": shard.name}, "spec": spec}), fits
