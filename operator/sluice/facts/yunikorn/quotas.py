"""A queue hierarchy as Cohorts and ClusterQueues, which is how the engine takes every quota tree.

A guarantee is nominal quota. A max is that plus a borrowing limit. The root lends without limit.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from sluice.api import keys
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.engine.amounts import format_amount
from sluice.facts.yunikorn.names import object_name
from sluice.facts.yunikorn.tree import PREEMPTION_POLICY, ROOT, SORT_POLICY, Tree, parent_of

# The flavor, and the root cohort: many clusters already have a Cohort called `root`.
OWN_NAME = "yunikorn.sluice.dev"
UNLIMITED = 10**18  # beyond any cluster, and still a 64-bit integer


def engine_name(path: str) -> str:
    return OWN_NAME if path == ROOT else object_name(path)


def resources_of(tree: Tree) -> set[str]:
    named = (name for queue in tree.queues.values() for name in (*queue.guaranteed, *queue.max))
    return {"cpu", "memory", *named}


def live_objects(
    tree: Tree, resources: Collection[str], occupied: Collection[str], node_fit: bool
) -> list[Obj]:
    """`occupied` are the queues that hold applications, which an edit may have turned into parents."""
    # A leaf is under its guarantee whatever it uses of resources that the guarantee leaves out.
    free = {
        path: dict.fromkeys(resources, UNLIMITED) | tree.ceiling(path)
        for path, queue in tree.queues.items()
        if not queue.parent and any(above.guaranteed for above in tree.above(path))
    }
    for path, amounts in free.items():
        for name in (name for above in tree.above(path) for name in above.guaranteed):
            amounts.pop(name, None)
    flavor = _manifest("ResourceFlavor", OWN_NAME, {})
    flavor["metadata"]["annotations"] = {keys.NODE_FIT: str(node_fit).lower()}
    return [flavor, *_objects(tree, sorted(resources), occupied, free)]


def converted(tree: Tree) -> list[Obj]:
    """Objects that Kueue would accept too."""
    resources = sorted(resources_of(tree) | {"ephemeral-storage"})
    return [_manifest("ResourceFlavor", OWN_NAME, {}), *_objects(tree, resources, (), {})]


def _objects(
    tree: Tree,
    resources: list[str],
    occupied: Collection[str],
    free: Mapping[str, Mapping[str, int]],
) -> list[Obj]:
    objects = []
    lent: dict[str, Counter[str]] = {}  # by parent, the nominal quota under it
    for path in sorted(tree.queues, key=lambda path: path.split("."), reverse=True):  # children first
        queue, below = tree.queues[path], lent.get(path, Counter())
        wanted = (
            dict.fromkeys(resources, UNLIMITED)
            if path == ROOT
            else {**free.get(path, {}), **queue.guaranteed}
        )
        own = {name: wanted.get(name, 0) - (0 if path == ROOT else below[name]) for name in resources}
        total = {name: max(0, own[name]) + below[name] for name in resources}
        lent.setdefault(parent_of(path), Counter()).update(total)
        groups = _groups(own, {name: most - total[name] for name, most in queue.max.items()})
        name, parent = engine_name(path), engine_name(parent_of(path)) if path != ROOT else ""
        if queue.parent or path in lent:
            if path in occupied or not queue.parent:
                objects.append(_leaf(tree, name, name, _groups(dict.fromkeys(resources, 0), {})))
            spec = {"parentName": parent} if parent else {}
            objects.append(_manifest("Cohort", name, spec | {"resourceGroups": groups}))
        else:
            objects.append(_leaf(tree, name, parent, groups))
    return objects[::-1]


def _leaf(tree: Tree, name: str, cohort: str, groups: list[Obj]) -> Obj:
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


def without_equivalent(tree: Tree) -> Iterator[str]:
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


def _is_open(tree: Tree, path: str) -> bool:
    return any(acl.strip() == "*" for queue in tree.above(path) for acl in queue.acls)
