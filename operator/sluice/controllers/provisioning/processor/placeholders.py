"""Placeholder pods: they need what a request's pods need of a node, and can do nothing there.

Each is built from an allow-list, so nothing of the user's reaches it by oversight. It has none of the user's
labels, since Services and disruption budgets would select it; constraints among a request's own pods are
restated in its own labels.

Karpenter adds no node for a pod whose node affinity names nodes, even only to exclude them. It does follow pod
anti-affinity. So a node that placeholders must keep off gets a marker, which is a placeholder of no size, and
the others have an anti-affinity to that. Node affinity remains for the nodes that have no marker.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import product

from sluice.api.base import Obj
from sluice.api.keys import HOSTNAME
from sluice.api.provisioning import (
    PLACEHOLDER_AVOIDS,
    PLACEHOLDER_CLASS,
    PLACEHOLDER_FOR,
    PLACEHOLDER_MARKS,
    PLACEHOLDER_REQUEST,
    PLACEHOLDER_SET,
)
from sluice.api.resources import PODS, PROVISIONING_REQUESTS
from sluice.controllers.provisioning.check.request_builder import controlled_by
from sluice.controllers.provisioning.processor.request_info import RequestedPods, RequestInfo
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.pod_affinity import Matcher, matching
from sluice.scheduler.nodes.node_info import NodeInfo
from sluice.scheduler.pod_shape import NODE_NAME, PodShape, PodTerm
from sluice.scheduler.selectors import Requirement, Selector, selects
from sluice.scheduler.types import Key

_COPIED = ("nodeSelector", "tolerations", "runtimeClassName", "resourceClaims", "resources")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOBODY = 65535  # the pause image's own user
# Without these, an autoscaler would remove the new nodes as idle.
_NO_SCALE_DOWN = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def name_of(request: RequestInfo, pod_set: int, number: int) -> str:
    """Always the same, so a creation whose reply was lost is not made twice."""
    return f"{request.key.name[:200].rstrip('.')}-{request.uid[:5]}-placeholder-{pod_set}-{number}"


def hostname(model: NodeCache, node: str) -> str:
    return model.state(node).labels.get(HOSTNAME, "")


def nodes_to_avoid(
    request: RequestInfo, requested: RequestedPods, pod_set: int, model: NodeCache, booked: Set[str]
) -> set[str]:
    """The booked nodes, and those of pods that repel the real pod. Nodes that could never hold it are left out."""
    shape = requested.demands[pod_set].shape
    nodes = booked | _OwnPods(request, requested).repelled_nodes(shape, model)
    return {node for node in nodes if _could_hold(model.state(node), shape)}


def _could_hold(state: NodeInfo, shape: PodShape) -> bool:
    selected = all(state.labels.get(key) == value for key, value in shape.node_selector)
    return selected and all(amount <= state.allocatable.get(name, amount) for name, amount in shape.requests)


def placeholder(
    request: RequestInfo,
    requested: RequestedPods,
    pod_set: int,
    name: str,
    *,
    model: NodeCache,
    image: str,
    booked: Set[str],
    marked: Set[str],
) -> Obj:
    """`booked` are the booked nodes that it may not use, and `marked` the hostnames that have a marker."""
    shape, own_pods = requested.demands[pod_set].shape, _OwnPods(request, requested)
    avoided = nodes_to_avoid(request, requested, pod_set, model, booked)
    by_marker = marked & {hostname(model, node) for node in avoided}
    by_name = sorted(node for node in avoided if hostname(model, node) not in by_marker)
    excluded = (*own_pods.repelled_domains(shape, model), *_avoiding(by_name, model))
    apart = [*own_pods.anti_affinity(shape), *own_pods.avoiding_markers(by_marker)]
    spec = _spec(
        requested.specs[pod_set], shape, own_pods, _node_selector(shape, model, excluded), apart, image
    )
    pod = _pod(request, pod_set, name, spec)
    if booked & avoided:
        pod["metadata"]["annotations"][PLACEHOLDER_AVOIDS] = " ".join(sorted(booked & avoided))
    return pod


def marker(
    request: RequestInfo, requested: RequestedPods, name: str, *, node: str, model: NodeCache, image: str
) -> Obj:
    """It tolerates what the request's pods do, so a node that refuses it refuses their placeholders too.

    Its pod set is the one after the request's last.
    """
    # Stated, so that no LimitRange gives it a default, and a ResourceQuota finds the amounts that it demands.
    nothing = {"cpu": "0", "memory": "0"}
    tolerations = [toleration for spec in requested.specs for toleration in spec.get("tolerations") or ()]
    original = {
        "containers": [{"resources": {"requests": nothing, "limits": nothing}}],
        "tolerations": [each for index, each in enumerate(tolerations) if each not in tolerations[:index]],
    }
    shape = PodShape(namespace=request.key.namespace, node_name=node)
    spec = _spec(original, shape, _OwnPods(request, requested), _node_selector(shape, model, ()), (), image)
    pod = _pod(request, len(requested.specs), name, spec)
    pod["metadata"]["labels"][PLACEHOLDER_MARKS] = hostname(model, node)
    return pod


def _pod(request: RequestInfo, pod_set: int, name: str, spec: Obj) -> Obj:
    metadata = {
        "namespace": request.key.namespace,
        "name": name,
        "labels": {PLACEHOLDER_FOR: request.uid, PLACEHOLDER_SET: str(pod_set)},
        "annotations": {PLACEHOLDER_REQUEST: request.key.name, **_NO_SCALE_DOWN},
        "ownerReferences": [controlled_by(PROVISIONING_REQUESTS, request.key.name, request.uid)],
    }
    return {"apiVersion": PODS.api_version, "kind": PODS.kind, "metadata": metadata, "spec": spec}


def _avoiding(nodes: Sequence[str], model: NodeCache) -> Iterator[Requirement]:
    """By label where there is one, since a requirement on the name takes only one node."""
    hostnames = {node: hostname(model, node) for node in nodes}
    if labelled := tuple(filter(None, hostnames.values())):
        yield Requirement(HOSTNAME, "NotIn", labelled)
    yield from (Requirement(NODE_NAME, "NotIn", (node,)) for node in nodes if not hostnames[node])


def _spec(
    original: Obj,
    shape: PodShape,
    own_pods: "_OwnPods",
    node_selector: Obj | None,
    anti_affinity: Sequence[PodTerm],
    image: str,
) -> Obj:
    affinity = {
        "nodeAffinity": node_selector,
        "podAffinity": [
            _pod_term(own_pods.restated(term) or term, shape.namespace) for term in shape.affinity
        ],
        "podAntiAffinity": [_pod_term(term, shape.namespace) for term in anti_affinity],
    }
    spec = {name: original.get(name) for name in _COPIED} | {
        # One for each of the user's, so that LimitRanges and ResourceQuotas see the same pod.
        "initContainers": [
            _container(f"init-{index}", container, image) | _lifetime(container)
            for index, container in enumerate(original.get("initContainers") or ())
        ],
        "containers": [_container(f"pause-{i}", one, image) for i, one in enumerate(original["containers"])],
        "affinity": {kind: {_REQUIRED: terms} for kind, terms in affinity.items() if terms},
        "topologySpreadConstraints": list(own_pods.spread(shape)),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {name: value for name, value in spec.items() if value} | {
        "priorityClassName": PLACEHOLDER_CLASS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }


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
    return (
        {"restartPolicy": "Always"} if init_container.get("restartPolicy") == "Always" else {"args": ["-v"]}
    )


def _node_selector(shape: PodShape, model: NodeCache, excluded: Selector) -> Obj | None:
    """The pod's node affinity, narrowed to where its volumes are. The volumes themselves stay unattached."""
    clauses = [] if shape.node_affinity is None else [shape.node_affinity]
    if shape.node_name:
        clauses.append(((Requirement(NODE_NAME, "In", (shape.node_name,)),),))
    if excluded:
        clauses.append((excluded,))
    for name in shape.volumes:
        claim = model.volume_claims.get(Key(shape.namespace, name))
        if claim and (volume := model.volumes.get(claim.volume)):
            clauses += volume.reach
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


