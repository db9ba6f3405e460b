"""What a workload asks of a queue's resource groups, and which flavors its pods could run on."""

from dataclasses import dataclass
from typing import NamedTuple

from sluice.engine.constraints import untolerated
from sluice.engine.model import Flavor, PodSet, Settings
from sluice.engine.shape import PodShape
from sluice.engine.state import Entry, Option


class Need(NamedTuple):
    """One pod set's request to one resource group. All of it comes from one flavor."""

    slot: tuple[int, int]  # the indexes of the pod set and of the group
    requests: dict[str, int]  # for one pod
    options: list[tuple[Option, str | None]]  # each with the reason, if any, why the pods cannot run there


@dataclass(slots=True)
class Demand:
    needs: list[Need]
    uncovered: list[str]  # requested resources that the queue has no quota for


def demand_of(entry: Entry, settings: Settings) -> Demand:
    batch = entry.batch
    if batch is not None and batch.demand is not None:
        return batch.demand
    demand = Demand([], [])
    for index, pod_set in enumerate(entry.workload.pod_sets):
        _add_needs(demand, entry, index, pod_set)
    if settings.ignore_undeclared:
        demand.uncovered.clear()
    if batch is not None:
        batch.demand = demand
    return demand


def _add_needs(demand: Demand, entry: Entry, index: int, pod_set: PodSet) -> None:
    left = {**pod_set.requests, "pods": 1}
    for position, (group, options) in enumerate(
        zip(entry.queue.spec.groups, entry.queue.options, strict=True)
    ):
        if requests := {resource: left.pop(resource) for resource in group.resources if resource in left}:
            judged = [(option, mismatch(option.flavor, pod_set.shape)) for option in options]
            demand.needs.append(Need((index, position), requests, judged))
    left.pop("pods", None)
    demand.uncovered += sorted(
        r for r, amount in left.items() if amount * pod_set.count and r not in demand.uncovered
    )


def mismatch(flavor: Flavor, shape: PodShape) -> str | None:
    """Why the pod cannot run on the flavor's nodes. Only the label keys that the flavor sets are judged."""
    if taint := untolerated(flavor.taints, shape.tolerations + flavor.tolerations):
        value = f"={taint.value}" if taint.value else ""
        return f"has the taint {taint.key}{value}:{taint.effect}, which the pods do not tolerate"
    labels = flavor.node_labels
    for key, value in shape.node_selector:
        if labels.get(key, value) != value:
            return f"has {key}={labels[key]}, but the pods select {key}={value}"
    if shape.node_affinity and not any(
        all(requirement.matches(labels) for requirement in term if requirement.key in labels)
        for term in shape.node_affinity
    ):
        return "has labels that the pods' node affinity rules out"
    return None
