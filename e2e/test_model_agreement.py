"""The node model against the real kube-scheduler, and request arithmetic against the real API server.

SLUICE_AGREEMENT_SEEDS=3,4,5 tries other clusters.
"""

import copy
import itertools
import json
import os
import random
from collections import Counter

import pytest

from e2e.support import features, random_cluster
from e2e.support.builders import container, manifest, pod
from e2e.support.cluster import condition
from e2e.support.random_cluster import HOST, NODES, REQUIRED, expression
from e2e.support.waits import eventually
from sluice.kube.client import ApiError
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.filters.pod_set import PodSetFilter
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.types import Placement, PodSetDemand
from sluice.translate.nodes import NodeCacheUpdater
from sluice.translate.requests import limit_range_problems, pod_requests, with_defaults
from sluice.translate.shapes import pod_shape

pytestmark = pytest.mark.no_operator

SEEDS = [int(seed) for seed in os.environ.get("SLUICE_AGREEMENT_SEEDS", "1,2").split(",")]
KINDS = ["Pod", "Node", "Namespace", "PersistentVolumeClaim", "PersistentVolume", "CSINode"]
DEVICE_KINDS = ["DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"]
PODS, GANGS, MOST_RESIDENTS = 30, 3, 9


class World:
    """A random cluster, and a model that is fed what the API server holds."""

    def __init__(self, cluster, add_nodes, seed):
        self.cluster, self.dice = cluster, random.Random(seed)
        self.namespaces = [cluster.namespace, cluster.create_namespace({"side": "other"})]
        self.feed = NodeCacheUpdater(NodeCache())
        self.names = (f"p{index}" for index in itertools.count())
        self.residents = []
        cluster.create(
            list(random_cluster.volumes(self.dice, cluster.namespace)),
            list(random_cluster.attach_limits(self.dice)),
        )
        self.devices = features.has(cluster, "DynamicResourceAllocation")
        self.label_keys = features.has(cluster, "MatchLabelKeysInPodAffinity")
        self.sidecar_ports = features.has(cluster, "SidecarHostPorts")
        if self.devices:
            cluster.create(random_cluster.device_pools(self.dice), random_cluster.claims(cluster.namespace))
        add_nodes([random_cluster.random_node(self.dice, name) for name in NODES])
        eventually(lambda: "not-ready" not in str([each["spec"] for each in cluster.list("Node")]))
        # Once it has bound a pod to each node, kube-scheduler knows them all.
        anywhere = {"tolerations": [{"operator": "Exists"}]}
        self.remove(self.bind([pinned(pod(name, queue=None, spec=anywhere), name) for name in NODES]))
        for kind in KINDS + DEVICE_KINDS * self.devices:
            self.read(kind)

    def random_pod(self):
        """Without the fields that this version of Kubernetes would drop or ignore."""
        template = random_cluster.random_pod(self.dice, "", self.namespaces)
        spec = template["spec"]
        if not self.devices:
            spec.pop("resourceClaims", None)
        if not self.sidecar_ports:
            for init in spec.get("initContainers", ()):
                init.pop("ports", None)
        if not self.label_keys:
            for kind in ("podAffinity", "podAntiAffinity"):
                for term in spec["affinity"].get(kind, {}).get(REQUIRED, ()):
                    term.pop("matchLabelKeys", None)
        return template

    def read(self, kind):
        for obj in self.cluster.list(kind, namespace=""):
            self.feed.apply(obj)

    def create(self, template):
        return self.cluster.create(template | {"metadata": template["metadata"] | {"name": next(self.names)}})

    def bind(self, templates):
        """Returns the pods once all are bound."""
        created = [self.create(template) for template in templates]

        def bound():
            pods = [self.cluster.get(each) for each in created]
            assert all(each["spec"].get("nodeName") for each in pods), [scheduling(each) for each in pods]
            return pods

        pods = eventually(bound)
        for each in pods:
            self.feed.apply(each)
        if any("resourceClaims" in each["spec"] for each in pods):
            self.read("ResourceClaim")
        return pods

    def expect_refused(self, template):
        created = self.create(template)

        def verdict():
            current = self.cluster.get(created)
            return current["spec"].get("nodeName") or scheduling(current).get("reason")

        assert eventually(verdict) == "Unschedulable", json.dumps(template)
        self.cluster.delete(created, gracePeriodSeconds=0)

    def remove(self, pods):
        """Pods with claims stay, since no one can see when kube-scheduler learns of their release."""
        for each in pods:
            if "resourceClaims" not in each["spec"]:
                self.cluster.delete(each, gracePeriodSeconds=0)
                self.feed.delete(each)

    def allowed_nodes(self, template):
        demand = PodSetDemand(shape(template))
        return [node for node in NODES if fits_on(self.feed.cache, demand, node)]


