"""What defragmentation costs the scheduler on 5,000 nodes, and what it does to the waits on a GPU trace.

Run it as `python -m benchmarks.defragmentation`. To play the trace too, name its `openb_pod_list_default.csv`.
"""

import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import yaml

from benchmarks.scheduler_load import collect_as_the_operator_does
from benchmarks.targets import Targets
from e2e.support import builders
from sluice.api import keys
from sluice.api.defragmentation import DEFRAGMENT, MOVABLE
from sluice.scheduler import types
from sluice.scheduler.decisions import Move
from sluice.scheduler.nodes.node_info import Node
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.scheduler import Scheduler

GPU = "nvidia.com/gpu"
NODES, LONGEST_SEARCH_MS = 5000, 500
# The sizes of the pods on each node of 8 GPUs, whether each consents, and whether moves can then clear a node.
LAYOUTS = {
    "four moves clear a node": ([(1, True)] * 4, True),
    "no node can be cleared": ([(1, True)] * 6 + [(1, False)], False),
    "the moved work has no place": ([(4, True), (3, True)], False),
}
TRACE_NODES, LOAD, LONGEST_RUN, SEEDS = 16, 0.9, 6 * 3600, range(5)


def workload(name, gpus, movable=False):
    pod_set = types.PodSetInfo("main", 1, {GPU: gpus}, PodShape(((GPU, gpus),)))
    return types.WorkloadInfo(types.Key("team", name), name, "q", "q", (pod_set,), returns_as=name * movable)


def search_ms(pods, helps):
    scheduler = Scheduler(types.SchedulerSettings())
    scheduler.set_flavor(types.FlavorInfo("default", node_fit=True, moves_per_hour=20))
    quota = types.ResourceGroupInfo((GPU,), {"default": {GPU: types.Quota(10**9)}})
    scheduler.set_queue(types.ClusterQueueInfo("q", (quota,)))
    for node in (f"n{number}" for number in range(NODES)):
        scheduler.nodes.set_node(node, Node(node, {GPU: 8, "pods": 110}))
        for index, (gpus, movable) in enumerate(pods):
            assignment = types.PodSetAssignmentInfo("main", 1, {GPU: "default"}, {GPU: gpus})
            planned = (types.PlannedPod("main", 0, node),)
            held = types.Reservation(types.AdmissionInfo("q", (assignment,)), index, planned_pods=planned)
            scheduler.reserve(workload(f"{node}-{index}", gpus, movable), held)
    scheduler.schedule(1000)
    scheduler.enqueue(workload("wide", 8))
    began = time.process_time()
    decisions = scheduler.schedule(1000)
    while scheduler.busy:
        decisions += scheduler.schedule(1000)
    took = time.process_time() - began
    assert any(isinstance(decision, Move) for decision in decisions) == helps
    return 1000 * took


def loaded_trace(pods, seed):
    """The GPU pods that ran, in a random order, arriving at random so that they ask for LOAD of the GPUs."""
    dice = random.Random(seed)
    jobs = [
        {
            "runtime": min(LONGEST_RUN, max(1, int(pod["deletion_time"]) - int(pod["scheduled_time"]))),
            **{column: pod[column] for column in ("num_gpu", "cpu_milli", "memory_mib")},
        }
        for pod in pods
        if pod["scheduled_time"] and pod["num_gpu"] != "0"
    ]
    dice.shuffle(jobs)
    gap, now = mean(job["runtime"] * int(job["num_gpu"]) for job in jobs) / (LOAD * 8 * TRACE_NODES), 0.0
    return [job | {"submit": round(now := now + dice.expovariate(1 / gap))} for job in jobs]


def simulate(jobs, directory):
    """Returns the simulator's results without moves, and with them."""
    with (directory / "jobs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(jobs[0]))
        writer.writeheader()
        writer.writerows(jobs)
    (directory / "nodes.csv").write_text(f"name,count,cpu,memory,gpu\nnode,{TRACE_NODES},128,768Gi,8\n")
    queue = builders.cluster_queue(annotations={MOVABLE: "true"}, gpu=8 * TRACE_NODES)
    command = [
        sys.executable,
        "-m",
        "sluice",
        "simulate",
        "--jobs=jobs.csv",
        "--nodes=nodes.csv",
        "-o",
        "json",
    ]
    for name, annotation in (("still.yaml", keys.NODE_FIT), ("moving.yaml", DEFRAGMENT)):
        (directory / name).write_text(
            yaml.safe_dump_all([builders.flavor(annotations={annotation: "true"}), queue])
        )
        command.append(f"--queues={name}")
    report = json.loads(subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE).stdout)
    widest = report["sizeClasses"][-1]
    return [result | {"wide": result["waitBySize"][widest]} for result in report["results"]]


def play_trace(path):
    with Path(path).open(newline="") as file:
        pods = list(csv.DictReader(file))
    with tempfile.TemporaryDirectory() as directory:
        runs = [simulate(loaded_trace(pods, seed), Path(directory)) for seed in SEEDS]
    figures = {
        "whole-node jobs": lambda result: result["wide"]["jobs"],
        "their mean wait in minutes": lambda result: result["wide"]["mean"] / 60,
        "their longest wait in minutes": lambda result: result["wide"]["longest"] / 60,
        "all jobs' mean wait in minutes": lambda result: result["wait"]["mean"] / 60,
        "moves": lambda result: result["moves"],
        "lost GPU-hours": lambda result: result["lostWork"].get(GPU, 0) / 3600,
        "all GPU-hours": lambda result: result["hours"][GPU],
    }
    print(f"Without moves and with them, as the mean and the range of {len(runs)} seeds")
    for what, read in figures.items():
        columns = ([read(result) for result in results] for results in zip(*runs, strict=True))
        print(
            f"  {what}: "
            + "; ".join(f"{mean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in columns)
        )


def main():
    collect_as_the_operator_does()
    targets = Targets()
    print(f"Milliseconds for all that follows the arrival of a whole-node pod on {NODES} nodes")
    for what, layout in LAYOUTS.items():
        targets.show(what, search_ms(*layout), most=LONGEST_SEARCH_MS)
    for path in sys.argv[1:]:
        play_trace(path)
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
