import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.api.topology_assignment import encode
from sluice.api.validation import problems
from tests.api.builders import (
    ABSENT,
    NOW,
    admitted,
    cluster_queue,
    cohort,
    condition,
    edit,
    flavor,
    group,
    manifest,
    paths,
    pod_set,
    workload,
)

QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"
POD = "spec.podSets.0.template.spec"
RESOURCES = f"{POD}.containers.0.resources"
ASSIGNMENT = "status.admission.podSetAssignments.0"
TAINT = {"key": "spot", "effect": "NoSchedule"}
WORKLOAD_CLASS = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "low"}
POD_CLASS = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "low"}
CHECK = {"name": "c", "state": "Ready", "message": "", "lastTransitionTime": NOW}
RUNNING = admitted(
    workload(priority=1, priorityClassRef=WORKLOAD_CLASS),
    reclaimablePods=[{"name": "main", "count": 1}],
    admissionChecks=[CHECK | {"podSetUpdates": [{"name": "main", "labels": {"a": "b"}}]}],
)


def names(prefix, count):
    return [f"{prefix}{index}" for index in range(count)]


def selector(**requirement):
    return cluster_queue(namespaceSelector={"matchExpressions": [{"key": "a", **requirement}]})


def checks_on(*flavors):
    return cluster_queue(
        admissionChecksStrategy={"admissionChecks": [{"name": "c", "onFlavors": [*flavors]}]}
    )


GOOD = [
    cluster_queue(),
    cluster_queue(group(nominalQuota="1Gi", lendingLimit="1024Mi", borrowingLimit=0), cohortName="c"),
    cluster_queue(fairSharing={"weight": 0}),
    checks_on("default"),
    cohort(group(lendingLimit=9), parentName="p"),
    flavor(nodeLabels={"a.b/c": ""}, nodeTaints=[TAINT, TAINT | {"effect": "NoExecute"}]),
    flavor(tolerations=[{"operator": "Exists"}]),
    edit(workload(), "spec.podSets.0.template", {}),
    edit(workload(), f"{RESOURCES}.limits", {"cpu": 0.5, "memory": "0"}),
    RUNNING,
    manifest("SomethingElse", spec=7),
]


@pytest.mark.parametrize("obj", GOOD)
def test_good_objects_have_no_problems(obj):
    assert problems(obj) == []


@pytest.mark.parametrize(
    ("obj", "problem"),
    [
        (cluster_queue(group(nominalQuota="-1m")), f"{QUOTA}.nominalQuota: must not be negative"),
        (cluster_queue(group(nominalQuota="4GB")), f"{QUOTA}.nominalQuota: '4GB' is not a quantity"),
        (
            cluster_queue(group(borrowingLimit=0)),
            f"{QUOTA}.borrowingLimit: needs a cohort: set spec.cohortName",
        ),
        (cohort(group(lendingLimit=1)), f"{QUOTA}.lendingLimit: needs a cohort: set spec.parentName"),
        (cluster_queue(group(lendingLimit="4001m"), cohortName="c"), f"{QUOTA}.lendingLimit: 4001m exceeds"),
        (cluster_queue(group(), group(["b"])), "spec.resourceGroups[1].coveredResources: cpu is already"),
        (
            cohort(group(), group(resources=["gpu"])),
            "spec.resourceGroups[1].flavors[0].name: default is already",
        ),
        (cluster_queue(group(resources=["a b"])), "coveredResources: 'a b' is not a valid name"),
        (
            cluster_queue(group(resources=["cpu", "memory"]) | {"coveredResources": ["memory", "cpu"]}),
            "flavors[0].resources: must be these, in this order: memory, cpu",
        ),
        (cluster_queue(group(names("f", 23), names("r", 23))), "spec.resourceGroups[0]: has 529 quotas"),
        (cluster_queue(*(group(names(g, 60), [g]) for g in "abcde")), "has 300 flavors"),
        (cluster_queue(*(group([g], names(g, 60)) for g in "abcde")), "has 300 resources"),
        (cluster_queue(fairSharing={"weight": "1n"}), "spec.fairSharing.weight: must be 0 or more than 1n"),
        (cluster_queue(queueingStrategy="LIFO"), "spec.queueingStrategy: must be 'StrictFIFO' or"),
        (selector(operator="In"), "spec.namespaceSelector.matchExpressions[0].values: In and NotIn need"),
        (selector(operator="Is"), "matchExpressions[0].operator: 'Is' is not one of"),
        (checks_on("other"), "admissionChecks[0].onFlavors: other is not a flavor of this queue"),
        (
            manifest("LocalQueue", spec={"fairSharing": {"weight": -1}}),
            "spec.fairSharing.weight: must not be",
        ),
        (flavor(nodeLabels={"a/b/c": "d"}), "spec.nodeLabels: 'a/b/c' is not a valid name"),
        (flavor(nodeLabels={"a": "b\n"}), "spec.nodeLabels[a]: 'b\\n' is not a valid label value"),
        (flavor(nodeTaints=[TAINT, TAINT]), "spec.nodeTaints[1]: an earlier taint has the same key"),
        (flavor(tolerations=[{"value": "x"}]), "spec.tolerations[0].operator: must be Exists"),
        (manifest("Topology"), "spec.levels: at least one"),
        (manifest("WorkloadPriorityClass"), "value: is required"),
        (manifest("PodGroup", spec={"minResources": {"cpu": "-1"}}), "spec.minResources[cpu]: must not be"),
    ],
)
def test_queues_and_flavors_name_the_field_and_the_cause(obj, problem):
    (found,) = problems(obj)
    assert problem in found


