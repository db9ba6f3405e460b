from dataclasses import replace

import pytest

from sluice.api.checks import ProvisioningRequestConfigSpec
from sluice.api.flavor import ResourceFlavor
from sluice.api.provisioning import CLASS_NAME, CONSUMES, object_name
from sluice.api.queues import ClusterQueue
from sluice.api.resources import POD_TEMPLATES, WORKLOADS
from sluice.api.writes import Create, Delete
from sluice.controllers.provisioning.check.plan import CheckPlanner, CheckView, GangRequest
from sluice.controllers.provisioning.check.request_builder import PodDefaults
from sluice.translate.requests import pod_requests
from tests.controllers.provisioning.builders import NOW, condition, template

FLAVORS = {
    name: ResourceFlavor.model_validate(
        {"metadata": {"name": name}, "spec": {"nodeLabels": {"pool": name}, "tolerations": [{"key": name}]}}
    )
    for name in ("spot", "reserved")
}
OTHER = {
    "name": "other",
    "state": "Pending",
    "message": "theirs",
    "lastTransitionTime": "2020-01-01T00:00:00Z",
}
GPU = {"containers": [{"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}


class CheckScenario:
    """Applies the planner's writes to plain dicts."""

    def __init__(self, sets=None, retries=0, annotations=None, defaults=None, **config):
        sets = sets or {"main": (template(), "spot")}
        assignments = [
            {"name": name, "count": 2, "flavors": {"cpu": flavor}} for name, (_, flavor) in sets.items()
        ]
        self.workload = {
            "metadata": {"namespace": "ns", "name": "w", "uid": "u", "annotations": annotations or {}},
            "spec": {"podSets": [{"name": name, "count": 3, "template": t} for name, (t, _) in sets.items()]},
            "status": {
                "conditions": [],
                "admission": {"clusterQueue": "cq", "podSetAssignments": assignments},
                "admissionChecks": [OTHER | {"name": "ac", "retryCount": retries}, OTHER],
            },
        }
        self.view = CheckView(self.workload, flavors=FLAVORS, defaults=defaults or PodDefaults())
        self.requests, self.templates, self.done = self.view.requests, self.view.templates, []
        self.configure(**config)

    def configure(self, **config):
        spec = ProvisioningRequestConfigSpec.model_validate({"provisioningClassName": "class"} | config)
        self.view = replace(self.view, configs={"ac": spec})
        self.reconcile()

    def reconcile(self):
        self.done = []
        while (action := CheckPlanner(self.view, NOW).next_action()).writes:
            assert len(self.done) < 20
            for write in action.writes:
                self._perform(write)

    def _perform(self, write):
        store, name = (
            self.templates if write.resource is POD_TEMPLATES else self.requests,
            write.obj["metadata"]["name"],
        )
        if write.resource is WORKLOADS:
            self.workload["status"] |= write.patch["status"]
            return
        self.done.append(f"{type(write).__name__} {name}")
        if isinstance(write, Create):
            store[name] = write.obj
            write.obj["metadata"]["uid"] = name
        elif isinstance(write, Delete):
            del store[name]
        else:
            store[name]["metadata"] |= write.patch["metadata"]

    def answer(self, *kinds, **status):
        [request] = self.requests.values()
        request["status"] = {"conditions": [condition(kind, message=f"{kind}!") for kind in kinds], **status}
        self.reconcile()

    def become(self, kind):
        self.workload["status"]["conditions"].append(condition(kind))
        self.reconcile()

    @property
    def check(self):
        ours, theirs = self.workload["status"]["admissionChecks"]
        assert theirs == OTHER
        return ours


def test_a_template_asks_for_what_the_api_server_will_add_to_its_pods():
    limit_range = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"memory": "3Gi"}}]}}
    runtime_class = {"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"vm": "yes"}}}
    scenario = CheckScenario(
        {"main": (template(runtimeClassName="kata"), "spot")},
        defaults=PodDefaults([limit_range], {"kata": runtime_class}.get),
        managedResources=["memory"],
    )
    [made] = scenario.templates.values()
    assert pod_requests(made["template"]["spec"]) == {"cpu": 1250, "memory": 3 * 2**30}
    assert made["template"]["spec"]["nodeSelector"] == {"pool": "spot", "vm": "yes"}


def test_templates_come_first_and_then_belong_to_the_request():
    scenario = CheckScenario(
        annotations={"provreq.kueue.x-k8s.io/b": "mine"}, parameters={"a": "1", "b": "2"}, retries=1
    )
    assert scenario.done == ["Create ppt-w-ac-2-main", "Create w-ac-2", "Update ppt-w-ac-2-main"]
    assert scenario.requests["w-ac-2"]["spec"] == {
        "provisioningClassName": "class",
        "parameters": {"a": "1", "b": "mine"},
        "podSets": [{"podTemplateRef": {"name": "ppt-w-ac-2-main"}, "count": 2}],
    }
    [made] = scenario.templates.values()
    assert [owner["name"] for owner in made["metadata"]["ownerReferences"]] == ["w-ac-2"]
    assert made["template"]["spec"]["nodeSelector"] == {"pool": "spot"}
    assert [toleration["key"] for toleration in made["template"]["spec"]["tolerations"]] == ["spot"]


def test_only_pod_sets_with_a_managed_resource_are_asked_for():
    scenario = CheckScenario(
        {"driver": (template(), "spot"), "gpu": ({"spec": GPU}, "spot")}, managedResources=["nvidia.com/gpu"]
    )
    [container] = scenario.templates["ppt-w-ac-1-gpu"]["template"]["spec"]["containers"]
    assert (len(scenario.templates), container["resources"]["requests"]) == (1, {"nvidia.com/gpu": "1"})

    scenario = CheckScenario(managedResources=["nvidia.com/gpu"])
    assert (scenario.check["state"], scenario.done) == ("Ready", [])


@pytest.mark.parametrize(
    ("policy", "counts"),
    [
        (None, [2, 2, 2, 2]),
        ("IdenticalPodTemplates", [4, 2, 2]),
        ("IdenticalWorkloadSchedulingRequirements", [6, 2]),
    ],
)
def test_merged_pod_sets_share_a_flavor_and_all_consume_the_request(policy, counts):
    sets = {"a": (template(), "spot"), "b": (template(), "spot"), "c": (template(labels={"x": "y"}), "spot")}
    scenario = CheckScenario(sets | {"d": (template(), "reserved")}, podSetMergePolicy=policy)
    assert [pod_set["count"] for pod_set in scenario.requests["w-ac-1"]["spec"]["podSets"]] == counts
    scenario.answer("Provisioned")
    assert sorted(update["name"] for update in scenario.check["podSetUpdates"]) == ["a", "b", "c", "d"]


def test_provisioned_pods_get_the_annotations_and_the_answers_selectors():
    wanted = [{"key": key, "valueFromProvisioningClassDetail": key.title()} for key in ("pool-id", "absent")]
    scenario = CheckScenario(podSetUpdates={"nodeSelector": wanted})
    scenario.answer("Accepted", "Provisioned", provisioningClassDetails={"Pool-Id": "7"})
    assert scenario.check["state"] == "Ready"
    assert scenario.check["podSetUpdates"] == [
        {
            "name": "main",
            "annotations": {CONSUMES: "w-ac-1", CLASS_NAME: "class"},
            "nodeSelector": {"pool-id": "7"},
        }
    ]


@pytest.mark.parametrize(
    ("kind", "retries", "admitted", "state", "delay"),
    [
        ("Failed", 0, False, "Retry", 60),
        ("Failed", 2, False, "Retry", 200),
        ("Failed", 3, False, "Rejected", None),
        ("BookingExpired", 1, False, "Retry", 120),
        ("BookingExpired", 3, False, "Rejected", None),
        ("BookingExpired", 0, True, "Ready", None),
        ("CapacityRevoked", 0, True, "Rejected", None),
        ("CapacityRevoked", 0, False, "Rejected", None),
    ],
)
def test_bad_news(kind, retries, admitted, state, delay):
    scenario = CheckScenario(retries=retries, retryStrategy={"backoffMaxSeconds": 200})
    scenario.answer("Provisioned")
    if admitted:
        scenario.become("Admitted")
    scenario.answer("Provisioned", kind)
    assert (scenario.check["state"], scenario.check.get("requeueAfterSeconds")) == (state, delay)
    assert (f"{kind}!" in scenario.check["message"]) == (state != "Ready")


@pytest.mark.parametrize("kind", ["Evicted", "Finished"])
def test_nothing_is_left_behind(kind):
    scenario = CheckScenario()
    scenario.become(kind)
    assert scenario.done == ["Delete w-ac-1", "Delete ppt-w-ac-1-main"]


def test_new_settings_replace_a_request_until_its_workload_is_admitted():
    scenario = CheckScenario()
    scenario.answer("Provisioned")
    scenario.configure(parameters={"a": "1"})
    assert scenario.requests["w-ac-1"]["spec"]["parameters"] == {"a": "1"}
    assert (scenario.check["state"], scenario.check["podSetUpdates"]) == ("Pending", [])

    scenario.answer("Provisioned")
    scenario.become("Admitted")
    scenario.configure(provisioningClassName="other")
    assert (scenario.done, scenario.check["state"]) == ([], "Ready")


def test_the_answer_to_an_earlier_reservation_is_not_used_for_the_next():
    scenario = CheckScenario()
    scenario.answer("Provisioned")
    scenario.check.update(state="Pending", podSetUpdates=[])
    scenario.workload["status"]["schedulingStats"] = {"evictions": [{"reason": "Preempted", "count": 1}]}
    scenario.reconcile()
    assert scenario.done[:2] == ["Delete w-ac-1", "Delete ppt-w-ac-1-main"]
    assert (scenario.check["state"], list(scenario.requests)) == ("Pending", ["w-ac-1"])


def test_a_gang_asks_only_while_it_lacks_nodes_and_pauses_after_a_failure():
    scenario = CheckScenario()
    del scenario.workload["status"]["admission"]
    queue = ClusterQueue.model_validate(
        {
            "spec": {
                "resourceGroups": [
                    {"coveredResources": ["cpu"], "flavors": [{"name": "reserved", "resources": []}]}
                ]
            }
        }
    )
    scenario.view = replace(scenario.view, gang=GangRequest(queue, 600), labels={"main": {"app": "train"}})
    scenario.workload["status"]["conditions"] = [
        waiting := condition("QuotaReserved", "False", reason="WaitingForQuota")
    ]
    scenario.reconcile()
    assert scenario.requests == {}

    waiting["reason"] = "TopologyPlacementFailed"
    scenario.reconcile()
    asked = scenario.templates["ppt-w-nodes-main"]["template"]
    assert (asked["metadata"]["labels"], asked["spec"]["nodeSelector"]) == (
        {"app": "train"},
        {"pool": "reserved"},
    )
    scenario.answer("Failed")
    assert (scenario.done, CheckPlanner(scenario.view, NOW).next_action().requeue_at) == ([], NOW + 600)
    assert [type(write) for write in CheckPlanner(scenario.view, NOW + 600).next_action().writes] == [Delete]


def test_long_names_stay_valid_and_distinct():
    first, second = (object_name("w" * 246 + f".x-ac-{attempt}") for attempt in (1, 2))
    assert first != second
    assert len(first) <= 253
    assert ".-" not in first


def test_a_larger_slice_asks_only_for_the_pods_that_it_adds():
    scenario = CheckScenario()
    scenario.view = replace(scenario.view, running={"main": 1})
    scenario.requests.clear()
    scenario.reconcile()
    [request] = scenario.requests.values()
    assert [each["count"] for each in request["spec"]["podSets"]] == [1]
