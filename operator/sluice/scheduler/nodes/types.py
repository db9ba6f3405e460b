"""The input and the results of placement."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.selectors import Labels, TolerationInfo


class Slices(NamedTuple):
    """Each run of `size` consecutive ranks stays within one domain of `level`."""

    level: str
    size: int


@dataclass(frozen=True, slots=True)
class TopologyRequest:
    levels: tuple[str, ...]  # the Topology's node labels, widest first; nodes need all of them
    level: str | None = None  # None is unconstrained
    required: bool = False  # otherwise `level` is preferred
    slices: tuple[Slices, ...] = ()  # widest first; each size divides the one before
    group: str = ""  # pod sets of one group share their domain

    @property
    def constrains(self) -> bool:
        return self.level is not None or bool(self.slices)

    def depth(self, level: str) -> int:
        """Returns how many labels it takes to name a domain of this level."""
        return self.levels.index(level) + 1

    def problem(self) -> str | None:
        """Returns why no cluster could meet this request, if that is so."""
        named = [*([self.level] if self.level is not None else []), *(layer.level for layer in self.slices)]
        for level in named:
            if level not in self.levels:
                return f"the topology has no level {level}; its levels are {', '.join(self.levels)}"
        if named != sorted(named, key=self.depth):
            return f"the topology levels {', '.join(named)} must go from the widest to the narrowest"
        sizes = [layer.size for layer in self.slices]
        if any(size < 1 for size in sizes) or any(a % b for a, b in pairwise(sizes)):
            return f"each slice size must be positive and divide the one before: {', '.join(map(str, sizes))}"
        return None


@dataclass(frozen=True, slots=True)
class PodSetDemand:
    """A pod set to place: `count` identical pods, with the node labels and tolerations of its flavors."""

    shape: PodShape
    count: int = 1
    node_labels: Labels = field(default_factory=dict)
    tolerations: tuple[TolerationInfo, ...] = ()
    topology: TopologyRequest | None = None

    @property
    def constraining_topology(self) -> TopologyRequest | None:
        return self.topology if self.topology and self.topology.constrains else None

    def effective_shape(self) -> PodShape:
        """Returns the shape that the pods have once their flavors are injected."""
        if not self.node_labels and not self.tolerations:
            return self.shape
        selector = tuple(sorted({*self.shape.node_selector, *self.node_labels.items()}))
        tolerations = tuple(dict.fromkeys(self.shape.tolerations + self.tolerations))
        return replace(self.shape, node_selector=selector, tolerations=tolerations)


@dataclass(frozen=True, slots=True)
class Placement:
    """A node for every pod. Both fields have one entry for each demand.

    Pods that are pinned to these nodes can be bound in any order. But if a demand has constraints that Sluice
    cannot judge, the caller must report them and leave that demand's pods unpinned.
    """

    nodes: tuple[tuple[str, ...], ...]  # the node of each pod, by rank
    unmodeled: tuple[tuple[str, ...], ...]  # those constraints, in plain words


@dataclass(frozen=True, slots=True)
class FitError:
    demand: int  # the index of the demand that did not fit
    message: str
