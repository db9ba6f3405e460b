"""What an admission adds to the pods that it starts."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.flavor import ResourceFlavor
from sluice.api.schema import LABEL_VALUE
from sluice.api.workload import Workload
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import annotations_of

ADMISSION_LABELS = (keys.POD_SET, keys.LOCAL_QUEUE, keys.CLUSTER_QUEUE)
INJECTED_FIELDS = {
    "metadata": ("labels", "annotations"),
    "spec": ("nodeSelector", "tolerations", "schedulingGates"),
}


class ConflictError(Exception):
    """The pod already has another value for something that the admission sets. Trying again cannot help."""


class NodePin(NamedTuple):
    """Where one pod is to run."""

    node: str  # It is empty if only a wider topology domain is chosen.
    selector: dict[str, str]
    at: str  # When the choice was made.

    def apply(self, pod: Obj) -> None:
        spec = pod["spec"]
        _merge("node selector", spec.setdefault("nodeSelector", {}), self.selector)
        pod["metadata"]["annotations"] |= {keys.PLANNED_AT: self.at, keys.PLANNED_NODE: self.node}
        if self.node and keys.HOSTNAME not in self.selector:
            _narrow(
                spec, {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.node]}]}
            )


def _narrow(spec: Obj, addition: Obj) -> None:
    """Adds these requirements to each term of a gated pod's required node affinity."""
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault(
        "requiredDuringSchedulingIgnoredDuringExecution", {"nodeSelectorTerms": [{}]}
    )
    for term in required["nodeSelectorTerms"]:
        for part, requirements in addition.items():
            term.setdefault(part, []).extend(requirements)


@dataclass(slots=True)
class Injection:
    count: int
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[Obj] = field(default_factory=list)
    pins: dict[str, NodePin] | None = None  # By pod UID. It is None unless the pod set is placed on nodes.
    # A node selector term that keeps unpinned pods off reserved nodes. It is None unless a NodeReservation may apply.
    node_term: Obj | None = None
    elastic: bool = False

    @property
    def pins_to_nodes(self) -> bool:
        """Whether each pod that it ungates gets a node, and not only a wider domain."""
        return self.pins is not None and all(pin.node for pin in self.pins.values())

    def may_ungate(self, uid: str) -> bool:
        return self.pins is None or uid in self.pins

    def apply(self, template: Obj) -> None:
        """Adds the labels, annotations, node selector and tolerations to a pod or a pod template."""
        metadata, spec = template.setdefault("metadata", {}), template["spec"]
        # Sluice's own marks may be left over from a copied manifest.
        remove_admission_marks(metadata)
        _merge("label", metadata.setdefault("labels", {}), self.labels)
        if self.elastic:  # Its template has the annotations that the first slice's admission checks gave.
            metadata.setdefault("annotations", {}).update(self.annotations)
        _merge("annotation", metadata.setdefault("annotations", {}), self.annotations)
        if self.node_selector:
            _merge("node selector", spec.setdefault("nodeSelector", {}), self.node_selector)
        for toleration in self.tolerations:
            if without_defaults(toleration) not in map(without_defaults, spec.get("tolerations") or ()):
                spec["tolerations"] = [*(spec.get("tolerations") or ()), toleration]

    def apply_to_pod(self, pod: Obj, uid: str) -> None:
        """Like `apply`, and it also narrows the nodes on which this gated pod may run."""
        self.apply(pod)
        if pin := self.pins[uid] if self.pins else None:
            pin.apply(pod)
        if self.node_term and not (pin and pin.node):
            _narrow(pod["spec"], self.node_term)

    def apply_to_template(self, template: Obj) -> None:
        """Like `apply`. If its pods may have to be narrowed as they appear, they also start gated."""
        self.apply(template)
        if self.pins is not None or self.node_term is not None:
            add_gate(template["spec"], keys.TOPOLOGY_GATE)
            if self.pins is None:
                template["metadata"]["annotations"][keys.UNPLACED] = "true"
        if self.elastic:
            add_gate(template["spec"], keys.ELASTIC)
        elif has_elastic_gate(template):  # Kueue added it, or its user. It would let the job grow.
            template["spec"]["schedulingGates"].remove({"name": keys.ELASTIC})


def add_gate(spec: Obj, name: str) -> None:
    gates = spec.get("schedulingGates") or []
    if {"name": name} not in gates:
        spec["schedulingGates"] = [*gates, {"name": name}]


def has_elastic_gate(template: Obj) -> bool:
    return {"name": keys.ELASTIC} in (template["spec"].get("schedulingGates") or ())


def restore(template: Obj, original: Obj | None) -> None:
    """Takes an admission out of a template. Without the `original`, only Sluice's own marks are removed."""
    for part, names in INJECTED_FIELDS.items() if original else ():
        section, before = template.setdefault(part, {}), (original or {}).get(part) or {}
        for name in names:
            section.pop(name, None)
            if before.get(name):
                section[name] = copy.deepcopy(before[name])
        if not section:
            del template[part]
    remove_admission_marks(template.get("metadata") or {})


def injections(workload: Workload, flavors: Mapping[str, ResourceFlavor]) -> dict[str, Injection]:
    """Returns what to add to each pod set. `flavors` must hold every flavor of the admission."""
    admission = workload.status.admission
    assert admission
    queues = {keys.LOCAL_QUEUE: workload.spec.queue_name, keys.CLUSTER_QUEUE: admission.cluster_queue}
    marks = {key: name for key, name in queues.items() if name and re.fullmatch(LABEL_VALUE, name)}
    found, counts = {}, reserved_counts(workload)
    # The pods of all slices name the first one, since a template cannot change while its job runs.
    name_in_pods = workload.metadata.annotations.get(keys.SLICE_NAME, workload.metadata.name)
    for entry in admission.pod_set_assignments:
        found[entry.name] = injection = Injection(
            counts[entry.name], {keys.POD_SET: entry.name, **marks}, {keys.WORKLOAD: name_in_pods}
        )
        for name in dict.fromkeys(entry.flavors.values()):
            _merge("node selector", injection.node_selector, flavors[name].spec.node_labels)
            injection.tolerations += [toleration.wire() for toleration in flavors[name].spec.tolerations]
    for check in workload.status.admission_checks:
        for update in check.pod_set_updates:
            if updated := found.get(update.name):
                _merge("label", updated.labels, update.labels)
                _merge("annotation", updated.annotations, update.annotations)
                _merge("node selector", updated.node_selector, update.node_selector)
                updated.tolerations += [toleration.wire() for toleration in update.tolerations]
    return found


def marked_workload(pod: Obj) -> str | None:
    """Returns the Workload whose admission a pod carries. Kueue marks it with a later slice, and with the first too."""
    annotations = annotations_of(pod)
    return annotations.get(keys.SLICE_NAME) or annotations.get(keys.WORKLOAD)


def remove_admission_marks(metadata: Obj) -> None:
    for label in ADMISSION_LABELS:
        (metadata.get("labels") or {}).pop(label, None)
    for annotation in (keys.WORKLOAD, keys.SLICE_NAME, keys.TEMPLATE_ENTRIES, keys.UNPLACED):
        (metadata.get("annotations") or {}).pop(annotation, None)


def _merge(what: str, into: dict[str, str], values: Mapping[str, str]) -> None:
    for key, value in values.items():
        if into.setdefault(key, value) != value:
            raise ConflictError(f"the admission needs {what} {key}={value}, but it is already {into[key]}")


def without_defaults(toleration: Obj) -> Obj:
    return {"operator": "Equal"} | {
        key: value for key, value in toleration.items() if value not in ("", None)
    }