def scheduling(obj):
    return condition(obj, "PodScheduled")


def shape(template):
    return pod_shape(template["metadata"]["namespace"], template)


def fits_on(model, demand, node):
    fit = PodSetFilter(model, demand, [node])
    return bool(fit.fill(fit.capacities.values(), 1))


def pinned(template, node):
    spec = template["spec"]
    return template | {"spec": spec | {"nodeSelector": spec.get("nodeSelector", {}) | {HOST: node}}}


def kept_off(template, nodes):
    template = copy.deepcopy(template)
    required = template["spec"]["affinity"].setdefault(
        "nodeAffinity", {REQUIRED: {"nodeSelectorTerms": [{}]}}
    )
    for term in required[REQUIRED]["nodeSelectorTerms"]:
        term.setdefault("matchExpressions", []).append(expression(HOST, "NotIn", *nodes))
    return template


def check_one_pod(world, template, verdicts):
    """Tries it on just the nodes that the model refuses, and then on one that it allows."""
    variants = [template]
    if allowed := world.allowed_nodes(template):
        # Narrowing a pod changes its spread, so every variant is put to the model afresh.
        last = (
            template
            if "topologySpreadConstraints" in template["spec"]
            else pinned(template, world.dice.choice(allowed))
        )
        variants = [kept_off(template, allowed), last]
    for variant in variants:
        allowed = world.allowed_nodes(variant)
        assert isinstance(place(world.feed.cache, [PodSetDemand(shape(variant))]), Placement) == bool(allowed)
        verdicts[bool(allowed)] += 1
        if not allowed:
            world.expect_refused(variant)
            continue
        [bound] = world.bind([variant])
        assert bound["spec"]["nodeName"] in allowed, variant
        world.residents.append(bound)
        if len(world.residents) > MOST_RESIDENTS:
            world.remove([world.residents.pop(world.dice.randrange(len(world.residents)))])


def check_one_gang(world):
    """Whether the model found a plan. If so, its pods are pinned and must all bind, in a random order."""
    templates = [world.random_pod() for _ in range(world.dice.randint(1, 3))]
    plan = place(
        world.feed.cache, [PodSetDemand(shape(each), world.dice.randint(2, 4)) for each in templates]
    )
    if not isinstance(plan, Placement) or any(plan.unmodeled):
        return False
    pods = [pinned(each, node) for each, nodes in zip(templates, plan.nodes, strict=True) for node in nodes]
    world.dice.shuffle(pods)
    world.remove(world.bind(pods))
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_the_model_and_kube_scheduler_agree_on_what_fits(cluster, nodes, seed):
    world, verdicts = World(cluster, nodes, seed), Counter()
    for _ in range(PODS):
        check_one_pod(world, world.random_pod(), verdicts)
    assert min(verdicts[True], verdicts[False]) >= 5
    world.remove(world.residents[2:])
    planned = filter(None, (check_one_gang(world) for _ in range(2000)))
    assert len(list(itertools.islice(planned, GANGS))) == GANGS


def stating(name="main", **resources):
    return container(name) | {"resources": resources}


def test_defaults_and_bounds_are_those_of_the_api_server(cluster):
    item = {
        "type": "Container",
        "defaultRequest": {"cpu": "200m"},
        "default": {"cpu": "1"},
        "max": {"cpu": "4"},
    }
    ranges = [cluster.create(manifest("v1", "LimitRange", "lr", spec={"limits": [item]}))]
    overhead = {"podFixed": {"cpu": "50m"}}
    runtime = cluster.create(
        manifest("node.k8s.io/v1", "RuntimeClass", "heavy", handler="h", overhead=overhead)
    )
    sidecar = stating("side") | {"restartPolicy": "Always"}
    for spec in [
        {"containers": [stating()]},
        {"containers": [stating(limits={"cpu": "3", "memory": "1500m"})], "initContainers": [sidecar]},
        {"containers": [stating(requests={"cpu": "100500u"})], "runtimeClassName": "heavy"},
        {"containers": [stating()], "resources": {"limits": {"cpu": "2", "memory": "1Gi"}}},
        {"containers": [stating(requests={"cpu": "300m"})], "resources": {"limits": {"cpu": "2"}}},
        {"containers": [stating(requests={"cpu": "2"})]},
        {"containers": [stating(limits={"cpu": "5"})]},
    ]:
        if "resources" in spec and not features.has(cluster, "PodLevelResources"):
            continue
        template = pod("a", queue=None, spec=spec)
        ours = with_defaults(template["spec"], ranges, runtime if "runtimeClassName" in spec else None)
        if limit_range_problems(ours, ranges):
            with pytest.raises(ApiError, match="cpu"):
                cluster.create(template, dry_run=True)
        else:
            assert pod_requests(ours) == pod_requests(cluster.create(template, dry_run=True)["spec"]), spec