def _hosts(term: PodTerm, model: NodeCache) -> Iterable[str]:
    return matching(model, (Matcher.of(model, term),), terminating=False)


class _OwnPods:
    """The pod sets of one request, as a placeholder's constraints must name them."""

    def __init__(self, request: RequestInfo, requested: RequestedPods) -> None:
        self._uid, self._namespace = request.uid, request.key.namespace
        self._shapes = [demand.shape for demand in requested.demands]

    def _of_sets(self, indexes: Sequence[int]) -> Selector | None:
        sets = Requirement(PLACEHOLDER_SET, "In", tuple(map(str, indexes)))
        return (Requirement(PLACEHOLDER_FOR, "In", (self._uid,)), sets) if indexes else None

    def _matching(self, selector: Selector | None) -> Selector | None:
        shapes = enumerate(self._shapes if selector is not None else ())
        return self._of_sets(
            [index for index, shape in shapes if selects(selector or (), dict(shape.labels))]
        )

    def restated(self, term: PodTerm) -> PodTerm | None:
        """None if it is not about the request's own pods."""
        local = self._namespace in term.namespaces or term.namespace_selector is not None
        selector = self._matching(term.selector) if local else None
        return PodTerm(term.topology_key, selector, ()) if selector else None

    def repelled_domains(self, shape: PodShape, model: NodeCache) -> Iterator[Requirement]:
        """The domains of other pods that a restated term would have kept it from, but for single nodes.

        The term itself would repel the consumers too, and kube-scheduler does not try those again when a
        placeholder goes.
        """
        for term in filter(self.restated, shape.anti_affinity):
            domains = {model.state(node).labels.get(term.topology_key) for node in _hosts(term, model)}
            if term.topology_key != HOSTNAME and (values := tuple(sorted(filter(None, domains)))):
                yield Requirement(term.topology_key, "NotIn", values)

    def repelled_nodes(self, shape: PodShape, model: NodeCache) -> set[str]:
        """Those single nodes."""
        terms = (term for term in filter(self.restated, shape.anti_affinity) if term.topology_key == HOSTNAME)
        return {node for term in terms for node in _hosts(term, model) if hostname(model, node)}

    def anti_affinity(self, shape: PodShape) -> Iterator[PodTerm]:
        for term in shape.anti_affinity:
            yield self.restated(term) or term
        # The restricted Pod Security level forbids host ports, whose effect is one such pod on a node.
        clashing = [
            index
            for index, other in enumerate(self._shapes)
            if any(mine.conflicts(theirs) for mine in shape.host_ports for theirs in other.host_ports)
        ]
        if selector := self._of_sets(clashing):
            yield PodTerm(HOSTNAME, selector, ())

    def avoiding_markers(self, hostnames: Set[str]) -> Iterator[PodTerm]:
        if hostnames:
            markers = Requirement(PLACEHOLDER_MARKS, "In", tuple(sorted(hostnames)))
            yield PodTerm(HOSTNAME, (Requirement(PLACEHOLDER_FOR, "In", (self._uid,)), markers), ())

    def spread(self, shape: PodShape) -> Iterator[Obj]:
        for spread in shape.spread:
            yield {
                "topologyKey": spread.topology_key,
                "labelSelector": _selector(self._matching(spread.selector) or spread.selector),
                "whenUnsatisfiable": "DoNotSchedule",
                "maxSkew": spread.max_skew,
                "minDomains": spread.min_domains,
                "nodeAffinityPolicy": "Honor" if spread.honor_affinity else "Ignore",
                "nodeTaintsPolicy": "Honor" if spread.honor_taints else "Ignore",
            }
