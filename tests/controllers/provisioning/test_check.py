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


class Story:
    """Performs errands on plain dicts."""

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
        self.situation = CheckView(self.workload, flavors=FLAVORS, defaults=defaults or PodDefaults())
        self.requests, self.templates, self.done = self.situation.requests, self.situation.templates, []
        self.configure(**config)

    def configure(self, **config):
        spec = ProvisioningRequestConfigSpec.model_validate({"provisioningClassName": "class"} | config)
        self.situation = replace(self.situation, configs={"ac": spec})
        self.settle()

    def settle(self):
        self.done = []
        while errand := CheckPlanner(self.situation, NOW).next():
            assert len(self.done) < 20
            for write in errand.writes:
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
        self.settle()

    def become(self, kind):
        self.workload["status"]["conditions"].append(condition(kind))
        self.settle()

    @property
    def check(self):
        ours, theirs = self.workload["status"]["admissionChecks"]
        assert theirs == OTHER
        return ours


def test_a_template_asks_for_what_the_api_server_will_add_to_its_pods():
    limit_range = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"memory": "3Gi"}}]}}
    runtime_class = {"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"vm": "yes"}}}
    story = Story(
        {"main": (template(runtimeClassName="kata"), "spot")},
        defaults=PodDefaults([limit_range], {"kata": runtime_class}.get),
        managedResources=["memory"],
    )
    [made] = story.templates.values()
    assert pod_requests(made["template"]["spec"]) == {"cpu": 1250, "memory": 3 * 2**30}
    assert made["template"]["spec"]["nodeSelector"] == {"pool": "spot", "vm": "yes"}


def test_templates_come_first_and_then_belong_to_the_request():
    story = Story(
        annotations={"provreq.kueue.x-k8s.io/b": "mine"}, parameters={"a": "1", "b": "2"}, retries=1
    )
    assert story.done == ["Create ppt-w-ac-2-main", "Create w-ac-2", "Update ppt-w-ac-2-main"]
    assert story.requests["w-ac-2"]["spec"] == {
        "provisioningClassName": "class",
        "parameters": {"a": "1", "b": "mine"},
        "podSets": [{"podTemplateRef": {"name": "ppt-w-ac-2-main"}, "count": 2}],
    }
    [made] = story.templates.values()
    assert [owner["name"] for owner in made["metadata"]["ownerReferences"]] == ["w-ac-2"]
    assert made["template"]["spec"]["nodeSelector"] == {"pool": "spot"}
    assert [toleration["key"] for toleration in made["template"]["spec"]["tolerations"]] == ["spot"]


def test_only_pod_sets_with_a_managed_resource_are_asked_for():
    story = Story(
        {"driver": (template(), "spot"), "gpu": ({"spec": GPU}, "spot")}, managedResources=["nvidia.com/gpu"]
    )
    [container] = story.templates["ppt-w-ac-1-gpu"]["template"]["spec"]["containers"]
    assert (len(story.templates), container["resources"]["requests"]) == (1, {"nvidia.com/gpu": "1"})

    story = Story(managedResources=["nvidia.com/gpu"])
    assert (story.check["state"], story.done) == ("Ready", [])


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
    story = Story(sets | {"d": (template(), "reserved")}, podSetMergePolicy=policy)
    assert [pod_set["count"] for pod_set in story.requests["w-ac-1"]["spec"]["podSets"]] == counts
    story.answer("Provisioned")
    assert sorted(update["name"] for update in story.check["podSetUpdates"]) == ["a", "b", "c", "d"]


def test_provisioned_pods_get_the_annotations_and_the_answers_selectors():
    wanted = [{"key": key, "valueFromProvisioningClassDetail": key.title()} for key in ("pool-id", "absent")]
    story = Story(podSetUpdates={"nodeSelector": wanted})
    story.answer("Accepted", "Provisioned", provisioningClassDetails={"Pool-Id": "7"})
    assert story.check["state"] == "Ready"
    assert story.check["podSetUpdates"] == [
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
    story = Story(retries=retries, retryStrategy={"backoffMaxSeconds": 200})
    story.answer("Provisioned")
    if admitted:
        story.become("Admitted")
    story.answer("Provisioned", kind)
    assert (story.check["state"], story.check.get("requeueAfterSeconds")) == (state, delay)
    assert (f"{kind}!" in story.check["message"]) == (state != "Ready")


@pytest.mark.parametrize("kind", ["Evicted", "Finished"])
def test_nothing_is_left_behind(kind):
    story = Story()
    story.become(kind)
    assert story.done == ["Delete w-ac-1", "Delete ppt-w-ac-1-main"]


def test_new_settings_replace_a_request_until_its_workload_is_admitted():
    story = Story()
    story.answer("Provisioned")
    story.configure(parameters={"a": "1"})
    assert story.requests["w-ac-1"]["spec"]["parameters"] == {"a": "1"}
    assert (story.check["state"], story.check["podSetUpdates"]) == ("Pending", [])

    story.answer("Provisioned")
    story.become("Admitted")
    story.configure(provisioningClassName="other")
    assert (story.done, story.check["state"]) == ([], "Ready")


def test_the_answer_to_an_earlier_reservation_is_not_used_for_the_next():
    story = Story()
    story.answer("Provisioned")
    story.check.update(state="Pending", podSetUpdates=[])
    story.workload["status"]["schedulingStats"] = {"evictions": [{"reason": "Preempted", "count": 1}]}
    story.settle()
    assert story.done[:2] == ["Delete w-ac-1", "Delete ppt-w-ac-1-main"]
    assert (story.check["state"], list(story.requests)) == ("Pending", ["w-ac-1"])


def test_a_gang_asks_only_while_it_lacks_nodes_and_pauses_after_a_failure():
    story = Story()
    del story.workload["status"]["admission"]
    queue = ClusterQueue.model_validate(
        {
            "spec": {
                "resourceGroups": [
                    {"coveredResources": ["cpu"], "flavors": [{"name": "reserved", "resources": []}]}
                ]
            }
        }
    )
    story.situation = replace(
        story.situation, gang=GangRequest(queue, 600), labels={"main": {"app": "train"}}
    )
    story.workload["status"]["conditions"] = [
        waiting := condition("QuotaReserved", "False", reason="WaitingForQuota")
    ]
    story.settle()
    assert story.requests == {}

    waiting["reason"] = "TopologyPlacementFailed"
    story.settle()
    asked = story.templates["ppt-w-nodes-main"]["template"]
    assert (asked["metadata"]["labels"], asked["spec"]["nodeSelector"]) == (
        {"app": "train"},
        {"pool": "reserved"},
    )
    story.answer("Failed")
    assert (story.done, CheckPlanner(story.situation, NOW).wake_at) == ([], NOW + 600)
    assert [type(write) for write in CheckPlanner(story.situation, NOW + 600).next().writes] == [Delete]


def test_long_names_stay_valid_and_distinct():
    first, second = (object_name("w" * 246 + f".x-ac-{attempt}") for attempt in (1, 2))
    assert first != second
    assert len(first) <= 253
    assert ".-" not in first
