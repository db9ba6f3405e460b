import json
from dataclasses import replace
from functools import partial

import pytest

from sluice.api.provisioning import PLACEHOLDER_FOR, PLACEHOLDER_MARKS, PROVISIONED
from sluice.controllers.provisioning.processor.atomic_scale_up import ScaleUp, refusal
from sluice.controllers.provisioning.processor.pod_index import Consumer, Placeholder
from sluice.scheduler.nodes.node_info import Node, PodInfo, Volume, VolumeClaim
from sluice.scheduler.nodes.placement.gang import find_placement
from sluice.scheduler.nodes.types import PodSetDemand
from sluice.scheduler.selectors import Requirement
from sluice.scheduler.types import Key
from sluice.translate.requests import pod_requests
from sluice.translate.shapes import pod_shape
from tests.controllers.provisioning.builders import ATOMIC, NOW, condition, needs, request, stated, template
from tests.kube.faulty_server import api_error
from tests.scheduler.nodes.builders import cluster, put, shape

HOST = "kubernetes.io/hostname"
SCALING = condition(PROVISIONED, "False", reason="ScalingUp")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def hosts(*zones):
    return cluster(
        *(
            Node(f"n{i}", {"cpu": 8000, "pods": 99}, {HOST: f"n{i}", "zone": zone})
            for i, zone in enumerate(zones)
        )
    )


def made(given, count=1, model=None, booked=frozenset(), taken=(), asked=None, present=(), may_mark=False):
    asked = asked or request(ATOMIC, count, SCALING)
    scale_up = ScaleUp(asked, needs(asked, given), present, ())
    creations = scale_up.creations(
        model or hosts(), booked, "pause", lambda name: name.endswith(taken), may_mark=may_mark
    )
    return [write.obj for write in creations]


def made_with_markers(given, count, model, booked=frozenset()):
    """The markers by the node that each lands on, and the placeholders that follow them."""
    make = partial(
        made, given, model=model, booked=booked, asked=request(ATOMIC, count, SCALING), may_mark=True
    )
    markers = {landing([pod], model)[0]: pod for pod in make()}
    pending = [
        standing(node, marks=pod["metadata"]["labels"][PLACEHOLDER_MARKS]) for node, pod in markers.items()
    ]
    assert make(present=pending) == []
    return markers, make(present=[replace(pod, node=pod.uid) for pod in pending])


def with_markers(model, markers):
    for node, pod in markers.items():
        model.add_pod(pod["metadata"]["name"], PodInfo(node, pod_shape("ns", pod)))
    return model


def landing(pods, model):
    plan = find_placement(model, [PodSetDemand(pod_shape("ns", pod)) for pod in pods])
    return plan and sorted(node for nodes in plan.nodes for node in nodes)


def test_nothing_of_the_users_but_its_scheduling_needs_is_copied():
    sized = {"resources": {"limits": {"cpu": "2", "nvidia.com/gpu": "1"}}}
    private = {"name": "private", "image": "private", "command": ["private"], "env": [{"name": "private"}]}
    given = template(
        labels={"app": "private"},
        containers=[
            private | sized | {"securityContext": {"privileged": True}, "ports": [{"containerPort": 1}]}
        ],
        initContainers=[private | sized | {"restartPolicy": "Always"}, private | sized],
        volumes=[{"name": "private", "secret": {"secretName": "private"}}],
        imagePullSecrets=[{"name": "private"}],
        serviceAccountName="private",
        priorityClassName="private",
        schedulerName="private",
        schedulingGates=[{"name": "private"}],
        hostPID=True,
        nodeSelector={"pool": "gpu"},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
    )
    [pod] = made(given)
    spec = pod["spec"]
    assert not [word for word in ("private", "privileged", "hostPID", "ports") if word in json.dumps(pod)]
    assert pod_requests(spec) == pod_requests(given["spec"]) == {"cpu": 4000, "nvidia.com/gpu": 2}
    assert (spec["nodeSelector"], spec["tolerations"]) == ({"pool": "gpu"}, given["spec"]["tolerations"])
    assert (spec["priorityClassName"], spec["automountServiceAccountToken"]) == ("sluice-placeholder", False)


