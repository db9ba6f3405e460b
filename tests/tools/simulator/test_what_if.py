"""Who gains and who loses, under quotas, shares, caps and budgets."""

import json

import pytest
import yaml

from e2e.support import builders as make
from sluice.config_file import document_of, parse_configuration
from sluice.errors import UserError
from tests.tools.simulator.runs import one_queue

GPU = "nvidia.com/gpu"
# One of vision's four jobs fits in two GPUs.
TEAMS = "submit,runtime,gpu,team\n0,1h,4,speech\n0,1h,2,vision\n" + "0,1h,4,vision\n" * 3
APART = [make.flavor(), make.cluster_queue("speech", gpu=6), make.cluster_queue("vision", gpu=2)]


def test_a_quota_that_starves_a_team_does_not_look_best(runs):
    report = runs.report(TEAMS, queues=[one_queue(gpu=8), APART])
    shared, apart = (result["byTeam"]["vision"] for result in report["results"])
    assert (report["teamsBy"], report["teams"], report["replaySeconds"]) == (
        "team",
        ["vision", "speech"],
        10800,
    )
    assert (shared["hours"][GPU], shared["neverStarted"], shared["wait"]["mean"]) == (14, 0, 3600)
    assert (apart["hours"][GPU], apart["neverStarted"], apart["wait"]["mean"]) == (2, 3, 8100)
    starved = report["results"][1]
    tables = starved["wait"], starved["waitByQueue"]["vision"], starved["waitBySize"]["over 1"]
    assert [(each["neverStarted"], each["longest"]) for each in tables] == [(3, 10800)] * 3


def test_the_table_and_the_plots_show_it_in_human_units(runs):
    page = runs.directory / "page.html"
    text = runs.text(TEAMS, f"--html={page}", queues=[one_queue(gpu=8), APART])
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "vision 14.0 2.0 (-86%)" in rows
    assert "vision 1h / 2h / 2h 3 of 4 never; >= 2h15m / 3h / 3h" in rows
    assert all(f"{bar}, 3 of 4 never</text>" in page.read_text() for bar in ("2.0", "\u2265 2h15m"))


def test_a_team_without_a_queue_never_starts(runs):
    result = runs.result(TEAMS, queues=[[*APART[:2], make.cluster_queue("other", gpu=9)]])
    assert (result["byTeam"]["vision"]["neverStarted"], result["skipped"]) == (4, {"no queue": 4})


def test_preemptions_and_lost_work_go_to_the_victims_team(runs):
    text = "submit,runtime,gpu,priority,user\n0,2h,4,0,ann\n1800,1h,4,9,bob\n"
    queue = one_queue(spec={"preemption": {"withinClusterQueue": "LowerPriority"}}, gpu=4)
    result = runs.result(text, "--by=user", queues=[queue])
    figures = {name: (t["hours"], t["preemptions"], t["lostHours"]) for name, t in result["byTeam"].items()}
    assert figures == {"ann": ({GPU: 10}, 1, {GPU: 2}), "bob": ({GPU: 4}, 0, {})}
    assert result["byQueue"]["cq"]["lostHours"] == {GPU: 2}
    rows = [
        line.split() for line in runs.text(text, "--by=user", queues=[one_queue(gpu=4), queue]).splitlines()
    ]
    assert ["ann", "8.0", "8.0"] in rows  # Running twice is no gain.


@pytest.mark.parametrize(("by", "message"), [("colour", "--by takes one of"), ("user", "no job has a user")])
def test_teams_need_a_field_that_the_trace_has(runs, by, message):
    with pytest.raises(UserError, match=message):
        runs.text(TEAMS, f"--by={by}")


def test_a_cap_makes_one_user_wait_and_lets_another_pass(runs):
    text = "submit,runtime,cpu,user\n" + "0,10,2,ann\n" * 2 + "0,10,2,bob\n"
    queues = [one_queue(), one_queue({"sluice.dev/max-per-user": "cpu=2"})]
    results = runs.report(text, "--by=user", queues=queues)["results"]
    waits = [{name: team["wait"]["longest"] for name, team in r["byTeam"].items()} for r in results]
    assert waits == [{"ann": 0, "bob": 10}, {"ann": 10, "bob": 0}]
    assert runs.result("submit,runtime,cpu\n0,1,4\n", queues=queues[1:])["notes"] == [
        "sluice.dev/max-per-user does not limit the 1 job with no user"
    ]


def test_a_share_follows_the_nodes(runs):
    text, queue = "submit,runtime,cpu\n" + "0,10,2\n" * 2, one_queue({"sluice.dev/quota-share": "25%"}, cpu=0)
    for count, longest in ((1, 10), (2, 0)):
        nodes = runs.file(f"count,cpu\n{count},8\n", ".csv")
        result = runs.result(text, f"--nodes={nodes}", queues=[queue])
        assert (result["wait"]["longest"], result["utilization"], result["notes"]) == (
            longest,
            {"cpu": 1},
            [],
        )
    with pytest.raises(UserError, match="has a share of the nodes: give --nodes"):
        runs.text(text, queues=[queue])


