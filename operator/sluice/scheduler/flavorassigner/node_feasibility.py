"""Why a workload waits for nodes, and whether the present ones could ever hold it."""

from collections.abc import Callable, Iterator
from itertools import islice, product

from sluice.scheduler.cache import resource_node
from sluice.scheduler.cache.assumed_pods import AssumedPods
from sluice.scheduler.cache.records import PendingWorkload
from sluice.scheduler.cache.resource_node import Charge, FlavorQuota
from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.flavorassigner.assigner import MAX_CHOICES
from sluice.scheduler.flavorassigner.placement_request import PlacementRequest
from sluice.scheduler.flavorassigner.requests import clash, requests_of
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.placement.gang import fits_when_empty, place, room_version
from sluice.scheduler.nodes.placement.types import FitError
from sluice.scheduler.types import SchedulerSettings

_NAMED = 3  # how many combinations of flavors a message names
_SEARCHES_PER_EXPLANATION = 5  # in cost

Choice = tuple[
    list[str], PlacementRequest
]  # the names of the flavors, and what is asked of the nodes with them


def can_never_fit(node_cache: NodeCache, entry: PendingWorkload, settings: SchedulerSettings) -> bool:
    """Whether the nodes, even if empty, could not hold its fewest pods in any flavors that have the quota."""
    requests = requests_of(entry, settings)
    if requests.unresolvable is None or requests.unresolvable[0] != node_cache.layout:
        tried = 0
        for _, request in _choices(node_cache, entry, settings, _potential):
            if not request.demands or (
                not _lacks_minimum(node_cache, request) and fits_when_empty(node_cache, request.demands)
            ):
                tried = 0
                break
            tried += 1
        requests.unresolvable = node_cache.layout, 0 < tried < MAX_CHOICES
    return requests.unresolvable[1]


def why_never(assumed_pods: AssumedPods, entry: PendingWorkload, settings: SchedulerSettings) -> str:
    """Empty if it could fit."""
    if not can_never_fit(assumed_pods.node_cache, entry, settings):
        return ""
    return _rejections(assumed_pods, entry, settings, _potential)


def why_not_now(assumed_pods: AssumedPods, entry: PendingWorkload, settings: SchedulerSettings) -> str:
    """Empty unless the nodes refuse all the flavors whose quota is free."""
    return _rejections(assumed_pods, entry, settings, FlavorQuota.available)


def _potential(quota: FlavorQuota) -> int:
    return quota.potential


def _lacks_minimum(node_cache: NodeCache, request: PlacementRequest) -> bool:
    return bool(request.workload.min_resources and request.shortfall(node_cache.emptied()))


def _choices(
    node_cache: NodeCache,
    entry: PendingWorkload,
    settings: SchedulerSettings,
    room: Callable[[FlavorQuota], int],
) -> Iterator[Choice]:
    """The combinations of flavors that have quota for its fewest pods."""
    workload, requests = entry.workload, requests_of(entry, settings)
    counts = [pod_set.fewest for pod_set in workload.pod_sets]
    suitable = [
        [
            option
            for option, mismatch in need.options
            if not mismatch
            and all(n <= room(option.quotas[r]) for r, n in need.amounts(counts[need.slot[0]]).items() if n)
        ]
        for need in requests.needs
    ]
    for options in islice(
        product(*suitable), 0 if requests.uncovered or requests.without_topology else MAX_CHOICES
    ):
        charge: Charge = {}
        pairs = list(zip(requests.needs, options, strict=True))
        if requests.may_clash and any(clash(need, option, pairs) for need, option in pairs):
            continue
        for need, option in pairs:
            resource_node.merge(
                charge, {option.quotas[r]: n for r, n in need.amounts(counts[need.slot[0]]).items()}
            )
        if all(amount <= room(quota) for quota, amount in charge.items()):
            chosen = [(need.slot[0], option.flavor) for need, option in pairs]
            request = PlacementRequest.for_admission(
                node_cache, workload, counts, chosen, entry.queue.spec.deferred
            )
            yield list(dict.fromkeys(option.flavor.name for option in options)), request


def _rejections(
    assumed_pods: AssumedPods,
    entry: PendingWorkload,
    settings: SchedulerSettings,
    room: Callable[[FlavorQuota], int],
) -> str:
    view, requests = assumed_pods.view(entry), requests_of(entry, settings)
    choices = list(_choices(view, entry, settings, room))
    # Explaining goes through every node, and each newcomer to the batch asks again.
    watching = any(shape.watches_others for shape in entry.workload.shapes())
    key = (
        room_version(assumed_pods.node_cache, watches_others=watching),
        tuple(tuple(names) for names, _ in choices),
    )
    if requests.refusals is None or requests.refusals[0] != key:
        assumed_pods.count_search(len(choices))
        if not all(request.demands and request.find(view, ()) is None for _, request in choices):
            return ""
        assumed_pods.count_search(_SEARCHES_PER_EXPLANATION * len(choices[:_NAMED]))
        requests.refusals = key, "; ".join(_cause(view, *choice) for choice in choices[:_NAMED])
    return requests.refusals[1]


def _cause(view: NodeCache, flavors: list[str], request: PlacementRequest) -> str:
    where = f"in flavor {' with '.join(flavors)}, " if flavors else ""
    outcome = place(view, request.demands)
    if isinstance(outcome, FitError):
        return where + request.words(outcome)
    wanted = request.workload.min_resources
    return where + " and ".join(
        f"minResources asks for {format_amount(resource, wanted[resource])} {resource}, "
        f"but all nodes together have {format_amount(resource, free)} free"
        for resource, free in request.shortfall(view).items()
    )
