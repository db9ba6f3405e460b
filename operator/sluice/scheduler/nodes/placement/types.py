"""What placement is asked, and what it answers."""

from dataclasses import dataclass, field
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
        """How many labels name a domain of this level."""
        return self.levels.index(level) + 1

    def problem(self) -> str | None:
        """Why no cluster could meet this request."""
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
    """One pod set, with what its flavors add to it."""

    shape: PodShape
    count: int = 1
    node_labels: Labels = field(default_factory=dict)
    tolerations: tuple[TolerationInfo, ...] = ()
    topology: TopologyRequest | None = None


@dataclass(frozen=True, slots=True)
class Placement:
    """Both fields have one entry for each demand."""

    nodes: tuple[tuple[str, ...], ...]  # the node of each pod, by rank
    unjudged: tuple[tuple[str, ...], ...]  # what the model could not judge; if any, do not pin these pods


@dataclass(frozen=True, slots=True)
class FitError:
    demand: int  # the index of the one that did not fit
    message: str
