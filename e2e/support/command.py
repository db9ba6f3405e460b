"""Runs the `sluice` command in the test's own process, which spares it the imports."""

import json
import re

from typer.testing import CliRunner

from sluice.tools.cli.main import app


def run(cluster, line, stdin="", status=0, kubeconfig=None):
    """As the cluster's user and in its namespace. Returns what it printed, on both streams."""
    args = ["-n", cluster.namespace, f"--kubeconfig={kubeconfig or cluster.api.kubeconfig}", *line.split()]
    result = CliRunner().invoke(app, args, input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def as_json(cluster, line):
    return json.loads(run(cluster, f"{line} -o json"))


def rows(printed):
    head, *lines = (re.split(" {3,}", line) for line in printed.splitlines())
    return [dict(zip(head, line, strict=True)) for line in lines]
