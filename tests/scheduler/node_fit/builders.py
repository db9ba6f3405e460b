"""A stand-in for the controller, kube-scheduler and the kubelets. Cpu is in whole cores."""

from collections import Counter
from dataclasses import replace

from sluice.scheduler.decisions import Admit, Preempt, PreemptPods
from sluice.scheduler.nodes.node_info import Node, PodInfo
from sluice.scheduler.preemption.pod_priority import GANG_LABEL
from sluice.scheduler.types import UNQUEUED, FlavorInfo, PodSetInfo
from tests.scheduler.builders import Harness, key
from tests.scheduler.nodes.builders import node, shape

FIT = FlavorInfo("default", node_fit=True)


def pods(count, cpu=1, name="main", min_count=None, topology_request=None, **shape_fields):
    return PodSetInfo(
        name,
        count,
        {"cpu": cpu * 1000},
        shape(cpu, **shape_fields),
        min_count,
        topology_request=topology_request,
    )


def pool(name, **fields):
    return FlavorInfo(name, {"pool": name}, **{"node_fit": True, **fields})


def pooled(name, cpu, **labels):
    """A node of the pool that its name starts with, such as `spot-1`."""
    return node(name, cpu, labels={"pool": name.split("-")[0], **labels})


def in_gang(name):
    return ((GANG_LABEL, name),)


class NodeHarness(Harness):
    """Pods bind as planned while `binds` is set, and those told to go do so at once unless named in `stuck`."""

    patience = 30

    def __init__(self, *objects, **options):
        self.binds = True
        self.preempted_pods = []
        super().__init__(FIT, *objects, **options)

    @property
    def node_cache(self):
        return self.scheduler.nodes

    def apply(self, *objects):
        for each in objects:
            if isinstance(each, Node):
                self.node_cache.set_node(each.name, each)
        super().apply(*(each for each in objects if not isinstance(each, Node)))

    def start(self, name, queue, *pod_sets, **fields):
        self.submit(name, queue, pod_sets=pod_sets, **fields)

    def gang(self, name, *pod_sets, **fields):
        self.start(name, UNQUEUED, *pod_sets, **{"local_queue": "", "node_fit": True, **fields})

    def foreign(self, name, on, cpu=1, priority=0, terminating=False, static=False, **shape_fields):
        pod = PodInfo(on, shape(cpu, **shape_fields), terminating, "" if static else name, priority)
        self.node_cache.add_pod(name, pod)

    def delete(self, *names):
        for name in names:
            self.node_cache.remove_pod(name)
        self.run_until_idle()

    def bind(self, name):
        workload, reservation = self.workloads[name], self.scheduler.reservation(key(name))
        sets, uids = {each.name: each for each in workload.pod_sets}, []
        for pod_set, rank, on in reservation.planned_pods:
            uids.append(f"{name}-{pod_set}-{rank}-{len(self.log)}")
            pod = PodInfo(on, sets[pod_set].shape_of(rank), False, uids[-1], workload.priority_of_pods)
            self.node_cache.add_pod(uids[-1], pod)
        self.update(name, planned_pods=(), pods=(*reservation.pods, *uids))

    def pods_of(self, name):
        reservation = self.scheduler.reservation(key(name))
        return reservation.pods if reservation else ()

    def stop(self, name):
        for uid in self.pods_of(name):
            self.node_cache.remove_pod(uid)

    def finish(self, *names):
        for name in names:
            self.stop(name)
        super().finish(*names)

    def requeue(self, name):
        self.stop(name)
        super().requeue(name)

    def carry_out(self, decision):
        if isinstance(decision, Preempt) and decision.key.name not in self.stuck:
            self.stop(decision.key.name)
        super().carry_out(decision)
        if isinstance(decision, Admit) and self.binds:
            self.bind(decision.key.name)
        elif isinstance(decision, PreemptPods):
            self.preempted_pods += [pod.name for pod in decision.pods]
            for uid in set(decision.uids) - self.stuck:
                self.node_cache.remove_pod(uid)

    def edit_node(self, name, **changes):
        self.node_cache.set_node(name, replace(self.node_cache.node_info(name).node, **changes))

    def nodes(self, name):
        return [on for assignment in self.assignments(name) for on in assignment.nodes]

    def spread(self, name):
        return dict(Counter(self.nodes(name)))

    def message(self, name):
        return self.waits(name)[-1][1]
