"""Compares and counts pods, for the jobs of every kind."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.equality import semantically_equal
from sluice.api.workload import Workload
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import PodRecord, is_condition_true
from sluice.translate.requests import pod_requests, with_defaults

# Besides its requests, these fields of a pod decide its flavors and its place in the queue.
SCHEDULING_FIELDS = ("nodeSelector", "affinity", "tolerations", "priorityClassName")


def requests_fit(spec: Obj, limit: Obj) -> bool:
    """Whether a pod spec requests no more of any resource than `limit`, another pod spec, does."""
    if len(spec.get("resourceClaims") or ()) > len(limit.get("resourceClaims") or ()):
        return False
    if same_fields(spec, limit, ("containers", "initContainers", "resources", "overhead")):
        return True
    try:
        asked, allowed = (pod_requests(with_defaults(s, (), None)) for s in (spec, limit))
    except ValueError:
        return False
    return all(amount <= allowed.get(resource, 0) for resource, amount in asked.items())


def same_fields(spec: Obj, other: Obj, names: Sequence[str]) -> bool:
    return all(semantically_equal(spec.get(name), other.get(name), name) for name in names)


def same_scheduling(spec: Obj, other: Obj) -> bool:
    """Whether two pod specs would get the same quota, flavors and place in the queue."""
    same_size = requests_fit(spec, other) and requests_fit(other, spec)
    return same_size and same_fields(spec, other, SCHEDULING_FIELDS)


def active_pods(pods: Iterable[PodRecord]) -> list[PodRecord]:
    """Returns the pods that may be running and are not being deleted."""
    return [pod for pod in pods if pod.may_be_running and not pod.deleting]


def is_termination_target(pod: Obj) -> bool:
    """Whether it was Sluice that set out to delete this pod."""
    return is_condition_true(pod, keys.TERMINATION_TARGET)


def all_ready(pods: Sequence[PodRecord], workload: Workload) -> bool:
    """Whether as many pods are ready, or have succeeded, as the Workload counts."""
    ready = sum(pod.phase == "Succeeded" or (pod.ready and pod.may_be_running) for pod in pods)
    return ready >= workload.spec.pod_count


def free_places(workload: Workload, occupying: Iterable[PodRecord]) -> Counter[str]:
    """Returns, by pod set, how many more pods the reservation has room for. A count may be negative."""
    free = Counter(reserved_counts(workload))
    free.subtract(pod.pod_set for pod in occupying)
    return free


def newest_pod(pods: Sequence[PodRecord]) -> Obj | None:
    """Returns the newest pod that has not ended. Unlike a template, it shows what webhooks and defaults add."""
    return next((pod.load() for pod in reversed(pods) if not (pod.ended or pod.deleting)), None)


def pods_at_once(job: Obj) -> int:
    """Returns how many pods a batch Job starts with."""
    parallelism: int = job["spec"].get("parallelism", 1)
    completions: int = job["spec"].get("completions", parallelism)
    return min(parallelism, completions)
