"""What one pod asks of a node."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import NamedTuple

from sluice.scheduler.selectors import Requirement, Selector, TolerationInfo

# Stands for the field `metadata.name` in node selector terms. No label can have this key.
NODE_NAME = "@name"
HOSTNAME = "kubernetes.io/hostname"


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"

    def conflicts(self, other: "HostPort") -> bool:
        if self.port != other.port or self.protocol != other.protocol:
            return False
        return self.ip == other.ip or "0.0.0.0" in (self.ip, other.ip)


class PodTerm(NamedTuple):
    """A required pod affinity or anti-affinity term. Its matchLabelKeys are already in the selector."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None  # adds to `namespaces`

    def label_keys(self) -> set[str]:
        return {requirement.key for requirement in self.selector or ()}


class Spread(NamedTuple):
    """A topology spread constraint with DoNotSchedule. It counts pods of the pod's own namespace."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class ClaimRef(NamedTuple):
    """A ResourceClaim, which pods may share, or a ResourceClaimTemplate, which makes one for each pod.

    With both, the claim is the one that was made from the template.
    """

    claim: str = ""
    template: str = ""


@dataclass(frozen=True, slots=True)
class PodShape:
    """It is hashable, so that equal pods share one shape and are judged once."""

    requests: tuple[tuple[str, int], ...] = ()  # as kube-scheduler counts them, sorted by name
    node_selector: tuple[tuple[str, str], ...] = ()  # sorted by key
    node_affinity: tuple[Selector, ...] | None = None  # required terms, of which one must hold
    tolerations: tuple[TolerationInfo, ...] = ()
    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()  # sorted by key
    node_name: str = ""
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    volumes: tuple[str, ...] = ()  # names of PersistentVolumeClaims
    claims: tuple[ClaimRef, ...] = ()
    unmodeled: tuple[str, ...] = ()  # hard constraints that none of the above expresses, in plain words

    @property
    def depends_on_other_pods(self) -> bool:
        """Whether it has constraints on other pods."""
        return bool(self.affinity or self.anti_affinity or self.spread)

    @property
    def is_self_contained(self) -> bool:
        """Whether it has no constraint on other pods, no volume and no claim, any of which can span nodes."""
        return not (self.depends_on_other_pods or self.claims or self.volumes)

    def label_keys(self) -> set[str]:
        """Returns the keys of the pod labels that this pod's constraints look at."""
        selectors = [term.selector for term in self.affinity + self.anti_affinity]
        selectors += [spread.selector for spread in self.spread]
        return {requirement.key for selector in selectors for requirement in selector or ()}

    def requiring(self, requirement: Requirement) -> "PodShape":
        """Returns the shape with one more condition on its node."""
        terms = ((),) if self.node_affinity is None else self.node_affinity
        return replace(self, node_affinity=tuple((*term, requirement) for term in terms))

    def with_only_labels(self, keys: Container[str]) -> "PodShape":
        """Returns the shape with only these labels, so that pods which differ by, say, an index are equal."""
        labels = tuple(label for label in self.labels if label[0] in keys)
        return self if len(labels) == len(self.labels) else replace(self, labels=labels)
