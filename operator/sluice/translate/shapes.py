"""Converts a pod or a pod template to a PodShape: all that decides which nodes it fits on."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar, cast

from sluice.api.base import Obj
from sluice.scheduler.pod_shape import ClaimRef, HostPort, PodShape, PodTerm, Spread
from sluice.scheduler.selectors import Labels, Requirement, Selector
from sluice.translate.fields import entries, integer, pairs, section, text, texts
from sluice.translate.requests import containers, pod_requests
from sluice.translate.selectors import label_selector, node_terms, tolerations

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# kube-scheduler keeps pods that mount one of these disks apart, and counts them against attach limits.
_INLINE_DISKS = (
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
)

T = TypeVar("T", bound=Hashable)
# The labels that a controller adds to its pods. None is a value that differs by pod, or is not known in advance.
AddedLabels = Mapping[str, str | None]


_first_seen = lru_cache(maxsize=16384)(lambda value: value)


def _intern(value: T) -> T:
    """Returns one object for equal values, so that a large cluster's pods take little memory."""
    return cast(T, _first_seen(value))


def pod_shape(namespace: str, template: Obj) -> PodShape:
    """Raises ValueError, naming the field, if the template is malformed.

    Every label is kept, since any pod's constraint may come to look at it. Placement ignores those that
    none does; `PodShape.with_only_labels` does the same for other callers.
    """
    spec = section(template, "spec", "")
    labels = pairs(section(template, "metadata", ""), "labels", "metadata")
    affinity = section(spec, "affinity", "spec")
    requests = pod_requests(spec, section(template, "status", ""))
    volumes, unmodeled = _volumes(spec)
    shape = PodShape(
        requests=_intern(tuple(sorted(item for item in requests.items() if item[1]))),
        node_selector=_intern(pairs(spec, "nodeSelector", "spec")),
        node_affinity=_node_affinity(affinity),
        tolerations=_intern(tolerations(spec.get("tolerations"), "spec.tolerations")),
        namespace=_intern(namespace),
        labels=tuple(map(_intern, labels)),
        node_name=text(spec, "nodeName", "spec"),
        host_ports=tuple(_host_ports(spec)),
        affinity=_pod_terms(affinity, "podAffinity", namespace, dict(labels)),
        anti_affinity=_pod_terms(affinity, "podAntiAffinity", namespace, dict(labels)),
        spread=_intern(tuple(_spread(spec, dict(labels)))),
        volumes=volumes,
        claims=tuple(_claims(spec, {})),
        unmodeled=unmodeled,
    )
    return _intern(shape)


def expected_shape(namespace: str, template: Obj, added: AddedLabels, unmodeled: tuple[str, ...]) -> PodShape:
    """Returns the shape of the pods that a controller will make from this template. Raises ValueError.

    A rule that selects pods by a label whose value is unknown cannot be judged, and is left to kube-scheduler.
    """
    own = section(section(template, "metadata", ""), "labels", "metadata")
    labels = {key: value or "" for key, value in added.items()} | own
    shape = pod_shape(namespace, template | {"metadata": {"labels": labels}})
    unknown = {key for key in shape.label_keys() if key in added and added[key] is None and key not in own}

    def judged(rule: PodTerm | Spread) -> bool:
        return unknown.isdisjoint(requirement.key for requirement in rule.selector or ())

    return replace(
        shape,
        affinity=tuple(filter(judged, shape.affinity)),
        anti_affinity=tuple(filter(judged, shape.anti_affinity)),
        spread=tuple(filter(judged, shape.spread)),
        unmodeled=(
            *shape.unmodeled,
            *unmodeled,
            *(f"a rule on the pod label {key}" for key in sorted(unknown)),
        ),
    )


