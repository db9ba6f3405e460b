"""The optional part of the job interface for work that changes size while it runs."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.workload import Workload
from sluice.api.writes import Write
from sluice.jobs.interface import ComposeError
from sluice.jobs.pod_checks import active_pods
from sluice.jobs.protocols import SuspendableJob
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import PodRecord, annotation_or_label, annotations_of, labels_of

FEATURE_GATE = "ElasticJobsViaWorkloadSlices"


def asks_to_be_elastic(obj: Obj) -> bool:
    """A prebuilt Workload has the size that its author gave it, unless that is a manager, which sends more slices."""
    fixed = annotation_or_label(obj, keys.PREBUILT_WORKLOAD) and keys.ORIGIN not in labels_of(obj)
    return annotations_of(obj).get(keys.ELASTIC) == "true" and not fixed


@contextmanager
def under_feature_gate(obj: Obj, enabled: bool) -> Iterator[None]:
    """With the gate off, hides the annotation while the object is validated, so that it passes as ordinary work."""
    if enabled or not asks_to_be_elastic(obj):
        yield
        return
    del obj["metadata"]["annotations"][keys.ELASTIC]
    try:
        yield
    except (ValueError, ComposeError) as error:
        raise type(error)(
            f"{error} ({keys.ELASTIC} is ignored: the feature gate {FEATURE_GATE} is off)"
        ) from None
    finally:
        obj["metadata"]["annotations"][keys.ELASTIC] = "true"


def _by_rank(pods: Sequence[PodRecord]) -> list[PodRecord]:
    return sorted(pods, key=lambda pod: pod.rank or 0)


class ElasticJob(SuspendableJob):
    """If it is `elastic`, all its pods start gated, and are ungated only while their pod set has room."""

    @property
    @abstractmethod
    def elastic(self) -> bool:
        """Whether this object of the kind is. The methods on counts are called only if so."""

    @abstractmethod
    def wanted_counts(self) -> dict[str, int]:
        """Returns how many pods of each pod set it would run now. A pod set that is left out keeps its size."""

    @abstractmethod
    def min_counts(self) -> dict[str, int]:
        """Returns the fewest pods that it can work with, for the pod sets that say."""

    @abstractmethod
    def set_counts(self, obj: Obj, counts: Mapping[str, int]) -> dict[str, int] | None:
        """Changes a copy of its object, and returns the counts that the changed fields had.

        Returns None if Sluice should rather delete pods, because an autoscaler owns the counts.
        """

    def gated_pods(self) -> list[PodRecord]:
        """Returns the pods that its template has gated, in the order in which to ungate them."""
        gated = [pod for pod in self.pods if pod.is_waiting and not pod.managed]
        return _by_rank(gated) if self.elastic else gated

    def by_seniority(self, pods: Sequence[PodRecord]) -> list[PodRecord]:
        """Sorts pods, given oldest first, so that those which its controller would remove first come last."""
        return _by_rank(pods)

    def scale_down(self, counts: Mapping[str, int]) -> list[Write] | None:
        """Has its controller remove pods, which would count as failures if Sluice deleted them. See `set_counts`."""
        obj, wanted = self.record.load(), self.wanted_counts()
        lower = {name: count for name, count in counts.items() if count < wanted.get(name, 0)}
        if (before := self.set_counts(obj, lower)) is None:
            return None
        if not before:
            return []
        changes = self._scaled_down() | {name: (count, lower[name]) for name, count in before.items()}
        obj["metadata"]["annotations"][keys.SCALED_DOWN] = orjson.dumps(changes).decode()
        return self.update(obj)

    def scale_back(self) -> list[Write]:
        """Undoes `scale_down`, so that its pods are made again and wait. A count that its user has changed stays."""
        if keys.SCALED_DOWN not in annotations_of(self.obj):
            return []
        obj, changes = self.record.load(), self._scaled_down()
        now = self.set_counts(self.record.load(), dict.fromkeys(changes, 0)) or {}
        self.set_counts(obj, {name: full for name, (full, low) in changes.items() if now.get(name) == low})
        del obj["metadata"]["annotations"][keys.SCALED_DOWN]
        return self.update(obj)

    def _scaled_down(self) -> dict[str, tuple[int, int]]:
        """Returns, by pod set, the count that it had and the one that Sluice gave it."""
        try:
            stored = orjson.loads(annotations_of(self.obj).get(keys.SCALED_DOWN, "{}"))
            return {name: (int(full), int(low)) for name, (full, low) in stored.items()}
        except (AttributeError, TypeError, ValueError):  # Someone else wrote it.
            return {}

    def admitted_pods_ready(self, workload: Workload) -> bool:
        """Pods that wait for a larger slice do not count against waitForPodsReady."""
        wanted = self.wanted_counts()
        expected = sum(min(n, wanted.get(name, n)) for name, n in reserved_counts(workload).items())
        succeeded = sum(pod.phase == "Succeeded" for pod in self.pods)
        return sum(pod.ready for pod in active_pods(self.pods)) + succeeded >= expected
