"""A queue hierarchy, flat by full name, with all inheritance worked out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sluice.api import queues_yaml as wire
from sluice.api.queues_yaml import in_scheduler_units

ROOT = "root"
ANYONE = "*"
# For running pods that no rule places. It has no quota and takes nothing else.
RECOVERY = "root.@recovery@"

SORT_POLICY, PREEMPTION_POLICY, PREEMPTION_DELAY = (
    "application.sort.policy",
    "preemption.policy",
    "preemption.delay",
)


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

    def above(self, path: str) -> list[QueueInfo]:
        """Those that exist of the queue and its ancestors, nearest first."""
        return [self.queues[name] for name in lineage(path) if name in self.queues]

    def ceiling(self, path: str) -> dict[str, int]:
        """The most that a queue can ever hold."""
        most: dict[str, int] = {}
        for queue in self.above(path):
            most |= {name: min(amount, most.get(name, amount)) for name, amount in queue.max.items()}
        return most

    def allows(self, path: str, user: User) -> bool:
        return any(acl_allows(acl, user) for queue in self.above(path) for acl in queue.acls)

    def new_leaf(self, path: str) -> QueueInfo:
        """As a placement rule creates it."""
        nearest = next(queue for queue in self.above(parent_of(path)) if not queue.dynamic)
        leaf = _shaped(path, nearest.template or wire.Template(), _inherited(nearest.properties))
        return replace(leaf, dynamic=True)


def lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = parent_of(path)


def parent_of(path: str) -> str:
    return path.rpartition(".")[0]


def acl_allows(acl: str, user: User) -> bool:
    """`users groups`, each a list with commas. A leading space leaves the users out."""
    users, _, groups = acl.partition(" ")
    groups = groups.strip()
    if ANYONE in (users, groups):
        return True
    return user.name in users.split(",") or any(group and group in user.groups for group in groups.split(","))


def root_of(partition: wire.Partition) -> tuple[wire.QueueConfig, bool]:
    """And whether the file names it. The partition's limits are the root's."""
    named = [queue.name for queue in partition.queues] == [ROOT]
    root = partition.queues[0] if named else wire.QueueConfig(name=ROOT, queues=partition.queues)
    return root.model_copy(update={"parent": True, "limits": root.limits or partition.limits}), named


def tree_of(partition: wire.Partition) -> QueueTree:
    queues = {queue.path: queue for queue in _descend(root_of(partition)[0], QueueInfo(""))}
    return QueueTree(queues, tuple(partition.placementrules), partition.preemption.enabled)


def _descend(given: wire.QueueConfig, parent: QueueInfo) -> Iterator[QueueInfo]:
    path = f"{parent.path}.{given.name}".removeprefix(".")
    queue = replace(
        _shaped(path, given, _inherited(parent.properties)),
        parent=given.parent or bool(given.queues),
        acls=(given.submitacl, given.adminacl),
        limits=tuple(given.limits),
        template=given.childtemplate
        if given.childtemplate not in (None, wire.Template())
        else parent.template,
    )
    yield queue
    for child in given.queues:
        yield from _descend(child, queue)


def _shaped(path: str, given: wire.Template, inherited: dict[str, str]) -> QueueInfo:
    guaranteed = in_scheduler_units(given.resources.guaranteed)
    return QueueInfo(
        path,
        guaranteed=guaranteed if any(guaranteed.values()) else {},
        max=in_scheduler_units(given.resources.max),
        max_applications=given.maxapplications,
        properties=inherited | {name: value.lower() for name, value in given.properties.items()},
    )


def _inherited(properties: Mapping[str, str]) -> dict[str, str]:
    """A fence stands around one queue, and not around each of its children."""
    return {
        name: value for name, value in properties.items() if (name, value) != (PREEMPTION_POLICY, "fence")
    }
