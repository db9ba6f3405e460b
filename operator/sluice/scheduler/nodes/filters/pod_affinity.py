"""Pod affinity, anti-affinity and topology spread, as kube-scheduler judges them."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.node import selected
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.pod_shape import PodShape, PodTerm, Spread
from sluice.scheduler.selectors import Labels, Selector, selects, untolerated


class Matcher(NamedTuple):
    """A term's choice of pods, with its namespace selector resolved."""

    selector: Selector | None
    namespaces: frozenset[str] | None  # None is all

    @staticmethod
    def of(model: NodeCache, term: PodTerm) -> "Matcher":
        if term.namespace_selector is None:
            return Matcher(term.selector, frozenset(term.namespaces))
        if not term.namespace_selector:
            return Matcher(term.selector, None)
        chosen = [
            name for name, labels in model.namespaces.items() if selects(term.namespace_selector, labels)
        ]
        return Matcher(term.selector, frozenset((*term.namespaces, *chosen)))

    def matches(self, shape: PodShape) -> bool:
        if self.selector is None or (self.namespaces is not None and shape.namespace not in self.namespaces):
            return False
        return selects(self.selector, _as_mapping(shape.labels))


@lru_cache(maxsize=4096)
def _as_mapping(labels: tuple[tuple[str, str], ...]) -> Labels:
    return dict(labels)


def matching(model: NodeCache, matchers: tuple[Matcher, ...], *, terminating: bool) -> Mapping[str, int]:
    """By node, how many occupants match all of these."""
    verdicts: dict[int, bool] = {}  # by the identity of a shape, which replicas share

    def count(state: NodeInfo) -> int:
        total = 0
        for occupant in state.occupants.values():
            verdict = verdicts.get(id(occupant.shape))
            if verdict is None:
                verdict = verdicts[id(occupant.shape)] = all(m.matches(occupant.shape) for m in matchers)
            total += verdict and (terminating or not occupant.terminating)
        return total

    return model.table(("matching", matchers, terminating), count)


def _repelling(state: NodeInfo) -> frozenset[PodTerm]:
    return frozenset(term for other in state.occupants.values() for term in other.shape.anti_affinity)


def resident_terms(model: NodeCache) -> Mapping[str, frozenset[PodTerm]]:
    """By node, the anti-affinity terms of its occupants."""
    return model.table("repelling", _repelling)


def resident_label_keys(model: NodeCache) -> set[str]:
    """The pod labels that occupants' anti-affinity looks at."""
    return {key for term in _distinct_terms(model) for key in term.label_keys()}


def repelling_terms(model: NodeCache, shapes: Collection[PodShape]) -> list[PodTerm]:
    """The anti-affinity terms of occupants that match any of these pods."""
    return [term for term in _distinct_terms(model) if any(map(Matcher.of(model, term).matches, shapes))]


def _distinct_terms(model: NodeCache) -> set[PodTerm]:
    return {term for on_node in set(resident_terms(model).values()) for term in on_node}


def spread_matcher(shape: PodShape, spread: Spread) -> Matcher:
    # kube-scheduler counts no pod for an empty selector.
    return Matcher(spread.selector or None, frozenset((shape.namespace,)))


