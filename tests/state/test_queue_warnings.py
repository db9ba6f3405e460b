"""The warnings on queues and flavors that are valid, but unlikely to be meant."""

import pytest

from e2e.support import builders as make
from sluice.api import keys, known_annotations, queue_annotations
from sluice.api.config import Configuration
from sluice.api.resources import CLUSTER_QUEUES, NODES
from sluice.state.queue_warnings import QueueWarnings
from sluice.tools.cluster_copy import ClusterCopy

NODE = make.node("a", labels={"pool": "gpu"}, cpu=8, memory="32Gi", gpu=4)


def cluster(*objects, configuration=None):
    return ClusterCopy.of_objects(Configuration.model_validate(configuration or {}), objects)


def said(obj, *objects, **options):
    return ["; ".join(each) for each in QueueWarnings(cluster(*objects, **options)).of(obj)]


def member(name, cohort, **quotas):
    return make.cluster_queue(name, spec={"cohortName": cohort}, **quotas)


def cohort(name, **spec):
    return make.manifest(make.KUEUE, "Cohort", name, spec=spec)


def annotated(key, value="1"):
    return make.cluster_queue(annotations={key: value})


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        (
            make.cluster_queue(**{"nvidia.com/gpus": 0}),
            "no node has nvidia.com/gpus; did you mean nvidia.com/gpu?",
        ),
        (make.cluster_queue(**{"example.com/fpga": 1}), "no node has example.com/fpga; check its name"),
        (make.cluster_queue(memory=64), "memory 64 is in bytes; did you mean 64Gi or 64Mi?"),
        (make.cluster_queue(memory="512m"), "memory 512m is in millibytes; did you mean 512Mi?"),
        (member("q", "c", memory={"nominalQuota": "1Gi", "borrowingLimit": 8}), "memory 8 is in bytes"),
        (make.cluster_queue(gpu=9), "the quota is 9 nvidia.com/gpu of flavor default, far above the 4 of"),
        (
            cohort("c", resourceGroups=[make.resource_group({"default": {"memory": "1Ti"}})]),
            "far above the 32Gi",
        ),
        (
            make.flavor(nodeLabels={"pool": "gpus"}),
            "flavor default matches no node, since none has pool=gpus",
        ),
        (make.flavor(annotations={keys.NODE_FIT: "ture"}), "neither true nor false"),
        (annotated("sluice.dev/max-per-user", "gpu=1,pods=2"), "limits gpu, which the queue does not count"),
        (annotated("sluice.dev/backfil"), "did you mean sluice.dev/backfill on a ClusterQueue?"),
        (annotated("sluice.io/backfill"), "did you mean sluice.dev/backfill on a ClusterQueue?"),
        (annotated(keys.NODE_FIT), "did you mean sluice.dev/node-fit on a ResourceFlavor?"),
        (annotated("sluice.dev/colour"), "sluice.dev/colour has no effect; a ClusterQueue takes backfill, "),
        (make.manifest(make.KUEUE, "LocalQueue", "q", annotations={"sluice.dev/x": ""}), "takes none"),
        (
            make.manifest(make.KUEUE, "ResourceFlavor", "f", labels={keys.NODE_FIT: "true"}),
            "make it an annotation",
        ),
    ],
)
def test_a_mistake_gets_one_warning(obj, words):
    [warning] = said(obj, NODE, make.flavor())
    assert words in warning


@pytest.mark.parametrize(
    "obj",
    [
        make.cluster_queue(cpu=16, memory=2**35, gpu=8, pods=100),
        make.cluster_queue(memory="1181116006400m"),
        make.cluster_queue(cpu="500m", memory="16Mi", gpu=0),
        make.cluster_queue(memory=0),
        make.cluster_queue(annotations={"sluice.dev/quota-share": "25%"}, cpu=999, memory=1),
        make.cluster_queue(memory="much"),  # Validation reports this.
        make.flavor(nodeLabels={"pool": "gpu"}),
        make.flavor(nodeLabels={"pool": "spot"}, annotations={keys.NODE_FIT: "false"}),
        annotated("sluice.dev/v1beta1-fields"),
        annotated("example.com/backfill"),
        make.workload("w"),
    ],
)
def test_a_sound_object_gets_none(obj):
    assert said(obj, NODE, make.flavor()) == []


def test_a_quota_is_compared_with_the_nodes_of_its_flavor():
    queue, nodes = make.cluster_queue(cpu=100, gpu=1), (NODE, make.node("b", labels={"pool": "cpu"}, cpu=64))

    def on(pool, **options):
        return " ".join(said(queue, *nodes, make.flavor(nodeLabels={"pool": pool}, **options)))

    assert "far above the 8 of" in on("gpu")
    assert on("cpu") == "no node of flavor default has nvidia.com/gpu; set its quota there to 0"
    assert "matches no node" in on("spot")
    assert on("gpu", annotations={keys.NODE_FIT: "false"}) == ""
    assert said(queue, *nodes) == said(queue) == []  # Its flavor, or every node, is yet to come.


