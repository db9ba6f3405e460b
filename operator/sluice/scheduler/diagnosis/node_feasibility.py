"""Why a workload waits for nodes, and whether the present ones could ever hold it."""

from collections.abc import Callable, Iterator
from itertools import islice, product

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.records import PendingWorkload
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota
from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.flavorassigner.assigner import MAX_CHOICES
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from sluice.scheduler.flavorassigner.requests import clash, demand_of
from sluice.scheduler.nodes.assumed_pods import AssumedPods
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import fits_when_empty, place, room_version
from sluice.scheduler.nodes.placement.types import FitError
from sluice.scheduler.types import SchedulerSettings

_NAMED = 3  # how many combinations of flavors a message names
_SEARCHES_PER_EXPLANATION = 5  # in cost

Choice = tuple[
    list[str], PlacementRequest
]  # the names of the flavors, and what is asked of the nodes with them


def can_never_fit(model: NodeCache, entry: PendingWorkload, settings: SchedulerSettings) -> bool:
    """Whether the nodes, even if empty, could not hold its fewest pods in any flavors that have the quota."""
    demand = demand_of(entry, settings)
    if demand.hopeless is None or demand.hopeless[0] != model.layout:
        tried = 0
        for _, request in _choices(model, entry, settings, _potential):
            if not request.demands or (
                not _lacks_minimum(model, request) and fits_when_empty(model, request.demands)
            ):
                tried = 0
                break
            tried += 1
        demand.hopeless = model.layout, 0 < tried < MAX_CHOICES
    return demand.hopeless[1]


def why_never(assumed_pods: AssumedPods, entry: PendingWorkload, settings: SchedulerSettings) -> str:
    """Empty if it could fit."""
    if not can_never_fit(assumed_pods.model, entry, settings):
        return ""
    return _refusals(assumed_pods, entry, settings, _potential)


def why_not_now(assumed_pods: AssumedPods, entry: PendingWorkload, settings: SchedulerSettings) -> str:
    """Empty unless the nodes refuse all the flavors whose quota is free."""
    return _refusals(assumed_pods, entry, settings, FlavorQuota.available)


def _potential(cell: FlavorQuota) -> int:
    return cell.potential


def _lacks_minimum(model: NodeCache, request: PlacementRequest) -> bool:
    return bool(request.workload.min_resources and request.shortfall(model.emptied()))


def _choices(
    model: NodeCache, entry: PendingWorkload, settings: SchedulerSettings, room: Callable[[FlavorQuota], int]
) -> Iterator[Choice]:
    """The combinations of flavors that have quota for its fewest pods."""
    workload, demand = entry.workload, demand_of(entry, settings)
    counts = [pod_set.fewest for pod_set in workload.pod_sets]
    suitable = [
        [
            option
            for option, mismatch in need.options
            if not mismatch
            and all(n <= room(option.cells[r]) for r, n in need.amounts(counts[need.slot[0]]).items() if n)
        ]
        for need in demand.needs
    ]
    for options in islice(product(*suitable), 0 if demand.uncovered or demand.unlevelled else MAX_CHOICES):
        charge: Charge = {}
        pairs = list(zip(demand.needs, options, strict=True))
        if demand.may_clash and any(clash(need, option, pairs) for need, option in pairs):
            continue
        for need, option in pairs:
            resource_node.merge(
                charge, {option.cells[r]: n for r, n in need.amounts(counts[need.slot[0]]).items()}
            )
        if all(amount <= room(cell) for cell, amount in charge.items()):
            chosen = [(need.slot[0], option.flavor) for need, option in pairs]
            request = PlacementRequest.for_admission(
                model, workload, counts, chosen, entry.queue.spec.deferred
            )
            yield list(dict.fromkeys(option.flavor.name for option in options)), request


def _refusals(
    assumed_pods: AssumedPods,
    entry: PendingWorkload,
    settings: SchedulerSettings,
    room: Callable[[FlavorQuota], int],
) -> str:
    world, demand = assumed_pods.view(entry), demand_of(entry, settings)
    choices = list(_choices(world, entry, settings, room))
    # Explaining goes through every node, and each newcomer to the batch asks again.
    watching = any(shape.watches_others for shape in entry.workload.shapes())
    key = (
        room_version(assumed_pods.model, watches_others=watching),
        tuple(tuple(names) for names, _ in choices),
    )
    if demand.refusals is None or demand.refusals[0] != key:
        assumed_pods.count_search(len(choices))
        if not all(request.demands and request.find(world, ()) is None for _, request in choices):
            return ""
        assumed_pods.count_search(_SEARCHES_PER_EXPLANATION * len(choices[:_NAMED]))
        demand.refusals = key, "; ".join(_cause(world, *choice) for choice in choices[:_NAMED])
    return demand.refusals[1]


def _cause(world: NodeCache, flavors: list[str], request: PlacementRequest) -> str:
    where = f"in flavor {' with '.join(flavors)}, " if flavors else ""
    outcome = place(world, request.demands)
    if isinstance(outcome, FitError):
        return where + request.words(outcome)
    wanted = request.workload.min_resources
    return where + " and ".join(
        f"minResources asks for {format_amount(resource, wanted[resource])} {resource}, "
        f"but all nodes together have {format_amount(resource, free)} free"
        for resource, free in request.shortfall(world).items()
    )
