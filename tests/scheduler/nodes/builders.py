"""Small clusters. `cpu` is in cores here."""

from collections import Counter

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import Node, PodInfo
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.types import Placement, PodSetDemand
from sluice.scheduler.pod_shape import PodShape, PodTerm, Spread
from sluice.scheduler.selectors import Requirement

GPU = "nvidia.com/gpu"


def node(name, cpu=8, gpu=0, pods=110, labels=None, **fields):
    allocatable = {"cpu": cpu * 1000, "pods": pods} | ({GPU: gpu} if gpu else {})
    return Node(name, allocatable, {"host": name, **(labels or {})}, **fields)


def cluster(*nodes):
    cache = NodeCache()
    for each in nodes:
        cache.set_node(each.name, each)
    return cache


def sized(*cores):
    return cluster(*(node(f"n{index}", cpu) for index, cpu in enumerate(cores)))


def zoned(**zones):
    """`zoned(a=[4, 2])` has the nodes a0 and a1, of 4 and 2 cores, in zone a."""
    named = [(zone, index, cpu) for zone, cores in zones.items() for index, cpu in enumerate(cores)]
    return cluster(*(node(f"{zone}{index}", cpu, labels={"zone": zone}) for zone, index, cpu in named))


def shape(cpu=1, gpu=0, app=None, **fields):
    requests = tuple((name, amount) for name, amount in (("cpu", cpu * 1000), (GPU, gpu)) if amount)
    return PodShape(requests, **{"namespace": "ns", "labels": (("app", app),) if app else (), **fields})


def pods(count, cpu=1, gpu=0, topology=None, **fields):
    return PodSetDemand(shape(cpu, gpu, **fields), count, topology=topology)


def put(cache, key, on, cpu=1, gpu=0, **fields):
    cache.add_pod(key, PodInfo(on, shape(cpu, gpu, **fields)))


def app_is(app):
    return (Requirement("app", "In", (app,)),)


def term(key, app):
    return (PodTerm(key, app_is(app), ("ns",)),)


def spread(key, app, **fields):
    return (Spread(key, app_is(app), **fields),)


def where(cache, *demands):
    """How many pods each node gets, or the refusal's message."""
    outcome = place(cache, demands)
    if isinstance(outcome, Placement):
        return dict(Counter(name for ranks in outcome.nodes for name in ranks))
    return outcome.message


def contents(cache):
    return {s.name: (s.node, dict(s.pods), dict(s.requested), sorted(s.ports)) for s in cache.node_infos()}
