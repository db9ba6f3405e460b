import pytest

from sluice.scheduler.pod_shape import NODE_NAME, HostPort, PodTerm, Spread
from sluice.scheduler.selectors import Requirement
from sluice.translate.shapes import bound_pod_shape, expected_shape, pod_shape
from tests.translate.objects import pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def shape(labels=None, **spec):
    return pod_shape("ns", {"metadata": {"labels": labels}, "spec": spec})


def test_equal_pods_share_one_shape():
    assert pod_shape("ns", pod("a")) is pod_shape("ns", pod("b", requests={"cpu": "1000m", "memory": "0"}))
    assert bound_pod_shape(pod("a", on="one")) is bound_pod_shape(pod("b", on="other"))


def test_host_ports_are_those_of_containers_that_last():
    def listening(port, **fields):
        return {"ports": [{"containerPort": port}], **fields}

    spec = {
        "initContainers": [listening(1), listening(2, restartPolicy="Always")],
        "containers": [listening(3)],
    }
    assert shape(**spec).host_ports == ()
    assert shape(**spec, hostNetwork=True).host_ports == (HostPort(2), HostPort(3))


def test_an_empty_node_selector_term_matches_nothing():
    field = {"key": "metadata.name", "operator": "In", "values": ["n"]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}, {"matchFields": [field]}]}}}
    assert shape(affinity=affinity).node_affinity == ((Requirement(NODE_NAME, "In", ("n",)),),)


def test_label_keys_join_the_selector_of_a_template_as_they_have_that_of_a_pod():
    term = {
        "topologyKey": "zone",
        "labelSelector": {},
        "matchLabelKeys": ["a", "absent"],
        "mismatchLabelKeys": ["b"],
    }
    merged = [
        {"key": "a", "operator": "In", "values": ["1"]},
        {"key": "b", "operator": "NotIn", "values": ["2"]},
    ]
    expected = PodTerm("zone", (Requirement("a", "In", ("1",)), Requirement("b", "NotIn", ("2",))), ("ns",))
    for each in (term, term | {"labelSelector": {"matchExpressions": merged}}):
        assert shape({"a": "1", "b": "2"}, affinity={"podAffinity": {REQUIRED: [each]}}).affinity == (
            expected,
        )


def test_only_hard_spreads_count():
    constraints = [
        {"topologyKey": when, "whenUnsatisfiable": when} for when in ("DoNotSchedule", "ScheduleAnyway")
    ]
    assert shape(topologySpreadConstraints=constraints).spread == (Spread("DoNotSchedule", None),)


def test_volumes_that_cannot_be_judged_are_named():
    volumes = [{"name": "tmp", "emptyDir": {}}, {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}]
    assert shape(volumes=volumes).unmodeled == ("the ephemeral volume scratch",)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"nodeSelector": {"gpu": True}}, "spec.nodeSelector[gpu] must be a string"),
        ({"tolerations": {"key": "a"}}, "spec.tolerations must be a list"),
        ({"affinity": []}, "spec.affinity must be an object"),
        (
            {"containers": [{"ports": [{"hostPort": "80"}]}]},
            "spec.containers[0].ports.hostPort must be an integer",
        ),
        ({"resourceClaims": [{"name": "a"}]}, "spec.resourceClaims[0] needs"),
        (
            {"topologySpreadConstraints": [{"labelSelector": {"matchExpressions": [{"operator": "Is"}]}}]},
            "labelSelector.matchExpressions[0].operator must be one of",
        ),
    ],
)
def test_a_malformed_template_names_the_field(spec, named):
    with pytest.raises(ValueError, match="spec") as raised:
        shape(**spec)
    assert named in str(raised.value)


@pytest.mark.parametrize(
    ("term", "judged"),
    [
        ({"labelSelector": {"matchLabels": {"job": "train"}}}, True),
        ({"labelSelector": {"matchLabels": {"other": "x"}}}, True),
        ({"labelSelector": {"matchLabels": {"index": "0"}}}, False),
        ({"labelSelector": {}, "matchLabelKeys": ["index"]}, False),
    ],
)
def test_a_rule_on_a_label_that_is_not_known_in_advance_is_left_unjudged(term, judged):
    rules = {"requiredDuringSchedulingIgnoredDuringExecution": [term | {"topologyKey": "rack"}]}
    template = {"spec": {"containers": [], "affinity": {"podAffinity": rules}}}
    shape = expected_shape("team", template, {"job": "train", "index": None}, ())
    assert dict(shape.labels)["job"] == "train"
    assert (len(shape.affinity), shape.unmodeled) == (
        (1, ()) if judged else (0, ("a rule on the pod label index",))
    )
