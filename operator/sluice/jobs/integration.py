"""How a kind of work plugs into the configuration, the watches, the webhooks, the policies and the chart."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.resources import Resource
from sluice.jobs.elastic import FEATURE_GATE
from sluice.jobs.interface import GenericJob, Work
from sluice.translate.records import ObjectRecord, PodRecord, annotation_or_label

# These find another object by name, in the job's namespace if the object's kind is namespaced.
Lookup = Callable[[Resource, str], Obj | None]
AsyncLookup = Callable[[Resource, str], Awaitable[Obj | None]]


class Integration:
    """A kind that users submit. Subclass `JobIntegration` instead if its objects own Workloads."""

    resource: Resource
    name = ""  # Its entry in `integrations.frameworks`. It is empty if another setting turns the kind on.
    suspend_path = ""  # The flag that keeps an object from having pods, such as "spec.suspend".
    other_suspend_paths: Sequence[str] = ()  # More flags that `hold` sets, and `sluice release` must clear.
    marks_templates = False  # It cannot be suspended, so the webhook labels its templates and gates its pods.
    creates: Sequence[Resource] = ()  # Other projects' kinds that stand between it and its pods.
    watches: Sequence[Resource] = ()  # Other projects' kinds that its job reads through a `Lookup`.
    dispatchable = False  # Its jobs are DispatchableJobs, so a manager watches its copies on the workers.
    managed_by_path = ""  # The field that makes its controller leave an object to MultiKueue.
    patches_status = False  # Sluice needs permission to patch its status.
    # Its controller is recognised by the permission to update this subresource, which its users must lack.
    controller_subresource = "status"
    resize_paths: Sequence[str] = ()  # The fields that may change while an elastic object of this kind runs.

    def enabled(self, configuration: Configuration) -> bool:
        return self.name in configuration.integrations.frameworks

    @property
    def is_framework(self) -> bool:
        """Whether it is another project's kind that can be suspended, and so pays for the objects that it creates."""
        return bool(self.suspend_path) and self.resource.foreign

    def hold(self, obj: Obj, old: Obj | None) -> None:
        """Validates a queued object in the mutating webhook, and changes it so that it waits. Raises ValueError.

        Only kinds that mark templates see updates. `old` is then the stored object, if that was queued too.
        """

    def paid_elsewhere(self, obj: Obj, configuration: Configuration) -> bool | None:
        """Whether other work pays for the object, so that it is not held. None lets its owner references decide."""
        return None

    def only_resizes(self, obj: Obj, old: Obj) -> bool:
        """Whether this edit of an object that elastic work made, and pays for, changes nothing but its size."""
        return False

    def has_ended(self, obj: Obj) -> bool:
        """Whether a suspendable object has finished. `sluice release` resumes only those that have not."""
        return False

    def workload_of_copy(self, obj: Obj) -> str:
        """Returns the name of the Workload that an object on a worker was dispatched with."""
        return annotation_or_label(obj, keys.PREBUILT_WORKLOAD)

    async def before_gating(self, pod: Obj, find: AsyncLookup) -> None:
        """Changes a new pod before its queue is read. It runs even if the kind is off, since marks stay."""

    async def after_gating(self, pod: Obj, find: AsyncLookup) -> None:
        """Changes a new pod that has just been gated, for example to put it in a group."""

    def default_new_job(self, job: Obj, *, paid: bool) -> None:
        """Changes a new batch Job that this kind's controller may have made. It runs even if the kind is off."""


class JobRecord(ObjectRecord):
    """What the store keeps of an object that owns Workloads."""

    __slots__ = ("integration", "may_start_elastic")

    def __init__(
        self, obj: Obj, workload: str | None, integration: "JobIntegration", may_start_elastic: bool = True
    ) -> None:
        super().__init__(obj, workload)
        self.integration = integration
        # The feature gate. Work that has started as elastic stays so until it stops, since its new pods are gated.
        self.may_start_elastic = may_start_elastic


class JobIntegration(Integration, ABC):
    """A kind that Sluice watches and creates Workloads for."""

    def workload_name(self, obj: Obj) -> str | None:
        """Returns the name of a queued object's Workload, or None if it needs none."""
        metadata, resource = obj["metadata"], self.resource
        own = keys.workload_name(resource.kind, resource.group, metadata["name"], metadata["uid"])
        return annotation_or_label(obj, keys.PREBUILT_WORKLOAD) or own

    def read(self, obj: Obj, configuration: Configuration, *, queued: bool) -> JobRecord:
        name = self.workload_name(obj) if queued else None
        return JobRecord(obj, name, self, configuration.enabled(FEATURE_GATE))

    @abstractmethod
    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        """Builds the job behind the Workload of this name. `pods` are those that name it, oldest first."""


class PodClaimingIntegration(JobIntegration):
    """A kind that takes pods by their own labels, whoever creates them. Its Workloads are named without a UID."""

    # A pod with this label is gated for its gang, even if it names no queue or its Job has paid for it.
    gang_label = ""

    @abstractmethod
    def read_pod(self, obj: Obj) -> PodRecord | None:
        """Returns the pod's record, or None if the pod is not one of this kind's."""

    @abstractmethod
    def work_of_pod(self, pod: PodRecord, obj: Obj, pods: Sequence[PodRecord]) -> Work | None:
        """Returns the work behind a Workload that has no owner but this pod, or None for another kind's pod."""
