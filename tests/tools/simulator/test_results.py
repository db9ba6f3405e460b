"""Figures that can be worked out by hand, or by a textbook scheduler."""

import random
from pathlib import Path

import pytest

from e2e.support import builders as make
from tests.tools.simulator.runs import BACKFILL, one_queue

STRICT = {"queueingStrategy": "StrictFIFO"}
EXAMPLES = Path(__file__).parents[3] / "examples"


def textbook_waits(jobs, capacity, policy):
    """Jobs are (submit, run time, cores), in order."""
    coming, line, running, waits = list(jobs), [], [], []
    while coming or line:
        now = min([end for end, _ in running] + [job[0] for job in coming[:1]])
        running = [run for run in running if run[0] > now]
        while coming and coming[0][0] <= now:
            line.append(coming.pop(0))
        head = None
        for job in list(line):
            submit, length, cores = job
            fits = cores <= capacity - sum(n for _, n in running)
            if fits and head and policy == "backfill":
                free_at = {t: capacity - sum(n for end, n in running if end > t) for t, _ in running}
                shadow = min(t for t, free in free_at.items() if free >= head[2])
                fits = now + length <= shadow or cores <= free_at[shadow] - head[2]
            if fits and not (head and policy == "strict"):
                line.remove(job)
                running.append((now + length, cores))
                waits.append(now - submit)
            else:
                head = head or job
    return waits


@pytest.mark.parametrize("seed", range(3))
def test_three_policies_agree_with_a_textbook_scheduler(runs, seed):
    rng = random.Random(seed)
    jobs = sorted((rng.randrange(9000), rng.randrange(1, 300), rng.randrange(1, 17)) for _ in range(150))
    text = "submit,runtime,cpu\n" + "".join(f"{a},{b},{c}\n" for a, b, c in jobs)
    queues = [one_queue(spec=STRICT, cpu=16), one_queue(cpu=16), one_queue(BACKFILL, STRICT, cpu=16)]
    results = runs.report(text, "--runtime-as-limit", queues=queues)["results"]
    expected = [textbook_waits(jobs, 16, policy) for policy in ("strict", "best effort", "backfill")]
    assert len({sum(waits) for waits in expected}) == 3
    for result, waits in zip(results, expected, strict=True):
        p95 = sorted(waits)[142]
        assert result["wait"] == {"jobs": 150, "mean": sum(waits) / 150, "p95": p95, "longest": max(waits)}


def test_preemption_loses_work_and_a_minimum_run_time_puts_it_off(runs):
    text = "submit,runtime,cpu,priority\n0,100,4,0\n10,50,4,9\n"
    spec = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    queues = [one_queue(spec=spec), one_queue({"sluice.dev/min-run-time": "30s"}, spec)]
    figures = [
        (r["preemptions"], r["lostWork"], r["makespan"], r["wait"]["mean"])
        for r in runs.report(text, queues=queues)["results"]
    ]
    assert figures == [(1, {"cpu": 40}, 160, 25), (1, {"cpu": 120}, 180, 35)]


def test_only_work_since_a_checkpoint_is_lost_and_a_queue_can_preempt_by_that(runs):
    text = "submit,runtime,cpu,priority\n0,1000,2,0\n150,500,2,0\n210,100,2,9\n"
    spec = {"preemption": {"withinClusterQueue": "LowerPriority"}}
    queues = [one_queue(spec=spec), one_queue({"sluice.dev/victim-order": "LeastLostWork"}, spec)]
    figures = [
        (r["preemptions"], r["lostWork"], r["makespan"], r["wait"]["longest"])
        for r in runs.report(text, "--checkpoint-every", "100", queues=queues)["results"]
    ]
    assert figures == [(1, {"cpu": 120}, 1000, 100), (1, {"cpu": 20}, 1110, 100)]


def test_limits_stop_jobs_and_what_never_starts_is_reported(runs):
    text = "name,submit,runtime,cpu\nlong,0,500,1\nhuge,0,5,9\n"
    result = runs.result(text, queues=[one_queue({"sluice.dev/max-run-time": "100"})])
    (stuck,) = result["neverStarted"]
    assert (result["jobs"], result["stoppedAtLimit"], result["makespan"]) == (1, 1, 100)
    assert (stuck["reason"], stuck["jobs"]) == ("ExceedsMaxQuota", 1) and "job huge" in stuck["example"]


def test_jobs_go_to_their_queues_and_size_classes(runs):
    text = "submit,runtime,cpu,queue\n0,10,1,lq\n0,10,1,OTHER\n0,10,4,7\n0,10,1,lost\n"
    objects = [*one_queue(), make.cluster_queue("other", cpu=4), make.local_queue()]
    result = runs.result(text, "--queue-map=7=other", "--sizes=2", queues=[objects])
    assert {name: waits["longest"] for name, waits in result["waitByQueue"].items()} == {"cq": 0, "other": 10}
    assert {name: waits["jobs"] for name, waits in result["waitBySize"].items()} == {
        "up to 2": 2,
        "over 2": 1,
    }
    assert result["skipped"] == {"no queue 'lost'": 1}


@pytest.mark.parametrize(
    ("nodes", "suffix"),
    [("name;count;cpu;gpu\nn;2;8;3\n", ".csv"), ([make.node(name, gpu=3) for name in "ab"], ".yaml")],
)
def test_under_node_fit_fragments_make_work_wait(runs, nodes, suffix):
    text = "submit,runtime,gpus\n0,10,2\n0,10,2\n0,10,2\n"
    queue = make.cluster_queue(gpu=6)
    queues = [[make.flavor(annotations={"sluice.dev/node-fit": fit}), queue] for fit in ("false", "true")]
    results = runs.report(text, "--nodes", runs.file(nodes, suffix), queues=queues)["results"]
    assert [(r["wait"]["longest"], r["utilization"]["nvidia.com/gpu"]) for r in results] == [
        (0, 1),
        (10, 0.5),
    ]


def test_queues_come_from_a_queues_yaml(runs):
    leaves = [{"name": name, "resources": {"max": {"vcore": cpu}}} for name, cpu in (("a", 1), ("b", 2))]
    file = [{"partitions": [{"name": "default", "queues": [{"name": "root", "queues": leaves}]}]}]
    result = runs.result("submit,runtime,cpu,queue\n" + "0,10,1,root.a\n0,10,1,b\n" * 2, queues=[file])
    assert {name: waits["longest"] for name, waits in result["waitByQueue"].items()} == {
        "root.a": 10,
        "root.b": 0,
    }


def test_the_page_stands_alone_and_keeps_text_as_text(runs):
    page = runs.directory / "page.html"
    runs.text("name,submit,runtime,cpu\nok,0,10,1\n<script>,0,5,9\n", "--html", str(page))
    html = page.read_text()
    assert html.count("<svg") == 4 and "job &lt;script&gt;" in html
    assert not any(word in html for word in ("<script", "http", "src=", "href="))


def test_the_example_shows_what_backfill_gains(runs):
    queues = [(EXAMPLES / name).read_text() for name in ("simulation/fifo.yaml", "backfill.yaml")]
    fifo, backfill = runs.report((EXAMPLES / "simulation/jobs.csv").read_text(), queues=queues)["results"]
    assert backfill["wait"]["mean"] < fifo["wait"]["mean"] and backfill["jobs"] == 10
