"""Says why pods do not fit. Tenants read these messages, so they name no pod and no other namespace."""

from collections import Counter
from collections.abc import Sequence

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra import DeviceRequest
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.node_info import POD_SLOT, NodeInfo
from sluice.scheduler.nodes.placement.domains import DomainTree
from sluice.scheduler.nodes.types import PodSetDemand, TopologyRequest
from sluice.scheduler.quantity import format_amount

_MAX_REASONS_NAMED = 4
_Requests = Sequence[tuple[str, int]]


def explain_failure(cache: NodeCache, demands: Sequence[PodSetDemand], failed: int) -> tuple[int, str]:
    """Returns the index of the demand to blame, and the message. One that does not fit alone is blamed first."""
    for index in dict.fromkeys((failed, *range(len(demands)))):
        # Pods with affinity may be waiting only for the rest of their gang.
        judge_alone = index == failed or not demands[index].shape.affinity
        if judge_alone and (message := _explain_alone(cache, demands[index])):
            return index, message
    need = _describe_need(demands[failed].count, demands[failed].shape.requests)
    if others := sum(demand.count for demand in demands) - demands[failed].count:
        rest = _counted(others, "other pod", "other pods")
        return failed, f"{need}; the nodes cannot hold that as well as the {rest} of the gang"
    return failed, f"{need}; no domain that they could share holds them all"


def _explain_alone(cache: NodeCache, demand: PodSetDemand) -> str | None:
    """Blames resources first, then the topology, then the other filters. Returns None if the demand fits."""
    filters = PodSetFilter(cache, demand)
    if filters.blocker:
        return filters.blocker
    rejections = [(info, filters.node_filter.rejection(info)) for info in cache.node_infos()]
    if not rejections:
        return "the cluster has no nodes"
    capacities = filters.node_filter.capacities(cache)
    nodes, total = len(capacities), sum(capacity.pods for capacity in capacities.values())
    feasible = filters.capacities.values()  # reading this completes `filters.ruled_out`
    ruled_out = _describe_ruled_out(Counter(reason for _, reason in rejections if reason) + filters.ruled_out)
    if total < demand.count:
        eligible = [info for info, reason in rejections if not reason]
        need = _describe_need(demand.count, _insufficient_requests(filters, eligible, demand.count))
        supply = f"{_counted(nodes, 'node has', 'nodes have') if nodes else 'no node has'} that free"
        if total > nodes:
            supply += f", with room for {total}"
        elif nodes and filters.shape.host_ports:
            supply += f", and host port {filters.shape.host_ports[0].port} allows one pod on each"
        return f"{need}; {supply}{ruled_out}"
    devices = filters.allocator.requests() if filters.allocator else []
    need = _describe_need(demand.count, filters.shape.requests, devices)
    if (request := demand.constraining_topology) and feasible:
        tree = DomainTree(cache, request, feasible)
        if not any(tree.candidates(demand.count)):
            return f"{need}{_describe_topology(request, tree.largest_capacity())}{ruled_out}"
    if (placed := len(filters.fill(feasible, demand.count))) < demand.count:
        return f"{need}; {_describe_limits(filters)} room for {placed or 'none'}{ruled_out}"
    return None


def _insufficient_requests(filters: PodSetFilter, eligible: list[NodeInfo], count: int) -> _Requests:
    """Returns the requests that fall short by themselves, or all of them if they do so only together."""
    requests = [each for each in filters.shape.requests if each[0] not in filters.node_filter.dra_backed]
    insufficient = [
        (resource, amount)
        for resource, amount in (*requests, POD_SLOT)
        if sum(info.free(resource) // amount for info in eligible) < count
    ]
    return insufficient if insufficient and eligible else filters.shape.requests


def _describe_need(count: int, requests: _Requests, devices: Sequence[DeviceRequest] = ()) -> str:
    things = [
        "a pod slot" if resource == "pods" else f"{format_amount(resource, amount)} {resource}"
        for resource, amount in requests
    ]
    for request in devices:
        number = "every device" if request.count is None else _counted(request.count, "device", "devices")
        things.append(f"{number} of class {request.device_class}")
    needed = _joined(things or ["a pod slot"])
    return f"1 pod needs {needed}" if count == 1 else f"{count} pods need {needed} each"


def _describe_topology(request: TopologyRequest, capacity: int) -> str:
    rules = [f", in one {request.level}"] if request.required else []
    rules += [f", in slices of {layer.size} within one {layer.level}" for layer in request.slices]
    where = "the roomiest has" if request.required else "the nodes have"
    return f"{''.join(rules)}; {where} room for {capacity or 'none'}"


def _describe_limits(filters: PodSetFilter) -> str:
    present = {
        "free devices": filters.allocator,
        "pod affinity": filters.shape.affinity,
        "pod anti-affinity": filters.shape.anti_affinity or filters.ruled_out["pod anti-affinity"],
        "topology spread": filters.shape.spread,
        "the limit on attached volumes": filters.ruled_out["the limit on attached volumes"],
    }
    limits = [name for name, applies in present.items() if applies]
    return f"{_joined(limits)} {'leaves' if len(limits) == 1 and not filters.allocator else 'leave'}"


def _describe_ruled_out(reasons: Counter[str]) -> str:
    ranked = sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
    words = [f"{count} by {reason}" for reason, count in ranked[:_MAX_REASONS_NAMED]]
    if rest := sum(count for _, count in ranked[_MAX_REASONS_NAMED:]):
        words.append(f"{rest} otherwise")
    return f" (nodes ruled out: {', '.join(words)})" if words else ""


def _counted(count: int, singular: str, plural: str) -> str:
    return f"1 {singular}" if count == 1 else f"{count} {plural}"


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
