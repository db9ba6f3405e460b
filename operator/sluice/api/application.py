"""BatchApplication, Sluice's record of a YuniKorn application, and the marks on its pods."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Model, Obj, Object, empty, optional
from sluice.api.field_types import Count, Int64, Positive, Quantity, Timestamp
from sluice.api.schema import IMMUTABLE, Schema

SCHEDULER = "yunikorn"
YUNIKORN = "yunikorn.apache.org/"
USER_INFO = YUNIKORN + "user.info"
TASK_GROUPS = YUNIKORN + "task-groups"
TASK_GROUP_NAME = YUNIKORN + "task-group-name"

# The webhook sets this label and this annotation, and they cannot change afterwards.
TASK = "sluice.dev/task"
APPLICATION_ID = "sluice.dev/application-id"

MAX_TASKS_LISTED = 200


class TaskGroup(Model):
    name: str = Field(description="What its pods give as their task-group-name.")
    min_member: Positive = Field(description="How many pods room is reserved for.")
    min_resource: dict[str, Quantity] = Field(description="What is reserved for each of them.")
    labels: dict[str, str] = empty(dict, "The labels that its pods will have.")
    annotations: dict[str, str] = empty(dict, "Has no effect, since Sluice makes no placeholder pods.")
    node_selector: dict[str, str] = empty(dict, "As in a pod.")
    tolerations: list[Obj] = empty(list, "As in a pod.")
    affinity: Obj = empty(dict, "As in a pod.")
    topology_spread_constraints: list[Obj] = empty(list, "As in a pod.")


class BatchApplicationSpec(Model):
    application_id: str = Field("", description="The id that its pods share.")
    queue: str = Field("", description="The full name of its leaf queue. Empty if it was rejected.")
    rejection: str = Field("", description="Why no queue took it.")
    user: str = Field("", description="Who submitted its first pod.")
    groups: list[str] = empty(list, "That user's groups.")
    submitted_at: Timestamp | None = optional("When its first pod was created.")
    sequence: Int64 = Field(0, description="Orders applications that were submitted in the same second.")
    priority: int = Field(0, description="Of its first pod, and so of its task groups.")
    priority_class_name: str = Field("", description="Likewise.")
    preemptible: bool | None = optional("Whether they may be preempted. Unset follows the class.")
    task_groups: list[TaskGroup] = empty(list, "What is reserved, as a whole, before any task starts.")
    gang_style: Literal["Soft", "Hard"] = Field(
        "Soft", description="Whether it goes on without the reservation, or fails, at the timeout."
    )
    gang_timeout_seconds: Int64 = Field(
        900, description="How long it waits for the reservation, and how long it keeps what it does not use."
    )


class TaskStatus(Model):
    name: str = Field(description="The pod's name.")
    uid: str = Field("", description="The pod's UID.")
    state: Literal["New", "Scheduling", "Allocated", "Completed"] = Field(
        description="Waiting, let go but not bound, bound, or ended."
    )
    node_name: str | None = optional("The node that it is bound to, or was promised.")


class TaskCounts(Model):
    total: Count = Field(0, description="All its pods.")
    waiting: Count = Field(0, description="Those that are held.")
    running: Count = Field(0, description="Those that were let go and have not ended.")
    completed: Count = Field(0, description="Those that have ended, well or badly.")


class BatchApplicationStatus(Model):
    state: Literal["New", "Accepted", "Reserving", "Running", "Completed", "Rejected", "Failed"] | None = (
        optional("How far it has come.")
    )
    message: str = Field("", description="Why it was rejected, or what became of its reservation.")
    counts: TaskCounts = empty(TaskCounts, "Exact, however many tasks are listed.")
    usage: dict[str, Quantity] = empty(dict, "What its running tasks request.")
    tasks: Annotated[list[TaskStatus], Schema(maxItems=MAX_TASKS_LISTED)] = empty(
        list, "Its pods, unfinished ones first. A long list is cut."
    )
    reservation: Literal["Waiting", "Held", "Released", "Failed"] | None = optional(
        "Where its task groups stand. Once Released, only running pods keep their part."
    )
    outgrown: dict[str, Count] = empty(
        dict, "By task group, the pods that were too large for their place in it."
    )
    finished_at: Timestamp | None = optional("When its last task ended.")


class BatchApplication(Object):
    """Pods that share a YuniKorn application id. Sluice makes it from the first of them."""

    api_version: str = "sluice.dev/v1alpha1"
    kind: str = "BatchApplication"
    spec: Annotated[BatchApplicationSpec, IMMUTABLE] = empty(
        BatchApplicationSpec, "What its first pod fixed."
    )
    status: BatchApplicationStatus = empty(BatchApplicationStatus, "Its tasks, and what they use.")
