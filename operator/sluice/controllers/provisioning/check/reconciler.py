"""Asks for a Workload's nodes, whoever answers: as an admission check, or for a PodGroup that fits nowhere."""

import time
from functools import partial

from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.checks import AdmissionCheck, ProvisioningRequestConfig, ProvisioningRequestConfigSpec
from sluice.api.provisioning import CHECK_CONTROLLER
from sluice.api.resources import (
    ADMISSION_CHECKS,
    BATCH_APPLICATIONS,
    FLAVORS,
    POD_GROUPS,
    POD_TEMPLATES,
    PROVISIONING_CONFIGS,
    PROVISIONING_REQUESTS,
    RUNTIME_CLASSES,
    WORKLOADS,
    Resource,
)
from sluice.api.writes import Create, Event, Update
from sluice.controllers.provisioning.check import request_builder
from sluice.controllers.provisioning.check.plan import (
    CheckAction,
    CheckPlanner,
    CheckView,
    GangRequest,
    lacks_nodes,
    with_checks,
)
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.workqueue import Priority, WorkQueue
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import ObjectRef
from sluice.translate.records import Record, key_of, labels_of

_MOST_STEPS = 32
_NO_CRD = (
    f"the cluster has no ProvisioningRequest CRD that serves {PROVISIONING_REQUESTS.version}; install it. "
    "That of cluster-autoscaler 1.31.0 or older serves only v1beta1"
)


