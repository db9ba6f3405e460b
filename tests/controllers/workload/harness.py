"""Shows the planner one state of a cluster, and asks for its next step."""

import copy
import itertools

from e2e.support import builders
from sluice.api import conditions, keys
from sluice.api.config import Configuration
from sluice.api.resources import WORKLOADS
from sluice.api.writes import Create
from sluice.controllers.workload.plan import WorkloadPlanner
from sluice.jobs import gates
from sluice.jobs.kinds import pod_group
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.state import watched_kinds
from sluice.state.cluster_state import ClusterState
from tests.clocks import NOW, FakeClock

NAMESPACE = "team"


def ago(seconds):
    return conditions.timestamp(NOW - seconds)


def new_state(config=None, clock=None):
    """The operator's state, for a cluster that serves every kind."""
    configuration, clock = Configuration.model_validate(config or {}), clock or FakeClock()
    readers = watched_kinds.readers(configuration, watched_kinds.optional_kinds(configuration))
    return ClusterState(configuration, Store(readers, clock), clock, namespace="sluice-system")


class Scene:
    """Starts with the usual queues, of 8 CPUs. Objects are a minute old unless they say otherwise."""

    def __init__(self, config=None, clock=None):
        self.state = state = new_state(config, clock)
        self.store, self.scheduler, self.workload_sync = state.store, state.scheduler, state.workload_sync
        self._keys, self._versions = {}, itertools.count(1)
        state.owner_index.listeners.append(self._keys.setdefault)
        self.show(builders.manifest("v1", "Namespace", NAMESPACE), *builders.queues(cpu=8))

    def show(self, *objects):
        for obj in map(copy.deepcopy, objects):
            [resource] = [r for r in self.store.resources if r.kind == obj["kind"]]
            version = next(self._versions)
            stored = {"uid": f"uid-{obj['metadata']['name']}", "creationTimestamp": ago(60)}
            stored |= {"resourceVersion": str(version), "generation": version}
            stored |= {"namespace": NAMESPACE} if resource.namespaced else {}
            self.store.observe(resource, obj | {"metadata": stored | obj["metadata"]})
        return self

    @property
    def key(self) -> Key:
        [key] = self._keys
        return key

    def woken_by(self, *objects):
        """Whether showing these has the Workload looked at again."""
        self.workload_sync.sync(self.key)
        return self.key in self.show(*objects).workload_sync.dirty

    def step(self):
        """The next action, or None if it writes nothing. It is also left in `action`, beside `planner`."""
        view = self.workload_sync.sync(self.key)
        self.planner = WorkloadPlanner(view, self.workload_sync.get(self.key), NOW)
        self.action = self.planner.next_action()
        return self.action if self.action.writes else None

    def compose(self, *objects):
        """The Workload that these objects get. It is not shown."""
        [write] = self.show(*objects).step().writes
        assert isinstance(write, Create)
        return {"apiVersion": WORKLOADS.api_version, "kind": WORKLOADS.kind, **write.obj, "status": {}}

    def change(self):
        """The conditions that the next step sets, as {type: (status, reason)}."""
        step = self.step()
        if step is None or step.status is None:
            return {}
        stored = step.status.view.workload.status.conditions
        return {c.type: (c.status, c.reason) for c in step.status.desired.conditions if c not in stored}

    def writes(self):
        """The next step's, as "Verb name"."""
        step = self.step()
        return [f"{type(w).__name__} {w.obj['metadata']['name']}" for w in step.writes] if step else []


def having(workload, kind, reason, holds=True, since=30):
    others = [c for c in workload["status"].get("conditions", ()) if c["type"] != kind]
    new = {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": "",
        "lastTransitionTime": ago(since),
    }
    return workload | {"status": workload["status"] | {"conditions": [*others, new]}}


def admitted(workload, since=30):
    """At one CPU a pod."""
    assignments = [
        {
            "name": s["name"],
            "count": s["count"],
            "flavors": {"cpu": "default"},
            "resourceUsage": {"cpu": s["count"]},
        }
        for s in workload["spec"]["podSets"]
    ]
    admission = {"clusterQueue": "cq", "podSetAssignments": assignments}
    reserved = workload | {"status": workload["status"] | {"admission": admission}}
    return having(
        having(reserved, "QuotaReserved", "QuotaReserved", since=since), "Admitted", "Admitted", since=since
    )


def held_job(**options):
    job = builders.job("job", **options)
    job["spec"] |= {"suspend": True, "selector": {}}
    return job


def started(job, workload, status=None, **spec):
    job = copy.deepcopy(job) | {"status": status or {}}
    job["spec"] |= {"suspend": False} | spec
    job["spec"]["template"]["metadata"]["annotations"][keys.WORKLOAD] = workload["metadata"]["name"]
    return job


def member(name, total=2, annotations=None, **options):
    """As the webhook leaves it."""
    annotations = {keys.GROUP_TOTAL: str(total)} | (annotations or {})
    pod = builders.pod(name, labels={keys.GROUP_NAME: "group"}, annotations=annotations, **options)
    gates.gate(pod)
    pod_group.prepare(pod)
    return pod


def ran(pod, phase="Running", *true_conditions):
    spec = pod["spec"] | {"schedulingGates": [], "nodeName": "node"}
    held = [{"type": kind, "status": "True"} for kind in true_conditions]
    return pod | {"spec": spec, "status": {"phase": phase, "conditions": held}}


def deleted(pod, grace=0):
    marks = {"deletionTimestamp": ago(-grace), "deletionGracePeriodSeconds": grace}
    return pod | {"metadata": pod["metadata"] | marks}