def test_a_budget_holds_work_until_it_renews_by_the_configurations_calendar(runs):
    text = "submit,runtime,gpu,user\n2026-03-31 00:00,2h,4,ann\n2026-03-31 03:00,1h,4,ann\n2026-03-31 03:00,1h,4,bob\n"
    objects = [*one_queue(gpu=8), make.budget(spec={"user": "ann"}, gpu="8h")]
    in_tokyo = {"kind": "Configuration", "sluice": {"usage": {"timeZone": "Asia/Tokyo"}}}
    results = runs.report(text, "--by=user", queues=[objects, [*objects, in_tokyo]])["results"]
    waits = [{name: team["wait"]["longest"] / 3600 for name, team in r["byTeam"].items()} for r in results]
    assert waits == [{"ann": 21, "bob": 0}, {"ann": 12, "bob": 0}]


@pytest.mark.parametrize(
    ("limit", "spec", "hours", "drains"),
    [("5h", {}, {}, 0), ("", {"whenExhausted": "HoldAndDrain", "period": "Daily"}, {"cpu": 6}, 3)],
)
def test_work_that_a_budget_never_lets_finish_does_not_count_as_run(runs, limit, spec, hours, drains):
    objects = [*one_queue(), make.budget(spec=spec, cpu="2h")]
    result = runs.result(f"submit,runtime,limit,cpu\n0,5h,{limit},1\n", queues=[objects])
    assert (result["jobs"], result["lostWork"].keys(), result["preemptions"]) == (0, hours.keys(), drains)
    assert (result["hours"], [each["reason"] for each in result["neverStarted"]]) == (
        hours,
        ["BudgetExhausted"],
    )


@pytest.mark.parametrize(
    ("spec", "notes"),
    [
        ({"namespace": "default", "user": "ann"}, []),
        ({"user": "anne"}, ["Budget team: no job has the user anne"]),
        ({"namespace": "lab"}, ["Budget team: no job is in the namespace lab"]),
        ({"clusterQueue": "qc"}, ["Budget team: ClusterQueue qc does not exist"]),
    ],
)
def test_a_budget_that_limits_nothing_has_a_note(runs, spec, notes):
    objects = [*one_queue(), make.budget(spec=spec, cpu="2h")]
    assert runs.result("submit,runtime,cpu,user\n0,1,1,ann\n", queues=[objects])["notes"] == notes


@pytest.mark.parametrize(
    ("submit", "budget", "message"),
    [
        (0, make.budget(spec={"queue": "cq"}, cpu="2h"), "spec.queue: unknown field"),
        (0, make.budget(cpu="2h") | {"kind": "Budgets"}, "did you mean Budget"),
        (0, make.budget(cpu="2"), "must be a duration with a unit"),
        (10**13, make.budget(cpu="2h"), "a Budget needs submit times"),
    ],
)
def test_a_budget_that_cannot_be_applied_is_refused(runs, submit, budget, message):
    with pytest.raises(UserError, match=message):
        runs.text(f"submit_s,runtime,cpu\n{submit},1,1\n", queues=[[*one_queue(), budget]])


def snapshot(*work, **fields):
    for each in work:
        each["metadata"]["creationTimestamp"] = "2026-03-02T09:00:00Z"
    return json.dumps({"kind": "List", **fields, "items": [*one_queue(), make.local_queue(), *work]})


def test_a_snapshots_configuration_applies_unless_another_is_given(runs):
    work = make.workload("w", spec={"maximumExecutionTimeSeconds": 60}, cpu=1, gpu=1)
    configuration = {"kind": "Configuration", "resources": {"excludeResourcePrefixes": ["nvidia.com"]}}
    carried, options = (
        snapshot(work, configuration=configuration),
        {"queues": [one_queue()], "suffix": ".json"},
    )
    assert runs.result(carried, **options)["jobs"] == 1
    assert runs.result(carried, f"--config={runs.file('{}', '.yaml')}", **options)["jobs"] == 0
    older = runs.report(snapshot(work), **options)
    assert older["results"][0]["jobs"] == 0 and "carries no Configuration" in older["notes"][-1]


def test_a_configuration_survives_a_snapshot():
    text = """
    apiVersion: config.kueue.x-k8s.io/v1beta1
    managedJobsNamespaceSelector: {matchLabels: {a: b}}
    waitForPodsReady: {enable: true, timeout: 1h30m, requeuingStrategy: {backoffLimitCount: 3}}
    fairSharing: {enable: true, preemptionStrategies: [LessThanInitialShare]}
    admissionFairSharing: {usageHalfLifeTime: 100h, usageSamplingInterval: 1500ms, resourceWeights: {cpu: 2}}
    integrations: {frameworks: [batch/job]}
    resources: {transformations: [{input: a.io/b, strategy: Replace, outputs: {cpu: 500m}}]}
    sluice: {applications: {enabled: true}, usage: {timeZone: Asia/Tokyo}}
    """
    configuration, _ = parse_configuration(text, "given")
    assert parse_configuration(yaml.safe_dump(document_of(configuration)), "kept") == (configuration, [])


def test_serving_work_runs_to_the_end_of_the_replay(runs):
    server = make.workload("server", cpu=2)
    server["metadata"]["annotations"] = {"sluice.dev/serving": "true"}
    batch = [make.workload(name, spec={"maximumExecutionTimeSeconds": 3600}, cpu=2) for name in "ab"]
    result = runs.result(snapshot(server, *batch), suffix=".json")
    assert (result["jobs"], result["makespan"], result["hours"]) == (3, 7200, {"cpu": 8})
