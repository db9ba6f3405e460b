"""Builds the ProvisioningRequest and the PodTemplates that ask for a Workload's nodes."""

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.checks import ProvisioningRequestConfigSpec
from sluice.api.flavor import ResourceFlavor
from sluice.api.provisioning import object_name
from sluice.api.queues import ClusterQueue
from sluice.api.resources import POD_TEMPLATES, PROVISIONING_REQUESTS, WORKLOADS, Resource
from sluice.api.workload import Admission, PodSetAssignment, Workload
from sluice.jobs.injection import Injection, injections
from sluice.translate.queues import resource_flavor
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.requests import containers, pod_requests, with_defaults
from sluice.translate.shapes import pod_shape

# Annotations. A request's name is reused after a preemption, so the stamp tells one reservation from the next.
_FOR_WORKLOAD, _STAMP = "sluice.dev/workload", "sluice.dev/reservation"
_SCHEDULING = ("nodeSelector", "tolerations", "affinity", "resourceClaims", "topologySpreadConstraints")


@dataclass(slots=True)
class RequestPodSet:
    """One pod set of the request. With a merge policy it stands for several of the Workload's."""

    template: Obj
    count: int = 0
    names: list[str] = field(default_factory=list)  # of the Workload's pod sets


def workload_name_of(obj: Obj) -> str | None:
    """Returns the name of the Workload that this request or template was made for, by Sluice or by Kueue."""
    if labels_of(obj).get(keys.MANAGED) != "true":
        return None
    owner = controller_of(obj)
    if owner and owner["kind"] == WORKLOADS.kind and owner["apiVersion"].startswith(WORKLOADS.group):
        return str(owner["name"])
    return annotations_of(obj).get(_FOR_WORKLOAD)


@dataclass(frozen=True, slots=True)
class PodDefaults:
    """What the API server will add to pods. An autoscaler reads only the template, so that must have it too."""

    limit_ranges: Sequence[Obj] = ()
    runtime_class: Callable[[str], Obj | None] = lambda _: None

    def apply_to(self, template: Obj) -> Obj:
        spec = template.get("spec") or {}
        runtime_class = self.runtime_class(name) if (name := spec.get("runtimeClassName")) else None
        return template | {"spec": with_defaults(spec, self.limit_ranges, runtime_class)}


def with_likely_admission(
    workload: Workload, queue: ClusterQueue | None, flavors: Mapping[str, ResourceFlavor]
) -> Workload:
    """Returns a copy of a pending Workload that is assigned the first flavors that suit its pods."""
    assignments = []
    for pod_set in workload.spec.pod_sets:
        shape, chosen = pod_shape(workload.metadata.namespace, pod_set.template), dict[str, str]()
        for group in queue.spec.resource_groups if queue else ():
            known = (flavors[entry.name] for entry in group.flavors if entry.name in flavors)
            if suitable := next((f for f in known if not resource_flavor(f).mismatch(shape)), None):
                used = {"pods", *dict(shape.requests)}.intersection(group.covered_resources)
                chosen |= dict.fromkeys(sorted(used), suitable.metadata.name)
        assignments.append(PodSetAssignment(name=pod_set.name, count=pod_set.count, flavors=chosen))
    status = workload.status.model_copy(update={"admission": Admission(pod_set_assignments=assignments)})
    return workload.model_copy(update={"status": status})


def _template(original: Obj, injection: Injection) -> Obj:
    template: Obj = copy.deepcopy(original)
    Injection(0, node_selector=injection.node_selector, tolerations=injection.tolerations).apply(template)
    # Neither changes the room that a pod needs, and an autoscaler ignores pods that are gated.
    for name in ("schedulingGates", "ephemeralContainers"):
        template["spec"].pop(name, None)
    return template


def _mergeable(first: Obj, second: Obj, policy: str | None) -> bool:
    def requirements(spec: Obj) -> object:
        sizes = [(pod_requests({"containers": [one]}), lasts) for _, one, lasts in containers(spec)]
        return sizes, pod_requests(spec), [spec.get(name) or None for name in _SCHEDULING]

    if policy == "IdenticalWorkloadSchedulingRequirements":
        return requirements(first["spec"]) == requirements(second["spec"])
    return policy == "IdenticalPodTemplates" and first == second


