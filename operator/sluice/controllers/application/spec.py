"""Builds a BatchApplication's spec from its first pod, which fixes its queue, user and task groups."""

from collections import Counter
from collections.abc import Sequence

from sluice.api.application import TASK_GROUPS, BatchApplicationSpec, TaskGroup
from sluice.api.conditions import timestamp
from sluice.jobs.kinds.yunikorn import TaskPod
from sluice.scheduler.quantity import format_amount
from sluice.translate.yunikorn import pod_metadata
from sluice.translate.yunikorn.namespaces import NamespaceSettings
from sluice.translate.yunikorn.rules import RejectedError, Submission, place
from sluice.translate.yunikorn.tree import RECOVERY, QueueTree, User


def spec_of(
    tree: QueueTree, first: TaskPod, namespace: NamespaceSettings
) -> tuple[BatchApplicationSpec, list[str]]:
    """Returns the spec and warnings. An application that already runs reserves nothing and is never rejected."""
    pod = first.load()
    user = pod_metadata.user_of(pod) or User("nobody")
    parameters, warnings = pod_metadata.gang_parameters(pod)
    spec = BatchApplicationSpec(
        application_id=first.application_id,
        user=user.name,
        groups=list(user.groups),
        submitted_at=timestamp(first.created),
        sequence=first.sequence,
    )
    try:
        groups = [] if first.may_be_running else pod_metadata.task_groups(pod)
    except ValueError as error:
        groups = []
        warnings.append(f"Nothing is reserved, since the annotation {TASK_GROUPS} is invalid: {error}")
    tags = {"namespace": first.key.namespace, "namespace.parentqueue": namespace.parent_queue}
    try:
        queue = place(tree, Submission(user, pod_metadata.queue_of(pod), tags))
        _check_size(tree, queue, groups, namespace)
        spec.queue = queue
    except RejectedError as error:
        if first.may_be_running:
            spec.queue = RECOVERY
        else:
            spec.rejection = f"No queue takes the application: {error}"
    if groups and spec.queue:
        fields = {"taskGroups": groups, "preemptible": pod_metadata.preemptible(pod), **parameters}
        fields |= {name: pod["spec"].get(name) for name in ("priority", "priorityClassName")}
        spec = BatchApplicationSpec.model_validate(spec.wire() | fields)
    return spec, [*pod_metadata.disagreements(pod), *namespace.warnings, *warnings]


def _check_size(
    tree: QueueTree, path: str, groups: Sequence[TaskGroup], namespace: NamespaceSettings
) -> None:
    """Raises RejectedError if the task groups could never fit in the queue."""
    needed: Counter[str] = Counter()
    for group in groups:
        each = pod_metadata.member_requests(group) | {"pods": 1}
        needed.update({name: amount * group.min_member for name, amount in each.items()})
    own = {} if path in tree.queues else namespace.max or tree.new_leaf(path).max
    for name, most in (*tree.effective_max(path).items(), *own.items()):
        if needed[name] > most:
            raise RejectedError(
                f"its task groups need {name} {format_amount(name, needed[name])}, "
                f"and queue {path} can hold at most {format_amount(name, most)}"
            )
