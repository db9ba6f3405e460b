"""Why pods do not fit, in plain words with numbers. Nothing here names a pod or another namespace."""

from collections import Counter
from collections.abc import Sequence

from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.nodes.placement.domains import DomainTree
from sluice.scheduler.nodes.placement.types import PodSetDemand, TopologyRequest

_MAX_OBSTACLES_NAMED = 4


def _some(count: int, singular: str, plural: str) -> str:
    return f"1 {singular}" if count == 1 else f"{count} {plural}"


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def explain(model: NodeCache, demands: Sequence[PodSetDemand], stuck: int) -> tuple[int, str]:
    """The demand to blame, which is one that does not fit even alone if there is any, and the message."""
    for index in dict.fromkeys((stuck, *range(len(demands)))):
        demand = demands[index]
        # Pods with affinity may be waiting only for the rest of their gang.
        if (len(demands) == 1 or index == stuck or not demand.shape.affinity) and (
            message := _alone(model, demand)
        ):
            return index, message
    wish = _wish(demands[stuck], demands[stuck].shape.requests)
    if others := sum(demand.count for demand in demands) - demands[stuck].count:
        rest = _some(others, "other pod", "other pods")
        return stuck, f"{wish}; the nodes cannot hold that as well as the {rest} of the gang"
    return stuck, f"{wish}; no domain that they could share holds them all"


def _alone(model: NodeCache, demand: PodSetDemand) -> str | None:
    fit = PodSetFilter(model, demand)
    if fit.blocker:
        return fit.blocker
    obstacles: Counter[str] = Counter()
    eligible = []
    for state in model.states():
        if obstacle := fit.needs.obstacle(state):
            obstacles[obstacle] += 1
        else:
            eligible.append(state)
    if not eligible and not obstacles:
        return "the cluster has no nodes"
    rooms = fit.needs.rooms(model)
    nodes, room = len(rooms), sum(room.pods for room in rooms.values())
    narrowed = fit.rooms.values()
    obstacles += fit.ruled_out
    if room < demand.count:
        wish = _wish(demand, _scarce(fit, eligible, demand.count))
        supply = f"{_some(nodes, 'node has', 'nodes have')} that free" if nodes else "no node has that free"
        if room > nodes:
            supply += f", with room for {room}"
        elif nodes and fit.shape.host_ports:
            supply += f", and host port {fit.shape.host_ports[0].port} allows one pod on each"
        return f"{wish}; {supply}{_ruled_out(obstacles)}"
    wish = _wish(demand, fit.shape.requests, fit)
    request = demand.topology
    if request and request.constrains and narrowed:
        tree = DomainTree(model, request, narrowed)
        if not any(tree.candidates(demand.count)):
            return f"{wish}{_confinement(request, tree.most())}{_ruled_out(obstacles)}"
    placed = len(fit.fill(narrowed, demand.count))
    if placed < demand.count:
        return f"{wish}; {_limits(fit)} room for {placed or 'none'}{_ruled_out(obstacles)}"
    return None


def _scarce(fit: PodSetFilter, eligible: list[NodeInfo], count: int) -> list[tuple[str, int]]:
    """The requests that fall short by themselves, or all of them if it is only together that they do."""
    requests = [request for request in fit.shape.requests if request[0] not in fit.needs.served]
    scarce = [
        (resource, amount)
        for resource, amount in (*requests, ("pods", 1))
        if sum(state.free(resource) // amount for state in eligible) < count
    ]
    return scarce if scarce and eligible else list(fit.shape.requests)


def _wish(demand: PodSetDemand, requests: Sequence[tuple[str, int]], fit: PodSetFilter | None = None) -> str:
    things = [
        "a pod slot" if resource == "pods" else f"{format_amount(resource, amount)} {resource}"
        for resource, amount in requests
    ]
    for request in fit.allocator.requests() if fit and fit.allocator else ():
        devices = "every device" if request.count is None else _some(request.count, "device", "devices")
        things.append(f"{devices} of class {request.device_class}")
    wanted = _listed(things or ["a pod slot"])
    return f"1 pod needs {wanted}" if demand.count == 1 else f"{demand.count} pods need {wanted} each"


def _confinement(request: TopologyRequest, most: int) -> str:
    rules = [f"in one {request.level}"] if request.required else []
    rules += [f"in slices of {layer.size} within one {layer.level}" for layer in request.slices]
    where = "the roomiest has" if request.required else "the nodes have"
    return f"{''.join(f', {rule}' for rule in rules)}; {where} room for {most or 'none'}"


def _limits(fit: PodSetFilter) -> str:
    shape = fit.shape
    present = {
        "free devices": fit.allocator,
        "pod affinity": shape.affinity,
        "pod anti-affinity": shape.anti_affinity or fit.ruled_out["pod anti-affinity"],
        "topology spread": shape.spread,
        "the limit on attached volumes": fit.ruled_out["the limit on attached volumes"],
    }
    limits = [name for name, there in present.items() if there]
    return f"{_listed(limits)} {'leaves' if len(limits) == 1 and not fit.allocator else 'leave'}"


def _ruled_out(obstacles: Counter[str]) -> str:
    ranked = sorted(obstacles.items(), key=lambda item: (-item[1], item[0]))
    words = [f"{count} by {obstacle}" for obstacle, count in ranked[:_MAX_OBSTACLES_NAMED]]
    if rest := sum(count for _, count in ranked[_MAX_OBSTACLES_NAMED:]):
        words.append(f"{rest} otherwise")
    return f" (nodes ruled out: {', '.join(words)})" if words else ""