@pytest.mark.parametrize(
    ("path", "value", "problem"),
    [
        (f"{RESOURCES}.requests.cpu", "-1", "containers[0].resources.requests[cpu]: must not be negative"),
        (f"{RESOURCES}.limits.memory", "4GB", "resources.limits[memory]: '4GB' is not a quantity"),
        (f"{RESOURCES}.requests.cpu", [1], "requests[cpu]: [1] is not a quantity"),
        (f"{RESOURCES}.requests.pods", 1, "requests[pods]: cannot be requested"),
        (f"{RESOURCES}.request", {"cpu": 1}, "resources.request: unknown field"),
        (RESOURCES, "cpu=1", "spec.podSets[0].template.spec.containers[0].resources: must be a map"),
        (f"{POD}.containers", {"name": "c"}, "template.spec.containers: must be a list"),
        (f"{POD}.containers", ABSENT, "template.spec.containers: is required"),
        (
            f"{POD}.initContainers",
            [{"resources": {"limits": {"cpu": -1}}}],
            "initContainers[0].resources.limits",
        ),
        (f"{POD}.resources.requests.cpu", "x", "template.spec.resources.requests[cpu]: 'x' is not"),
        (f"{POD}.overhead.cpu", "-1m", "template.spec.overhead[cpu]: must not be negative"),
        (f"{POD}.nodeSelector.spot", True, "nodeSelector.spot: must be a string, not True"),
        (f"{POD}.tolerations", ["spot"], "tolerations[0]: must be a map"),
        ("spec.podSets.0.template.metadata.labels.a", "b c", "metadata.labels[a]: 'b c' is not a valid"),
        ("spec.podSets.0.minCount", 3, "spec.podSets[0].minCount: 3 exceeds the count of 2"),
        ("spec.podSets.0.topologyRequest.podSetSliceSize", 1, "podSetSliceSize: must be set together"),
        ("spec.priority", ABSENT, "spec.priority: is required"),
        ("spec.priorityClassRef.kind", "PriorityClass", "group: a PriorityClass is in scheduling.k8s.io"),
        ("status.admission", ABSENT, "status.admission: is required while QuotaReserved"),
        (f"{ASSIGNMENT}.name", "other", "podSetAssignments: needs exactly one entry for each pod set: main"),
        (f"{ASSIGNMENT}.resourceUsage.cpu", "1001m", "resourceUsage[cpu]: 1001m does not divide evenly"),
        (f"{ASSIGNMENT}.resourceUsage.cpu", "-2", "resourceUsage[cpu]: must not be negative"),
        (
            f"{ASSIGNMENT}.topologyAssignment",
            encode(["host"], [(("a",), 2)]).wire() | {"levels": ["rack", "host"]},
            "topologyAssignment.slices: valuesPerLevel needs",
        ),
        ("status.reclaimablePods.0.count", 3, "status.reclaimablePods[0].count: 3 exceeds"),
        ("status.reclaimablePods.0.name", "other", "status.reclaimablePods[0].name: there is no pod set"),
        (
            "status.admissionChecks.0.podSetUpdates.0.name",
            "other",
            "podSetUpdates[0].name: there is no pod set",
        ),
        (
            "status.admissionChecks.0.podSetUpdates.0.nodeSelector",
            {"-": "a"},
            "nodeSelector: '-' is not a valid",
        ),
    ],
)
def test_workloads_name_the_field_and_the_cause(path, value, problem):
    (found,) = problems(edit(RUNNING, path, value))
    assert problem in found


