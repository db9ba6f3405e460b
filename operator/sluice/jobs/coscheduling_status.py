"""What a PodGroup's status says of its pods."""

from collections import Counter
from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.translate.records import Pod


def group_status(stored: Obj, minimum: int, pods: Sequence[Pod]) -> Obj:
    """A PodGroup's phase and counters, by coscheduling's rules."""
    if stored.get("phase") in ("Finished", "Failed"):
        return stored
    # An interrupted pod is replaced, and must not put the group in a final phase.
    phases = Counter(pod.phase for pod in pods if not (pod.interrupted and (pod.ended or pod.gone)))
    running, succeeded, failed = phases["Running"], phases["Succeeded"], phases["Failed"]
    if phases.total() < minimum:
        phase = "Pending"
    elif succeeded >= minimum:
        phase = "Finished"
    elif failed and failed + running + succeeded >= minimum:
        phase = "Failed"
    else:
        phase = "Running" if running + succeeded >= minimum else "Scheduling"
    status = stored | {"phase": phase, "running": running, "succeeded": succeeded, "failed": failed}
    if phase != "Pending" and not stored.get("occupiedBy"):
        owners = pods[0].load()["metadata"].get("ownerReferences") or ()
        if names := sorted(f"{pods[0].key.namespace}/{owner['name']}" for owner in owners):
            status["occupiedBy"] = ",".join(names)
    return status
