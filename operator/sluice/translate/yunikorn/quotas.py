"""A queue hierarchy as Cohorts and ClusterQueues, which is how the scheduler takes every quota tree.

A guarantee is nominal quota. A max is that plus a borrowing limit. The root lends without limit.
"""

from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping

from sluice.api import keys
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.scheduler.diagnosis.format import format_amount
from sluice.translate.yunikorn.names import object_name
from sluice.translate.yunikorn.tree import PREEMPTION_POLICY, ROOT, SORT_POLICY, QueueTree, parent_of

# The flavor, and the root cohort: many clusters already have a Cohort called `root`.
OWN_NAME = "yunikorn.sluice.dev"
UNLIMITED = 10**18  # beyond any cluster, and still a 64-bit integer


def scheduler_name(path: str) -> str:
    return OWN_NAME if path == ROOT else object_name(path)


def resources_of(tree: QueueTree) -> set[str]:
    named = (name for queue in tree.queues.values() for name in (*queue.guaranteed, *queue.max))
    return {"cpu", "memory", *named}


def live_flavor(node_fit: bool) -> Obj:
    flavor = _manifest("ResourceFlavor", OWN_NAME, {})
    flavor["metadata"]["annotations"] = {keys.NODE_FIT: str(node_fit).lower()}
    return flavor


def converted(tree: QueueTree) -> list[Obj]:
    """Objects that Kueue would accept too."""
    quotas = Quotas(tree, resources_of(tree) | {"ephemeral-storage"}, (), live=False)
    return [_manifest("ResourceFlavor", OWN_NAME, {}), *quotas.of_all()]


class Quotas:
    """Remembers what each queue lends to its parent, so one can come or go without a look at its siblings."""

    def __init__(
        self, tree: QueueTree, resources: Collection[str], occupied: Container[str], *, live: bool
    ) -> None:
        """`occupied` are the queues that hold applications, which an edit may have turned into parents."""
        self._tree, self._occupied, self._live = tree, occupied, live
        self.resources = sorted(resources)
        self._totals: dict[str, dict[str, int]] = {}  # the nominal quota in and under each queue
        self._lent: dict[str, Counter[str]] = {}  # by parent, the totals of its children
        self._children: Counter[str] = Counter()

    def has_children(self, path: str) -> bool:
        return path in self._lent

    def of_all(self) -> list[Obj]:
        """Parents first."""
        paths = sorted(self._tree.queues, key=lambda path: path.split("."), reverse=True)
        return [obj for path in paths for obj in self.of(path)][::-1]

    def of(self, path: str) -> list[Obj]:
        """None if it has left the tree. After a change, ask for that queue, then for each above it."""
        if (queue := self._tree.queues.get(path)) is None:
            self._lend(path, None)
            return []
        resources, below = self.resources, self._lent.get(path, Counter())
        wanted = dict.fromkeys(resources, UNLIMITED) if path == ROOT else self._free(path) | queue.guaranteed
        own = {name: wanted.get(name, 0) - (0 if path == ROOT else below[name]) for name in resources}
        total = {name: max(0, own[name]) + below[name] for name in resources}
        self._lend(path, total)
        groups = _groups(own, {name: most - total[name] for name, most in queue.max.items()})
        name, parent = scheduler_name(path), scheduler_name(parent_of(path)) if path != ROOT else ""
        if not (queue.parent or self.has_children(path)):
            return [_leaf(self._tree, name, parent, groups)]
        spec = {"parentName": parent} if parent else {}
        cohort = _manifest("Cohort", name, spec | {"resourceGroups": groups})
        if queue.parent and path not in self._occupied:
            return [cohort]
        return [_leaf(self._tree, name, name, _groups(dict.fromkeys(resources, 0), {})), cohort]

    def _free(self, path: str) -> dict[str, int]:
        """A leaf is under its guarantee whatever it uses of resources that the guarantee leaves out."""
        guaranteed = {name for above in self._tree.above(path) for name in above.guaranteed}
        if not (self._live and guaranteed) or self._tree.queues[path].parent:
            return {}
        amounts = dict.fromkeys(self.resources, UNLIMITED) | self._tree.ceiling(path)
        return {name: amount for name, amount in amounts.items() if name not in guaranteed}

    def _lend(self, path: str, total: dict[str, int] | None) -> None:
        parent = parent_of(path)
        lent = self._lent.setdefault(parent, Counter())
        if path in self._totals:
            lent.subtract(self._totals.pop(path))
            self._children[parent] -= 1
        if total is not None:
            self._totals[path] = total
            lent.update(total)
            self._children[parent] += 1
        if not self._children[parent]:
            del self._lent[parent], self._children[parent]


def _leaf(tree: QueueTree, name: str, cohort: str, groups: list[Obj]) -> Obj:
    preemption = {"reclaimWithinCohort": "Any" if tree.preemption else "Never"}
    spec = {"cohortName": cohort, "namespaceSelector": {}, "preemption": preemption, "resourceGroups": groups}
    return _manifest("ClusterQueue", name, spec)


def _groups(nominal: Mapping[str, int], borrowing: Mapping[str, int]) -> list[Obj]:
    """A borrowing limit is negative where more is guaranteed than the max allows, and the max then holds."""
    quotas = [
        {"name": name, "nominalQuota": format_amount(name, max(0, amount))}
        | ({"borrowingLimit": format_amount(name, borrowing[name])} if name in borrowing else {})
        for name, amount in nominal.items()
    ]
    return [{"coveredResources": list(nominal), "flavors": [{"name": OWN_NAME, "resources": quotas}]}]


def _manifest(kind: str, name: str, spec: Obj) -> Obj:
    return {"apiVersion": KUEUE_V1BETA2, "kind": kind, "metadata": {"name": name}, "spec": spec}


def without_equivalent(tree: QueueTree) -> Iterator[str]:
    """What `converted` leaves out or changes."""
    if tree.rules:
        yield "placementrules: work names a LocalQueue instead, so make one for each namespace and ClusterQueue"
    for path, queue in tree.queues.items():
        inherited = tree.queues.get(parent_of(path))
        if any(acl.strip() not in ("", "*") for acl in queue.acls) or not (
            queue.parent or _is_open(tree, path)
        ):
            yield f"{path}: ACLs; the ClusterQueues are open to all namespaces until you set their namespaceSelector"
        if queue.max_applications:
            yield f"{path}: maxapplications"
        if queue.limits:
            yield f"{path}: limits for users and groups"
        if queue.template and not (inherited and inherited.template is queue.template):
            yield f"{path}: childtemplate"
        for name, value in queue.properties.items():
            usual = value in ("fifo", "stateaware", "default") and name in (SORT_POLICY, PREEMPTION_POLICY)
            if not usual and not (inherited and inherited.properties.get(name) == value):
                yield f"{path}: the property {name}: {value}"
    yield "resources that the file does not name: a ClusterQueue refuses them until you add them"
    if tree.preemption and any(queue.guaranteed for queue in tree.queues.values()):
        yield (
            "guarantees: a ClusterQueue reclaims only while it is within its nominalQuota of every resource, "
            "and preempts work of any priority"
        )


def _is_open(tree: QueueTree, path: str) -> bool:
    return any(acl.strip() == "*" for queue in tree.above(path) for acl in queue.acls)
