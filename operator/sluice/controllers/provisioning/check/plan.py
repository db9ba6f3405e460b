"""The next write that asking for a Workload's nodes needs. Called again after each, until there is none."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.checks import ProvisioningRequestConfigSpec
from sluice.api.flavor import ResourceFlavor
from sluice.api.provisioning import (
    ATOMIC_SCALE_UP,
    BOOKING_EXPIRED,
    CONSUMES,
    FAILED,
    ProvisioningRequest,
    gang_request,
)
from sluice.api.queues import ClusterQueue
from sluice.api.resources import POD_TEMPLATES, PROVISIONING_REQUESTS, WORKLOADS
from sluice.api.workload import AdmissionCheckState, Workload
from sluice.api.writes import Create, Delete, Event, Update
from sluice.controllers.driver import Action
from sluice.controllers.provisioning.check import request_builder, states
from sluice.controllers.provisioning.check.request_builder import PodDefaults, RequestBuilder, RequestPodSet
from sluice.jobs.injection import ConflictError
from sluice.translate.records import controller_of


@dataclass(frozen=True, slots=True)
class GangRequest:
    """The Workload is a PodGroup's, and is to ask for nodes if it fits on none."""

    queue: ClusterQueue | None
    pause: float  # seconds between a request that came to nothing and the next


@dataclass(frozen=True, slots=True)
class CheckView:
    obj: Obj | None  # the Workload
    # By provisioning check: its settings, or why it is inactive.
    configs: Mapping[str, ProvisioningRequestConfigSpec | str] = field(default_factory=dict)
    flavors: Mapping[str, ResourceFlavor] = field(default_factory=dict)
    # Those that were made for this Workload, by name.
    requests: Mapping[str, Obj] = field(default_factory=dict)
    templates: Mapping[str, Obj] = field(default_factory=dict)
    # By pod set, where its pods exist. A Workload leaves their labels out, and affinities need them.
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    gang: GangRequest | None = None
    defaults: PodDefaults = field(default_factory=PodDefaults)


