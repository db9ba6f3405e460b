import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sluice.api import crds
from sluice.api.base import KUEUE_V1BETA1 as V1
from sluice.api.base import KUEUE_V1BETA2 as V2
from sluice.api.conversion import convert
from sluice.api.topology_assignment import encode
from tests.api.builders import ABSENT, admitted, edit, manifest, paths, pod_set, workload

SCHEMAS = {
    (crd["spec"]["names"]["kind"], f"{crd['spec']['group']}/{version['name']}"): version["schema"][
        "openAPIV3Schema"
    ]
    for crd in crds.definitions()
    if crd["metadata"]["name"] in crds.CONVERTED
    for version in crd["spec"]["versions"]
}
PLACEMENT = "status.admission.podSetAssignments.0.topologyAssignment"
WORDS = st.sampled_from(["a", "b", "ab"])


def values(schema):
    """What the server could hand to the webhook: the schema's shapes, with defaults filled in."""
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if "properties" in schema:
        fields = {name: values(child) for name, child in schema["properties"].items()}
        sure = {*schema.get("required", ()), *(n for n, f in schema["properties"].items() if "default" in f)}
        if "domains" in fields:
            domain = st.fixed_dictionaries(
                {"values": st.tuples(WORDS, WORDS).map(list), "count": st.integers(1, 2)}
            )
            fields |= {"levels": st.just(["rack", "host"]), "domains": st.lists(domain, max_size=3)}
        chosen = {name: field if name in sure else field | st.none() for name, field in fields.items()}
        return st.fixed_dictionaries(chosen).map(lambda obj: {k: v for k, v in obj.items() if v is not None})
    if "items" in schema:
        keys = schema.get("x-kubernetes-list-map-keys")
        unique = (lambda item: tuple(item[key] for key in keys)) if keys else None
        return st.lists(
            values(schema["items"]), min_size=schema.get("minItems", 0), max_size=2, unique_by=unique
        )
    simple = {"object": st.just({}), "integer": st.integers(1, 2), "boolean": st.booleans()}
    return simple.get(schema.get("type"), WORDS)


def unknown_fields(obj, schema):
    """The fields that the server would prune."""
    if isinstance(obj, list):
        return [field for item in obj for field in unknown_fields(item, schema["items"])]
    known = schema.get("properties")
    return (
        [s for key in obj for s in (unknown_fields(obj[key], known[key]) if key in known else [key])]
        if known
        else []
    )


@pytest.mark.parametrize(("kind", "version"), SCHEMAS)
def test_any_object_survives_the_other_version(kind, version):
    other = V1 if version == V2 else V2

    @settings(
        derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=HealthCheck
    )
    @given(values(SCHEMAS[kind, version]), st.sampled_from([{}, {"annotations": {"mine": "kept"}}]))
    def round_trip(fields, metadata):
        obj = fields | manifest(kind, version) | {"metadata": {"name": "x", **metadata}}
        before = copy.deepcopy(obj)
        there = convert(obj, other)
        assert obj == before
        assert unknown_fields(there, SCHEMAS[kind, other]) == []
        assert convert(there, version) == obj

    round_trip()


DOMAINS = [{"values": ["n1"], "count": 1}, {"values": ["n2"], "count": 1}]
SLICED = encode(["host"], [(("n1",), 1), (("n2",), 1)]).wire()
PLACED = edit(admitted(workload(priority=1, preemptionGates=[{"name": "g"}])), PLACEMENT, SLICED)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("ClusterQueue", {"spec": {"cohort": "c"}}, {"spec": {"cohortName": "c"}}),
        ("LocalQueue", {"status": {"flavorUsage": []}}, {"status": {"flavorsUsage": []}}),
        ("AdmissionCheck", {"spec": {"retryDelayMinutes": 15}}, {"spec": {}}),
        ("ResourceFlavor", {"spec": {"nodeLabels": {"a": "b"}}}, {"spec": {"nodeLabels": {"a": "b"}}}),
        ("Workload", {"spec": {"priorityClassSource": ""}}, {"spec": {}}),
        (
            "Workload",
            {"spec": {"priorityClassName": "p", "priorityClassSource": "scheduling.k8s.io/priorityclass"}},
            {
                "spec": {
                    "priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "p"}
                }
            },
        ),
        (
            "Workload",
            {"status": {"accumulatedPastExexcutionTimeSeconds": 5}},
            {"status": {"accumulatedPastExecutionTimeSeconds": 5}},
        ),
        (
            "Workload",
            edit(admitted({}), PLACEMENT, {"levels": ["host"], "domains": DOMAINS}),
            edit(admitted({}), PLACEMENT, SLICED),
        ),
    ],
)
def test_everyday_objects_need_no_annotation(kind, old, new):
    assert convert(manifest(kind, V1, **old), V2) == manifest(kind, V2, **new)
    assert convert(manifest(kind, V2, **new), V1) == manifest(kind, V1, **old)


