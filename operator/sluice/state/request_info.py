"""A parsed ProvisioningRequest: which stage it has reached, and which pods it asks room for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.provisioning import ATOMIC_SCALE_UP, BOOKING_EXPIRED, FAILED, PROVISIONED, ProvisioningRequest
from sluice.api.resources import PROVISIONING_REQUESTS
from sluice.api.writes import Update
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.translate.records import key_of
from sluice.translate.requests import with_defaults
from sluice.translate.shapes import pod_shape

SCALING_UP = "ScalingUp"  # the reason of Provisioned=False while placeholders wait for nodes


class RequestCondition(NamedTuple):
    kind: str
    holds: bool
    reason: str
    message: str


class RequestInfo:
    """At most one of `new`, `awaits_retry`, `scaling`, `booked` and `finished` is true."""

    def __init__(self, obj: Obj) -> None:
        wire = ProvisioningRequest.model_validate(obj)
        self.obj, self.key, self.uid, self.spec = obj, key_of(obj), wire.metadata.uid, wire.spec
        self._conditions = found = wire.status.conditions
        self.created = conditions.seconds(wire.metadata.creation_timestamp)
        self.arrival = self.created, int(obj["metadata"]["resourceVersion"])
        self._since = {c.type: conditions.seconds(c.last_transition_time) for c in found}
        self.total = sum(pod_set.count for pod_set in wire.spec.pod_sets)
        self.atomic = wire.spec.provisioning_class_name == ATOMIC_SCALE_UP
        self.verdict = conditions.find(found, PROVISIONED)
        self.failed = conditions.find_true(found, FAILED) is not None
        self.deleting = wire.metadata.deletion_timestamp is not None
        expired = conditions.find_true(found, BOOKING_EXPIRED) is not None
        self.finished = self.failed or self.deleting or expired
        verdict = None if self.finished else self.verdict
        self.booked = bool(verdict and verdict.status == "True")
        unmet = verdict if verdict and verdict.status == "False" else None
        self.scaling = bool(self.atomic and unmet and unmet.reason == SCALING_UP)
        self.awaits_retry = bool(unmet) and not self.scaling
        self.new = not self.finished and self.verdict is None

    def since(self, kind: str) -> float:
        return self._since.get(kind, self.created)

    def answer(self, now: float, *answers: RequestCondition) -> Update:
        """Returns the write that sets these conditions. It renews their times, since backoffs count from them."""
        found, generation = list(self._conditions), self.obj["metadata"].get("generation")
        for answer in answers:
            conditions.put(found, *answer, now=now, generation=generation)
        for condition in found:
            if any(answer.kind == condition.type for answer in answers):
                condition.last_transition_time = conditions.timestamp(now)
        patch = {"status": {"conditions": [condition.wire() for condition in found]}}
        return Update(PROVISIONING_REQUESTS, self.obj, patch, "status")


@dataclass(frozen=True, slots=True)
class RequestedPods:
    """For each pod set, the spec that the API server would give its pods and what they need of nodes."""

    specs: Sequence[Obj]
    demands: Sequence[PodSetDemand]


def requested_pods(
    request: RequestInfo,
    templates: Sequence[Obj | None],
    limit_ranges: Sequence[Obj],
    runtime_class: Callable[[str], Obj | None],
    default_priority_class: str,
) -> RequestedPods:
    """`templates` has a PodTemplate for each pod set. Raises ValueError with the reason if one is unusable."""
    specs, demands = [], []
    for pod_set, obj in zip(request.spec.pod_sets, templates, strict=True):
        title = f"PodTemplate {pod_set.pod_template_ref.name}"
        if obj is None:
            raise ValueError(f"{title} does not exist in namespace {request.key.namespace}")
        template = obj.get("template") or {}
        spec = template.get("spec") or {}
        runtime = None
        if (name := spec.get("runtimeClassName")) and not (runtime := runtime_class(name)):
            raise ValueError(f"{title} names RuntimeClass {name}, which does not exist")
        try:
            spec = {"priorityClassName": default_priority_class} | with_defaults(spec, limit_ranges, runtime)
            shape = pod_shape(request.key.namespace, template | {"spec": spec})
        except ValueError as error:
            raise ValueError(f"{title}: {error}") from None
        specs.append(spec)
        demands.append(PodSetDemand(shape, pod_set.count))
    return RequestedPods(specs, demands)