def bound_pod_shape(pod: Obj) -> PodShape:
    """Keeps only what affects other pods, so that replicas on different nodes share one shape."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    namespace, labels = metadata.get("namespace", ""), metadata.get("labels") or {}
    requests = pod_requests(spec, status)
    claims = list(_claims(spec, status))
    generated = [f"{metadata['name']}-{v['name']}" for v in spec.get("volumes") or () if v.get("ephemeral")]
    if dra_backed := status.get("extendedResourceClaimStatus"):
        # Devices met these requests, and the claim now stands for them.
        claims.append(ClaimRef(dra_backed["resourceClaimName"]))
        for mapping in dra_backed.get("requestMappings") or ():
            requests.pop(mapping["resourceName"], None)
    shape = PodShape(
        requests=_intern(tuple(sorted(item for item in requests.items() if item[1]))),
        namespace=_intern(namespace),
        labels=tuple(map(_intern, sorted(labels.items()))),
        host_ports=tuple(_host_ports(spec)),
        anti_affinity=_pod_terms(spec.get("affinity") or {}, "podAntiAffinity", namespace, labels),
        volumes=(*_volumes(spec)[0], *generated),
        claims=tuple(claims),
    )
    return _intern(shape)


def _node_affinity(affinity: Obj) -> tuple[Selector, ...] | None:
    path = "spec.affinity.nodeAffinity"
    node_affinity = section(affinity, "nodeAffinity", "spec.affinity")
    if node_affinity.get(_REQUIRED) is None:
        return None
    return _intern(node_terms(section(node_affinity, _REQUIRED, path), f"{path}.{_REQUIRED}"))


def _host_ports(spec: Obj) -> Iterator[HostPort]:
    for path, container, keeps_running in containers(spec):
        for port in entries(container, "ports", path) if keeps_running else ():
            at = f"{path}.ports"
            number = integer(port, "hostPort", at)
            if not number and spec.get("hostNetwork"):
                number = integer(port, "containerPort", at)
            if number > 0:
                yield HostPort(number, text(port, "protocol", at, "TCP"), text(port, "hostIP", at, "0.0.0.0"))


def _optional_selector(parent: Obj, key: str, path: str) -> Selector | None:
    return None if parent.get(key) is None else label_selector(section(parent, key, path), f"{path}.{key}")


def _pod_selector(term: Obj, path: str, labels: Labels) -> Selector | None:
    if (selector := _optional_selector(term, "labelSelector", path)) is None:
        return None
    # The API server has merged these into a pod's selector, but not into a template's.
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in texts(term, field, path):
            if key in labels and not any(r.key == key and r.operator == operator for r in selector):
                selector += (Requirement(key, operator, (labels[key],)),)
    return selector


def _pod_terms(affinity: Obj, kind: str, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    path, terms = f"spec.affinity.{kind}", []
    for index, term in enumerate(entries(section(affinity, kind, "spec.affinity"), _REQUIRED, path)):
        at = f"{path}.{_REQUIRED}[{index}]"
        namespaces = texts(term, "namespaces", at)
        namespace_selector = _optional_selector(term, "namespaceSelector", at)
        if not namespaces and namespace_selector is None:
            namespaces = (namespace,)
        key, selector = text(term, "topologyKey", at), _pod_selector(term, at, labels)
        terms.append(PodTerm(key, selector, namespaces, namespace_selector))
    return _intern(tuple(terms))


def _spread(spec: Obj, labels: Labels) -> Iterator[Spread]:
    for index, item in enumerate(entries(spec, "topologySpreadConstraints", "spec")):
        at = f"spec.topologySpreadConstraints[{index}]"
        if text(item, "whenUnsatisfiable", at) != "ScheduleAnyway":
            yield Spread(
                text(item, "topologyKey", at),
                _pod_selector(item, at, labels),
                integer(item, "maxSkew", at, 1),
                integer(item, "minDomains", at, 1),
                honor_affinity=text(item, "nodeAffinityPolicy", at, "Honor") == "Honor",
                honor_taints=text(item, "nodeTaintsPolicy", at, "Ignore") == "Honor",
            )


def _volumes(spec: Obj) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the names of the PersistentVolumeClaims, and the volumes that Sluice cannot judge."""
    names, unmodeled = set(), []
    for index, volume in enumerate(entries(spec, "volumes", "spec")):
        at = f"spec.volumes[{index}]"
        if source := section(volume, "persistentVolumeClaim", at):
            names.add(text(source, "claimName", f"{at}.persistentVolumeClaim"))
        for kind in ("ephemeral", *_INLINE_DISKS):
            if volume.get(kind):
                unmodeled.append(f"the {kind} volume {text(volume, 'name', at)}")
    return tuple(sorted(names)), tuple(unmodeled)


def _claims(spec: Obj, status: Obj) -> Iterator[ClaimRef]:
    made = {s["name"]: s.get("resourceClaimName") for s in status.get("resourceClaimStatuses") or ()}
    for index, claim in enumerate(entries(spec, "resourceClaims", "spec")):
        at = f"spec.resourceClaims[{index}]"
        if name := text(claim, "resourceClaimName", at):
            yield ClaimRef(name)
        elif name := text(claim, "resourceClaimTemplateName", at):
            # An entry in the status that names no claim says that none is needed.
            if (claim_name := made.get(text(claim, "name", at), "")) is not None:
                yield ClaimRef(claim_name, name)
        else:
            raise ValueError(f"{at} needs resourceClaimName or resourceClaimTemplateName")
