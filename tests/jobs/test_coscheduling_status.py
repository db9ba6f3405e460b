"""A PodGroup's phase, by coscheduling's rules."""

import pytest

from sluice.api import keys
from sluice.jobs.kinds.coscheduling import group_status
from sluice.translate.records import PodRecord

PHASES = {"P": "Pending", "R": "Running", "S": "Succeeded", "F": "Failed"}


def pods(letters, owners=()):
    metadata = {
        "namespace": "ns",
        "resourceVersion": "1",
        "ownerReferences": [{"name": name} for name in owners],
    }
    return [
        PodRecord(
            {
                "metadata": metadata | {"name": f"p{i}", "uid": str(i)},
                "spec": {},
                "status": {"phase": PHASES[c]},
            },
            gang="g",
        )
        for i, c in enumerate(letters)
    ]


@pytest.mark.parametrize(
    ("letters", "phase"),
    [
        ("", "Pending"),
        ("RR", "Pending"),
        ("PPP", "Scheduling"),
        ("RRP", "Scheduling"),
        ("FPP", "Scheduling"),
        ("RRR", "Running"),
        ("RSSP", "Running"),
        ("RRF", "Failed"),
        ("RRRF", "Failed"),
        ("SSSF", "Finished"),
    ],
)
def test_the_phase_with_a_minimum_of_three(letters, phase):
    counters = {"running": letters.count("R"), "succeeded": letters.count("S"), "failed": letters.count("F")}
    assert group_status({}, 3, pods(letters)) == {"phase": phase, **counters}


@pytest.mark.parametrize("phase", ["Finished", "Failed"])
def test_a_final_phase_freezes_the_counters(phase):
    assert group_status({"phase": phase, "running": 1}, 3, pods("RRR")) == {"phase": phase, "running": 1}


def test_a_complete_group_names_its_owners():
    assert "occupiedBy" not in group_status({}, 2, pods("P", ["b", "a"]))
    assert group_status({}, 2, pods("PP", ["b", "a"]))["occupiedBy"] == "ns/a,ns/b"


@pytest.mark.parametrize("letters", ["SSS", "FFF", "SFR"])
def test_members_that_end_on_being_deleted_leave_the_group_open(letters):
    marks = {"deletionTimestamp": "2025-01-01T00:00:00Z", "labels": {keys.POD_GROUP: "g"}}
    deleted = [
        PodRecord(obj | {"metadata": obj["metadata"] | marks}, gang="g")
        for obj in map(PodRecord.load, pods(letters))
    ]
    assert group_status({}, 3, deleted) == {"phase": "Pending", "running": 0, "succeeded": 0, "failed": 0}
