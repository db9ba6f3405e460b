"""Creates the ProvisioningRequests of an admission check, and of a PodGroup that fits on no nodes."""

from functools import partial

from sluice.api import conditions
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.checks import AdmissionCheck, ProvisioningRequestConfig
from sluice.api.provisioning import CHECK_CONTROLLER
from sluice.api.resources import ADMISSION_CHECKS, POD_TEMPLATES, PROVISIONING_REQUESTS, WORKLOADS, Resource
from sluice.api.workload import Workload
from sluice.api.writes import Create, Event, Update
from sluice.controllers.driver import Action, Reconciler
from sluice.controllers.provisioning.check import plan
from sluice.controllers.provisioning.check.plan import CheckConfig, CheckPlanner, CheckView, GangRequest
from sluice.controllers.provisioning.check.request_builder import PodDefaults, workload_name_of
from sluice.kube.cached_client import CachedClient
from sluice.kube.client import ApiError
from sluice.kube.store import Change
from sluice.kube.workqueue import Priority
from sluice.scheduler.types import Key
from sluice.state.cluster_state import ClusterState
from sluice.state.queue_sync import ObjectRef
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import key_of, labels_of

_NO_CRD = (
    f"the cluster has no ProvisioningRequest CRD that serves {PROVISIONING_REQUESTS.version}; install it. "
    "That of cluster-autoscaler 1.31.0 or older serves only v1beta1"
)


