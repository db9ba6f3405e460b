import asyncio

import pytest

from e2e.support import builders
from e2e.support.frameworks import CONFIG
from sluice.api import admission_gates, keys
from sluice.config_file import parse_configuration
from sluice.errors import UserError
from sluice.scheduler.decisions import Admit
from sluice.webhooks.defaulter import Defaulter
from tests.controllers.workload.harness import NAMESPACE, Scene, admitted, held_job, started
from tests.jobs.test_frameworks import edited

SETTINGS = """
waitForPodsReady: {timeout: 1m}
admissionFairSharing: {}
resources: {quotaCheckStrategy: IgnoreUndeclared}
"""


@pytest.mark.parametrize(
    ("gate", "setting"),
    [
        ("DisableWaitForPodsReady: true", lambda c: c.wait_for_pods_ready),
        ("AdmissionFairSharing: false", lambda c: c.admission_fair_sharing),
        ("LocalQueueMetrics: false", lambda c: c.metrics.local_queue_metrics.enable),
        ("QuotaCheckStrategy: false", lambda c: c.resources.quota_check_strategy == "IgnoreUndeclared"),
    ],
)
def test_a_gate_overrides_its_setting(gate, setting):
    assert setting(parse_configuration(SETTINGS, "test")[0])
    configuration, warnings = parse_configuration(f"{SETTINGS}featureGates: {{{gate}}}", "test")
    assert (bool(setting(configuration)), warnings) == (False, [])


@pytest.mark.parametrize(
    ("gate", "warnings"),
    [
        ("TopologyAwareScheduling: true", []),
        ("TopologyAwareScheduling: false", ["has no effect in Sluice, where it is always true"]),
        ("PartialAdmision: false", ["has no effect in Sluice; did you mean PartialAdmission?"]),
        ("TASBalancedPlacement: true", ["has no effect in Sluice"]),
    ],
)
def test_a_gate_that_is_not_honoured_warns(gate, warnings):
    found = parse_configuration(f"featureGates: {{{gate}}}", "test")[1]
    assert [each.split(": ", 2)[2] for each in found] == warnings


def test_a_gate_must_be_true_or_false():
    with pytest.raises(UserError, match=r"featureGates\.PartialAdmission"):
        parse_configuration("featureGates: {PartialAdmission: maybe}", "test")


def defaulted(obj, gate, enabled):
    class EverythingExists:
        async def get(self, *_):
            return {}

    scene = Scene(CONFIG | {"featureGates": {gate: enabled}})
    kind = {"group": obj["apiVersion"].partition("/")[0], "kind": obj["kind"]}
    request = {"namespace": NAMESPACE, "kind": kind, "userInfo": {}, "object": obj}
    asyncio.run(Defaulter(scene.state.configuration, scene.store, EverythingExists()).hold(request))
    return obj


@pytest.mark.parametrize("enabled", [True, False])
class TestGatesOfBehaviour:
    def admissions(self, gate, enabled, **options):
        scene = Scene({"featureGates": {gate: enabled}})
        scene.show(scene.compose(held_job(**options))).step()
        return sum(isinstance(each, Admit) for each in scene.state.assumer.schedule())

    def test_partial_admission(self, enabled):
        options = {"pods": 9, "annotations": {keys.MIN_PARALLELISM: "2"}}
        assert self.admissions("PartialAdmission", enabled, **options) == enabled

    def test_admission_gated_by(self, enabled):
        gated = {keys.ADMISSION_GATED_BY: "example.com/a"}
        assert self.admissions("AdmissionGatedBy", enabled, annotations=gated) != enabled

    def test_reclaimable_pods(self, enabled):
        scene, job = Scene({"featureGates": {"ReclaimablePods": enabled}}), held_job(pods=3)
        workload = scene.compose(job)
        step = scene.show(admitted(workload), started(job, workload, {"succeeded": 1})).step()
        assert bool(step and step.status.desired.reclaimable_pods) == enabled

    def test_priority_class_defaulting(self, enabled):
        job = defaulted(builders.job("job"), "WorkloadPriorityClassDefaulting", enabled)
        assert (keys.PRIORITY_CLASS in job["metadata"]["labels"]) == enabled

    def test_elastic_jobs(self, enabled):
        gate, elastic = "ElasticJobsViaWorkloadSlices", {"metadata.annotations": {keys.ELASTIC: "true"}}
        autoscaling = edited("RayCluster", elastic | {"spec.enableInTreeAutoscaling": True})
        accepted, refused = (autoscaling, edited("JobSet", elastic))[:: 1 if enabled else -1]
        assert defaulted(accepted, gate, enabled)["metadata"]["annotations"][keys.ELASTIC] == "true"
        with pytest.raises(ValueError, match="cannot change size" if enabled else f"{gate} is off"):
            defaulted(refused, gate, enabled)


@pytest.mark.parametrize(
    "value", ["me", "a.io/b,", " ", "A.io/b", "a.io/b c", "a.io/" + "b" * 59, "a.io/b, a.io/b"]
)
def test_a_wrong_admission_gate_is_refused(value):
    admission_gates.validate("a.io/b, c.io/d/e")
    with pytest.raises(ValueError, match=keys.ADMISSION_GATED_BY):
        admission_gates.validate(value)