class CheckPlanner:
    def __init__(self, view: CheckView, now: float) -> None:
        self._situation, self._now = view, now
        self._states: dict[str, AdmissionCheckState] = {}
        self._kept: list[Obj] = []
        self._missing: list[tuple[str, RequestBuilder, list[RequestPodSet]]] = []
        self._requeue_at: float | None = None
        if view.obj:
            workload = Workload.model_validate(view.obj)
            for pod_set in workload.spec.pod_sets:
                if labels := view.labels.get(pod_set.name):
                    metadata = (pod_set.template.get("metadata") or {}) | {"labels": dict(labels)}
                    pod_set.template = pod_set.template | {"metadata": metadata}
            if workload.status.admission:
                self._plan_checks(workload)
            elif view.gang and lacks_nodes(view.obj):
                self._plan_gang(workload, view.gang)

    def next_action(self) -> Action:
        # A check's state is stored before its request is deleted, and that is deleted before its name is reused.
        action = (
            self._write_states()
            or self._delete_unneeded()
            or self._create_missing()
            or self._transfer_templates()
        )
        action.requeue_at = self._requeue_at
        return action

    def check_without_request(self) -> str:
        """Returns the name of the admission check whose request is created next, if there is one."""
        return self._missing[0][0] if self._missing else ""

    def _plan_checks(self, workload: Workload) -> None:
        def holds(kind: str) -> bool:
            return conditions.holding(workload.status.conditions, kind) is not None

        over = holds(conditions.FINISHED) or holds(conditions.EVICTED) or workload.metadata.deletion_timestamp
        if over:
            return
        if holds(conditions.ADMITTED):
            # Some providers take the nodes back with the request, so no change of settings removes it now.
            self._kept += self._situation.requests.values()
        for check in workload.status.admission_checks:
            config = self._situation.configs.get(check.name)
            if config is None or check.state in ("Retry", "Rejected"):
                continue
            follow = self._while_admitted if holds(conditions.ADMITTED) else self._while_reserved
            if (state := follow(workload, check, config)).wire() != check.wire():
                self._states[check.name] = state

    def _while_admitted(
        self, _: Workload, check: AdmissionCheckState, config: ProvisioningRequestConfigSpec | str
    ) -> AdmissionCheckState:
        name = next((update.annotations.get(CONSUMES, "") for update in check.pod_set_updates), "")
        if (obj := self._situation.requests.get(name)) is None:
            return check
        config = ProvisioningRequestConfigSpec() if isinstance(config, str) else config
        request = ProvisioningRequest.model_validate(obj)
        return states.from_request(check, request, config, (), admitted=True, now=self._now)

    def _while_reserved(
        self, workload: Workload, check: AdmissionCheckState, config: ProvisioningRequestConfigSpec | str
    ) -> AdmissionCheckState:
        if isinstance(config, str):
            return states.with_state(check, "Pending", f"The check is inactive: {config}", self._now)
        try:
            requested = request_builder.pod_sets_to_request(
                workload, self._situation.flavors, config, self._situation.defaults
            )
        except KeyError as missing:
            return states.with_state(check, "Pending", f"ResourceFlavor {missing.args[0]} is gone", self._now)
        except (ConflictError, ValueError) as error:
            return states.with_state(check, "Rejected", f"No request can be made: {error}", self._now)
        if not requested:
            return states.with_state(check, "Ready", "None of its pods use a managed resource", self._now)
        builder = RequestBuilder(
            workload, f"{workload.metadata.name}-{check.name}-{(check.retry_count or 0) + 1}", config
        )
        if (request := self._keep_or_create(builder, requested, check.name)) is None:
            lost = "Its ProvisioningRequest is being replaced"
            return check if check.state == "Pending" else states.with_state(check, "Pending", lost, self._now)
        pod_sets = [name for item in requested for name in item.pod_sets]
        return states.from_request(check, request, config, pod_sets, admitted=False, now=self._now)

    def _plan_gang(self, workload: Workload, gang: GangRequest) -> None:
        config = ProvisioningRequestConfigSpec(provisioning_class_name=ATOMIC_SCALE_UP)
        try:
            workload = request_builder.with_likely_admission(workload, gang.queue, self._situation.flavors)
            requested = request_builder.pod_sets_to_request(
                workload, self._situation.flavors, config, self._situation.defaults
            )
        except (ConflictError, ValueError):
            return  # it could not start on any node
        builder = RequestBuilder(workload, gang_request(workload.metadata.name), config)
        if requested and (request := self._keep_or_create(builder, requested, "")):
            found = request.status.conditions
            if ended := conditions.holding(found, FAILED) or conditions.holding(found, BOOKING_EXPIRED):
                self._requeue_at = conditions.seconds(ended.last_transition_time) + gang.pause
                if self._requeue_at <= self._now:
                    self._kept.clear()

    def _keep_or_create(
        self, builder: RequestBuilder, requested: list[RequestPodSet], check: str
    ) -> ProvisioningRequest | None:
        obj = self._situation.requests.get(builder.name)
        if obj and builder.matches(obj) and "deletionTimestamp" not in obj["metadata"]:
            self._kept.append(obj)
            return ProvisioningRequest.model_validate(obj)
        if obj is None:
            self._missing.append((check, builder, requested))
        return None

    def _write_states(self) -> Action | None:
        if not self._states or (obj := self._situation.obj) is None:
            return None
        events = [
            Event(obj, "AdmissionCheckUpdated", f"AdmissionCheck {new.name} is {new.state}: {new.message}")
            for old in obj["status"]["admissionChecks"]
            if (new := self._states.get(old["name"])) and new.state != old["state"]
        ]
        return Action(
            [with_checks(obj, {name: state.wire() for name, state in self._states.items()})], events
        )

    def _delete_unneeded(self) -> Action | None:
        kept = {request["metadata"]["name"] for request in self._kept}
        needed = {name for request in self._kept for name in _template_names(request)}
        for _, builder, requested in self._missing:
            for name in _template_names(builder.request(requested)):
                template = self._situation.templates.get(name)
                # One that an earlier request took over is about to be collected with it.
                if template and builder.is_current(template) and _controller_kind(template) == WORKLOADS.kind:
                    needed.add(name)
        for resource, found, wanted in (
            (PROVISIONING_REQUESTS, self._situation.requests, kept),
            (POD_TEMPLATES, self._situation.templates, needed),
        ):
            unwanted = [obj for name, obj in found.items() if name not in wanted]
            if writes := [Delete(resource, o) for o in unwanted if "deletionTimestamp" not in o["metadata"]]:
                return Action(writes)
        return None

    def _create_missing(self) -> Action | None:
        for _, builder, requested in self._missing:
            stored = self._situation.templates
            if absent := [t for t in builder.templates(requested) if t["metadata"]["name"] not in stored]:
                return Action([Create(POD_TEMPLATES, template) for template in absent])
            if self._situation.obj:
                message = f"Created ProvisioningRequest {builder.name}"
                created = Event(self._situation.obj, "ProvisioningRequestCreated", message)
                return Action([Create(PROVISIONING_REQUESTS, builder.request(requested))], [created])
        return None

    def _transfer_templates(self) -> Action:
        """A template belongs to its Workload until there is a request to own it."""
        writes = []
        for request in self._kept:
            metadata = request["metadata"]
            owner = request_builder.controlled_by(PROVISIONING_REQUESTS, metadata["name"], metadata["uid"])
            for name in _template_names(request):
                template = self._situation.templates.get(name)
                if template and _controller_kind(template) == WORKLOADS.kind:
                    writes.append(Update(POD_TEMPLATES, template, {"metadata": {"ownerReferences": [owner]}}))
        return Action(writes)


def lacks_nodes(workload: Obj) -> bool:
    found = (workload.get("status") or {}).get("conditions") or ()
    reasons = {
        c["type"]: c["reason"]
        for c in found
        if c["status"] == "True" or c["type"] == conditions.QUOTA_RESERVED
    }
    return (
        reasons.get(conditions.QUOTA_RESERVED) == "TopologyPlacementFailed"
        and conditions.FINISHED not in reasons
    )


def with_checks(workload: Obj, changes: Mapping[str, Obj]) -> Update:
    """The other entries go back as they were read, and the write is refused if any has changed since."""
    entries = [entry | changes.get(entry["name"], {}) for entry in workload["status"]["admissionChecks"]]
    return Update(WORKLOADS, workload, {"status": {"admissionChecks": entries}}, "status")


def _template_names(request: Obj) -> list[str]:
    return [pod_set["podTemplateRef"].get("name", "") for pod_set in request["spec"]["podSets"]]


def _controller_kind(obj: Obj) -> str:
    return str((controller_of(obj) or {}).get("kind", ""))
