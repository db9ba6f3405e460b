"""Answers questions about work, queues and nodes from one snapshot of the scheduler. It performs no I/O.

The snapshot may be a few seconds old, but the Workload that a question is about is always read from the store. If it
has changed since, it is added to a forecast of its own, as work that is not submitted yet is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sluice.api.base import Obj
from sluice.api.resources import (
    BUDGETS,
    JOBS,
    NODE_RESERVATIONS,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    STATEFUL_SETS,
    USAGE_TOTALS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
    Resource,
)
from sluice.api.user_annotations import priority_classes
from sluice.api.visibility import (
    NO_RIGHTS,
    DefragmentationList,
    Estimate,
    EstimateList,
    EstimateQuery,
    Explanation,
    NodeUsageList,
    QueueTreeNode,
)
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.jobs.sweeps import is_sweep
from sluice.scheduler.decisions import BUDGET_EXHAUSTED, WAITING_FOR_NODE_RESERVATION
from sluice.scheduler.steps import Steps
from sluice.scheduler.types import UNQUEUED, Key, WorkloadInfo
from sluice.state.cluster_state import ClusterState
from sluice.state.lifecycle import Inadmissible
from sluice.state.tracked_workload import TrackedWorkload
from sluice.state.workload_info import pending_info
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import ObjectRecord, key_of
from sluice.visibility import admitted, defragmentation, forecasts, stored, sweeps, targets
from sluice.visibility.advice import Advisor, PriorityChoice
from sluice.visibility.forbidden import describe_forbidden, hiding_work, sees_queues
from sluice.visibility.forecasts import Forecast, Forecasts
from sluice.visibility.listing import Row, WorkloadIndex
from sluice.visibility.nodes import node_usages
from sluice.visibility.overlay import Overlay
from sluice.visibility.pacing import TimeAllowance
from sluice.visibility.preemptions import PreemptionLog
from sluice.visibility.queue_tree import queue_trees

_NO_ROOM = "TopologyPlacementFailed"
_QUEUED = ("WaitingForQuota", "WaitingForPreemptedWorkloads", "WaitingForPodsReady", _NO_ROOM)
_NOT_QUEUEABLE = ("Misconfigured", "NoMatchingFlavor", "ExceedsMaxQuota")
_NOT_IN_LINE = "it is not in line"
# Once a shared forecast has run out of time, one for a single workload gets this part of the usual time.
_AFTER_SHARED = 0.1
_WHOLE_CLUSTER = 20  # times the usual time, for a forecast that has to restore every queue first

# A manifest's kind, the manifest, and for a Deployment or a StatefulSet one of its pods.
Manifest = tuple[Resource, Obj, Obj | None]


@dataclass(frozen=True)
class Effort:
    """Seconds of work. Beyond the first a start is extrapolated, and beyond the second no more advice is tried."""

    forecast: float
    advice: float


class Explainer:
    """Take the steps of one answer at a time. The state may change between any two of them."""

    def __init__(
        self,
        state: ClusterState,
        preemptions: PreemptionLog,
        effort: Effort,
        now: float,
        *,
        forbidden: Sequence[Resource] | None = None,
        texts: dict[ObjectRecord, str] | None = None,
    ) -> None:
        """A tool's copy of the cluster comes with the kinds that it was `forbidden` to list."""
        self._state, self.preemptions, self._effort = state, preemptions, effort
        self._is_copy, self._forbidden = forbidden is not None, forbidden or ()
        self.made_at = self.now = now  # whoever keeps it for a while moves `now` on
        self.snapshot = state.scheduler.snapshot()
        self._index = WorkloadIndex(state, self.snapshot, {} if texts is None else texts)
        self._forecasts: dict[frozenset[str], Forecasts] = {}
        self._related: dict[tuple[str, bool], frozenset[str]] = {}
        self._trees: list[QueueTreeNode] | None = None
        self._nodes: NodeUsageList | None = None
        self._defragmentations: DefragmentationList | None = None

    def order(self, queue: str) -> Steps[Sequence[WorkloadInfo]]:
        yield  # Taking the snapshot and sorting it are the two longest steps.
        return self.snapshot.queue(queue).pending.workloads

    def queue_trees(self) -> Steps[list[QueueTreeNode]]:
        if self._trees is None:
            from_status, sees_nodes = not sees_queues(self._forbidden), NODES not in self._forbidden
            self._trees = yield from queue_trees(self._state, from_status=from_status, sees_nodes=sees_nodes)
        return self._trees

    def nodes(self) -> Steps[NodeUsageList]:
        if self._nodes is None:
            self._nodes = yield from node_usages(self._state, self.snapshot.nodes)
        return self._nodes

    def defragmentations(self) -> Steps[DefragmentationList]:
        if self._defragmentations is None:
            seconds = self._effort.forecast * _WHOLE_CLUSTER
            found = defragmentation.preview(self._state, self.snapshot, self.made_at, seconds)
            self._defragmentations = yield from found
        return self._defragmentations

    # Lists

    def estimates(self, query: EstimateQuery) -> Steps[EstimateList]:
        rows, counts = yield from self._index.matching(query)
        items = []
        for row in rows[query.offset : query.offset + query.limit]:
            if record := self._state.store.get(WORKLOADS, row[0]):
                items.append((yield from self._brief(record, row)))
            yield
        return EstimateList.model_construct(items=items, total=len(rows), counts=counts)

    def _brief(self, record: ObjectRecord, row: Row) -> Steps[Estimate]:
        answer, (key, _, queue, _, workload) = stored.from_conditions(record.load(), self.now, Estimate), row
        answer.cluster_queue = answer.cluster_queue or (None if queue == UNQUEUED else queue or None)
        if answer.state == "Admitted":
            admitted.note_unschedulable(answer, self._state.owner_index.of(key)[1])
        if answer.state != "Waiting":
            return answer
        if self._is_blind(bool(workload and (workload.node_fit or self.snapshot.queue(queue).needs_nodes))):
            answer.estimate = NO_RIGHTS
        elif workload is None:
            self._not_in_line(answer, self._state.workload_sync.get(key).inadmissible)
        else:
            shared = yield from self._shared(workload)
            found, place = shared.present.diagnose_briefly(workload), shared.present.position(workload)
            if not self._operator_knows_better(answer, found.reason if found else None):
                forecasts.describe(answer, workload, found, place)
                forecast = (
                    Forecast(None)
                    if answer.can_never_fit
                    else (yield from shared.forecast(workload, place[0]))
                )
                forecasts.estimate(answer, found, forecast, self.made_at, self.now)
        return answer

    # Explanations

    def explain(self, resource: Resource, key: Key) -> Steps[Explanation]:
        """The store must have seen the object, if it holds that kind."""
        store = self._state.store
        record = store.get(JOBS, key) if resource is JOBS and JOBS in store.resources else None
        if record and is_sweep(job := record.load()):
            sweep = sweeps.Sweep(job, (yield from sweeps.stored_pods(store, job)))
            return sweep.explanation(
                (yield from self.explain(PODS, key_of(sweep.pod))) if sweep.pod else None
            )
        overlay = Overlay(self._state.listers, self.now)
        workload = targets.workload_key(overlay.store, resource, key)
        if workload and sees_queues(self._forbidden):
            overlay.add_workload(workload)
        (answer,) = yield from self._explain_all(overlay, [(resource, key)], [workload] if workload else [])
        return answer

    def dry_run(self, work: Sequence[Manifest]) -> Steps[list[Explanation]]:
        """Manifests that share a Workload get one answer. Raises ValueError for a manifest that cannot be read."""
        overlay, subjects = Overlay(self._state.listers, self.now), []
        try:
            for resource, obj, pod in work:
                added = overlay.add(resource, obj)
                last = (yield from overlay.add_replicas(resource, added, pod)) if pod else None
                # Each pod of a Deployment has a Workload of its own, and the last one waits longest.
                by_pod = last and resource is not STATEFUL_SETS
                subjects.append((PODS, key_of(last)) if last and by_pod else (resource, key_of(added)))
            for key in list(overlay.keys) if sees_queues(self._forbidden) else ():
                overlay.add_workload(key)
                yield
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"a field is missing or has the wrong type: {error}") from error
        answers = yield from self._explain_all(overlay, subjects, list(overlay.keys))
        kept: dict[object, Explanation] = {}
        for (resource, obj, _), answer in zip(work, answers, strict=True):
            answer.subject = f"{resource.kind.lower()}/{obj['metadata']['name']}"
            kept.setdefault(answer.workload or answer.subject, answer)
            answer.workload = answer.created = None
            answer.notes.append("It has not been submitted: this is what would happen if it were, now.")
        return list(kept.values())

    def _explain_all(
        self, overlay: Overlay, subjects: Sequence[tuple[Resource, Key]], keys: Sequence[Key]
    ) -> Steps[list[Explanation]]:
        """`keys` are the Workloads that may differ from the snapshot's."""
        waiting: dict[Key, WorkloadInfo | Inadmissible] = {}
        for key in keys if sees_queues(self._forbidden) else ():
            view = overlay.view(key)
            if view.workload and not view.workload.status.admission:
                waiting[key] = Inadmissible() if view.work.active else pending_info(view, view.workload)
            yield
        added = [each for each in waiting.values() if isinstance(each, WorkloadInfo) and not self._has(each)]
        own = (yield from self._with_added(added)) if added else None
        answers = []
        for resource, name in subjects:
            if (workload := targets.workload_key(overlay.store, resource, name)) is None:
                answer = not_queued(resource, name)
            else:
                answer = yield from self._detailed(overlay.view(workload), waiting.get(workload), own)
            answer.subject = f"{resource.kind.lower()}/{name.name}"
            answers.append(answer)
        return answers

    def _has(self, workload: WorkloadInfo) -> bool:
        order = self.snapshot.queue(workload.queue).pending
        known = None if (index := order.positions.get(workload.key)) is None else order.workloads[index]
        return known is not None and known == replace(workload, bookings=known.bookings)

    def _detailed(
        self, view: WorkloadView, info: WorkloadInfo | Inadmissible | None, own: Forecasts | None
    ) -> Steps[Explanation]:
        if view.workload is None:
            answer = self._absent(view)
        else:
            answer = stored.from_conditions(view.obj, self.now, Explanation)
            answer.pod_sets = admitted.pod_set_summaries(view.workload, view.work.pods)
            answer.cluster_queue = answer.cluster_queue or (
                None if view.queue.name in ("", UNQUEUED) else view.queue.name
            )
        answer.pod_owners = [
            each for each in admitted.pod_owners(view.work.pods) if each not in answer.owners
        ]
        if answer.eviction:
            answer.eviction.preemptor = self.preemptions.preemptor_in(
                answer.eviction.message, answer.namespace
            )
        if answer.state == "Admitted" and (pod := admitted.note_unschedulable(answer, view.work.pods)):
            nodes = None if hiding_work(self._forbidden) else self.snapshot.nodes
            answer.advice = list(admitted.remedies(pod, nodes, node_fit=view.may_be_placed))
        if view.job and view.chain and view.chain.pending:
            answer.notes.append(admitted.growth_note(view.slice_named(view.chain.pending[0]).obj))
        if answer.state != "Waiting":
            return answer
        if self._is_blind(view.may_be_placed):
            answer.estimate = NO_RIGHTS
            answer.notes.append(
                f"{describe_forbidden(self._forbidden)}, so this is only what its own namespace holds: "
                "its Workload's condition, with no position and no estimate."
            )
        elif isinstance(info, WorkloadInfo):
            yield from self._forecast(answer, info, own if own and info.queue in own.queues else None)
        else:
            self._not_in_line(answer, info)
        return answer

    def _forecast(self, answer: Explanation, workload: WorkloadInfo, own: Forecasts | None) -> Steps[None]:
        used = own or (yield from self._shared(workload))
        found = yield from used.present.diagnose(workload)
        if self._operator_knows_better(answer, found.reason if found else None):
            return
        place = used.present.position(workload)
        forecasts.describe(answer, workload, found, place)
        forecast = Forecast(None) if answer.can_never_fit else (yield from used.forecast(workload, place[0]))
        if (
            not forecast.played
            and (shared := self._forecasts.get(used.queues))
            and shared.allowance.left <= 0
        ):
            forecast = yield from shared.extrapolated(workload, place[0])
        forecasts.estimate(answer, found, forecast, self.made_at, self.now)
        if answer.reason == _NO_ROOM and NODE_RESERVATIONS in self._forbidden:
            answer.notes.append("You may not list NodeReservations, so this does not allow for any.")
        answer.preempts = [str(victim) for victim in forecast.victims]
        answer.moves = [str(moved) for moved in forecast.moved]
        if found:
            yield from forecasts.add_details(answer, found, forecast, self.now)
        if found and answer.starts_in_seconds != 0:
            in_file = self._state.queue_sync.only_declared(workload.queue)
            classes = self._priority_classes(workload.queue, by_pods=in_file or workload.queue == UNQUEUED)
            advisor = Advisor(used, workload, found, classes, in_file=in_file)
            yield from TimeAllowance(self._state.clock, self._effort.advice).spend(advisor.run())
            answer.advice = advisor.advice

    def _priority_classes(self, queue: str, *, by_pods: bool) -> list[PriorityChoice]:
        records = self._state.store.all(PRIORITY_CLASSES if by_pods else WORKLOAD_PRIORITY_CLASSES)
        usable = (record for record in records if not (by_pods and record.key.name.startswith("system-")))
        entry = self._state.queue_sync.cluster_queues.get(queue)
        if entry and (allowed := priority_classes(entry.obj.metadata.annotations)) is not None:
            usable = (record for record in usable if record.key.name in allowed)
        return [PriorityChoice(record.load().get("value", 0), record.key.name) for record in usable]

    def _absent(self, view: WorkloadView) -> Explanation:
        message = "it has no Workload yet"
        if sees_queues(self._forbidden):
            # With the time at infinity, every warning about missing pods is due.
            planner = WorkloadPlanner(view, TrackedWorkload(), math.inf)
            planner.next_action()
            message = planner.warnings[0].message if planner.warnings else message
        return Explanation(
            subject=f"workload/{view.key.name}",
            namespace=view.key.namespace,
            state="Waiting",
            reason="PendingEvaluation",
            message=message,
            local_queue=(view.job and view.job.queue) or None,
        )

    # What lists and explanations share

    def _shared(self, workload: WorkloadInfo) -> Steps[Forecasts]:
        """Returns the forecasts that serve all questions about the workload's root cohort."""
        asked = workload.queue, workload.node_fit
        queues = self._related[asked] = self._related.get(asked) or self.snapshot.related([workload])
        if queues not in self._forecasts:
            made = Forecasts(
                self.snapshot, queues, self.made_at, TimeAllowance(self._state.clock, self._effort.forecast)
            )
            yield from made.begin()
            self._forecasts[queues] = made
        return self._forecasts[queues]

    def _with_added(self, added: Sequence[WorkloadInfo]) -> Steps[Forecasts]:
        """In a deep queue, each newcomer's own forecast would run out of time. So the shared one is played first."""
        seconds, last = self._effort.forecast, added[-1]
        if ahead := self.snapshot.queue(last.queue).pending.workloads:
            shared = yield from self._shared(last)
            if not (yield from shared.forecast(ahead[-1], len(ahead) - 1)).played:
                seconds *= _AFTER_SHARED
        allowance = TimeAllowance(self._state.clock, seconds)
        made = Forecasts(self.snapshot, self.snapshot.related(added), self.made_at, allowance, added)
        yield from made.begin()
        return made

    def _is_blind(self, may_be_placed: bool) -> bool:
        needs_nodes = may_be_placed or bool(self._state.quota_shares)
        return bool(hiding_work(self._forbidden)) if needs_nodes else not sees_queues(self._forbidden)

    def _not_in_line(self, answer: Estimate, why: Inadmissible | None) -> None:
        answer.estimate = _NOT_IN_LINE
        if why and why.reason and not self._operator_knows_better(answer, why.reason):
            answer.reason, answer.message = why.reason, why.message

    def _operator_knows_better(self, answer: Estimate, reason: str | None) -> bool:
        """Whether the stored reason stands against the one worked out here, which is None if the work fits."""
        if reason is None and answer.reason == "Misconfigured":
            answer.estimate = _NOT_IN_LINE  # Only the leader knows that the API server refuses its admission.
            return True
        if answer.reason == BUDGET_EXHAUSTED and {BUDGETS, USAGE_TOTALS}.intersection(self._forbidden):
            answer.estimate = NO_RIGHTS
            return True
        kept_off = answer.reason == _NO_ROOM and reason is None
        if NODE_RESERVATIONS in self._forbidden and (
            kept_off or answer.reason == WAITING_FOR_NODE_RESERVATION
        ):
            answer.estimate = "it may depend on a NodeReservation, and you may not list those"
            return True
        if not (self._is_copy and answer.reason in _QUEUED and reason in _NOT_QUEUEABLE):
            return False
        answer.estimate = "the operator judges it differently"
        if isinstance(answer, Explanation):
            answer.notes.append(
                f"This is the operator's verdict; worked out here it would be {reason}. Either that is out of "
                "date, or the operator has another Configuration: give it with --config."
            )
        return True


def not_queued(resource: Resource, key: Key) -> Explanation:
    return Explanation(
        subject=f"{resource.kind.lower()}/{key.name}",
        namespace=key.namespace,
        state="NotQueued",
        reason="NotQueued",
        message="Sluice does not hold it: it is in no queue, or has no pods",
    )
