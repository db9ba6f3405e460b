"""Converts the queue tree to Cohorts and ClusterQueues, which is how the scheduler takes every quota tree.

A parent becomes a Cohort, and a leaf a ClusterQueue. A guarantee becomes nominal quota, less what the queue's
children hold. A max becomes a borrowing limit on top of that. The root lends without limit.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping

from sluice.api import keys
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.api.schema import SUBDOMAIN
from sluice.scheduler.quantity import format_amount
from sluice.translate.yunikorn.tree import PREEMPTION_POLICY, ROOT, SORT_POLICY, QueueTree, parent_of

# Names the flavor and the root Cohort, since many clusters already have a Cohort called `root`.
OWN_NAME = "yunikorn.sluice.dev"
UNLIMITED = 10**18  # beyond any cluster, and still a 64-bit integer


def object_name(text: str) -> str:
    """Returns the text itself if that is a valid name. Different texts get different names."""
    return text if len(text) <= 253 and re.fullmatch(SUBDOMAIN, text) else _hashed_name(text)


def dns_label(text: str) -> str:
    return object_name(text) if len(text) <= 63 and "." not in text else _hashed_name(text)


def _hashed_name(text: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", text.lower())[:52].strip("-")
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:10]}".lstrip("-")


def scheduler_name(path: str) -> str:
    return OWN_NAME if path == ROOT else object_name(path)


def resources_of(tree: QueueTree) -> set[str]:
    named = (name for queue in tree.queues.values() for name in (*queue.guaranteed, *queue.max))
    return {"cpu", "memory", *named}


def live_flavor(node_fit: bool) -> Obj:
    flavor = _manifest("ResourceFlavor", OWN_NAME, {})
    flavor["metadata"]["annotations"] = {keys.NODE_FIT: str(node_fit).lower()}
    return flavor


def to_kueue_objects(tree: QueueTree) -> list[Obj]:
    """Returns objects that Kueue would accept too."""
    quotas = QuotaBuilder(tree, resources_of(tree) | {"ephemeral-storage"}, (), live=False)
    return [_manifest("ResourceFlavor", OWN_NAME, {}), *quotas.all_objects()]


class QuotaBuilder:
    """Keeps each parent's sum over its children, so that a queue can come or go without a look at its siblings."""

    def __init__(
        self, tree: QueueTree, resources: Collection[str], occupied: Container[str], *, live: bool
    ) -> None:
        """`occupied` names the queues that hold applications, which an edit may have turned into parents."""
        self._tree, self._occupied, self._live = tree, occupied, live
        self.resources = sorted(resources)
        self._totals: dict[str, dict[str, int]] = {}  # the nominal quota in and under each queue
        self._children_totals: dict[str, Counter[str]] = {}  # by parent
        self._child_counts: Counter[str] = Counter()

    def has_children(self, path: str) -> bool:
        return path in self._children_totals

    def all_objects(self) -> list[Obj]:
        """Computes children first, and returns parents first."""
        paths = sorted(self._tree.queues, key=lambda path: path.split("."), reverse=True)
        return [obj for path in paths for obj in self.objects_for(path)][::-1]

    def objects_for(self, path: str) -> list[Obj]:
        """Returns nothing for a removed queue. After a change, call this for that queue, then for each ancestor."""
        if (queue := self._tree.queues.get(path)) is None:
            self._set_total(path, None)
            return []
        resources, below = self.resources, self._children_totals.get(path, Counter())
        wanted = self._implicit_guarantee(path) | queue.guaranteed
        own = {name: UNLIMITED if path == ROOT else wanted.get(name, 0) - below[name] for name in resources}
        total = {name: max(0, own[name]) + below[name] for name in resources}
        self._set_total(path, total)
        groups = _groups(own, {name: most - total[name] for name, most in queue.max.items()})
        name, parent = scheduler_name(path), scheduler_name(parent_of(path)) if path != ROOT else ""
        if not (queue.parent or self.has_children(path)):
            return [_leaf(self._tree, name, parent, groups)]
        spec = {"parentName": parent} if parent else {}
        cohort = _manifest("Cohort", name, spec | {"resourceGroups": groups})
        if queue.parent and path not in self._occupied:
            return [cohort]
        return [_leaf(self._tree, name, name, _groups(dict.fromkeys(resources, 0), {})), cohort]

    def _implicit_guarantee(self, path: str) -> dict[str, int]:
        """A leaf counts as under its guarantee whatever it uses of resources that the guarantee leaves out."""
        guaranteed = {name for above in self._tree.ancestry(path) for name in above.guaranteed}
        if not (self._live and guaranteed) or self._tree.queues[path].parent:
            return {}
        amounts = dict.fromkeys(self.resources, UNLIMITED) | self._tree.effective_max(path)
        return {name: amount for name, amount in amounts.items() if name not in guaranteed}

    def _set_total(self, path: str, total: dict[str, int] | None) -> None:
        parent = parent_of(path)
        totals = self._children_totals.setdefault(parent, Counter())
        if path in self._totals:
            totals.subtract(self._totals.pop(path))
            self._child_counts[parent] -= 1
        if total is not None:
            self._totals[path] = total
            totals.update(total)
            self._child_counts[parent] += 1
        if not self._child_counts[parent]:
            del self._children_totals[parent], self._child_counts[parent]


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


def conversion_losses(tree: QueueTree) -> Iterator[str]:
    """Yields what `to_kueue_objects` leaves out or changes."""
    if tree.rules:
        yield "placementrules: work names a LocalQueue instead, so make one for each namespace and ClusterQueue"
    for path, queue in tree.queues.items():
        inherited = tree.queues.get(parent_of(path))
        restricted = any(acl.strip() not in ("", "*") for acl in queue.acls)
        if restricted or not (queue.parent or _is_open(tree, path)):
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
    return any(acl.strip() == "*" for queue in tree.ancestry(path) for acl in queue.acls)
