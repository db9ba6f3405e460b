import copy

import pytest

from sluice.api.config import Resources, ResourceTransformation
from sluice.translate.requests import charge, limit_range_problems, pod_requests, with_defaults

GI = 2**30


def container(requests=None, limits=None, **fields):
    stated = {"requests": requests, "limits": limits}
    return {"name": "c", "resources": {key: value for key, value in stated.items() if value}, **fields}


def cpu(amount, **fields):
    return container({"cpu": amount}, **fields)


def sidecar(amount):
    return cpu(amount, restartPolicy="Always")


def limit_range(kind="Container", **item):
    return {"metadata": {"name": "lr"}, "spec": {"limits": [{"type": kind, **item}]}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {}),
        ({"containers": [cpu("1"), cpu("250m"), container()]}, {"cpu": 1250}),
        ({"containers": [cpu(0.1), cpu(0.2)]}, {"cpu": 300}),
        ({"containers": [cpu("500u"), cpu("500u")]}, {"cpu": 2}),
        ({"containers": [container({"memory": "500m"})] * 3}, {"memory": 2}),
        ({"containers": [container({"memory": "9007199254740993"})]}, {"memory": 2**53 + 1}),
        ({"containers": [container({"cpu": 0}, {"cpu": 2, "a/b": 1})]}, {"cpu": 0, "a/b": 1}),
        ({"initContainers": [cpu(3), cpu(2)], "containers": [cpu(1)]}, {"cpu": 3000}),
        ({"initContainers": [sidecar(1), cpu(3)], "containers": [cpu(1)]}, {"cpu": 4000}),
        ({"initContainers": [cpu(3), sidecar(1)], "containers": [cpu(1)]}, {"cpu": 3000}),
        ({"initContainers": [cpu(1), sidecar(1), sidecar(1)], "containers": [cpu(2)]}, {"cpu": 4000}),
        ({"initContainers": [container({"memory": 5})], "containers": [cpu(1)]}, {"cpu": 1000, "memory": 5}),
        ({"containers": [cpu(1)], "overhead": {"cpu": "10m", "memory": 7}}, {"cpu": 1010, "memory": 7}),
        (
            {
                "containers": [container({"cpu": 1, "memory": 5, "a/b": 1})],
                "resources": {"requests": {"cpu": 4, "a/b": 9}},
                "overhead": {"cpu": 1},
            },
            {"cpu": 5000, "memory": 5, "a/b": 1},
        ),
        (
            {"containers": [cpu(1)], "resources": {"limits": {"cpu": 4, "memory": "1Gi"}}},
            {"cpu": 1000, "memory": GI},
        ),
        (
            {"containers": [container({"hugepages-2Mi": 2})], "resources": {"limits": {"hugepages-2Mi": 4}}},
            {"hugepages-2Mi": 4},
        ),
    ],
)
def test_pod_requests(spec, expected):
    assert pod_requests(spec) == expected
    assert pod_requests(with_defaults(spec, [], None)) == expected


@pytest.mark.parametrize(("wanted", "running", "held"), [(1, 3, 3000), (3, 1, 3000)])
def test_a_pod_being_resized_holds_its_larger_size(wanted, running, held):
    assert pod_requests({"containers": [cpu(wanted)]}, {"containerStatuses": [cpu(running)]}) == {"cpu": held}


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"containers": {"name": "c"}}, "spec.containers must be a list"),
        ({"containers": ["c"]}, "spec.containers[0] must be an object"),
        ({"initContainers": [{"resources": 3}]}, "spec.initContainers[0].resources must be an object"),
        ({"containers": [container(["cpu"])]}, "spec.containers[0].resources.requests must be an object"),
        (
            {"containers": [cpu(1), cpu("lots")]},
            "spec.containers[1].resources.requests[cpu] is not a quantity",
        ),
        ({"containers": [cpu([1])]}, "requests[cpu] is not a quantity"),
        ({"containers": [cpu(True)]}, "requests[cpu] is not a quantity"),
        ({"containers": [cpu("-1")]}, "requests[cpu] must not be negative"),
        ({"overhead": {"cpu": "x"}}, "spec.overhead[cpu]"),
        ({"resources": "big"}, "spec.resources must be an object"),
    ],
)
def test_a_malformed_spec_names_the_field(spec, named):
    with pytest.raises(ValueError, match="spec") as raised:
        pod_requests(with_defaults(spec, [], None))
    assert named in str(raised.value)


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (container(), {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}),
        (container(limits={"cpu": "8"}), {"requests": {"cpu": "8"}, "limits": {"cpu": "8"}}),
        (cpu("500m"), {"requests": {"cpu": "500m"}, "limits": {"cpu": "2"}}),
    ],
)
def test_limit_range_defaults_fill_only_what_is_missing(stated, expected):
    ranges = [
        limit_range(default={"cpu": "2"}, defaultRequest={"cpu": "1"}),
        limit_range(default={"cpu": "6"}, defaultRequest={"cpu": "5"}),
    ]
    spec = {"initContainers": [stated], "containers": [stated]}
    before = copy.deepcopy(spec)
    result = with_defaults(spec, ranges, None)
    assert result["containers"][0]["resources"] == result["initContainers"][0]["resources"] == expected
    assert spec == before


