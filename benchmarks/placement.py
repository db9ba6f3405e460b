"""Times the placement of a large gang on partly filled nodes: `python -m benchmarks.placement`.

"First" is a shape that the model has not seen before. "Again" is the same shape once 1% of the nodes have
changed. Each figure is the best of five runs, in CPU time. Exits 1 if the plain gang misses its targets.
"""

import gc
import random
import sys
import time
from dataclasses import replace

from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.node_info import Node, PodInfo
from sluice.scheduler.nodes.placement.gang import place
from sluice.scheduler.nodes.placement.node_victims import NodeVictims
from sluice.scheduler.nodes.types import Placement, PodSetDemand, TopologyRequest
from sluice.scheduler.pod_shape import PodShape, PodTerm, Spread
from sluice.scheduler.selectors import Requirement

NODES, PODS = 5000, 1000
TARGET_MS, TARGET_RATIO = 100, 12
GPU, GI = "nvidia.com/gpu", 2**30
LEVELS = ("block", "rack", "host")


def shape(gpus, app):
    requests = (("cpu", 6000 * gpus), ("memory", 40 * GI * gpus), (GPU, gpus))
    return PodShape(requests, namespace="ml", labels=(("app", app),))


def cluster(size):
    dice, model = random.Random(1), NodeCache()
    residents = [shape(1, f"resident-{index}") for index in range(50)]
    for index in range(size):
        name = f"node-{index}"
        place_in = {"zone": index % 3, "block": index * 4 // size, "rack": index // 25, "host": name}
        labels = {key: str(value) for key, value in place_in.items()}
        model.set_node(name, Node(name, {"cpu": 64_000, "memory": 512 * GI, GPU: 8, "pods": 110}, labels))
        for slot in range(dice.choice((0, 0, 1, 2, 4, 6, 8))):
            model.add_pod((name, slot), PodInfo(name, dice.choice(residents)))
    return model


def gangs(pods):
    worker, own = shape(4, "gang"), (Requirement("app", "In", ("gang",)),)
    indexed = [replace(worker, labels=(("app", "gang"), ("index", str(index)))) for index in range(pods)]
    return {
        "plain": [PodSetDemand(worker, pods)],
        "three shapes": [PodSetDemand(shape(g, "gang"), pods * n // 10) for g, n in ((1, 5), (4, 3), (8, 2))],
        "a label on each pod": [PodSetDemand(each) for each in indexed],
        "one a node": [PodSetDemand(replace(worker, anti_affinity=(PodTerm("host", own, ("ml",)),)), pods)],
        "spread over zones": [PodSetDemand(replace(worker, spread=(Spread("zone", own),)), pods)],
        "in one block": [
            PodSetDemand(worker, pods, topology=TopologyRequest(LEVELS, "block", required=True))
        ],
    }


def milliseconds(action, *arguments):
    gc.collect()
    start = time.process_time()
    result = action(*arguments)
    return (time.process_time() - start) * 1000, result


def time_gang(size, demands):
    firsts, agains = [], []
    for _ in range(5):
        model = cluster(size)
        first, plan = milliseconds(place, model, demands)
        assert isinstance(plan, Placement), plan
        for index in range(0, size, 100):
            model.remove_pod((f"node-{index}", 0))
        firsts.append(first)
        agains.append(milliseconds(place, model, demands)[0])
    return min(firsts), min(agains)


def time_victims(size):
    """Half of the nodes are wanted whole, and every resident is a candidate."""
    model = cluster(size)
    candidates = [[key] for state in model.node_infos() for key in state.pods]
    demands = [PodSetDemand(shape(8, "gang"), size // 2)]
    took, victims = milliseconds(lambda: NodeVictims(model, demands).select_victims(candidates))
    return took, len(victims), len(candidates)


def main():
    print(f"{PODS} pods on {NODES} nodes")
    print(f"{'gang':<22}{'first ms':>10}{'again ms':>10}{'a tenth ms':>12}{'ratio':>7}")
    results = {}
    for (name, large), small in zip(gangs(PODS).items(), gangs(PODS // 10).values(), strict=True):
        (first, again), (tenth, _) = time_gang(NODES, large), time_gang(NODES // 10, small)
        results[name] = first, first / tenth
        print(f"{name:<22}{first:>10.1f}{again:>10.1f}{tenth:>12.1f}{first / tenth:>7.1f}")
    print("victims: {:.0f} ms to choose {} of {} candidates".format(*time_victims(NODES)))
    first, ratio = results["plain"]
    return 0 if first < TARGET_MS and ratio <= TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
