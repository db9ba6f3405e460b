"""YuniKorn's queue tree, keyed by each queue's full name, with all inheritance worked out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sluice.api import queues_yaml as wire

ROOT = "root"
ANYONE = "*"
# This queue takes running pods that no rule places, and nothing else. It has no quota.
RECOVERY = "root.@recovery@"

SORT_POLICY = "application.sort.policy"
PREEMPTION_POLICY = "preemption.policy"
PREEMPTION_DELAY = "preemption.delay"


class User(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """Amounts are in the scheduler's units. A resource that `max` leaves out is unlimited."""

    path: str
    parent: bool = False
    guaranteed: dict[str, int] = field(default_factory=dict)
    max: dict[str, int] = field(default_factory=dict)
    max_applications: int = 0  # 0 is unlimited
    properties: dict[str, str] = field(default_factory=dict)
    acls: tuple[str, ...] = ()
    limits: tuple[wire.LimitConfig, ...] = ()
    template: wire.Template | None = None  # its own, or the nearest above it
    dynamic: bool = False  # made by a placement rule
    draining: bool = False  # no longer in the file


@dataclass(frozen=True, slots=True)
class QueueTree:
    queues: Mapping[str, QueueInfo]
    rules: tuple[wire.PlacementRule, ...] = ()
    preemption: bool = True

    def ancestry(self, path: str) -> list[QueueInfo]:
        """Returns the queue and its ancestors, nearest first, leaving out those that do not exist."""
        return [self.queues[name] for name in path_and_ancestors(path) if name in self.queues]

    def effective_max(self, path: str) -> dict[str, int]:
        """Returns the most that a queue can ever hold, given its own max and those of its ancestors."""
        limits: dict[str, int] = {}
        for queue in self.ancestry(path):
            limits |= {name: min(amount, limits.get(name, amount)) for name, amount in queue.max.items()}
        return limits

    def allows(self, path: str, user: User) -> bool:
        return any(acl_allows(acl, user) for queue in self.ancestry(path) for acl in queue.acls)

    def new_leaf(self, path: str) -> QueueInfo:
        """Returns the queue that a placement rule would create at this path."""
        nearest = next(queue for queue in self.ancestry(parent_of(path)) if not queue.dynamic)
        leaf = _queue_from(path, nearest.template or wire.Template(), _inherited(nearest.properties))
        return replace(leaf, dynamic=True)


def path_and_ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = parent_of(path)


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def acl_allows(acl: str, user: User) -> bool:
    """An ACL is `users groups`, each a list with commas. A leading space leaves the users out."""
    users, _, groups = acl.partition(" ")
    groups = groups.strip()
    if ANYONE in (users, groups):
        return True
    return user.name in users.split(",") or any(group and group in user.groups for group in groups.split(","))


def root_of(partition: wire.Partition) -> tuple[wire.QueueConfig, bool]:
    """Returns the root queue, and whether the file names it. The partition's limits are the root's."""
    named = [queue.name for queue in partition.queues] == [ROOT]
    root = partition.queues[0] if named else wire.QueueConfig(name=ROOT, queues=partition.queues)
    return root.model_copy(update={"parent": True, "limits": root.limits or partition.limits}), named


def tree_of(partition: wire.Partition) -> QueueTree:
    queues = {queue.path: queue for queue in _flatten(root_of(partition)[0], QueueInfo(""))}
    return QueueTree(queues, tuple(partition.placementrules), partition.preemption.enabled)


def _flatten(given: wire.QueueConfig, parent: QueueInfo) -> Iterator[QueueInfo]:
    path = f"{parent.path}.{given.name}".removeprefix(".")
    queue = replace(
        _queue_from(path, given, _inherited(parent.properties)),
        parent=given.parent or bool(given.queues),
        acls=(given.submitacl, given.adminacl),
        limits=tuple(given.limits),
        template=parent.template if given.childtemplate in (None, wire.Template()) else given.childtemplate,
    )
    yield queue
    for child in given.queues:
        yield from _flatten(child, queue)


def _queue_from(path: str, given: wire.Template, inherited: dict[str, str]) -> QueueInfo:
    guaranteed = wire.in_scheduler_units(given.resources.guaranteed)
    return QueueInfo(
        path,
        guaranteed=guaranteed if any(guaranteed.values()) else {},
        max=wire.in_scheduler_units(given.resources.max),
        max_applications=given.maxapplications,
        properties=inherited | {name: value.lower() for name, value in given.properties.items()},
    )


def _inherited(properties: Mapping[str, str]) -> dict[str, str]:
    """Children inherit every property but a fence, which encloses a subtree as a whole."""
    return {key: value for key, value in properties.items() if (key, value) != (PREEMPTION_POLICY, "fence")}
