"""The admission check's reconciler, when the API server refuses its writes or the CRD arrives late."""

import asyncio

from e2e.support import builders
from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.provisioning import CHECK_CONTROLLER
from sluice.controllers.provisioning.check.reconciler import CheckReconciler
from sluice.translate.records import ObjectRecord
from tests.clocks import run_in_virtual_time
from tests.controllers.failing_client import DENIED, OUTAGE
from tests.controllers.harness import ControllerScenario
from tests.controllers.provisioning.builders import DAY, condition


def manifest(resource, name, **fields):
    return builders.manifest(resource.api_version, resource.kind, name, **fields)


def start(config=None, served=(kinds.PROVISIONING_REQUESTS,)):
    scenario = ControllerScenario(CheckReconciler, config, served)
    config = kinds.PROVISIONING_CONFIGS
    parameters = {"apiGroup": config.group, "kind": config.kind, "name": "config"}
    scenario.show(
        builders.flavor(),
        manifest(config, "config", spec={"provisioningClassName": "class"}),
        manifest(
            kinds.ADMISSION_CHECKS, "ac", spec={"controllerName": CHECK_CONTROLLER, "parameters": parameters}
        ),
    )
    return scenario


def install_crd(scenario):
    for resource in (kinds.POD_TEMPLATES, kinds.PROVISIONING_REQUESTS):
        scenario.store.add_kind(resource, ObjectRecord, ())


def reserved_workload():
    pending = {"state": "Pending", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    assignment = {"name": "main", "count": 1, "flavors": {"cpu": "default"}}
    status = {
        "admission": {"clusterQueue": "cq", "podSetAssignments": [assignment]},
        "admissionChecks": [pending | {"name": "other"}, pending | {"name": "ac"}],
    }
    return builders.workload("w", cpu=1) | {"status": status}


def test_a_refusal_is_shown_on_the_check_and_tried_again():
    async def run():
        scenario = start()
        scenario.refusals["create"] = DENIED
        scenario.show(reserved_workload())
        await asyncio.sleep(5)
        return scenario

    scenario = run_in_virtual_time(run())
    other, ours = scenario.stored(kinds.WORKLOADS)["status"]["admissionChecks"]
    assert (other["message"], ours["message"]) == ("", f"Cannot create its PodTemplate: {DENIED}")
    assert {(event.reason, event.warning) for event in scenario.events} == {("FailedCreate", True)}
    assert scenario.count("create PodTemplate") > 1


def test_a_check_becomes_active_when_the_crd_arrives():
    async def reason(scenario):
        await asyncio.sleep(1)
        return scenario.stored(kinds.ADMISSION_CHECKS)["status"]["conditions"][0]["reason"]

    async def run():
        before = await reason(scenario := start(served=()))
        install_crd(scenario)
        return before, await reason(scenario)

    assert run_in_virtual_time(run()) == ("MissingCRD", "Active")


def start_with_a_gang(*served):
    scenario = start({"sluice": {"podGroups": {"requestCapacity": True}}}, [kinds.POD_GROUPS, *served])
    gated = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    scenario.show(builders.pod("member", labels={keys.POD_GROUP: "gang"}, spec=gated))
    [member] = scenario.store.all(kinds.PODS)
    status = {"conditions": [condition("QuotaReserved", "False", reason="TopologyPlacementFailed")]}
    scenario.show(builders.workload(member.workload, cpu=1) | {"status": status})
    return scenario


def test_a_gang_that_already_waits_asks_for_nodes_when_the_crd_arrives():
    async def created(scenario):
        await asyncio.sleep(1)
        return scenario.count("create ProvisioningRequest")

    async def run():
        before = await created(scenario := start_with_a_gang())
        install_crd(scenario)
        return before, await created(scenario)

    assert run_in_virtual_time(run()) == (0, 1)


def test_deleting_a_gangs_failed_request_backs_off_during_an_outage():
    async def run():
        scenario = start_with_a_gang(kinds.PROVISIONING_REQUESTS)
        scenario.refusals["delete"] = OUTAGE
        await asyncio.sleep(1)
        failed = {"conditions": [condition("Failed", ago=DAY)]}
        scenario.show(scenario.stored(kinds.PROVISIONING_REQUESTS) | {"status": failed})
        await asyncio.sleep(10)
        return scenario.count("delete ProvisioningRequest")

    assert 1 < run_in_virtual_time(run()) < 20
