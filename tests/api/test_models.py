import pytest

from sluice.api.base import Condition
from sluice.api.crds import MODELS
from sluice.api.queues import ClusterQueue, ClusterQueueStatus
from sluice.api.workload import PodSet, Workload, WorkloadSpec
from tests.api.builders import NOW, admitted, cluster_queue, group, manifest, workload


# A UsageTotal means nothing without its period, so one that lacks it is reported and left out.
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "UsageTotal"])
def test_a_bare_object_parses_with_no_none_for_spec_or_status(kind):
    metadata = {"name": "x", "creationTimestamp": None, "labels": None, "managedFields": []}
    parsed = MODELS[kind].model_validate({"metadata": metadata, "spec": None, "value": 1, "newField": 1})
    assert parsed.kind == kind
    assert parsed.metadata.labels == {}
    assert None not in (getattr(parsed, "spec", {}), getattr(parsed, "status", {}))


def test_defaults_are_kueues():
    spec = ClusterQueue.model_validate(manifest("ClusterQueue")).spec
    assert spec.queueing_strategy == "BestEffortFIFO"
    assert spec.namespace_selector is None
    assert spec.flavor_fungibility.wire() == {
        "whenCanBorrow": "MayStopSearch",
        "whenCanPreempt": "TryNextFlavor",
    }
    assert spec.preemption.borrow_within_cohort.policy == "Never"


def test_what_the_schema_would_refuse_still_parses():
    queue = ClusterQueue.model_validate(cluster_queue(group(nominalQuota="-4GB"), cohortName="Not_A_Name"))
    assert queue.spec.resource_groups[0].flavors[0].resources[0].nominal_quota == "-4GB"


def test_wire_gives_back_what_was_parsed():
    obj = admitted(workload(active=False, priority=0))
    wire = Workload.model_validate(obj).wire()
    assert (wire["spec"], wire["status"]) == (obj["spec"], obj["status"])


def test_an_empty_selector_is_not_lost():
    assert (
        ClusterQueue.model_validate(cluster_queue(namespaceSelector={})).spec.wire()["namespaceSelector"]
        == {}
    )


def test_wire_omits_empty_fields_unless_given_or_required():
    assert WorkloadSpec(pod_sets=[PodSet()]).wire() == {
        "podSets": [{"name": "main", "count": 1, "template": {}}],
        "active": True,
    }
    status = ClusterQueueStatus(flavors_usage=[]).wire()
    assert status["flavorsUsage"] == []
    assert "conditions" not in status
    assert Condition(type="A", status="True", reason="R", last_transition_time=NOW).wire()["message"] == ""