def test_a_workload_needs_pod_sets_and_only_one_may_shrink():
    assert problems(manifest("Workload")) == ["spec.podSets: at least one pod set is required"]
    two = workload(podSets=[pod_set("a", minCount=1), pod_set("b", minCount=1)])
    assert problems(two) == ["spec.podSets: only one pod set may have a minCount"]


@pytest.mark.parametrize(
    ("path", "value", "problem"),
    [
        ("spec.podSets.0.count", 3, "spec.podSets[0].count: cannot grow"),
        (f"{RESOURCES}.requests.cpu", "2", "spec.podSets[0]: cannot change"),
        (f"{RESOURCES}.requests", ABSENT, "spec.podSets[0]: cannot change"),
        ("spec.queueName", "other", "spec.queueName: cannot change"),
        ("spec.priorityClassRef", ABSENT, "spec.priorityClassRef: cannot change"),
        ("spec.priorityClassRef", POD_CLASS, "spec.priorityClassRef: cannot change"),
        ("spec.maximumExecutionTimeSeconds", 5, "spec.maximumExecutionTimeSeconds: cannot change"),
        ("status.reclaimablePods", [], "status.reclaimablePods[main]: cannot fall"),
        ("status.admission.clusterQueue", "other", "status.admission: can be set or cleared, but not edited"),
        (f"{ASSIGNMENT}.count", 1, "status.admission: can be set or cleared, but not edited"),
        (
            "status.admissionChecks.0.podSetUpdates",
            [],
            "podSetUpdates: cannot change while the check is Ready",
        ),
    ],
)
def test_a_reservation_freezes(path, value, problem):
    (found,) = problems(edit(RUNNING, path, value), RUNNING)
    assert problem in found
    if path.startswith("spec"):
        waiting = edit(RUNNING, "status", {})
        assert problems(edit(waiting, path, value), waiting) == []


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("spec.podSets.0.count", 1),
        ("spec.priority", 9),
        ("spec.priorityClassRef.name", "high"),
        ("spec.active", False),
        ("status", {"conditions": [condition("QuotaReserved", "False")]}),
        ("status.reclaimablePods.0.count", 2),
        ("status.admissionChecks.0", CHECK | {"state": "Pending"}),
        (f"{ASSIGNMENT}.topologyAssignment", encode(["host"], [(("a",), 2)]).wire()),
        # What a client with Go's types does to an object that it only meant to label.
        (f"{RESOURCES}.requests.cpu", "1000m"),
        (f"{ASSIGNMENT}.resourceUsage.cpu", 2),
        ("spec.podSets.0.template.metadata", {"creationTimestamp": None}),
    ],
)
def test_a_reservation_allows(path, value):
    assert problems(edit(RUNNING, path, value), RUNNING) == []


def test_a_pod_priority_class_cannot_be_renamed_while_reserved():
    old = edit(RUNNING, "spec.priorityClassRef", POD_CLASS)
    (found,) = problems(edit(old, "spec.priorityClassRef.name", "high"), old)
    assert found.startswith("spec.priorityClassRef: cannot change")


@pytest.mark.parametrize(
    ("old", "field"),
    [
        (flavor(topologyName="t", nodeLabels={"a": "b"}), "topologyName"),
        (manifest("LocalQueue", spec={"clusterQueue": "cq"}), "clusterQueue"),
        (
            cluster_queue(concurrentAdmissionPolicy={"migration": {"mode": "TryPreferredFlavors"}}),
            "concurrentAdmissionPolicy",
        ),
    ],
)
def test_removing_the_spec_is_no_way_round_an_immutable_field(old, field):
    (found,) = problems(edit(old, "spec", ABSENT), old)
    assert found.startswith(f"spec.{field}: cannot be changed")


def test_an_object_that_slipped_in_can_lose_its_finalizer_but_not_get_worse():
    bad = edit(checks_on("gone"), "metadata.finalizers", ["kueue.x-k8s.io/resource-in-use"])
    assert problems(edit(bad, "metadata.finalizers", []), bad) == []
    (found,) = problems(edit(bad, "spec.fairSharing.weight", -1), bad)
    assert found.startswith("spec.fairSharing.weight")


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(
    st.sampled_from([(obj, path) for obj in GOOD for path in paths(obj)]),
    st.sampled_from(
        [ABSENT, None, True, -1, 0, 1.5, "", "1e9999", "Workload", "Cohort", [], [None], {}, {"a": []}]
    ),
)
def test_no_damage_makes_it_raise(place, value):
    obj, path = place
    damaged = edit(obj, path, value)
    for found in (problems(damaged), problems(damaged, obj), problems(obj, damaged)):
        assert all(": " in problem for problem in found)
