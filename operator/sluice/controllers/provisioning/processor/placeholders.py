"""Builds placeholder pods, which need from a node what a request's pods need but run only `pause`.

A placeholder is built from an allow-list, so nothing of the user's reaches it by oversight. It has none of the
user's labels, since Services and disruption budgets would select it. Constraints among a request's own pods
are restated in the placeholders' labels.

Karpenter adds no node for a pod whose node affinity names nodes, even only to exclude them, but it follows pod
anti-affinity. So a node that placeholders must avoid gets a marker, which is a placeholder of no size, and the
others have an anti-affinity to that. Node affinity is used only for nodes that have no marker.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import product

from sluice.api import provisioning
from sluice.api.base import Obj
from sluice.api.keys import HOSTNAME
from sluice.api.provisioning import PLACEHOLDER_FOR, PLACEHOLDER_MARKS, PLACEHOLDER_SET
from sluice.api.resources import PODS, PROVISIONING_REQUESTS
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.pod_affinity import PodMatcher, count_matching_pods
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.pod_shape import NODE_NAME, PodShape, PodTerm
from sluice.scheduler.selectors import Requirement, Selector, selects
from sluice.scheduler.types import Key
from sluice.state.request_info import RequestedPods, RequestInfo

_COPIED = ("nodeSelector", "tolerations", "runtimeClassName", "resourceClaims", "resources")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOBODY = 65535  # the pause image's own user
# Without these, an autoscaler would remove the new nodes as idle.
_NO_SCALE_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


class PlaceholderBuilder:
    def __init__(
        self, request: RequestInfo, requested: RequestedPods, node_cache: NodeCache, image: str
    ) -> None:
        self._request, self._specs, self._image = request, requested.specs, image
        self._node_cache, self._shapes = node_cache, [demand.shape for demand in requested.demands]
        self._of_request = Requirement(PLACEHOLDER_FOR, "In", (request.uid,))

    def name(self, pod_set: int, number: int) -> str:
        """Names are deterministic, so a pod is not created twice if the reply to its creation is lost."""
        return f"{self._request.key.name[:200].rstrip('.')}-{self._request.uid[:5]}-placeholder-{pod_set}-{number}"

    def hostname(self, node: str) -> str:
        return self._node_cache.node_info(node).labels.get(HOSTNAME, "")

    def nodes_to_avoid(self, pod_set: int, booked: Set[str]) -> set[str]:
        """Returns the nodes that could hold the real pod, but are booked or run a pod that repels it."""
        shape = self._shapes[pod_set]
        terms = [t for t in shape.anti_affinity if t.topology_key == HOSTNAME and self._restated(t)]
        repelling = {node for term in terms for node in self._nodes_matching(term) if self.hostname(node)}
        return {node for node in booked | repelling if _could_hold(self._node_cache.node_info(node), shape)}

    def placeholder(self, pod_set: int, name: str, booked: Set[str], marked: Set[str]) -> Obj:
        """`booked` are the booked nodes that it may not use, and `marked` the hostnames that have a marker."""
        shape, avoided = self._shapes[pod_set], self.nodes_to_avoid(pod_set, booked)
        by_marker = marked & set(map(self.hostname, avoided))
        by_name = sorted(node for node in avoided if self.hostname(node) not in by_marker)
        excluded = (*self._excluding_domains(shape), *self._excluding_nodes(by_name))
        spec = self._spec(self._specs[pod_set], shape, excluded, self._anti_affinity(shape, by_marker))
        pod = self._pod(pod_set, name, spec)
        if kept_off := booked & avoided:
            pod["metadata"]["annotations"][provisioning.PLACEHOLDER_AVOIDS] = " ".join(sorted(kept_off))
        return pod

    def marker(self, name: str, node: str) -> Obj:
        """A marker tolerates what the request's pods do, so a node that refuses it refuses placeholders too."""
        # Explicit zeros keep LimitRanges from adding defaults, and satisfy quotas that require these amounts.
        zero = {"cpu": "0", "memory": "0"}
        tolerations = [toleration for spec in self._specs for toleration in spec.get("tolerations") or ()]
        original = {
            "containers": [{"resources": {"requests": zero, "limits": zero}}],
            "tolerations": [
                each for index, each in enumerate(tolerations) if each not in tolerations[:index]
            ],
        }
        spec = self._spec(original, PodShape(namespace=self._request.key.namespace, node_name=node), (), ())
        pod = self._pod(len(self._specs), name, spec)  # Markers count as the pod set after the last.
        pod["metadata"]["labels"][PLACEHOLDER_MARKS] = self.hostname(node)
        return pod

    def _pod(self, pod_set: int, name: str, spec: Obj) -> Obj:
        request = self._request
        owner = PROVISIONING_REQUESTS.owner_reference(request.key.name, request.uid, controller=True)
        metadata = {
            "namespace": request.key.namespace,
            "name": name,
            "labels": {PLACEHOLDER_FOR: request.uid, PLACEHOLDER_SET: str(pod_set)},
            "annotations": {provisioning.PLACEHOLDER_REQUEST: request.key.name, **_NO_SCALE_DOWN},
            "ownerReferences": [owner],
        }
        return {**PODS.type_meta, "metadata": metadata, "spec": spec}

    def _spec(self, original: Obj, shape: PodShape, excluded: Selector, apart: Iterable[PodTerm]) -> Obj:
        image = self._image
        affinity = {
            "nodeAffinity": _node_selector(shape, self._node_cache, excluded),
            "podAffinity": [_pod_term(self._restated(t) or t, shape.namespace) for t in shape.affinity],
            "podAntiAffinity": [_pod_term(term, shape.namespace) for term in apart],
        }
        spec = {name: original.get(name) for name in _COPIED} | {
            # Each of the user's containers gets one, so that LimitRanges and ResourceQuotas see the same pod.
            "initContainers": [
                _container(f"init-{index}", container, image) | _lifetime(container)
                for index, container in enumerate(original.get("initContainers") or ())
            ],
            "containers": [_container(f"pause-{i}", c, image) for i, c in enumerate(original["containers"])],
            "affinity": {kind: {_REQUIRED: terms} for kind, terms in affinity.items() if terms},
            "topologySpreadConstraints": list(self._spread(shape)),
        }
        return {name: value for name, value in spec.items() if value} | {
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "priorityClassName": provisioning.PLACEHOLDER_CLASS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        }

    def _placeholders_of(self, pod_sets: Sequence[int]) -> Selector | None:
        of_sets = Requirement(PLACEHOLDER_SET, "In", tuple(map(str, pod_sets)))
        return (self._of_request, of_sets) if pod_sets else None

    def _placeholders_matching(self, selector: Selector | None) -> Selector | None:
        """Returns a selector for the placeholders of those pod sets whose real pods `selector` selects."""
        shapes = enumerate(self._shapes if selector is not None else ())
        return self._placeholders_of(
            [i for i, shape in shapes if selects(selector or (), dict(shape.labels))]
        )

    def _restated(self, term: PodTerm) -> PodTerm | None:
        """Returns the term in the placeholders' labels, or None if it selects none of the request's own pods."""
        local = self._request.key.namespace in term.namespaces or term.namespace_selector is not None
        selector = self._placeholders_matching(term.selector) if local else None
        return PodTerm(term.topology_key, selector, ()) if selector else None

    def _nodes_matching(self, term: PodTerm) -> Iterable[str]:
        return count_matching_pods(
            self._node_cache, (PodMatcher.of(self._node_cache, term),), terminating=False
        )

    def _excluding_domains(self, shape: PodShape) -> Iterator[Requirement]:
        """Excludes the domains, other than single nodes, of the other pods that a restated term selected.

        Keeping the original term would repel the consumers too, and kube-scheduler does not retry those when a
        placeholder is deleted.
        """
        for term in filter(self._restated, shape.anti_affinity):
            domains = {
                self._node_cache.node_info(n).labels.get(term.topology_key)
                for n in self._nodes_matching(term)
            }
            if term.topology_key != HOSTNAME and (values := tuple(sorted(filter(None, domains)))):
                yield Requirement(term.topology_key, "NotIn", values)

    def _excluding_nodes(self, nodes: Sequence[str]) -> Iterator[Requirement]:
        """Uses the hostname label where there is one, since a requirement on the name takes only one node."""
        if hostnames := tuple(filter(None, map(self.hostname, nodes))):
            yield Requirement(HOSTNAME, "NotIn", hostnames)
        yield from (Requirement(NODE_NAME, "NotIn", (node,)) for node in nodes if not self.hostname(node))

    def _anti_affinity(self, shape: PodShape, marked: Set[str]) -> Iterator[PodTerm]:
        for term in shape.anti_affinity:
            yield self._restated(term) or term
        # The restricted Pod Security level forbids host ports. Their effect is at most one such pod on a node.
        clashing = [
            index
            for index, other in enumerate(self._shapes)
            if any(mine.conflicts(theirs) for mine in shape.host_ports for theirs in other.host_ports)
        ]
        if selector := self._placeholders_of(clashing):
            yield PodTerm(HOSTNAME, selector, ())
        if marked:
            markers = Requirement(PLACEHOLDER_MARKS, "In", tuple(sorted(marked)))
            yield PodTerm(HOSTNAME, (self._of_request, markers), ())

    def _spread(self, shape: PodShape) -> Iterator[Obj]:
        for spread in shape.spread:
            yield {
                "topologyKey": spread.topology_key,
                "labelSelector": _selector(self._placeholders_matching(spread.selector) or spread.selector),
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": spread.max_skew,
                "minDomains": spread.min_domains,
                "nodeAffinityPolicy": "Honor" if spread.honor_affinity else "Ignore",
                "nodeTaintsPolicy": "Honor" if spread.honor_taints else "Ignore",
            }


