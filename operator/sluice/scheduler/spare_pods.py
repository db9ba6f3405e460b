"""Lets a preemptor take only the pods that elastic work has above its minimum.

The cache holds those pods as an admitted workload of their own, which is the first victim among its priority. So
every way of choosing victims, and of waiting for them, applies to them as it is.
"""

from dataclasses import replace

from sluice.scheduler.decisions import Decision, Drain, Preempt
from sluice.scheduler.types import AdmissionInfo, Key, Reservation, WorkloadInfo

_SUFFIX = " (above its minimum)"  # No object's name has a space.


def spare_key(key: Key) -> Key:
    return Key(key.namespace, key.name + _SUFFIX)


def whole_key(key: Key) -> Key:
    """Returns the key of the workload that this is, or that these are the spare pods of."""
    return Key(key.namespace, key.name.removesuffix(_SUFFIX))


def about_whole(decision: Decision) -> Decision:
    """Names the Workload in place of its spare pods, which the scheduler's caller does not know as a workload."""
    if not (isinstance(decision, Preempt | Drain) and decision.key.name.endswith(_SUFFIX)):
        return decision
    key = whole_key(decision.key)
    return (
        replace(decision, key=key, shrinks=True)
        if isinstance(decision, Preempt)
        else replace(decision, key=key)
    )


def split(workload: WorkloadInfo, whole: Reservation) -> tuple[Reservation, WorkloadInfo, Reservation]:
    """Returns the reservation of the pods that stay, and the workload and reservation of the spare ones."""
    assert whole.spare
    floor, spare_uids = dict(whole.spare.floor), set(whole.spare.pods)
    kept, spare = [], []
    for entry in whole.admission.assignments:
        count = min(entry.count, floor.pop(entry.name, entry.count))
        if count < entry.count:
            usage = {resource: -(-amount * count // entry.count) for resource, amount in entry.usage.items()}
            rest = {resource: amount - usage[resource] for resource, amount in entry.usage.items()}
            kept.append(replace(entry, count=count, usage=usage))
            spare.append(replace(entry, count=entry.count - count, usage=rest))
        else:
            kept.append(entry)
    queue, staying = whole.admission.queue, tuple(uid for uid in whole.pods if uid not in spare_uids)
    return (
        replace(whole, admission=AdmissionInfo(queue, tuple(kept)), pods=staying, spare=None),
        replace(
            workload,
            key=spare_key(workload.key),
            uid=workload.uid + _SUFFIX,
            pod_sets=(),
            provisioning_requests=(),
            is_spare=True,
        ),
        replace(
            whole,
            admission=AdmissionInfo(queue, tuple(spare)),
            evicting=whole.evicting or whole.spare.evicting,
            stuck=whole.stuck or whole.spare.stuck,
            planned_pods=(),
            pods=whole.spare.pods,
            spare=None,
        ),
    )
