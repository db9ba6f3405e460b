"""What Kubernetes' ResourceQuotas have room for. A spec here has had its defaults filled in."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sluice.api.base import Obj
from sluice.api.quantity import parse_amount
from sluice.scheduler.diagnosis.format import format_amount
from sluice.scheduler.selectors import Requirement
from sluice.translate.requests import containers, pod_requests

_OVERCOMMITTED = ("cpu", "memory", "ephemeral-storage")  # Kubernetes counts the limits of no others
_UNPREFIXED = (*_OVERCOMMITTED, "hugepages-")  # `cpu` is short for `requests.cpu`


def usage(spec: Obj) -> Counter[str]:
    """What one pod adds, by the names that a quota may use."""

    def only_limits(holder: Obj) -> Obj:
        return holder | {"resources": {"limits": (holder.get("resources") or {}).get("limits")}}

    lists = {name: list(map(only_limits, spec.get(name) or ())) for name in ("initContainers", "containers")}
    added = Counter({"pods": 1, "count/pods": 1})
    for resource, amount in pod_requests(spec).items():
        added[f"requests.{resource}"] = amount
        if resource.startswith(_UNPREFIXED):
            added[resource] = amount
    limits = pod_requests(only_limits(spec) | lists) | pod_requests({"containers": [only_limits(spec)]})
    added.update(
        {f"limits.{resource}": limits[resource] for resource in _OVERCOMMITTED if resource in limits}
    )
    return added


def covers(quota: Obj, spec: Obj) -> bool:
    """Whether the pod is in all of the quota's scopes."""
    own = quota.get("spec") or {}
    scopes = [{"scopeName": name, "operator": "Exists"} for name in own.get("scopes") or ()]
    scopes += (own.get("scopeSelector") or {}).get("matchExpressions") or ()
    facts = dict(_scopes(spec))
    return all(
        Requirement(s["scopeName"], s["operator"], tuple(s.get("values") or ())).matches(facts)
        for s in scopes
    )


def _scopes(spec: Obj) -> Iterator[tuple[str, str]]:
    yield "NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating", ""
    holders = [spec, *(container for _, container, _ in containers(spec))]
    sized = any(pod_requests({"containers": [holder]}).keys() & {"cpu", "memory"} for holder in holders)
    yield "NotBestEffort" if sized else "BestEffort", ""
    if name := spec.get("priorityClassName"):
        yield "PriorityClass", name
    for kind in ("podAffinity", "podAntiAffinity"):
        for terms in ((spec.get("affinity") or {}).get(kind) or {}).values():
            for term in (entry.get("podAffinityTerm", entry) for entry in terms or ()):
                if term.get("namespaces") or "namespaceSelector" in term:
                    yield "CrossNamespacePodAffinity", ""


def shortage(quota: Obj, pods: Iterable[tuple[Obj, int]]) -> str:
    """Why the quota has no room for so many pods of each spec. Empty if it has."""
    needed: Counter[str] = Counter()
    for spec, count in pods:
        if covers(quota, spec):
            needed.update({name: amount * count for name, amount in usage(spec).items()})
    used = (quota.get("status") or {}).get("used") or {}
    for name, hard in ((quota.get("spec") or {}).get("hard") or {}).items():
        unit = name.removeprefix("requests.").removeprefix("limits.")
        left = max(0, parse_amount(unit, hard) - parse_amount(unit, used.get(name, 0)))
        if needed[name] > left:
            amounts = f"{format_amount(unit, left)} {name} left, and {format_amount(unit, needed[name])}"
            return f"ResourceQuota {quota['metadata']['name']} has {amounts} are needed"
    return ""