class Skew:
    """The pods that one spread constraint counts in each eligible domain."""

    def __init__(self, model: NodeCache, shape: PodShape, spread: Spread) -> None:
        self.spread = spread
        matcher = spread_matcher(shape, spread)
        self.own = int(matcher.matches(shape))
        self.counts: Counter[str] = Counter()
        pods = matching(model, (matcher,), terminating=False)
        for node, domain in self._eligible(model, shape).items():
            self.counts[domain[0]] += pods.get(node, 0)
        self._domains_with = Counter(self.counts.values())

    def _eligible(self, model: NodeCache, shape: PodShape) -> Mapping[str, tuple[str]]:
        key, keys = self.spread.topology_key, frozenset(spread.topology_key for spread in shape.spread)
        selection = (shape.node_selector, shape.node_affinity) if self.spread.honor_affinity else ((), None)
        tolerations = shape.tolerations if self.spread.honor_taints else None

        def domain(state: NodeInfo) -> tuple[str] | None:
            if not keys <= state.labels.keys() or not selected(*selection, state.labels):
                return None
            if tolerations is not None and state.node and untolerated(state.node.taints, tolerations):
                return None
            return (state.labels[key],)  # in a tuple, since an empty value is a domain too

        return model.table(("domains", key, keys, selection, tolerations), domain)

    @property
    def minimum(self) -> int:
        return min(self._domains_with, default=0) if len(self.counts) >= self.spread.min_domains else 0

    def count(self, labels: Labels) -> int:
        return self.counts[labels[self.spread.topology_key]]

    def allows(self, labels: Labels) -> bool:
        return self.count(labels) + self.own - self.minimum <= self.spread.max_skew

    def record(self, labels: Labels) -> None:
        if self.own:
            before = self.count(labels)
            self.counts[labels[self.spread.topology_key]] += 1
            self._domains_with[before + 1] += 1
            self._domains_with[before] -= 1
            if not self._domains_with[before]:
                del self._domains_with[before]


class PodAffinityFilter:
    """Where pods of one shape may go, kept true while they are placed one by one."""

    def __init__(self, model: NodeCache, shape: PodShape) -> None:
        self._repelled: dict[str, set[str]] = {}  # topology key -> domains
        self._repels_itself: list[str] = []
        for term in shape.anti_affinity:
            matcher = Matcher.of(model, term)
            for node in matching(model, (matcher,), terminating=True):
                self._repel(term.topology_key, model.state(node).labels)
            if matcher.matches(shape):
                self._repels_itself.append(term.topology_key)
        self._add_residents_terms(model, shape)

        self.attracted: dict[str, set[str]] = {term.topology_key: set() for term in shape.affinity}
        matchers = tuple(Matcher.of(model, term) for term in shape.affinity)
        for node in matching(model, matchers, terminating=True) if matchers else ():
            self._attract(model.state(node).labels)
        # Pods that match their own terms could never start, unless the first may go anywhere.
        self.leads = bool(matchers) and not any(self.attracted.values())
        self.leads = self.leads and all(matcher.matches(shape) for matcher in matchers)
        self._first = self.leads

        self.skews = [Skew(model, shape, spread) for spread in shape.spread]
        self.rules_out_nodes = bool(self._repelled or self.attracted or self.skews or self._repels_itself)

    def _add_residents_terms(self, model: NodeCache, shape: PodShape) -> None:
        keys: dict[frozenset[PodTerm], list[str]] = {}
        for node, terms in resident_terms(model).items():
            if terms not in keys:
                keys[terms] = [term.topology_key for term in terms if Matcher.of(model, term).matches(shape)]
            for key in keys[terms]:
                self._repel(key, model.state(node).labels)

    def _repel(self, key: str, labels: Labels) -> None:
        if key in labels:
            self._repelled.setdefault(key, set()).add(labels[key])

    def _attract(self, labels: Labels) -> None:
        for key, domains in self.attracted.items():
            if key in labels:
                domains.add(labels[key])

    def obstacle(self, labels: Labels) -> str | None:
        """What keeps the pod off this node, and will however many more of its kind are placed."""
        for key, domains in self._repelled.items():
            if labels.get(key) in domains:
                return "pod anti-affinity"
        for key, domains in self.attracted.items():
            if key not in labels or not (self._first or labels[key] in domains):
                return "pod affinity"
        for skew in self.skews:
            if skew.spread.topology_key not in labels:
                return f"lacking the label {skew.spread.topology_key}"
        return None

    def alone_on(self, labels: Labels) -> bool:
        return any(key in labels for key in self._repels_itself)

    def balanced(self, labels: Labels) -> bool:
        """Whether topology spread allows the next pod here. Placing others may change that."""
        return all(skew.allows(labels) for skew in self.skews)

    def record(self, labels: Labels) -> None:
        for key in self._repels_itself:
            self._repel(key, labels)
        if self._first:
            self._attract(labels)
            self._first = False
        for skew in self.skews:
            skew.record(labels)