def test_runtime_class_and_host_network_defaults():
    toleration = {"key": "sandbox", "operator": "Exists"}
    runtime_class = {
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": {"nodeSelector": {"runtime": "kata"}, "tolerations": [toleration]},
    }
    spec = {
        "hostNetwork": True,
        "nodeSelector": {"a": "b"},
        "containers": [cpu(1, ports=[{"containerPort": 80}])],
    }
    before = copy.deepcopy(spec)
    result = with_defaults(spec, [], runtime_class)
    assert pod_requests(result) == {"cpu": 1250}
    assert result["nodeSelector"] == {"a": "b", "runtime": "kata"}
    assert result["tolerations"] == [toleration]
    assert result["containers"][0]["ports"] == [{"containerPort": 80, "hostPort": 80}]
    assert with_defaults(result, [], runtime_class) == result
    assert spec == before


@pytest.mark.parametrize(
    ("containers", "ranges", "expected"),
    [
        ([container({"cpu": 1}, {"cpu": 2})], [limit_range(min={"cpu": 1}, max={"cpu": 2})], []),
        ([container({"cpu": 3}, {"cpu": 2})], [], ["container c requests 3 cpu, above its limit of 2"]),
        (
            [cpu("50m")],
            [limit_range(min={"cpu": "100m"})],
            ["container c requests 50m cpu, below the minimum of 100m in LimitRange lr"],
        ),
        (
            [container({"memory": "1Gi"}, {"memory": "8Gi"})],
            [limit_range(max={"memory": "4Gi"})],
            ["container c is limited to 8Gi memory, above the maximum of 4Gi in LimitRange lr"],
        ),
        (
            [cpu(2), cpu(2)],
            [limit_range("Pod", max={"cpu": 3})],
            ["the pod requests 4 cpu, above the maximum of 3 in LimitRange lr"],
        ),
        (
            [container({"cpu": 1}, {"cpu": 3})],
            [limit_range(maxLimitRequestRatio={"cpu": "2.5"})],
            ["container c is limited to 3 cpu and requests 1, above the ratio of 2.5 in LimitRange lr"],
        ),
    ],
)
def test_limit_range_problems(containers, ranges, expected):
    assert limit_range_problems({"containers": containers}, ranges) == expected


def rule(name, outputs, **fields):
    return {"input": name, "outputs": outputs, **fields}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([], {"cpu": 1500, "a/gpu": 2}),
        ([rule("a/gpu", {"credits": 10})], {"cpu": 1500, "a/gpu": 2, "credits": 20}),
        ([rule("a/gpu", {"cpu": "100m"}, strategy="Replace")], {"cpu": 1700}),
        ([rule("cpu", {"c": 1}), rule("a/gpu", {"c": "250m"})], {"cpu": 1500, "a/gpu": 2, "c": 2}),
        ([rule("a/gpu", {"c": 2}, multiplyBy="cpu")], {"cpu": 1500, "a/gpu": 2, "c": 6}),
        ([rule("a/gpu", {"c": 2}, multiplyBy="absent")], {"cpu": 1500, "a/gpu": 2, "c": 4}),
        ([rule("a/gpu", {"c": 1}), rule("c", {"d": 1})], {"cpu": 1500, "a/gpu": 2, "c": 2}),
        ([rule("free/nic", {"c": 1})], {"cpu": 1500, "a/gpu": 2}),
    ],
)
def test_charge(rules, expected):
    settings = Resources.model_validate({"excludeResourcePrefixes": ["free/"], "transformations": rules})
    assert charge({"cpu": 1500, "a/gpu": 2, "free/nic": 1}, settings) == expected


def test_an_allowance_offsets_other_outputs_but_never_a_request():
    allowance = ResourceTransformation.model_construct(input="a/gpu", outputs={"cpu": -1, "c": -1})
    rules = [allowance, ResourceTransformation(input="cpu", outputs={"c": 2})]
    settings = Resources.model_construct(transformations=rules)
    assert charge({"cpu": 1500, "a/gpu": 2}, settings) == {"cpu": 1500, "a/gpu": 2, "c": 1}


def test_a_resize_that_the_node_refused_holds_nothing():
    refused = {"type": "PodResizePending", "reason": "Infeasible"}
    status = {"containerStatuses": [cpu(1)], "conditions": [refused]}
    assert pod_requests({"containers": [cpu(900)]}, status) == {"cpu": 1000}


@pytest.mark.parametrize(
    ("wanted", "status", "held"),
    [
        (1, {"resources": {"requests": {"cpu": 3}}}, 3000),
        (1, {"resources": {"requests": {"cpu": 1}}, "allocatedResources": {"cpu": 2, "memory": 1}}, 2000),
        (4, {"resources": {"requests": {"cpu": 3}}}, 4000),
    ],
)
def test_a_pod_being_resized_as_a_whole_holds_its_larger_size(wanted, status, held):
    spec = {"resources": {"requests": {"cpu": wanted}}, "containers": [cpu(1)]}
    assert pod_requests(spec, status) == {"cpu": held}