class CheckReconciler:
    def __init__(self, state: ClusterState, cluster: CachedClient) -> None:
        settings, store, queue_sync = state.configuration.sluice, state.store, state.queue_sync
        owner_index, events = state.owner_index, cluster.events
        self._settings, self._owner_index = settings, owner_index
        self._for_gangs = settings.pod_groups.request_capacity and PROVISIONING_REQUESTS in store.resources
        self._store, self._queue_sync, self._client, self._events = store, queue_sync, cluster, events
        self._queue: WorkQueue[ObjectRef] = WorkQueue(self._reconcile, workers=16, reporters=4)
        self._with_checks: set[Key] = set()  # Workloads that hold quota and have admission checks
        self._owned: dict[Key, set[ObjectRef]] = {}  # requests and templates, by Workload
        store.listen(WORKLOADS, self._on_workload)
        store.listen(PROVISIONING_CONFIGS, lambda *_: self._on_config())
        queue_sync.subscribe(lambda ref: self._on_config() if ref[0] in (ADMISSION_CHECKS, FLAVORS) else None)
        for resource in (PROVISIONING_REQUESTS, POD_TEMPLATES):
            store.listen(resource, partial(self._on_owned, resource))

    async def run(self) -> None:
        await self._queue.run()

    def _on_workload(self, key: Key, _old: Record | None, _new: Record | None, obj: Obj | None) -> None:
        status = (obj or {}).get("status") or {}
        if status.get("admission") and status.get("admissionChecks"):
            self._with_checks.add(key)
        else:
            self._with_checks.discard(key)
        if key in self._with_checks or key in self._owned or (self._for_gangs and obj and lacks_nodes(obj)):
            self._queue.add((WORKLOADS, key))

    def _on_owned(
        self, resource: Resource, key: Key, old: Record | None, _: Record | None, obj: Obj | None
    ) -> None:
        if old and (name := request_builder.workload_name_of(old.load())):
            workload = Key(key.namespace, name)
            self._owned[workload].discard((resource, key))
            if not self._owned[workload]:
                del self._owned[workload]
            self._queue.add((WORKLOADS, workload))
        if obj and (name := request_builder.workload_name_of(obj)):
            workload = Key(key.namespace, name)
            self._owned.setdefault(workload, set()).add((resource, key))
            self._queue.add((WORKLOADS, workload))

    def _on_config(self) -> None:
        for name in self._queue_sync.checks:
            self._queue.add((ADMISSION_CHECKS, Key("", name)))
        for key in self._with_checks:
            self._queue.add((WORKLOADS, key), Priority.REPORTS)

    def _config(self, check: AdmissionCheck) -> ProvisioningRequestConfigSpec | str:
        """The settings of a provisioning check, or why it cannot run."""
        if PROVISIONING_REQUESTS not in self._store.resources:
            return _NO_CRD
        reference, kind = check.spec.parameters, PROVISIONING_CONFIGS
        if reference is None or (reference.api_group, reference.kind) != (kind.group, kind.kind):
            return f"spec.parameters must name a {kind.kind} of the API group {kind.group}"
        if (obj := self._queue_sync.load(kind, reference.name)) is None:
            return f"{kind.kind} {reference.name} does not exist"
        return ProvisioningRequestConfig.model_validate(obj).spec

    async def _reconcile(self, ref: ObjectRef, _: Priority) -> None:
        resource, key = ref
        for _step in range(_MOST_STEPS):
            action = self._plan_check(key) if resource is ADMISSION_CHECKS else self._plan_workload(key)
            if action is None:
                return
            try:
                if not await self._client.write(action.writes, action.events):
                    self._fail_on_name_clash(key, action)
            except ApiError as error:
                if isinstance(action.writes[0], Create) and not error.transient:
                    await self._report_refusal(key, action, error)
                raise
        raise ApiError(409, "Conflict", f"its requests have not settled after {_MOST_STEPS} writes")

    def _plan_check(self, key: Key) -> CheckAction | None:
        if (obj := self._queue_sync.load(ADMISSION_CHECKS, key.name)) is None:
            return None
        check = AdmissionCheck.model_validate(obj)
        if check.spec.controller_name != CHECK_CONTROLLER:
            return None
        active, reason, message = True, "Active", "It asks for nodes with ProvisioningRequests"
        if isinstance(problem := self._config(check), str):
            served = PROVISIONING_REQUESTS in self._store.resources
            active, reason, message = False, "BadParametersRef" if served else "MissingCRD", problem
        found = list(check.status.conditions)
        generation = check.metadata.generation
        conditions.put(
            found, conditions.ACTIVE, active, reason, message, now=time.time(), generation=generation
        )
        if found == check.status.conditions:
            return None
        patch = {"status": {"conditions": [condition.wire() for condition in found]}}
        return CheckAction([Update(ADMISSION_CHECKS, obj, patch, "status")])

    def _plan_workload(self, key: Key) -> CheckAction | None:
        configs = {
            name: self._config(entry.wire)
            for name, entry in self._queue_sync.checks.items()
            if entry.wire.spec.controller_name == CHECK_CONTROLLER
        }
        if not (configs or self._for_gangs or key in self._owned):
            return None
        owned: dict[Resource, dict[str, Obj]] = {PROVISIONING_REQUESTS: {}, POD_TEMPLATES: {}}
        for resource, other in self._owned.get(key, ()):
            if record := self._store.get(resource, other):
                owned[resource][other.name] = record.load()
        record = self._store.get(WORKLOADS, key)
        obj = record.load() if record else None
        pods = {pod.role: pod for pod in self._owner_index.of(key)[1] if pod.waits}
        view = CheckView(
            obj,
            configs,
            {name: entry.wire for name, entry in self._queue_sync.flavors.items()},
            owned[PROVISIONING_REQUESTS],
            owned[POD_TEMPLATES],
            {role: labels_of(pod.load()) for role, pod in pods.items()},
            self._gang(obj) if self._for_gangs and obj and any(pod.gang for pod in pods.values()) else None,
            self._defaults(key),
        )
        planner = CheckPlanner(view, now := time.time())
        if planner.wake_at:
            self._queue.add_after((WORKLOADS, key), planner.wake_at - now)
        return planner.next()

    def _defaults(self, key: Key) -> request_builder.PodDefaults:
        """None for a Workload that was made from pods, which have theirs already."""
        owners, pods = self._owner_index.of(key)
        if pods and all(resource in (POD_GROUPS, BATCH_APPLICATIONS) for resource, _ in owners):
            return request_builder.PodDefaults()
        limit_ranges = self._queue_sync.limit_ranges.get(key.namespace, {})
        return request_builder.PodDefaults(
            list(limit_ranges.values()), partial(self._queue_sync.load, RUNTIME_CLASSES)
        )

    def _gang(self, workload: Obj) -> GangRequest:
        name = workload["spec"].get("queueName", "")
        local = self._queue_sync.local_queues.get(Key(key_of(workload).namespace, name))
        queue = self._queue_sync.cluster_queues.get(local.wire.spec.cluster_queue) if local else None
        return GangRequest(queue.wire if queue else None, self._settings.provisioning.max_backoff)

    def _fail_on_name_clash(self, key: Key, action: CheckAction) -> None:
        """Someone else's object of the same name may describe other pods, so it is neither used nor removed."""
        for write in action.writes:
            ref = (write.resource, key_of(write.obj))
            if isinstance(write, Create) and self._store.get(*ref) and ref not in self._owned.get(key, ()):
                raise ApiError(
                    409, "AlreadyExists", f"{ref[1].name} exists, and was not made for this Workload"
                )

    async def _report_refusal(self, key: Key, action: CheckAction, error: ApiError) -> None:
        if (record := self._store.get(WORKLOADS, key)) is None:
            return
        obj = record.load()
        message = conditions.clipped(f"Cannot create its {action.writes[0].resource.kind}: {error}")
        self._events.record(Event(obj, "FailedCreate", message, warning=True, routine=False))
        for check in obj["status"].get("admissionChecks", ()):
            if (check["name"], check["state"]) == (action.check, "Pending") and check["message"] != message:
                await self._client.write([with_checks(obj, {action.check: {"message": message}})])
