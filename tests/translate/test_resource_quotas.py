import pytest

from sluice.translate.resource_quotas import covers, shortage

RESOURCES = {
    "requests": {"cpu": "500m", "nvidia.com/gpu": "1"},
    "limits": {"cpu": "2", "nvidia.com/gpu": "1"},
}
POD = {"containers": [{"name": "main", "resources": RESOURCES}], "priorityClassName": "high"}


@pytest.mark.parametrize(
    ("name", "hard", "used", "most"),
    [
        ("cpu", "2", "500m", 3),
        ("requests.cpu", "2", "0", 4),
        ("limits.cpu", "5", "1", 2),
        ("requests.nvidia.com/gpu", "8", "3", 5),
        ("pods", "3", "5", 0),
        ("count/pods", "3", "1", 2),
    ],
)
def test_how_many_pods_a_quota_can_take(name, hard, used, most):
    quota = {
        "metadata": {"name": "q"},
        "spec": {"hard": {name: hard, "secrets": "0"}},
        "status": {"used": {name: used}},
    }
    assert shortage(quota, [(POD, most)]) == ""
    assert f" {name} left" in shortage(quota, [(POD, most), (POD, 1)])


def of_class(operator, *values):
    return {
        "scopeSelector": {
            "matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]
        }
    }


@pytest.mark.parametrize(
    ("spec", "covered"),
    [
        ({}, True),
        ({"scopes": ["NotBestEffort", "NotTerminating"]}, True),
        ({"scopes": ["BestEffort"]}, False),
        ({"scopes": ["Terminating"]}, False),
        ({"scopes": ["CrossNamespacePodAffinity"]}, False),
        (of_class("In", "high"), True),
        (of_class("NotIn", "high"), False),
        (of_class("DoesNotExist"), False),
    ],
)
def test_scopes(spec, covered):
    assert covers({"spec": spec}, POD) is covered


def test_kubernetes_counts_no_limits_of_extended_resources():
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpu": "1"}}}
    assert shortage(quota, [(POD, 2)]) == ""
