"""The admission that describes a pod which runs without one."""

from collections.abc import Mapping
from dataclasses import dataclass

from sluice.api.base import Obj
from sluice.scheduler.selectors import Labels, selects
from sluice.scheduler.types import ClusterQueueInfo, FlavorInfo, PodSetAssignmentInfo, Resources
from sluice.translate.shapes import pod_shape

IMPORTED = "Imported"  # the reason in the conditions of such an admission


@dataclass(frozen=True, slots=True)
class Adoption:
    assignment: PodSetAssignmentInfo  # the nearest that there is, even with problems
    problems: list[str]


def adopt(
    pod_set: str,
    pod: Obj,
    charge: Resources,
    node: Labels | None,
    queue: ClusterQueueInfo,
    flavors: Mapping[str, FlavorInfo],
) -> Adoption:
    """`node` is the labels of the pod's node, if it is bound to one that exists. Free quota does not matter."""
    covered = {resource for group in queue.groups for resource in group.resources}
    wanted = {**charge, "pods": 1} if "pods" in covered else charge
    problems = [
        f"ClusterQueue {queue.name} does not cover {resource}"
        for resource, amount in wanted.items()
        if amount and resource not in covered
    ]
    assigned: dict[str, str] = {}
    for group in queue.groups:
        if not (resources := [resource for resource in group.resources if resource in wanted]):
            continue
        scores = {name: _agreement(flavors.get(name, FlavorInfo(name)), pod, node) for name in group.flavors}
        best = max(scores, key=scores.__getitem__)
        if scores[best] < 0:
            problems.append(
                f"no flavor of ClusterQueue {queue.name} for {', '.join(resources)} matches where the pod runs"
            )
        assigned |= dict.fromkeys(resources, best)
    return Adoption(
        PodSetAssignmentInfo(pod_set, 1, assigned, {name: wanted[name] for name in assigned}), problems
    )


def _agreement(flavor: FlavorInfo, pod: Obj, node: Labels | None) -> int:
    """How many of the flavor's labels are known to hold where the pod runs, or -1 if one does not."""
    labels = flavor.node_labels
    if node is not None:
        return len(labels) if labels.items() <= node.items() else -1
    shape = pod_shape(pod["metadata"]["namespace"], pod)
    selected = {key: value for key, value in shape.node_selector if key in labels}
    terms = [tuple(r for r in term if r.key in labels) for term in shape.node_affinity or ((),)]
    allowing = [term for term in terms if selects(term, labels)]
    if not allowing or not selected.items() <= labels.items():
        return -1
    return len(selected.keys() | {r.key for term in allowing for r in term if r.operator == "In"})
