"""Pod affinity, anti-affinity and topology spread, as kube-scheduler judges them.

A domain is the set of nodes that share one value of a topology key. The filter first collects the domains that
existing pods forbid or require, and the pods that each spread constraint counts, as kube-scheduler's PreFilter
does. It then updates those for each pod that is placed, since the pods of a gang constrain each other too.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import selects_node
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.pod_shape import PodShape, PodTerm, Spread
from sluice.scheduler.selectors import Labels, Selector, selects, untolerated

_labels_as_dict: Callable[[tuple[tuple[str, str], ...]], Labels] = lru_cache(maxsize=4096)(dict)


class PodMatcher(NamedTuple):
    """The pods that a term selects, with its namespace selector resolved."""

    selector: Selector | None  # None matches no pod
    namespaces: frozenset[str] | None  # None matches every namespace

    @staticmethod
    def of(cache: NodeCache, term: PodTerm) -> "PodMatcher":
        if (selector := term.namespace_selector) is None:
            return PodMatcher(term.selector, frozenset(term.namespaces))
        if not selector:
            return PodMatcher(term.selector, None)
        selected = [name for name, labels in cache.namespaces.items() if selects(selector, labels)]
        return PodMatcher(term.selector, frozenset((*term.namespaces, *selected)))

    def matches(self, shape: PodShape) -> bool:
        if self.selector is None or (self.namespaces is not None and shape.namespace not in self.namespaces):
            return False
        return selects(self.selector, _labels_as_dict(shape.labels))


def count_matching_pods(
    cache: NodeCache, matchers: tuple[PodMatcher, ...], *, terminating: bool
) -> Mapping[str, int]:
    """Returns how many pods on each node match all the matchers, with or without terminating pods."""
    verdicts: dict[int, bool] = {}  # by the identity of a shape, which replicas share

    def count(info: NodeInfo) -> int:
        total = 0
        for pod in info.pods.values():
            if (verdict := verdicts.get(id(pod.shape))) is None:
                verdict = verdicts[id(pod.shape)] = all(m.matches(pod.shape) for m in matchers)
            total += verdict and (terminating or not pod.terminating)
        return total

    return cache.map_nodes(("matching", matchers, terminating), count)


def existing_anti_affinity(cache: NodeCache) -> Mapping[str, frozenset[PodTerm]]:
    """Returns the anti-affinity terms of the pods on each node."""
    return cache.map_nodes(
        "anti-affinity", lambda info: frozenset(t for p in info.pods.values() for t in p.shape.anti_affinity)
    )


def anti_affinity_label_keys(cache: NodeCache) -> set[str]:
    """Returns the pod labels that the anti-affinity of existing pods looks at."""
    return {key for term in _distinct_terms(cache) for key in term.label_keys()}


def anti_affinity_against(cache: NodeCache, shapes: Collection[PodShape]) -> list[PodTerm]:
    """Returns the anti-affinity terms of existing pods that match any of these shapes."""
    return [term for term in _distinct_terms(cache) if any(map(PodMatcher.of(cache, term).matches, shapes))]


def _distinct_terms(cache: NodeCache) -> set[PodTerm]:
    return {term for on_node in set(existing_anti_affinity(cache).values()) for term in on_node}


def spread_matcher(shape: PodShape, spread: Spread) -> PodMatcher:
    # kube-scheduler counts no pod for an empty selector.
    return PodMatcher(spread.selector or None, frozenset((shape.namespace,)))


class SpreadCounts:
    """The pods that one topology spread constraint counts in each eligible domain."""

    def __init__(self, cache: NodeCache, shape: PodShape, spread: Spread) -> None:
        self.spread = spread
        matcher = spread_matcher(shape, spread)
        self._self_match = int(matcher.matches(shape))
        self._counts: Counter[str] = Counter()
        pods = count_matching_pods(cache, (matcher,), terminating=False)
        for node, (domain,) in self._eligible_domains(cache, shape).items():
            self._counts[domain] += pods.get(node, 0)
        self._domains_by_count = Counter(self._counts.values())  # keeps `minimum` cheap

    def _eligible_domains(self, cache: NodeCache, shape: PodShape) -> Mapping[str, tuple[str]]:
        key, keys = self.spread.topology_key, frozenset(spread.topology_key for spread in shape.spread)
        selection = (shape.node_selector, shape.node_affinity) if self.spread.honor_affinity else ((), None)
        tolerations = shape.tolerations if self.spread.honor_taints else None

        def domain(info: NodeInfo) -> tuple[str] | None:
            if not keys <= info.labels.keys() or not selects_node(*selection, info.labels):
                return None
            if tolerations is not None and info.node and untolerated(info.node.taints, tolerations):
                return None
            return (info.labels[key],)  # in a tuple, since an empty value is a domain too

        return cache.map_nodes(("domains", key, keys, selection, tolerations), domain)

    @property
    def minimum(self) -> int:
        return min(self._domains_by_count, default=0) if len(self._counts) >= self.spread.min_domains else 0

    def count(self, labels: Labels) -> int:
        return self._counts[labels[self.spread.topology_key]]

    def allows(self, labels: Labels) -> bool:
        return self.count(labels) + self._self_match - self.minimum <= self.spread.max_skew

    def add_pod(self, labels: Labels) -> None:
        if self._self_match:
            before = self.count(labels)
            self._counts[labels[self.spread.topology_key]] += 1
            self._domains_by_count[before + 1] += 1
            self._domains_by_count[before] -= 1
            if not self._domains_by_count[before]:
                del self._domains_by_count[before]


class PodAffinityFilter:
    """Says where the next pod of one shape may go. Each method takes the labels of a node."""

    def __init__(self, cache: NodeCache, shape: PodShape) -> None:
        self._forbidden: dict[str, set[str]] = {}  # domains by topology key
        self._self_anti_affinity_keys: list[str] = []
        for term in shape.anti_affinity:
            matcher = PodMatcher.of(cache, term)
            for node in count_matching_pods(cache, (matcher,), terminating=True):
                self._forbid(term.topology_key, cache.node_info(node).labels)
            if matcher.matches(shape):
                self._self_anti_affinity_keys.append(term.topology_key)
        self._add_existing_anti_affinity(cache, shape)

        self.affinity_domains: dict[str, set[str]] = {term.topology_key: set() for term in shape.affinity}
        matchers = tuple(PodMatcher.of(cache, term) for term in shape.affinity)
        for node in count_matching_pods(cache, matchers, terminating=True) if matchers else ():
            self._add_affinity_domains(cache.node_info(node).labels)
        # Pods with affinity only to each other could never start, so the first of them may go anywhere.
        unmet = bool(matchers) and not any(self.affinity_domains.values())
        self.first_pod_chooses_domain = unmet and all(matcher.matches(shape) for matcher in matchers)
        self._any_domain = self.first_pod_chooses_domain

        self._spreads = [SpreadCounts(cache, shape, spread) for spread in shape.spread]
        self.rules_out_nodes = any(
            (self._forbidden, self.affinity_domains, self._spreads, self._self_anti_affinity_keys)
        )

    def _add_existing_anti_affinity(self, cache: NodeCache, shape: PodShape) -> None:
        keys: dict[frozenset[PodTerm], list[str]] = {}
        for node, terms in existing_anti_affinity(cache).items():
            if terms not in keys:
                keys[terms] = [t.topology_key for t in terms if PodMatcher.of(cache, t).matches(shape)]
            for key in keys[terms]:
                self._forbid(key, cache.node_info(node).labels)

    def _forbid(self, key: str, labels: Labels) -> None:
        if key in labels:
            self._forbidden.setdefault(key, set()).add(labels[key])

    def _add_affinity_domains(self, labels: Labels) -> None:
        for key, domains in self.affinity_domains.items():
            if key in labels:
                domains.add(labels[key])

    def rejection(self, labels: Labels) -> str | None:
        """Returns what keeps the pod off this node. Placing more pods of its shape never lifts that."""
        for key, domains in self._forbidden.items():
            if labels.get(key) in domains:
                return "pod anti-affinity"
        for key, domains in self.affinity_domains.items():
            if key not in labels or not (self._any_domain or labels[key] in domains):
                return "pod affinity"
        for counts in self._spreads:
            if counts.spread.topology_key not in labels:
                return f"lacking the label {counts.spread.topology_key}"
        return None

    def allows_only_one(self, labels: Labels) -> bool:
        return any(key in labels for key in self._self_anti_affinity_keys)

    def spread_allows(self, labels: Labels) -> bool:
        """Returns whether maxSkew allows the next pod here. Placing pods elsewhere may change that."""
        return all(counts.allows(labels) for counts in self._spreads)

    def add_pod(self, labels: Labels) -> None:
        for key in self._self_anti_affinity_keys:
            self._forbid(key, labels)
        if self._any_domain:
            self._add_affinity_domains(labels)
            self._any_domain = False
        for counts in self._spreads:
            counts.add_pod(labels)
