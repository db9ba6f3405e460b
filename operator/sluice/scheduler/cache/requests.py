"""A workload's requests, matched with the resource groups of its ClusterQueue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sluice.scheduler.cache.resource_node import FlavorQuota
from sluice.scheduler.decisions import WaitReason
from sluice.scheduler.types import FlavorInfo, Resources

Slot = tuple[int, int]  # the indexes of a pod set and of a resource group


class FlavorOption(NamedTuple):
    """One flavor of a resource group, with the queue's quotas by resource."""

    flavor: FlavorInfo
    quotas: Mapping[str, FlavorQuota]


class GroupRequest(NamedTuple):
    """What one pod set needs of one resource group. All of it comes from one flavor."""

    slot: Slot
    per_pod: dict[str, int]
    options: list[tuple[FlavorOption, str | None]]  # each with the reason, if any, why the pods cannot use it
    shared: Resources  # charged once for the pod set

    def amounts(self, count: int) -> Resources:
        if count == 1 and not self.shared:
            return self.per_pod
        amounts = {resource: amount * count for resource, amount in self.per_pod.items()}
        if self.shared and count:
            for resource in amounts:
                amounts[resource] += self.shared.get(resource, 0)
        return amounts


@dataclass(slots=True)
class WorkloadRequests:
    """Computed once for an equivalence class, and valid until the queue has other `options`."""

    options: list[list[FlavorOption]]
    needs: list[GroupRequest]
    uncovered: tuple[str, ...] = ()  # requested resources that the queue has no quota for
    without_topology: tuple[str, ...] = ()  # pod sets that ask for a topology, which no flavor has
    may_clash: bool = False  # flavors of two resource groups set the same node label

    # The rest is filled in on first use. Answers about the nodes come with the version that they hold for.
    wait_reason: WaitReason | None = None  # as far as it follows from the queue's spec
    unresolvable: tuple[int, bool] | None = None
    fit_errors: tuple[object, str] | None = None
    least: list[list[list[tuple[FlavorQuota, int]]]] | None = None  # by need and flavor, at the fewest pods