OLD_QUEUE = manifest(
    "ClusterQueue",
    V1,
    spec={
        "admissionChecks": ["a"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
    },
)


def test_v1beta1s_own_words_are_translated_and_applying_them_again_changes_nothing():
    stored = convert(OLD_QUEUE, V2)
    assert stored["spec"] == {
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]},
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
    }
    assert convert(convert(stored, V1) | {"spec": OLD_QUEUE["spec"]}, V2) == stored


def test_no_check_is_lost_when_both_lists_are_given():
    rules = [{"name": "b", "onFlavors": ["f"]}, {"name": "a", "onFlavors": ["f"]}]
    both = edit(OLD_QUEUE, "spec.admissionChecksStrategy.admissionChecks", rules)
    assert convert(both, V2)["spec"]["admissionChecksStrategy"]["admissionChecks"] == [
        rules[0],
        {"name": "a"},
    ]


def test_an_edit_in_v1beta2_beats_what_v1beta1_said():
    stored = edit(convert(OLD_QUEUE, V2), "spec.admissionChecksStrategy", ABSENT)
    stored = edit(stored, "spec.flavorFungibility.whenCanBorrow", "TryNextFlavor")
    assert convert(stored, V1) == manifest(
        "ClusterQueue",
        V1,
        spec={"flavorFungibility": {"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "Preempt"}},
    )


def test_an_edit_in_v1beta1_beats_what_v1beta2_said():
    halves = [part for host in ("n1", "n2") for part in encode(["host"], [((host,), 1)]).wire()["slices"]]
    stored = edit(admitted(workload(preemptionGates=[{"name": "g"}])), PLACEMENT, SLICED | {"slices": halves})
    edited = convert(edit(convert(stored, V1), f"{PLACEMENT}.domains.1.values", ["n3"]), V2)
    assert edited == edit(stored, PLACEMENT, encode(["host"], [(("n1",), 1), (("n3",), 1)]).wire())


def test_a_pod_sets_own_fields_follow_its_name():
    request = {"podsetSliceRequiredTopologyConstraints": [{"topology": "rack", "size": 2}]}
    first, second = pod_set("a", topologyRequest=request), pod_set("b", topologyRequest={})
    old = convert(workload(podSets=[first, second]), V1)
    old["spec"]["podSets"].reverse()
    assert convert(old, V2) == workload(podSets=[second, first])
    del old["spec"]["podSets"][1]
    assert convert(old, V2) == workload(podSets=[second])


@pytest.mark.parametrize(
    "note",
    [
        "{",
        "[1]",
        json.dumps({"metadata.name": {"name": "y"}, "spec.flavorFungibility.whenCanBorrow": 7}),
        json.dumps({"spec.admissionChecks+admissionChecksStrategy": {"admissionChecks": 7}}),
        json.dumps({"spec.admissionChecks+admissionChecksStrategy": {"admissionChecks": ["forged"]}}),
    ],
)
def test_a_mangled_annotation_is_ignored(note):
    stored = manifest("ClusterQueue", spec={"cohortName": "c"})
    stored["metadata"]["annotations"] = {"sluice.dev/v1beta1-fields": note}
    assert convert(stored, V1) == manifest("ClusterQueue", V1, spec={"cohort": "c"})


def test_a_note_never_takes_the_annotations_over_the_servers_limit():
    stored = convert(edit(OLD_QUEUE, "metadata.annotations.big", "x" * (256 * 1024 - 180)), V2)
    annotations = stored["metadata"]["annotations"]
    assert sum(len(key + value) for key, value in annotations.items()) <= 256 * 1024
    assert "admissionChecksStrategy" in stored["spec"]


@pytest.mark.parametrize("hole", [None, ABSENT])
@pytest.mark.parametrize(
    "obj", [OLD_QUEUE, convert(OLD_QUEUE, V2), PLACED, convert(PLACED, V1)], ids=["cq1", "cq2", "wl2", "wl1"]
)
def test_the_fragments_of_server_side_apply_convert(obj, hole):
    other = V1 if obj["apiVersion"] == V2 else V2
    # A list that has no keys is owned whole, so a fragment has all of it or none.
    for path in paths(obj):
        if path not in ("apiVersion", "kind") and ".domains." not in path:
            assert unknown_fields(convert(edit(obj, path, hole), other), SCHEMAS[obj["kind"], other]) == []


def test_a_provisioning_request_only_changes_its_version():
    request = manifest("ProvisioningRequest", "autoscaling.x-k8s.io/v1beta1", spec={"parameters": {"a": "b"}})
    assert convert(request, "autoscaling.x-k8s.io/v1") == request | {"apiVersion": "autoscaling.x-k8s.io/v1"}


@pytest.mark.parametrize("version", ["kueue.x-k8s.io/v9", "apps/v1"])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(ValueError, match=f"cannot convert {V2} to {version}"):
        convert(workload(), version)