class CheckReconciler(Reconciler[ObjectRef, Action]):
    """Its keys name either an AdmissionCheck, whose Active condition it writes, or a Workload."""

    def __init__(self, state: ClusterState, client: CachedClient) -> None:
        super().__init__(client, state.clock, workers=16, report_workers=4)
        self._settings, self._owner_index = state.configuration.sluice, state.owner_index
        self._store, self._queue_sync = state.store, state.queue_sync
        self._with_checks: set[Key] = set()  # Workloads that hold quota and have admission checks
        self._lacking_nodes: set[Key] = set()  # Workloads that may be gangs that should ask for nodes
        self._owned: dict[Key, set[ObjectRef]] = {}  # requests and templates, by Workload
        self._store.listen(WORKLOADS, self._on_workload)
        self._store.listen(kinds.PROVISIONING_CONFIGS, lambda *_: self._on_config())
        self._store.on_kind_added.append(self._on_kind_added)
        self._queue_sync.subscribe(
            lambda ref: self._on_config() if ref[0] in (ADMISSION_CHECKS, kinds.FLAVORS) else None
        )
        for resource in (PROVISIONING_REQUESTS, POD_TEMPLATES):
            self._store.listen(resource, self._on_owned)

    @property
    def _served(self) -> bool:
        return PROVISIONING_REQUESTS in self._store.resources

    @property
    def _for_gangs(self) -> bool:
        return self._settings.pod_groups.request_capacity and self._served

    def _on_workload(self, change: Change) -> None:
        key, obj = change.key, change.obj
        status = (obj or {}).get("status") or {}
        self._with_checks.discard(key)
        self._lacking_nodes.discard(key)
        if status.get("admission") and status.get("admissionChecks"):
            self._with_checks.add(key)
        if self._settings.pod_groups.request_capacity and obj and plan.lacks_nodes(obj):
            self._lacking_nodes.add(key)
        if key in self._with_checks or key in self._owned or key in self._lacking_nodes:
            self.queue.add((WORKLOADS, key))

    def _on_owned(self, change: Change) -> None:
        resource, key, old, obj = change.resource, change.key, change.old, change.obj
        if old and (name := workload_name_of(old.load())):
            workload = Key(key.namespace, name)
            self._owned[workload].discard((resource, key))
            if not self._owned[workload]:
                del self._owned[workload]
            self.queue.add((WORKLOADS, workload))
        if obj and (name := workload_name_of(obj)):
            workload = Key(key.namespace, name)
            self._owned.setdefault(workload, set()).add((resource, key))
            self.queue.add((WORKLOADS, workload))

    def _on_config(self) -> None:
        for name in self._queue_sync.checks:
            self.queue.add((ADMISSION_CHECKS, Key("", name)))
        for key in self._with_checks:
            self.queue.add((WORKLOADS, key), Priority.REPORTS)

    def _on_kind_added(self, resource: Resource) -> None:
        if resource is PROVISIONING_REQUESTS:
            self._on_config()
            for key in self._lacking_nodes:
                self.queue.add((WORKLOADS, key))

    async def plan(self, ref: ObjectRef) -> Action:
        resource, key = ref
        if resource is ADMISSION_CHECKS:
            return self._plan_check(key.name)
        return CheckPlanner(self._view(key), self.clock.now()).next_action()

    async def write(self, ref: ObjectRef, action: Action, priority: Priority) -> bool:
        try:
            if not (written := await super().write(ref, action, priority)):
                self._fail_on_name_clash(ref[1], action)
        except ApiError as error:
            if isinstance(first := action.writes[0], Create) and not error.transient:
                await self._report_refusal(ref[1], f"Cannot create its {first.resource.kind}: {error}")
            raise
        return written

    def _config(self, check: AdmissionCheck) -> CheckConfig:
        if not self._served:
            return _NO_CRD
        reference, kind = check.spec.parameters, kinds.PROVISIONING_CONFIGS
        if reference is None or (reference.api_group, reference.kind) != (kind.group, kind.kind):
            return f"spec.parameters must name a {kind.kind} of the API group {kind.group}"
        if (obj := self._queue_sync.load(kind, reference.name)) is None:
            return f"{kind.kind} {reference.name} does not exist"
        return ProvisioningRequestConfig.model_validate(obj).spec

    def _plan_check(self, name: str) -> Action:
        obj = self._queue_sync.load(ADMISSION_CHECKS, name)
        check = AdmissionCheck.model_validate(obj) if obj else None
        if not (obj and check and check.spec.controller_name == CHECK_CONTROLLER):
            return Action()
        active = True, "Active", "It asks for nodes with ProvisioningRequests"
        if isinstance(problem := self._config(check), str):
            active = False, "BadParametersRef" if self._served else "MissingCRD", problem
        found, generation = list(check.status.conditions), check.metadata.generation
        conditions.put(found, conditions.ACTIVE, *active, now=self.clock.now(), generation=generation)
        if found == check.status.conditions:
            return Action()
        patch = {"status": {"conditions": [condition.wire() for condition in found]}}
        return Action([Update(ADMISSION_CHECKS, obj, patch, "status")])

    def _view(self, key: Key) -> CheckView:
        configs = {
            name: self._config(entry.obj)
            for name, entry in self._queue_sync.checks.items()
            if entry.obj.spec.controller_name == CHECK_CONTROLLER
        }
        if not (configs or self._for_gangs or key in self._owned):
            return CheckView(None)  # This spares parsing a Workload whose checks are all other controllers'.
        owned: dict[Resource, dict[str, Obj]] = {PROVISIONING_REQUESTS: {}, POD_TEMPLATES: {}}
        for resource, other in self._owned.get(key, ()):
            if record := self._store.get(resource, other):
                owned[resource][other.name] = record.load()
        obj = record.load() if (record := self._store.get(WORKLOADS, key)) else None
        pods = {pod.pod_set: pod for pod in self._owner_index.of(key)[1] if pod.is_waiting}
        return CheckView(
            obj,
            configs,
            {name: entry.obj for name, entry in self._queue_sync.flavors.items()},
            owned[PROVISIONING_REQUESTS],
            owned[POD_TEMPLATES],
            {pod_set: labels_of(pod.load()) for pod_set, pod in pods.items()},
            self._gang(obj) if self._for_gangs and obj and any(pod.gang for pod in pods.values()) else None,
            self._defaults(key),
            self._running(key),
        )

    def _running(self, key: Key) -> dict[str, int]:
        """An elastic job's larger slice needs nodes only for the pods that it adds."""
        chain = self._owner_index.slices.chain(key)
        if not (chain and key.name in chain.pending):
            return {}
        current = self._store.get(WORKLOADS, Key(key.namespace, chain.current))
        return reserved_counts(Workload.model_validate(current.load())) if current else {}

    def _defaults(self, key: Key) -> PodDefaults:
        """A Workload that was made from pods needs no defaults, since the API server has applied them."""
        owners, pods = self._owner_index.of(key)
        if pods and all(resource in (kinds.POD_GROUPS, kinds.BATCH_APPLICATIONS) for resource, _ in owners):
            return PodDefaults()
        limit_ranges = list(self._queue_sync.limit_ranges.get(key.namespace, {}).values())
        return PodDefaults(limit_ranges, partial(self._queue_sync.load, kinds.RUNTIME_CLASSES))

    def _gang(self, workload: Obj) -> GangRequest:
        name = workload["spec"].get("queueName", "")
        local = self._queue_sync.local_queues.get(Key(key_of(workload).namespace, name))
        queue = self._queue_sync.cluster_queues.get(local.obj.spec.cluster_queue) if local else None
        return GangRequest(queue.obj if queue else None, self._settings.provisioning.max_backoff)

    def _fail_on_name_clash(self, key: Key, action: Action) -> None:
        """Someone else's object of the same name may describe other pods, so it is neither used nor deleted."""
        for write in action.writes:
            ref = (write.resource, key_of(write.obj))
            if isinstance(write, Create) and self._store.get(*ref) and ref not in self._owned.get(key, ()):
                message = f"{ref[1].name} exists, and was not made for this Workload"
                raise ApiError(409, "AlreadyExists", message)

    async def _report_refusal(self, key: Key, message: str) -> None:
        """Records an Event, and puts the message on the admission check whose request is still missing."""
        if (record := self._store.get(WORKLOADS, key)) is None:
            return
        obj, message = record.load(), conditions.clipped(message)
        self.client.events.record(Event(obj, "FailedCreate", message, warning=True, routine=False))
        name = CheckPlanner(self._view(key), self.clock.now()).check_without_request()
        for check in obj["status"].get("admissionChecks", ()):
            if (check["name"], check["state"]) == (name, "Pending") and check["message"] != message:
                await self.client.write([plan.with_checks(obj, {name: {"message": message}})])
