"""Admission checks: the second phase of admission, in which other controllers have their say."""

from sluice.api import conditions
from sluice.api.conditions import ADMITTED, DEACTIVATION_TARGET
from sluice.api.workload import AdmissionCheckState
from sluice.controllers.workload import topology_assignment
from sluice.state.lifecycle import EvictionReason
from sluice.state.status_builder import StatusBuilder


def admit_when_ready(status: StatusBuilder) -> None:
    _list_checks(status)
    if waiting := [check.name for check in status.desired.admission_checks if check.state != "Ready"]:
        status.put(
            ADMITTED, False, "UnsatisfiedAdmissionChecks", f"Waiting for the checks {', '.join(waiting)}"
        )
    elif cause := topology_assignment.place_delayed(status):
        status.put(ADMITTED, False, "PendingDelayedTopologyRequests", f"Its nodes have no room yet: {cause}")
    else:
        status.admit()


def while_pending(status: StatusBuilder) -> None:
    _list_checks(status)
    if react(status) and not status.find_true(DEACTIVATION_TARGET):
        status.requeue(False, "AdmissionCheck", "An admission check asked for a retry")


def react(status: StatusBuilder) -> bool:
    """Acts on checks that have rejected the Workload or asked for a retry, and returns whether any has."""
    states = status.desired.admission_checks
    if rejected := [check for check in states if check.state == "Rejected"]:
        message = _verdicts(rejected, "rejected it")
        if status.put(DEACTIVATION_TARGET, True, "AdmissionCheck", message):
            status.add_event("AdmissionCheckRejected", message, warning=True, routine=False)
        return True
    if retried := [check for check in states if check.state == "Retry"]:
        delays = [
            conditions.seconds(c.last_transition_time) + c.requeue_after_seconds
            for c in retried
            if c.requeue_after_seconds
        ]
        if delays:
            status.back_off(max(delays))
        status.evict(EvictionReason.ADMISSION_CHECK, _verdicts(retried, "asked for a retry"))
        return True
    return False


def _verdicts(states: list[AdmissionCheckState], verdict: str) -> str:
    return "; ".join(
        f"AdmissionCheck {c.name} {verdict}" + (f": {c.message}" if c.message else "") for c in states
    )


def _list_checks(status: StatusBuilder) -> None:
    """Lists the checks that apply. Before a reservation, those are the ones that apply whichever flavor it gets."""
    queue, admission = status.view.cluster_queue(status.view.queue.name), status.desired.admission
    if queue is None:
        return
    rules = queue.spec.check_rules
    if admission:
        used = {flavor for entry in admission.pod_set_assignments for flavor in entry.flavors.values()}
        names = [rule.name for rule in rules if not rule.on_flavors or used.intersection(rule.on_flavors)]
    else:
        flavors = set(queue.spec.flavor_names)
        names = [rule.name for rule in rules if not rule.on_flavors or flavors <= set(rule.on_flavors)]
    stored = {check.name: check for check in status.desired.admission_checks}
    if not admission:
        # A check on some flavors only must not lose its count of retries between two reservations.
        names += [rule.name for rule in rules if rule.name in stored and stored[rule.name].retry_count]
    if set(names) != stored.keys():
        now = conditions.timestamp(status.now)
        status.desired.admission_checks = [
            stored.get(name)
            or AdmissionCheckState(name=name, state="Pending", last_transition_time=now, message="")
            for name in sorted(set(names))
        ]