def _could_hold(node: NodeInfo, shape: PodShape) -> bool:
    selected = all(node.labels.get(key) == value for key, value in shape.node_selector)
    return selected and all(amount <= node.allocatable.get(name, amount) for name, amount in shape.requests)


def _container(name: str, original: Obj, image: str) -> Obj:
    security = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    return {
        "name": name,
        "image": image,
        "resources": original.get("resources") or {},
        "securityContext": security,
    }


def _lifetime(init_container: Obj) -> Obj:
    """`pause -v` prints its version and ends, as an init container must."""
    sidecar = init_container.get("restartPolicy") == "Always"
    return {"restartPolicy": "Always"} if sidecar else {"args": ["-v"]}


def _node_selector(shape: PodShape, node_cache: NodeCache, excluded: Selector) -> Obj | None:
    """Returns the pod's node affinity, narrowed to where its volumes are. The volumes are not attached."""
    clauses = [] if shape.node_affinity is None else [shape.node_affinity]
    if shape.node_name:
        clauses.append(((Requirement(NODE_NAME, "In", (shape.node_name,)),),))
    if excluded:
        clauses.append((excluded,))
    for name in shape.volumes:
        claim = node_cache.volume_claims.get(Key(shape.namespace, name))
        if claim and (volume := node_cache.volumes.get(claim.volume)):
            clauses += volume.node_affinity
    if not clauses:
        return None
    terms = [sum(choice, ()) for choice in product(*dict.fromkeys(clauses))]
    return {"nodeSelectorTerms": list(map(_node_term, terms)) or [{}]}


def _node_term(term: Selector) -> Obj:
    names = [_expression(r) | {"key": "metadata.name"} for r in term if r.key == NODE_NAME]
    return {"matchExpressions": [_expression(r) for r in term if r.key != NODE_NAME], "matchFields": names}


def _expression(requirement: Requirement) -> Obj:
    return {"key": requirement.key, "operator": requirement.operator, "values": list(requirement.values)}


def _selector(selector: Selector | None) -> Obj | None:
    return None if selector is None else {"matchExpressions": list(map(_expression, selector))}


def _pod_term(term: PodTerm, namespace: str) -> Obj:
    # Naming even its own namespace would put the pod in the quota scope CrossNamespacePodAffinity.
    implied = term.namespaces == (namespace,) and term.namespace_selector is None
    return {
        "topologyKey": term.topology_key,
        "labelSelector": _selector(term.selector),
        "namespaces": [] if implied else list(term.namespaces),
        "namespaceSelector": _selector(term.namespace_selector),
    }
