import pytest

from sluice.api import keys
from sluice.translate.records import PodRecord, phase_of
from tests.translate.objects import pod

DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
DISRUPTED = [{"type": keys.DISRUPTION_TARGET, "status": "True"}]


@pytest.mark.parametrize(
    ("metadata", "conditions", "phase"),
    [
        ({}, DISRUPTED, "Succeeded"),
        (DELETED, [], "Succeeded"),
        (DELETED, DISRUPTED, "Failed"),
        (DELETED | {"labels": {keys.POD_GROUP: "gang"}}, [], "Failed"),
    ],
)
def test_a_pod_that_exits_cleanly_because_it_was_stopped_has_failed(metadata, conditions, phase):
    obj = pod(on="n", status={"phase": "Succeeded", "conditions": conditions})
    obj["metadata"] |= {"resourceVersion": "1", **metadata}
    record = PodRecord(obj)
    assert (record.phase, phase_of(obj), record.interrupted) == (phase, phase, phase == "Failed")
