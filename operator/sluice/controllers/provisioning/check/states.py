"""Turns a ProvisioningRequest's conditions into the state of the admission check that made it."""

from collections.abc import Sequence

from sluice.api import conditions, provisioning
from sluice.api.checks import ProvisioningRequestConfigSpec, ProvisioningRequestRetryStrategy
from sluice.api.provisioning import CLASS_NAME, CONSUMES, ProvisioningRequest
from sluice.api.workload import AdmissionCheckState, CheckState, PodSetUpdate


def with_state(
    check: AdmissionCheckState, state: CheckState, message: str, now: float
) -> AdmissionCheckState:
    new = check.model_copy(update={"state": state, "message": conditions.clipped(message)})
    if state != check.state:
        new.last_transition_time, new.pod_set_updates = conditions.timestamp(now), []
    return new


def from_request(
    check: AdmissionCheckState,
    request: ProvisioningRequest,
    config: ProvisioningRequestConfigSpec,
    pod_sets: Sequence[str],
    *,
    admitted: bool,
    now: float,
) -> AdmissionCheckState:
    found, name = request.status.conditions, request.metadata.name
    if failed := conditions.find_true(found, provisioning.FAILED):
        cause = f"ProvisioningRequest {name} failed: {failed.message}"
        return _failed(check, cause, config.retry_strategy, now)
    if revoked := conditions.find_true(found, provisioning.CAPACITY_REVOKED):
        return with_state(check, "Rejected", f"Its nodes were taken back: {revoked.message}", now)
    if admitted:
        return check
    if expired := conditions.find_true(found, provisioning.BOOKING_EXPIRED):
        cause = f"The booking of ProvisioningRequest {name} expired: {expired.message}"
        return _failed(check, cause, config.retry_strategy, now)
    answer = conditions.find(found, provisioning.PROVISIONED)
    if answer is None or answer.status != "True":
        message = answer.message if answer else f"Waiting for an answer to ProvisioningRequest {name}"
        return with_state(check, "Pending", message, now)
    if check.state == "Ready":
        return check
    ready = with_state(check, "Ready", answer.message, now)
    ready.pod_set_updates = [_update(pod_set, request, config) for pod_set in pod_sets]
    return ready


def _failed(
    check: AdmissionCheckState, cause: str, strategy: ProvisioningRequestRetryStrategy, now: float
) -> AdmissionCheckState:
    retries = check.retry_count or 0
    if retries >= strategy.backoff_limit_count:
        return with_state(check, "Rejected", f"{cause} (try {retries + 1}, the last)", now)
    retry = with_state(check, "Retry", cause, now)
    delay = min(strategy.backoff_base_seconds * 2 ** min(retries, 31), strategy.backoff_max_seconds)
    retry.requeue_after_seconds = max(0, delay)
    return retry


def _update(
    pod_set: str, request: ProvisioningRequest, config: ProvisioningRequestConfigSpec
) -> PodSetUpdate:
    details = request.status.provisioning_class_details
    update = PodSetUpdate(
        name=pod_set,
        annotations={CONSUMES: request.metadata.name, CLASS_NAME: request.spec.provisioning_class_name},
    )
    for entry in config.pod_set_updates.node_selector if config.pod_set_updates else ():
        if entry.value_from_provisioning_class_detail in details:
            update.node_selector[entry.key] = details[entry.value_from_provisioning_class_detail]
    return update
