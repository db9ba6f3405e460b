"""Usage of a day that is over, as the operator would have stored it."""

from e2e.support.builders import manifest
from sluice.api.periods import HOUR, Calendar
from sluice.state.accounting import rows
from sluice.state.accounting.shards import ShardId


def usage_total(moment, hours):
    """`moment` is in milliseconds. `hours` are by ClusterQueue, namespace, user, flavor and resource."""
    shard = ShardId("Day", Calendar().day(moment))
    text = rows.encode({key: (amount * HOUR, 0, 0) for key, amount in hours.items()})
    spec = shard.spec("UTC", text, shard.period.end, shard.period.end)
    return manifest("sluice.dev/v1alpha1", "UsageTotal", shard.name, spec=spec)