def term(key):
    return {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": "train"}}}]}


SPREAD = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


@pytest.mark.parametrize(
    ("spec", "most"),
    [
        ({}, 6),
        ({"affinity": {"podAntiAffinity": term(HOST)}}, 3),
        ({"affinity": {"podAntiAffinity": term("zone")}}, 2),
        ({"affinity": {"podAffinity": term("zone")}}, 4),
        ({"topologySpreadConstraints": [SPREAD | {"labelSelector": {"matchLabels": {"app": "train"}}}]}, 5),
        ({"nodeName": "n1"}, 2),
        ({"initContainers": [{"name": "side", "restartPolicy": "Always", "ports": [{"hostPort": 80}]}]}, 3),
        ({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}, 2),
    ],
)
def test_as_many_placeholders_fit_as_real_pods_would(spec, most):
    model = hosts("a", "a", "b")
    model.set_volume_claim(Key("ns", "data"), VolumeClaim("disk"))
    model.set_volume("disk", Volume((((Requirement("zone", "In", ("b",)),),),)))
    given = template(4, {"app": "train"}, **spec)
    for count, fits in ((most, True), (most + 1, False)):
        assert bool(landing([given] * count, model)) is fits
        assert bool(landing(made(given, count, model), model)) is fits


def test_anti_affinity_keeps_a_placeholder_from_other_pods_but_never_repels_its_consumer():
    model, given = hosts("a", "b"), template(1, {"app": "train"}, affinity={"podAntiAffinity": term("zone")})
    put(model, "earlier", "n0", app="train")
    [pod] = made(given, 1, model)
    assert landing([pod], model) == ["n1"]
    model.add_pod("placeholder", PodInfo("n1", pod_shape("ns", pod)))
    assert landing([given], model) == ["n1"]


def test_placeholders_leave_booked_room_alone():
    model = hosts("a")
    put(model, "booking", "n0", cpu=4)
    beside, elsewhere = made(template(4), 2, model, booked={"n0"})
    assert landing([beside], hosts("a")) == ["n0"]
    assert landing([elsewhere], hosts("a")) is None
    assert landing([elsewhere], hosts("a", "b")) == ["n1"]


def test_markers_keep_placeholders_off_booked_room_without_node_affinity():
    model = hosts("a")
    put(model, "booking", "n0", cpu=4)
    markers, (beside, elsewhere) = made_with_markers(template(4), 2, model, {"n0"})
    assert not any(pod_requests(markers["n0"]["spec"]).values())
    assert "nodeAffinity" not in elsewhere["spec"]["affinity"]
    assert landing([beside], with_markers(hosts("a"), markers)) == ["n0"]
    assert landing([elsewhere], with_markers(hosts("a"), markers)) is None
    assert landing([elsewhere], with_markers(hosts("a", "b"), markers)) == ["n1"]


def test_markers_keep_placeholders_from_the_nodes_of_pods_that_repel_the_real_ones():
    model, given = hosts("a", "a"), template(1, {"app": "train"}, affinity={"podAntiAffinity": term(HOST)})
    put(model, "earlier", "n0", app="train")
    markers, [pod] = made_with_markers(given, 1, model)
    assert "nodeAffinity" not in pod["spec"]["affinity"]
    assert landing([pod], with_markers(hosts("a"), markers)) is None
    model.add_pod("placeholder", PodInfo("n1", pod_shape("ns", pod)))
    assert landing([given], with_markers(model, markers)) == ["n1"]


@pytest.mark.parametrize("given", [template(9), template(1, nodeSelector={"zone": "b"})])
def test_a_booked_node_that_could_never_hold_the_pod_needs_no_avoiding(given):
    [pod] = made(given, 1, hosts("a"), {"n0"}, may_mark=True)
    assert PLACEHOLDER_MARKS not in pod["metadata"]["labels"]
    assert "affinity" not in pod["spec"]


def test_a_marker_counts_for_no_pod_and_goes_once_the_request_is_provisioned():
    present = [standing("marker", "n0", 1, marks="n0", waited=True), standing("a", "n1")]

    def scale_up(count, verdict):
        asked = request(ATOMIC, count, verdict)
        return ScaleUp(asked, needs(asked), present, ())

    assert scale_up(2, SCALING).answer().message.endswith("1 of 2 pods have room")
    assert scale_up(1, SCALING).answer().reason == "CapacityIsFound"
    assert scale_up(1, SCALING).surplus(set()) == []
    [removed] = scale_up(1, condition(PROVISIONED)).surplus(set())
    assert removed.obj["metadata"]["name"] == "marker"


def test_placeholders_leave_booked_room_on_a_node_without_a_hostname_label():
    def bare():
        return cluster(Node("n0", {"cpu": 8000, "pods": 99}))

    put(model := bare(), "booking", "n0", cpu=8)
    assert landing(made(template(4), 1, model, booked={"n0"}, may_mark=True), bare()) is None


@pytest.mark.parametrize(
    ("status", "message", "final"),
    [
        (403, 'pods "p" is forbidden: exceeded quota: q', False),
        (400, 'admission webhook "labels.example.com" denied the request: no team', False),
        (
            422,
            "pods \"p\" is forbidden: ValidatingAdmissionPolicy 'a' with binding 'b' denied request: no",
            False,
        ),
        (422, 'Pod "p" is invalid: spec.containers[0].resources.requests: Invalid value', True),
    ],
)
def test_only_an_invalid_placeholder_fails_its_request(status, message, final):
    answers = stated(refusal(request(ATOMIC, 1, SCALING), api_error(status, message), NOW))
    assert answers[PROVISIONED] == ("False", "CapacityIsNotFound")
    assert ("Failed" in answers) is final


def test_a_name_that_is_taken_is_passed_over():
    pods = made(template(), 2, taken=("-0",))
    assert [pod["metadata"]["name"][-4:] for pod in pods] == ["-0-1", "-0-2"]
    assert {pod["metadata"]["labels"][PLACEHOLDER_FOR] for pod in pods} == {
        pods[0]["metadata"]["ownerReferences"][0]["uid"]
    }


def standing(name, node="", pod_set=0, **fields):
    return Placeholder(Key("ns", name), name, "uid", pod_set, node=node, **fields)


@pytest.mark.parametrize(
    ("present", "consumers", "removed"),
    [
        ([standing("a", "n0"), standing("b", "n1"), standing("big", "n2", 1)], [], []),
        ([standing("a", "n0"), standing("b", "n1")], [Consumer("c", shape(1), "n0")], ["a"]),
        ([standing("a"), standing("b", "n1")], [Consumer("c", shape(1))], ["a"]),
        (
            [standing("a", "n0"), standing("b", "n1"), standing("big", "n2", 1)],
            [Consumer("c", shape(4))],
            ["big"],
        ),
        ([standing("a", "n0")], [Consumer("c", shape(1))], []),  # its placeholder has been preempted already
        ([standing("a", "n0", ended=True), standing("b", avoids=frozenset({"n9"}))], [], ["a", "b"]),
    ],
)
def test_one_placeholder_gives_way_to_each_consumer(present, consumers, removed):
    asked = request(ATOMIC, [2, 1], condition(PROVISIONED))
    scale_up = ScaleUp(asked, needs(asked, template(1), template(4)), present, consumers)
    assert [write.obj["metadata"]["name"] for write in scale_up.surplus(set())] == removed
    assert scale_up.missing() == []


@pytest.mark.parametrize(
    ("present", "consumers", "reason"),
    [
        ([standing("a", "n0"), standing("b")], [], "ScalingUp"),
        ([standing("a", "n0")], [Consumer("c", shape(1))], "ScalingUp"),
        ([standing("a", "n0")], [Consumer("c", shape(1), "n0")], "CapacityIsFound"),
        ([standing("a", "n0"), standing("b", "n1", waited=True)], [], "CapacityIsProvisioned"),
    ],
)
def test_it_is_provisioned_once_every_pod_has_a_node(present, consumers, reason):
    asked = request(ATOMIC, 2, SCALING)
    answer = ScaleUp(asked, needs(asked), present, consumers).answer()
    assert (answer.reason, answer.holds) == (reason, reason != "ScalingUp")
