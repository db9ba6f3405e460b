"""The alerts, judged by promtool. e2e/test_monitoring.py checks that their metrics exist."""

import json
import subprocess

import pytest
import yaml

from deploy.generate import CHART, ROOT
from tests.deploy.promtool import promtool
from tests.deploy.test_chart import render

ALERTS, DASHBOARD = CHART / "files/alerts.yaml", CHART / "files/dashboard.json"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}

ZERO, ONE, RISING = "0+0x40", "1+0x40", "0+60x40"  # a sample a minute
QUEUE = {"cluster_queue": "q"}
INACTIVE = 'kueue_cluster_queue_status{cluster_queue="q",status="pending"}'
WAITING = 'kueue_pending_workloads{cluster_queue="q",status="active"}'
FOLLOWER, LEADER = (f'sluice_replica_info{{replica_role="{role}"}}' for role in ("follower", "leader"))
EVICTED = 'kueue_evicted_workloads_total{{cluster_queue="q",reason="{}"}}'.format
LAG = 'sluice_event_loop_lag_seconds_bucket{{instance="a",le="{}"}}'.format
UP = 'up{{job="sluice-metrics",instance="{}"}}'.format
BUDGET = {"budget": "b", "resource": "cpu"}
USED, LIMIT, SPENT = (
    f'sluice_budget_{name}{{budget="b",resource="cpu"}}'
    for name in ("used_seconds", "limit_seconds", "exhausted")
)

# By alert: its labels, series that raise it, and changes to them of which each must keep it quiet.
CASES = {
    "SluiceDown": ({}, {UP("a"): ZERO}, [{UP("b"): ONE}, {UP("a"): "1+0x38 0 0"}]),
    "SluiceNotDeciding": ({}, {FOLLOWER: ONE}, [{LEADER: ONE}]),
    "SluiceBlockedByKueue": (
        {},
        {"sluice_blocked_by_kueue": ONE},
        [{"sluice_blocked_by_kueue": "0+0x30 1+0x9"}],
    ),
    "SluiceWatchesFailing": ({}, {"sluice_failing_watches": ONE}, [{"sluice_failing_watches": ZERO}]),
    "SluiceDrift": (
        {"kind": "Pod"},
        {'sluice_audit_drift_total{kind="Pod"}': "0+0x20 1+0x20"},
        [{'sluice_audit_drift_total{kind="Pod"}': ONE}],
    ),
    "SluiceSlow": (
        {"instance": "a"},
        {LAG(1): ZERO, LAG(2.5): RISING, LAG("+Inf"): RISING},
        [{LAG(1): RISING}],
    ),
    "SluiceUsageNotStored": (
        {},
        {"sluice_usage_lag_seconds": "0+60x40"},
        [{"sluice_usage_lag_seconds": "25+0x40"}],
    ),
    "SluiceHistoryFailing": (
        {},
        {"sluice_history_failing": ONE},
        [{"sluice_history_failing": ZERO, "sluice_history_buffered_records": ONE}],
    ),
    "SluiceHistoryLost": (
        {},
        {"sluice_history_lost_records_total": "0+0x20 1+0x20"},
        [{"sluice_history_lost_records_total": ONE}],
    ),
    "SluiceQueueInactive": (QUEUE, {INACTIVE: ONE, WAITING: ONE}, [{INACTIVE: ZERO}, {WAITING: ZERO}]),
    "SluiceQueueStalled": (
        QUEUE,
        {WAITING: ONE},
        [
            {WAITING: ZERO},
            {'kueue_quota_reserved_workloads_total{cluster_queue="q"}': RISING},
            {'kueue_reserving_active_workloads{cluster_queue="q"}': ONE},
        ],
    ),
    "SluiceBudgetNearlyExhausted": (
        BUDGET,
        {USED: "80+0x40", LIMIT: "100+0x40", SPENT: ZERO},
        [{USED: "79+0x40"}, {USED: "100+0x40", SPENT: ONE}],
    ),
    "SluiceBudgetExhausted": (BUDGET, {SPENT: ONE}, [{SPENT: "1+0x38 0 0"}]),
    "SluiceWorkFailsToStart": (
        QUEUE | {"reason": "PlacementFailed"},
        {EVICTED("PlacementFailed"): "0+1x40", EVICTED("Preempted"): RISING},
        [{EVICTED("PlacementFailed"): "0+0x20 1+0x20"}],
    ),
}


def check(*args):
    done = subprocess.run([promtool(), *args], text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_on_its_cause_alone_and_is_in_the_runbook(alert, tmp_path):
    labels, raising, changes = CASES[alert]
    summary = RULES[alert]["annotations"]["summary"]
    for name, value in labels.items():
        summary = summary.replace(f"{{{{ $labels.{name} }}}}", value)
    firing = {"exp_labels": labels | RULES[alert]["labels"], "exp_annotations": {"summary": summary}}
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": values} for name, values in (raising | change).items()
            ],
            "alert_rule_test": [
                {"eval_time": "40m", "alertname": alert, "exp_alerts": [] if change else [firing]}
            ],
        }
        for change in ({}, *changes)
    ]
    (path := tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests})
    )
    check("test", "rules", path)
    assert f"`{alert}`" in (ROOT / "docs/runbook.md").read_text()


def test_the_dashboards_queries_are_valid(tmp_path):
    targets = [target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    rules = [
        {"record": f"panel{index}", "expr": target["expr"].replace("$__rate_interval", "5m")}
        for index, target in enumerate(targets)
    ]
    (path := tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]})
    )
    check("check", "rules", path)


def test_the_chart_installs_monitoring_only_when_asked():
    switches = dict.fromkeys(("secure", "serviceMonitor", "alerts", "dashboard"), True)
    objects = render(metrics=switches | {"labels": {"release": "prometheus"}})
    added = {name.partition("/")[0]: objects[name] for name in objects.keys() - render().keys()}
    assert added.keys() == {"ClusterRole", "ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert added["PrometheusRule"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert added["PrometheusRule"]["metadata"]["labels"]["release"] == "prometheus"
    assert added["ConfigMap"]["data"]["sluice.json"] == DASHBOARD.read_text()

    monitor, service = added["ServiceMonitor"]["spec"], objects["Service/sluice-metrics"]
    [endpoint] = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert (endpoint["port"], endpoint["scheme"]) == (service["spec"]["ports"][0]["name"], "https")
    assert (
        "--metrics-secure"
        in objects["Deployment/sluice"]["spec"]["template"]["spec"]["containers"][0]["args"]
    )
