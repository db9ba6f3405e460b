"""Counters and histograms of what happens to workloads."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram

from sluice.api import conditions, keys
from sluice.api.config import ControllerMetrics
from sluice.api.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, PODS
from sluice.api.writes import Create, Update, Write
from sluice.scheduler.selectors import selects
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import ObjectRef, QueueSync
from sluice.state.status_builder import StatusBuilder
from sluice.state.workload_view import WorkloadView
from sluice.translate.selectors import label_selector

_WAITS = (1, *(2.5 * 2**n for n in range(13)))
_LONG_WAITS = (1, *(2.5 * 2**n for n in range(15)))
_CREATION = tuple(0.01 * 2**n for n in range(11))
_QUEUE, _LOCAL, _CLASS, _CAUSE = (
    ("cluster_queue",),
    ("name", "namespace"),
    ("priority_class",),
    ("reason", "underlying_cause"),
)

# Each of these has a twin for LocalQueues: the name, its other labels, its buckets and its help.
_TWINNED: list[tuple[str, tuple[str, ...], Sequence[float], str]] = [
    ("quota_reserved_workloads", _CLASS, (), "Reservations of quota."),
    ("admitted_workloads", _CLASS, (), "Admissions."),
    ("finished_workloads", _CLASS, (), "Workloads that finished."),
    ("evicted_workloads", (*_CAUSE, *_CLASS), (), "Evictions."),
    ("quota_reserved_wait_time_seconds", _CLASS, _WAITS, "From joining the queue to a reservation."),
    ("admission_wait_time_seconds", _CLASS, _LONG_WAITS, "From joining the queue to admission."),
    ("admission_checks_wait_time_seconds", _CLASS, _WAITS, "From a reservation to admission."),
    ("ready_wait_time_seconds", _CLASS, _WAITS, "From joining the queue until all pods are ready."),
    ("admitted_until_ready_wait_time_seconds", _CLASS, _WAITS, "From admission until all pods are ready."),
    (
        "execution_time_seconds",
        _CLASS,
        _LONG_WAITS,
        "Time spent admitted, over all of a finished workload's admissions.",
    ),
]
_OTHERS: list[tuple[str, tuple[str, ...], Sequence[float], str]] = [
    ("admission_attempts", ("result",), (), "Passes of the engine that decided something."),
    (
        "admission_attempt_duration_seconds",
        ("result",),
        Histogram.DEFAULT_BUCKETS,
        "How long those passes took.",
    ),
    (
        "evicted_workloads_once",
        (*_QUEUE, *_CAUSE, *_CLASS),
        (),
        "Workloads evicted for this cause for the first time.",
    ),
    ("preempted_workloads", ("preempting_cluster_queue", "reason"), (), "Preemptions."),
    (
        "pods_ready_to_evicted_time_seconds",
        (*_QUEUE, *_CAUSE),
        _WAITS,
        "From all pods being ready to an eviction.",
    ),
    (
        "workload_eviction_latency_seconds",
        (*_QUEUE, "reason"),
        _WAITS,
        "From an eviction until the quota is back.",
    ),
    (
        "workload_creation_latency_seconds",
        ("job_kind",),
        _CREATION,
        "From creating a job to creating its Workload.",
    ),
    (
        "pod_scheduling_gate_removal_seconds",
        ("name", *_QUEUE, "is_group"),
        _CREATION,
        "From admission to ungating.",
    ),
    ("cohort_subtree_admitted_workloads", ("cohort", *_CLASS), (), "Admissions anywhere under a cohort."),
]


def exposed(settings: ControllerMetrics, queue_sync: QueueSync, key: Key) -> bool:
    """Whether a LocalQueue has series of its own."""
    entry, wanted = queue_sync.local_queues.get(key), settings.local_queue_metrics
    if entry is None or not wanted.enable:
        return False
    selector = wanted.local_queue_selector
    return selector is None or selects(label_selector(selector.wire()), entry.obj.metadata.labels)


class WorkloadMetrics:
    def __init__(self, state: ClusterState, role: str, registry: CollectorRegistry) -> None:
        self._settings, self._role, self._clock = state.configuration.metrics, role, state.clock
        self._queue_sync, self._scheduler = state.queue_sync, state.scheduler
        definitions = [
            *((name, (*_QUEUE, *labels), buckets, text) for name, labels, buckets, text in _TWINNED),
            *(
                (f"local_queue_{name}", (*_LOCAL, *labels), buckets, text)
                for name, labels, buckets, text in _TWINNED
            ),
            *_OTHERS,
        ]
        self._labels = {name: labels for name, labels, _, _ in definitions}
        self._metrics: dict[str, Counter | Histogram] = {
            name: Histogram(
                f"kueue_{name}", text, (*labels, "replica_role"), buckets=buckets, registry=registry
            )
            if buckets
            else Counter(f"kueue_{name}", text, (*labels, "replica_role"), registry=registry)
            for name, labels, buckets, text in definitions
        }
        self._series: dict[
            tuple[str, tuple[str, ...]], Counter | Histogram
        ] = {}  # This saves a slow look-up.
        self._cohorts: set[str] = set()
        self.failures = Counter(
            "sluice_scheduling_failures", "Exceptions that stopped a cohort's scheduling.", registry=registry
        )
        state.queue_sync.subscribe(self._drop_deleted)

    def _add(self, name: str, *labels: str, value: float = 1) -> None:
        if (series := self._series.get((name, labels))) is None:
            series = self._series[name, labels] = self._metrics[name].labels(*labels, self._role)
        if isinstance(series, Counter):
            series.inc()
        else:
            series.observe(max(0.0, value))

    def _drop(self, **labels: str) -> None:
        self._series.clear()
        for name, metric in self._metrics.items():
            if labels.keys() <= set(self._labels[name]):
                metric.remove_by_labels(labels)

    def _drop_deleted(self, ref: ObjectRef) -> None:
        resource, key = ref
        if resource is LOCAL_QUEUES and not exposed(self._settings, self._queue_sync, key):
            self._drop(name=key.name, namespace=key.namespace)
        if resource is CLUSTER_QUEUES and key.name not in self._queue_sync.cluster_queues:
            self._drop(cluster_queue=key.name)
            self._drop(preempting_cluster_queue=key.name)
        if resource is COHORTS and key.name not in self._queue_sync.cohorts:
            self._drop(cohort=key.name)
        if resource in (CLUSTER_QUEUES, COHORTS) and self._cohorts:
            for name in self._cohorts.difference(self._scheduler.cohort_names()):
                self._drop(cohort=name)
                self._cohorts.remove(name)

    def attempted(self, admitted: bool, seconds: float) -> None:
        result = "success" if admitted else "inadmissible"
        self._add("admission_attempts", result)
        self._add("admission_attempt_duration_seconds", result, value=seconds)

    def written(self, view: WorkloadView, writes: Sequence[Write]) -> None:
        if view.job and isinstance(writes[0], Create):
            kind = view.job.resource.kind
            self._add(
                "workload_creation_latency_seconds", kind, value=self._clock.now() - view.job.record.created
            )
        admitted = view.find_true(conditions.ADMITTED)
        if admitted and view.workload and view.queue.name in self._queue_sync.cluster_queues:
            since = self._clock.now() - conditions.seconds(admitted.last_transition_time)
            group = str(keys.IS_GROUP in view.workload.metadata.annotations).lower()
            for write in writes:
                if isinstance(write, Update) and write.resource is PODS and "spec" in write.patch:
                    self._add(
                        "pod_scheduling_gate_removal_seconds",
                        keys.ADMISSION_GATE,
                        view.queue.name,
                        group,
                        value=since,
                    )

    def status_written(self, status: StatusBuilder) -> None:
        view, spec, now = status.view, status.workload.spec, status.now
        queue = status.draft.admission.cluster_queue if status.draft.admission else view.queue.name
        if queue not in self._queue_sync.cluster_queues or view.record is None:
            return
        local_queue = Key(view.key.namespace, spec.queue_name)
        twinned = exposed(self._settings, self._queue_sync, local_queue)
        priority_class = spec.priority_class_ref.name if spec.priority_class_ref else ""

        def both(name: str, *labels: str, value: float = 1) -> None:
            self._add(name, queue, *labels, priority_class, value=value)
            if twinned:
                self._add(
                    f"local_queue_{name}",
                    local_queue.name,
                    local_queue.namespace,
                    *labels,
                    priority_class,
                    value=value,
                )

        waited = now - (
            status.since(conditions.REQUEUED)
            if status.find_true(conditions.REQUEUED)
            else view.record.created
        )
        ran = now - status.since(conditions.ADMITTED) if status.find_true(conditions.ADMITTED) else 0
        if conditions.QUOTA_RESERVED in status.reached:
            both("quota_reserved_workloads")
            both("quota_reserved_wait_time_seconds", value=waited)
        if conditions.ADMITTED in status.reached:
            both("admitted_workloads")
            both("admission_wait_time_seconds", value=waited)
            if status.draft.admission_checks:
                both(
                    "admission_checks_wait_time_seconds", value=now - status.since(conditions.QUOTA_RESERVED)
                )
            for cohort in self._scheduler.queue_report(queue).path:
                self._cohorts.add(cohort)
                self._add("cohort_subtree_admitted_workloads", cohort, priority_class)
        ready = status.find_true(conditions.PODS_READY)
        if conditions.PODS_READY in status.reached and ready and ready.reason == "Started":
            both("ready_wait_time_seconds", value=waited)
            both("admitted_until_ready_wait_time_seconds", value=ran)
        if conditions.FINISHED in status.reached:
            both("finished_workloads")
            if status.find_true(conditions.ADMITTED):
                both(
                    "execution_time_seconds",
                    value=ran + (status.draft.accumulated_past_execution_time_seconds or 0),
                )
        if status.eviction:
            both("evicted_workloads", status.eviction.reason, status.eviction.underlying_cause)
        self._record_eviction(status, queue, priority_class)

    def _record_eviction(self, status: StatusBuilder, queue: str, priority_class: str) -> None:
        if eviction := status.eviction:
            cause = (eviction.reason, eviction.underlying_cause)
            if eviction.count == 1:
                self._add("evicted_workloads_once", queue, *cause, priority_class)
            if status.find_true(conditions.PODS_READY):
                ready_for = status.now - status.since(conditions.PODS_READY)
                self._add("pods_ready_to_evicted_time_seconds", queue, *cause, value=ready_for)
        preempted = status.find_true(conditions.PREEMPTED)
        if preempted and status.preempting_queue in self._queue_sync.cluster_queues:
            self._add("preempted_workloads", status.preempting_queue, preempted.reason)
        stored = status.view.workload
        released = stored and stored.status.admission and not status.draft.admission
        if released and (evicted := status.find_true(conditions.EVICTED)):
            took = status.now - status.since(conditions.EVICTED)
            self._add("workload_eviction_latency_seconds", queue, evicted.reason, value=took)
