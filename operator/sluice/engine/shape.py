"""What one pod asks of a node."""

from dataclasses import dataclass

from sluice.engine.constraints import Selector, Toleration


@dataclass(frozen=True, slots=True)
class PodShape:
    """Hashable, so that equal pods share one shape and one verdict."""

    requests: tuple[tuple[str, int], ...] = ()  # as kube-scheduler counts them, sorted by name
    node_selector: tuple[tuple[str, str], ...] = ()  # sorted by key
    node_affinity: tuple[Selector, ...] | None = None  # required terms, of which one must hold
    tolerations: tuple[Toleration, ...] = ()