class RequestBuilder:
    """Builds one request of one Workload. Raises ConflictError, or ValueError if a pod template is malformed."""

    def __init__(
        self,
        workload: Workload,
        name: str,
        config: ProvisioningRequestConfigSpec,
        flavors: Mapping[str, ResourceFlavor],
        defaults: PodDefaults,
        running: Mapping[str, int] | None = None,
    ) -> None:
        """`running` has, by pod set, how many of its pods have nodes already."""
        self.name, self._workload, self._config = object_name(name), workload, config
        self.pod_sets: list[RequestPodSet] = []
        injected = injections(workload, flavors)
        for pod_set_name, injection in injected.items():
            injection.count = max(0, injection.count - (running or {}).get(pod_set_name, 0))
        for pod_set in workload.spec.pod_sets:
            self._add(
                pod_set.name, defaults.apply_to(pod_set.template), injected.get(pod_set.name) or Injection(0)
            )
        self._parameters = config.parameters | {
            key.removeprefix(keys.PROVISIONING_PREFIX): value
            for key, value in workload.metadata.annotations.items()
            if key.startswith(keys.PROVISIONING_PREFIX)
        }
        admission, stats = workload.status.admission, workload.status.scheduling_stats
        identity = [
            workload.metadata.uid,
            sum(entry.count for entry in stats.evictions) if stats else 0,
            [(a.name, a.count, a.flavors) for a in admission.pod_set_assignments] if admission else [],
        ]
        self._stamp = hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]

    def _add(self, name: str, defaulted: Obj, injection: Injection) -> None:
        requests, managed = pod_requests(defaulted["spec"]), self._config.managed_resources
        if not injection.count or (managed and not requests.keys() & managed):
            return
        # Templates are compared with their flavors applied, so that pod sets for different nodes stay apart.
        template, policy = _template(defaulted, injection), self._config.pod_set_merge_policy
        merged = next((each for each in self.pod_sets if _mergeable(each.template, template, policy)), None)
        if merged is None:
            self.pod_sets.append(merged := RequestPodSet(template))
        merged.count += injection.count
        merged.names.append(name)

    def is_current(self, obj: Obj) -> bool:
        """Whether a request or a template is for this reservation. Those that Kueue made have no stamp, and pass."""
        return annotations_of(obj).get(_STAMP, self._stamp) == self._stamp

    def matches(self, request: Obj) -> bool:
        spec = request["spec"]
        given = spec.get("parameters") or {}
        return (
            self.is_current(request)
            and spec["provisioningClassName"] == self._config.provisioning_class_name
            and all(given.get(name) == self._parameters[name] for name in self._config.parameters)
        )

    def templates(self) -> list[Obj]:
        return [
            self._object(POD_TEMPLATES, self._template_name(p)) | {"template": p.template}
            for p in self.pod_sets
        ]

    def request(self) -> Obj:
        pod_sets = [
            {"podTemplateRef": {"name": self._template_name(p)}, "count": p.count} for p in self.pod_sets
        ]
        spec = {"provisioningClassName": self._config.provisioning_class_name, "parameters": self._parameters}
        return self._object(PROVISIONING_REQUESTS, self.name) | {"spec": spec | {"podSets": pod_sets}}

    def _template_name(self, pod_set: RequestPodSet) -> str:
        return object_name(f"ppt-{self.name}-{pod_set.names[0]}")

    def _object(self, resource: Resource, name: str) -> Obj:
        owner = self._workload.metadata
        metadata = {
            "namespace": owner.namespace,
            "name": name,
            "labels": {keys.MANAGED: "true"},
            "annotations": {_FOR_WORKLOAD: owner.name, _STAMP: self._stamp},
            "ownerReferences": [WORKLOADS.owner_reference(owner.name, owner.uid, controller=True)],
        }
        return {**resource.type_meta, "metadata": metadata}
