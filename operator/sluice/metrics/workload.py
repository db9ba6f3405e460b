"""Counters and histograms of what happens to workloads."""

from collections.abc import Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram

from sluice.api import conditions, keys
from sluice.api.conditions import ADMITTED, EVICTED, FINISHED, PODS_READY, PREEMPTED, QUOTA_RESERVED, REQUEUED
from sluice.api.config import ControllerMetrics
from sluice.api.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES, PODS
from sluice.api.writes import Create, Update, Write
from sluice.scheduler.quantity import hourly_unit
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
_QUEUE, _LOCAL_QUEUE, _CLASS = ("cluster_queue",), ("name", "namespace"), ("priority_class",)
_CAUSE = ("reason", "underlying_cause")
# Each of these exists for ClusterQueues and for LocalQueues. One that has buckets is a histogram.
_BY_QUEUE: list[tuple[str, str, Sequence[float]]] = [
    ("quota_reserved_workloads", "Reservations of quota.", ()),
    ("admitted_workloads", "Admissions.", ()),
    ("finished_workloads", "Workloads that finished.", ()),
    ("quota_reserved_wait_time_seconds", "From joining the queue to a reservation.", _WAITS),
    ("admission_wait_time_seconds", "From joining the queue to admission.", _LONG_WAITS),
    ("admission_checks_wait_time_seconds", "From a reservation to admission.", _WAITS),
    ("ready_wait_time_seconds", "From joining the queue until all pods are ready.", _WAITS),
    ("admitted_until_ready_wait_time_seconds", "From admission until all pods are ready.", _WAITS),
    ("execution_time_seconds", "A finished workload's total time admitted.", _LONG_WAITS),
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
        self._registry, self._cohorts = registry, set[str]()
        self._metrics: dict[str, tuple[Counter | Histogram, Sequence[str]]] = {}  # each with its labels
        # Series by their name and label values, since looking one up in its metric is slow.
        self._series: dict[tuple[str, tuple[str, ...]], Counter | Histogram] = {}
        self._define_metrics()
        text = "Exceptions that stopped a cohort's scheduling."
        self.failures = Counter("sluice_scheduling_failures", text, registry=registry)
        text = "Workloads that were moved to make room, by flavor."
        self._moves = Counter("sluice_moves", text, ["flavor"], registry=registry)
        text = (
            "The work that moves undid: cores, GiB or devices, times the seconds since the last checkpoint."
        )
        self._lost = Counter(
            "sluice_moves_lost_resource_seconds", text, ["flavor", "resource"], registry=registry
        )
        state.queue_sync.subscribe(self._drop_deleted)

    def _define_metrics(self) -> None:
        def define(
            name: str, text: str, labels: Sequence[str], buckets: Sequence[float] = (), prefix: str = "kueue"
        ) -> None:
            kind = partial(Histogram, buckets=buckets) if buckets else Counter
            metric = kind(f"{prefix}_{name}", text, (*labels, "replica_role"), registry=self._registry)
            self._metrics[name] = metric, labels

        for prefix, queue in (("", _QUEUE), ("local_queue_", _LOCAL_QUEUE)):
            for name, text, buckets in _BY_QUEUE:
                define(prefix + name, text, (*queue, *_CLASS), buckets)
            define(f"{prefix}evicted_workloads", "Evictions.", (*queue, *_CAUSE, *_CLASS))
        define("admission_attempts", "Passes of the scheduler that decided something.", ["result"])
        text = "How long those passes took."
        define("admission_attempt_duration_seconds", text, ["result"], Histogram.DEFAULT_BUCKETS)
        text = "Workloads evicted for this cause for the first time."
        define("evicted_workloads_once", text, (*_QUEUE, *_CAUSE, *_CLASS))
        define("preempted_workloads", "Preemptions.", ("preempting_cluster_queue", "reason"))
        text = "From all pods being ready to an eviction."
        define("pods_ready_to_evicted_time_seconds", text, (*_QUEUE, *_CAUSE), _WAITS)
        text = "From an eviction until the quota is back."
        define("workload_eviction_latency_seconds", text, (*_QUEUE, "reason"), _WAITS)
        text = "From creating a job to creating its Workload."
        define("workload_creation_latency_seconds", text, ["job_kind"], _CREATION)
        text = "From admission to ungating."
        define("pod_scheduling_gate_removal_seconds", text, ("name", *_QUEUE, "is_group"), _CREATION)
        define(
            "cohort_subtree_admitted_workloads", "Admissions anywhere under a cohort.", ("cohort", *_CLASS)
        )
        text = "Copies of Workloads that were created on a worker."
        define("workloads_dispatched", text, (*_QUEUE, "cluster"), prefix="multikueue")
        text = "Admissions by the worker that was then chosen."
        define("workloads_admitted", text, (*_QUEUE, "cluster"), prefix="multikueue")

    def _add(self, name: str, *labels: str, value: float = 1) -> None:
        if (series := self._series.get((name, labels))) is None:
            series = self._series[name, labels] = self._metrics[name][0].labels(*labels, self._role)
        if isinstance(series, Counter):
            series.inc()
        else:
            series.observe(max(0.0, value))

    def _drop(self, **labels: str) -> None:
        self._series.clear()
        for metric, names in self._metrics.values():
            if labels.keys() <= set(names):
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
        if view.job and view.workload is None and isinstance(writes[0], Create):
            took = self._clock.now() - view.job.record.created
            self._add("workload_creation_latency_seconds", view.job.resource.kind, value=took)
        admitted = view.find_true(conditions.RESIZED) or view.find_true(ADMITTED)
        if admitted and view.workload and view.queue.name in self._queue_sync.cluster_queues:
            since = self._clock.now() - conditions.seconds(admitted.last_transition_time)
            is_group = str(keys.IS_GROUP in view.workload.metadata.annotations).lower()
            labels = keys.ADMISSION_GATE, view.queue.name, is_group
            for write in writes:
                if isinstance(write, Update) and write.resource is PODS and "spec" in write.patch:
                    self._add("pod_scheduling_gate_removal_seconds", *labels, value=since)

    def dispatched(self, view: WorkloadView, worker: str) -> None:
        if view.queue.name in self._queue_sync.cluster_queues:
            self._add("workloads_dispatched", view.queue.name, worker)

    def admitted_on_worker(self, view: WorkloadView, worker: str) -> None:
        if view.queue.name in self._queue_sync.cluster_queues:
            self._add("workloads_admitted", view.queue.name, worker)

    def status_written(self, status: StatusBuilder) -> None:
        view, spec, now = status.view, status.workload.spec, status.now
        queue = status.desired.admission.cluster_queue if status.desired.admission else view.queue.name
        if queue not in self._queue_sync.cluster_queues or view.record is None:
            return
        local_queue = Key(view.key.namespace, spec.queue_name)
        twinned = exposed(self._settings, self._queue_sync, local_queue)
        priority_class = spec.priority_class_ref.name if spec.priority_class_ref else ""

        def both(name: str, *labels: str, value: float = 1) -> None:
            self._add(name, queue, *labels, priority_class, value=value)
            if twinned:
                self._add(f"local_queue_{name}", *reversed(local_queue), *labels, priority_class, value=value)

        waited = now - (status.since(REQUEUED) if status.find_true(REQUEUED) else view.record.created)
        ran = now - status.since(ADMITTED) if status.find_true(ADMITTED) else 0
        if QUOTA_RESERVED in status.reached:
            both("quota_reserved_workloads")
            both("quota_reserved_wait_time_seconds", value=waited)
        if ADMITTED in status.reached:
            both("admitted_workloads")
            both("admission_wait_time_seconds", value=waited)
            if status.desired.admission_checks:
                both(
                    "admission_checks_wait_time_seconds",
                    value=min(waited, now - status.since(QUOTA_RESERVED)),
                )
            for cohort in self._scheduler.queue_report(queue).path:
                self._cohorts.add(cohort)
                self._add("cohort_subtree_admitted_workloads", cohort, priority_class)
        ready = status.find_true(PODS_READY)
        if PODS_READY in status.reached and ready and ready.reason == "Started":
            both("ready_wait_time_seconds", value=waited)
            both("admitted_until_ready_wait_time_seconds", value=ran)
        if FINISHED in status.reached:
            both("finished_workloads")
            if status.find_true(ADMITTED):
                earlier = status.desired.accumulated_past_execution_time_seconds or 0
                both("execution_time_seconds", value=earlier + ran)
        if status.eviction:
            both("evicted_workloads", status.eviction.reason, status.eviction.underlying_cause)
        self._record_eviction(status, queue, priority_class)

    def _record_eviction(self, status: StatusBuilder, queue: str, priority_class: str) -> None:
        if eviction := status.eviction:
            cause = (eviction.reason, eviction.underlying_cause)
            if eviction.count == 1:
                self._add("evicted_workloads_once", queue, *cause, priority_class)
            if status.find_true(PODS_READY):
                ready_for = status.now - status.since(PODS_READY)
                self._add("pods_ready_to_evicted_time_seconds", queue, *cause, value=ready_for)
        if status.move:
            self._moves.labels(status.move.flavor).inc()
            for (flavor, resource), amount in status.move.info.admission.usage().items():
                units = amount / hourly_unit(resource)[1]
                self._lost.labels(flavor, resource).inc(units * status.move.unsaved_seconds)
        preempted = status.find_true(PREEMPTED)
        if preempted and status.preempting_queue in self._queue_sync.cluster_queues:
            self._add("preempted_workloads", status.preempting_queue, preempted.reason)
        stored = status.view.workload
        released = stored and stored.status.admission and not status.desired.admission
        if released and (evicted := status.find_true(EVICTED)):
            took = status.now - status.since(EVICTED)
            self._add("workload_eviction_latency_seconds", queue, evicted.reason, value=took)
