"""Why a workload waits for nodes, and whether the present ones could ever hold it."""

from collections.abc import Iterator
from itertools import islice, product

from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.local_queue import accumulate
from sluice.scheduler.cache.records import PendingWorkload
from sluice.scheduler.cache.requests import FlavorOption, GroupRequest
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota, Room, potential
from sluice.scheduler.flavorassigner.assigner import MAX_CHOICES
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from sluice.scheduler.flavorassigner.requests import clash, requests_of
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import NodeFilter
from sluice.scheduler.nodes.placement.gang import fit_generation, fits_when_empty, place
from sluice.scheduler.nodes.types import FitError
from sluice.scheduler.quantity import format_amount

_NAMED = 3  # how many combinations of flavors a message names
_SEARCHES_PER_EXPLANATION = 5  # an explanation costs about as much as this many searches


def can_never_fit(nodes: NodeCache, entry: PendingWorkload) -> bool:
    """Returns whether even empty nodes could not hold its fewest pods, in any flavors that have the quota."""
    requests = requests_of(entry)
    if requests.unresolvable is None or requests.unresolvable[0] != nodes.layout_generation:
        tried = 0
        for _, request in _choices(nodes, entry, potential):
            lacks_minimum = entry.workload.min_resources and request.shortfall(nodes.emptied())
            if not request.demands or (not lacks_minimum and fits_when_empty(nodes, request.demands)):
                tried = 0
                break
            tried += 1
        requests.unresolvable = nodes.layout_generation, 0 < tried < MAX_CHOICES
    return requests.unresolvable[1]


def why_never(assumed_pods: AssumedPods, entry: PendingWorkload) -> str:
    """Returns an empty string if the workload could fit."""
    never = can_never_fit(assumed_pods.node_cache, entry)
    return _fit_errors(assumed_pods, entry, potential) if never else ""


def why_not_now(assumed_pods: AssumedPods, entry: PendingWorkload) -> str:
    """Returns an empty string unless the nodes refuse all the flavors whose quota is free."""
    return _fit_errors(assumed_pods, entry, FlavorQuota.available)


def suitable_nodes(nodes: NodeCache, entry: PendingWorkload) -> set[str]:
    """Returns the nodes that could take one of its pods if they were empty and not reserved."""
    empty = nodes.emptied()
    demands = [demand for _, request in _choices(nodes, entry, potential) for demand in request.demands]
    return {node for demand in demands for node in NodeFilter.of(empty, demand).capacities(empty)}


def _choices(
    nodes: NodeCache, entry: PendingWorkload, room: Room
) -> Iterator[tuple[tuple[str, ...], PlacementRequest]]:
    """Yields each combination of flavors that has quota for the fewest pods, with what it asks of the nodes."""
    requests, counts = requests_of(entry), [pod_set.min_pods for pod_set in entry.workload.pod_sets]
    if requests.uncovered or requests.without_topology:
        return

    def has_quota(*chosen: tuple[GroupRequest, FlavorOption]) -> bool:
        charge: Charge = {}
        for need, option in chosen:
            amounts = need.amounts(counts[need.slot[0]])
            accumulate(charge, {option.quotas[resource]: n for resource, n in amounts.items()}, 1)
        return all(amount <= room(quota) for quota, amount in charge.items())

    suitable = [[(n, o) for o, why in n.options if not why and has_quota((n, o))] for n in requests.needs]
    for chosen in islice(product(*suitable), MAX_CHOICES):
        if not (requests.may_clash and any(clash(*pair, chosen) for pair in chosen)) and has_quota(*chosen):
            names = tuple(dict.fromkeys(option.flavor.name for _, option in chosen))
            yield names, PlacementRequest.for_admission(nodes, entry, counts, chosen)


def _fit_errors(assumed_pods: AssumedPods, entry: PendingWorkload, room: Room) -> str:
    view, requests = assumed_pods.view(entry), requests_of(entry)
    choices = list(_choices(view, entry, room))
    # The answer is cached, since explaining visits every node and each new member of the class asks again.
    watching = any(shape.depends_on_other_pods for shape in entry.workload.shapes())
    key = (
        fit_generation(assumed_pods.node_cache, depends_on_pods=watching),
        view.reserved,
        [names for names, _ in choices],
    )
    if requests.fit_errors is None or requests.fit_errors[0] != key:
        assumed_pods.count_search(len(choices))
        if not all(request.demands and request.find(view, ()) is None for _, request in choices):
            return ""
        assumed_pods.count_search(_SEARCHES_PER_EXPLANATION * len(choices[:_NAMED]))
        requests.fit_errors = key, "; ".join(_cause(view, *choice) for choice in choices[:_NAMED])
    return requests.fit_errors[1]


def _cause(view: NodeCache, flavors: tuple[str, ...], request: PlacementRequest) -> str:
    where = f"in flavor {' with '.join(flavors)}, " if flavors else ""
    outcome = place(view, request.demands)
    if isinstance(outcome, FitError):
        return where + request.message(outcome)
    wanted = request.workload.min_resources
    return where + " and ".join(
        f"minResources asks for {format_amount(resource, wanted[resource])} {resource}, "
        f"but all nodes together have {format_amount(resource, free)} free"
        for resource, free in request.shortfall(view).items()
    )
