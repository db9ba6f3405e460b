"""The dashboard and the alerts against what Sluice exports."""

import json
import re

import pytest
import yaml

from deploy.generate import CHART
from e2e.support import builders as make
from e2e.support.admission import TUNED, await_admitted, await_waiting
from e2e.support.waits import eventually

FROM_PROMETHEUS = {"job", "instance"}  # labels that a scrape adds


def queries():
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    variables = [entry["query"] for entry in dashboard["templating"]["list"] if entry["type"] == "query"]
    return [entry["expr"] for entry in (*targets, *rules)] + variables


@pytest.mark.config(TUNED)
def test_every_query_names_series_and_labels_that_are_exported(cluster, operator):
    cluster.create(
        make.queues(**{"cpu": 1, "example.com/credits": 9}), make.budget(cpu="100h"), make.pod("evicted")
    )
    await_admitted(cluster, "Pod/evicted")
    cluster.patch(cluster.workload("Pod/evicted"), {"spec": {"active": False}})
    cluster.create(make.pod("large", cpu=2))
    await_waiting(cluster, "Pod/large", "ExceedsMaxQuota")

    for query in queries():
        names = re.findall(r"\b(?:kueue|sluice|process)_\w+", query)
        assert names or "up{" in query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        labels = {*grouped, *re.findall(r'(\w+)(?:=|!=|=~)"', query)} - FROM_PROMETHEUS
        for name in names:
            eventually(lambda name=name: operator.samples(name))
        exported = {label for name in names for label in operator.samples(name)[0].labels}
        assert labels <= exported, query
