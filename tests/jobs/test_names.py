"""The expected names and hashes are those that Kueue gave on a live cluster."""

import re

import pytest

from sluice.api import keys
from sluice.api.schema import SUBDOMAIN
from sluice.jobs.gates import role_hash


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (("Pod", "", "running", "8276ba49-8ff9-4833-8ea2-af7731ebc189"), "pod-running-814ab"),
        (("Job", "batch", "urgent", "23674a48-1eff-468a-a1eb-9fd7b9862802"), "job-urgent-30a01"),
    ],
)
def test_workload_names_are_kueues(owner, name):
    assert keys.workload_name(*owner) == name


@pytest.mark.parametrize("owner", ["a" * 253, "a" * 242 + ".b"])
def test_long_names_stay_valid(owner):
    name = keys.workload_name("Pod", "", owner, "uid")
    assert len(name) <= 253
    assert re.fullmatch(SUBDOMAIN, name)


@pytest.mark.parametrize(("cpu", "digest"), [("1", "4b0469f7"), ("5", "b514ac0b")])
def test_role_hashes_are_kueues(cpu, digest):
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "containers": [{"name": "main", "image": "pause", "resources": {"requests": {"cpu": cpu}}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{k}", **toleration} for k in ("not-ready", "unreachable")
        ],
        "priority": 0,
    }
    assert role_hash(spec) == digest
