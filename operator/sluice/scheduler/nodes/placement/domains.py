"""Domains of nodes, and how a pod set is shared out among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import Room
from sluice.scheduler.nodes.placement.types import TopologyRequest


def paths(model: NodeCache, levels: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """For each node that has all the labels, their values and then its name."""
    table = model.table(
        ("paths", levels),
        lambda state: (
            (*(state.labels[level] for level in levels), state.name)
            if all(level in state.labels for level in levels)
            else None
        ),
    )
    return dict(table)


def domains(model: NodeCache, levels: tuple[str, ...]) -> dict[tuple[str, ...], list[str]]:
    """The nodes that share each combination of values of these labels."""
    members: dict[tuple[str, ...], list[str]] = {}
    for node, path in paths(model, levels).items():
        members.setdefault(path[:-1], []).append(node)
    return members


@dataclass(slots=True)
class Domain:
    """A part of the topology, as far as it has room. The leaves are nodes."""

    path: tuple[str, ...]
    pods: int = 0  # how many fit, in whole slices
    spare: int = 0  # how many fit, slices or not
    children: list["Domain"] = field(default_factory=list)
    room: Room | None = None

    def tightness(self) -> tuple[int, int, tuple[str, ...]]:
        return self.pods, self.spare, self.path

    def rooms(self) -> list[Room]:
        return [self.room] if self.room else [room for child in self.children for room in child.rooms()]


class DomainTree:
    def __init__(self, model: NodeCache, request: TopologyRequest, rooms: Iterable[Room]) -> None:
        self._request = request
        leaf_depth = len(request.levels) + 1
        # A domain takes pods only in multiples of the widest slice that must not be split across it.
        self._unit = [
            max((layer.size for layer in request.slices if request.depth(layer.level) >= depth), default=1)
            for depth in range(leaf_depth + 1)
        ]
        known = paths(model, request.levels)
        layer = [Domain(known[room.node], room.pods, room.pods, room=room) for room in rooms]
        self._layers = [layer]
        for depth in reversed(range(leaf_depth)):
            parents: dict[tuple[str, ...], Domain] = {}
            for child in layer:
                path = child.path[:depth]
                parent = parents.get(path) or parents.setdefault(path, Domain(path))
                parent.children.append(child)
                parent.pods += child.pods
                parent.spare += child.spare
            layer = list(parents.values())
            for parent in layer:
                parent.pods -= parent.pods % self._unit[depth]
            self._layers.insert(0, layer)

    def _whole(self, count: int) -> int:
        """A last slice that is short still needs the room of a whole one."""
        return -(-count // self._unit[0]) * self._unit[0]

    def depths(self) -> Sequence[int]:
        """Of the domains that may hold the whole set, best first. Depth 0 is the whole topology."""
        request = self._request
        if request.level is None:
            return (0,)
        depth = request.depth(request.level)
        return (depth,) if request.required else range(depth, -1, -1)

    def candidates(self, count: int) -> Iterator[list[Domain]]:
        """The domains that may hold the whole set, by level: the narrowest first, and in it the tightest."""
        for depth in self.depths():
            roomy = (domain for domain in self._layers[depth] if domain.pods >= self._whole(count))
            yield sorted(roomy, key=Domain.tightness)

    def most(self) -> int:
        """The most pods that any one candidate has room for."""
        return max((domain.pods for depth in self.depths() for domain in self._layers[depth]), default=0)

    def share_out(self, domain: Domain, count: int) -> list[Room]:
        """The nodes to use, each with the number of pods to put there, in the order of the topology."""
        shares, left = [], count
        for _, room in sorted(self._descend(domain, self._whole(count))):
            if left:
                shares.append(room._replace(pods=min(room.pods, left)))
                left -= shares[-1].pods
        return shares

    def _descend(self, domain: Domain, count: int) -> Iterator[tuple[tuple[str, ...], Room]]:
        """Uses the fewest children: the roomiest, until the tightest that holds the rest can finish."""
        if domain.room:
            yield domain.path, domain.room._replace(pods=count)
            return
        children = sorted(domain.children, key=lambda child: (-child.pods, child.spare, child.path))
        for index, child in enumerate(children):
            if child.pods >= count:
                last = min((other for other in children[index:] if other.pods >= count), key=Domain.tightness)
                yield from self._descend(last, count)
                return
            yield from self._descend(child, child.pods)
            count -= child.pods