def test_resources_that_the_configuration_makes_need_no_node():
    resources = {
        "transformations": [{"input": "cpu", "outputs": {"example.com/credits": "1"}}],
        "deviceClassMappings": [{"name": "example.com/dra", "deviceClassNames": ["gpu"]}],
    }
    queue = make.cluster_queue(**{"example.com/credits": 999, "example.com/dra": 8})
    assert said(queue, NODE, configuration={"resources": resources}) == []


@pytest.mark.parametrize(
    ("name", "other", "warned"),
    [
        *((name, "research", True) for name in ("reserch", "researchh", "reseerch", "reserach", "re-search")),
        ("labs", "lab", True),
        ("taem-1", "team-1", True),
        ("team1", "team-1", True),
        ("team-2", "team-1", False),
        ("team-11", "team-1", False),
        ("team-21", "team-12", False),
        ("team-b", "team-a", False),
        ("poolb", "poola", False),
        ("h100", "a100", False),
        ("v100s", "v100", False),
        ("cpu-pool", "gpu-pool", False),
        ("us-west", "us-east", False),
        ("research", "research", False),
    ],
)
def test_cohort_names_one_letter_apart(name, other, warned):
    for obj in (member("new", name), cohort("child", parentName=name), cohort(name)):
        for present in (member("old", other), cohort(other)):
            assert [f"one letter from cohort {other}," in each for each in said(obj, present)] == [
                True
            ] * warned


def test_only_the_less_established_cohort_is_suspected():
    queues = [member("a", "research"), member("b", "research"), member("typo", "reserch")]
    assert [bool(said(queue, *queues)) for queue in queues] == [False, False, True]
    assert said(member("typo", "research"), queues[2]) == []  # It is being corrected.
    assert said(queues[2], *queues, cohort("reserch")) == []


def test_totals_follow_the_queues_and_the_nodes():
    copy = cluster(NODE, member("a", "lab", gpu=4))
    warnings, third = QueueWarnings(copy), member("c", "lab", gpu=4)
    assert warnings.of(third) == []
    copy.add(CLUSTER_QUEUES, member("b", "lab", gpu=4))
    assert "the quotas in cohort lab add up to 12 nvidia.com/gpu" in warnings.of(third)[0].problem
    assert warnings.of(member("b", "lab", gpu=4)) == []  # It replaces itself.
    copy.add(NODES, make.node("b", gpu=4))
    assert warnings.of(third) == []


def test_the_nodes_are_walked_once_for_many_queues_and_heartbeats(monkeypatch):
    copy = cluster(make.flavor())
    warnings, walks, walk = QueueWarnings(copy), [], copy.scheduler.nodes.node_infos
    monkeypatch.setattr(copy.scheduler.nodes, "node_infos", lambda: walks.append(1) or walk())
    for index in range(20):
        copy.add(NODES, NODE)
        copy.add(CLUSTER_QUEUES, queue := make.cluster_queue(f"q{index}", cpu=99))
        assert len(warnings.of(queue)) == 1
    assert len(walks) == 1


def test_a_replica_that_has_not_listed_the_cluster_gives_none():
    copy, flavor = cluster(), make.flavor(nodeLabels={"pool": "gpu"})
    warnings = QueueWarnings(copy)
    assert warnings.once_listed(flavor) == []
    copy.store.synced.set()
    assert len(warnings.once_listed(flavor)) == 1


def test_every_annotation_of_a_queue_is_in_the_table():
    texts = (value for value in vars(queue_annotations).values() if isinstance(value, str))
    assert {text for text in texts if text.startswith(keys.OWN_PREFIX)} <= known_annotations.KINDS.keys()


def test_shares_over_the_whole_draw_a_warning_and_the_written_quota_none():
    def sharing(name, share):
        return make.cluster_queue(name, annotations={queue_annotations.QUOTA_SHARE: share}, gpu=1000)

    others = NODE, make.flavor(), sharing("a", "60%"), sharing("b", "40%")
    assert said(sharing("b", "40%"), *others) == []
    [warning] = said(sharing("c", "12.5%"), *others)
    assert warning.startswith("the quota shares of flavor default add up to 112.5%, which is over 100%")
    [warning] = said(sharing("a", "50%"), NODE, make.flavor(annotations={keys.NODE_FIT: "false"}))
    assert "autoscaler" in warning
