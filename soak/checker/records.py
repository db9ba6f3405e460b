"""Compares the records of `sluice history` with the Workloads that the checker saw, once all have gone."""

from collections import Counter

from soak.states import Workload

MISRECORDED = "history misrecorded"

_UNWRITTEN = 25  # seconds for which a replica may keep changes to itself in a burst
_WATCH_LAG = 2  # seconds by which the checker may learn of a change later than a replica does


def misrecorded(history, records, kills=(), blind=()):
    """`kills` are the times at which one replica was killed, and `blind` those at which the other was not watching.

    What only the killed one knew may be lost.
    """
    admitted, lives = {}, {}
    for change in history.changes:
        if isinstance(change.state, Workload):
            lives[change.uid] = lives.get(change.uid, [change.seen_at])[0], change.seen_at
            if change.state.cpu:
                admitted[change.uid] = change.state.item
    for uid, (first, last) in lives.items():
        killed = any(first - _WATCH_LAG <= at <= last + _UNWRITTEN for at in kills)
        if killed and any(abs(at - last) < _WATCH_LAG for at in blind):
            admitted.pop(uid, None)
    by_uid = {record["uid"]: record for record in records}
    for uid, count in Counter(record["uid"] for record in records).items():
        record = by_uid[uid]
        if count > 1:
            yield MISRECORDED, f"{record['workload']} has {count} records"
        elif record["state"] in ("Pending", "Running"):
            yield MISRECORDED, f"{record['workload']} is still {record['state']}"
        elif uid in admitted and not (record.get("started") or record.get("endEstimated")):
            yield MISRECORDED, f"{record['workload']} was admitted, but its record has no start"
    for uid in admitted.keys() - by_uid.keys():
        yield MISRECORDED, f"{admitted[uid]} was admitted, but has no record"
