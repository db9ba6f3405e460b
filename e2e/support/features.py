"""The Kubernetes features that some supported versions lack, by the names of their feature gates."""

import pytest

# The minor version from which each is on by default.
_SINCE = {
    "CustomResourceFieldSelectors": 31,
    "MatchLabelKeysInPodAffinity": 31,
    "JobManagedBy": 32,
    "InPlacePodVerticalScaling": 33,
    "DynamicResourceAllocation": 34,
    "PodLevelResources": 34,
    "SidecarHostPorts": 34,  # not a gate: from then on, kube-scheduler counts them
}


def has(cluster, feature):
    return int(cluster.api.request("GET", "/version")["minor"].rstrip("+")) >= _SINCE[feature]


def require(cluster, feature):
    if not has(cluster, feature):
        pytest.skip(f"{feature} needs Kubernetes 1.{_SINCE[feature]}")
