"""Checks pods against Kubernetes' ResourceQuotas. Each spec here has been through `with_defaults`."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sluice.api.base import Obj
from sluice.api.quantity import parse_amount
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.selectors import Requirement, selects
from sluice.translate.requests import containers, pod_requests

_OVERCOMMITTED = ("cpu", "memory", "ephemeral-storage")  # Kubernetes counts the limits of only these
_UNPREFIXED = (*_OVERCOMMITTED, "hugepages-")  # `cpu` is short for `requests.cpu`


def _usage(spec: Obj) -> Counter[str]:
    """Returns what one pod adds, under each name that a ResourceQuota may use."""

    def only_limits(owner: Obj) -> Obj:
        return owner | {"resources": {"limits": (owner.get("resources") or {}).get("limits")}}

    lists = {name: list(map(only_limits, spec.get(name) or ())) for name in ("initContainers", "containers")}
    added = Counter({"pods": 1, "count/pods": 1})
    for resource, amount in pod_requests(spec).items():
        added[f"requests.{resource}"] = amount
        if resource.startswith(_UNPREFIXED):
            added[resource] = amount
    limits = pod_requests(only_limits(spec) | lists) | pod_requests({"containers": [only_limits(spec)]})
    added.update({f"limits.{name}": limits[name] for name in _OVERCOMMITTED if name in limits})
    return added


def covers(quota: Obj, spec: Obj) -> bool:
    """Returns whether the pod is in all of the quota's scopes."""
    own = quota.get("spec") or {}
    scopes = [{"scopeName": name, "operator": "Exists"} for name in own.get("scopes") or ()]
    scopes += (own.get("scopeSelector") or {}).get("matchExpressions") or ()
    selector = tuple(Requirement(s["scopeName"], s["operator"], tuple(s.get("values") or ())) for s in scopes)
    return selects(selector, dict(_scopes(spec)))


def _scopes(spec: Obj) -> Iterator[tuple[str, str]]:
    yield "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating", ""
    owners = [spec, *(container for _, container, _ in containers(spec))]
    sized = any(pod_requests({"containers": [owner]}).keys() & {"cpu", "memory"} for owner in owners)
    yield "NotBestEffort" if sized else "BestEffort", ""
    if name := spec.get("priorityClassName"):
        yield "PriorityClass", name
    for kind in ("podAffinity", "podAntiAffinity"):
        for terms in ((spec.get("affinity") or {}).get(kind) or {}).values():
            for term in (entry.get("podAffinityTerm", entry) for entry in terms or ()):
                if term.get("namespaces") or "namespaceSelector" in term:
                    yield "CrossNamespacePodAffinity", ""


def shortage(quota: Obj, pods: Iterable[tuple[Obj, int]]) -> str:
    """Returns why the quota cannot take this many pods of each spec, or an empty string if it can."""
    needed: Counter[str] = Counter()
    for spec, count in pods:
        if covers(quota, spec):
            needed.update({name: amount * count for name, amount in _usage(spec).items()})
    used = (quota.get("status") or {}).get("used") or {}
    for name, hard in ((quota.get("spec") or {}).get("hard") or {}).items():
        unit = name.removeprefix("requests.").removeprefix("limits.")
        left = max(0, parse_amount(unit, hard) - parse_amount(unit, used.get(name, 0)))
        if needed[name] > left:
            amounts = f"{format_amount(unit, left)} {name} left, and {format_amount(unit, needed[name])}"
            return f"ResourceQuota {quota['metadata']['name']} has {amounts} are needed"
    return ""
