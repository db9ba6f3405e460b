import pytest

from sluice.scheduler.types import TopologyRequestInfo
from sluice.translate.pod_sets import topology_request, topology_request_info

LAYERS = "slice-required-topology-constraints"


def read(annotations):
    return topology_request_info(
        topology_request({f"kueue.x-k8s.io/podset-{k}": v for k, v in annotations.items()}, 8)
    )


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({}, None),
        ({"unconstrained-topology": "false"}, None),
        ({"unconstrained-topology": "True"}, TopologyRequestInfo()),
        ({"preferred-topology": "rack"}, TopologyRequestInfo("rack")),
        ({"required-topology": "rack", "group-name": "g"}, TopologyRequestInfo("rack", True, (), "g")),
        ({"slice-required-topology": "rack", "slice-size": "4"}, TopologyRequestInfo(slices=(("rack", 4),))),
        (
            {LAYERS: '[{"topology": "block", "size": 8}, {"topology": "rack", "size": 2}]'},
            TopologyRequestInfo(slices=(("block", 8), ("rack", 2))),
        ),
    ],
)
def test_annotations_become_a_topology_request(annotations, expected):
    assert read(annotations) == expected


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"required-topology": "a", "preferred-topology": "b"}, "only one"),
        ({"required-topology": ""}, "must name"),
        ({"unconstrained-topology": "yes"}, "true or false"),
        ({"group-name": "g"}, "needs"),
        ({"slice-size": "2"}, "go together"),
        ({"slice-required-topology": "rack", "slice-size": "two"}, "whole number"),
        ({"slice-required-topology": "rack", "slice-size": "0"}, "from 1"),
        ({"slice-required-topology": "rack", "slice-size": "9"}, "from 1"),
        ({LAYERS: "["}, "not JSON"),
        ({LAYERS: "[]"}, "1 to 3"),
        ({LAYERS: '[{"size": 2}]'}, "such as"),
        ({LAYERS: '[{"topology": "block", "size": 4}, {"topology": "rack", "size": 3}]'}, "must divide"),
        ({LAYERS: '[{"topology": "block", "size": 8}, {"topology": "rack", "size": 3}]'}, "must divide"),
    ],
)
def test_bad_annotations_name_their_fault(annotations, cause):
    with pytest.raises(ValueError, match=cause):
        read(annotations)
