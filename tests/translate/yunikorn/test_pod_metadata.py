import re

import pytest

from sluice.api.schema import SUBDOMAIN
from sluice.translate.yunikorn import pod_metadata
from sluice.translate.yunikorn.namespaces import NamespaceSettings, namespace_settings
from sluice.translate.yunikorn.quotas import dns_label, object_name
from sluice.translate.yunikorn.tree import User

Y = "yunikorn.apache.org/"


def pod(labels=None, annotations=None):
    return {"metadata": {"labels": labels, "annotations": annotations}}


def test_ids_and_queues_are_looked_for_in_yunikorns_order():
    labels = {
        Y + "app-id": "1",
        "applicationId": "3",
        "spark-app-selector": "4",
        Y + "queue": "a",
        "queue": "c",
    }
    annotations = {Y + "app-id": "2", Y + "queue": "b"}
    given, found = pod(labels, annotations), []
    assert len(pod_metadata.disagreements(given)) == 2
    for part, gone in ((labels, Y), (annotations, Y), (labels, "app"), (labels, ""), (labels, "")):
        found.append((pod_metadata.application_id(given, "ns"), pod_metadata.queue_of(given)))
        part.update({key: "" for key in part if key.startswith(gone)})
    assert found == [("1", "a"), ("2", "b"), ("3", "c"), ("4", "c"), ("yunikorn-ns-autogen", "")]


@pytest.mark.parametrize(
    ("labels", "info", "user"),
    [
        ({Y + "username": "old"}, '{"user": "ann", "groups": ["dev"]}', User("ann", ("dev",))),
        ({Y + "username": "old"}, "", User("old")),
        ({}, "[1]", None),
        ({}, '{"user": 5}', None),
        ({}, '{"user": "ann", "groups": "dev"}', None),
    ],
)
def test_the_user_is_read_from_either_key(labels, info, user):
    assert pod_metadata.user_of(pod(labels, {Y + "user.info": info})) == user


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ("[{", "not JSON"),
        ('[{"name": "a", "minMember": 1}]', r"\[0\].minResource: is required"),
        ('[{"name": "a", "minMember": 0, "minResource": {}}]', "minMember: must be from 1"),
        ('[{"name": "a", "minMember": 1, "minResource": {"cpu": "1x"}}]', "not a quantity"),
        (
            '[{"name": "a", "minMember": 1, "minResource": {}, "affinity": {"nodeAffinity": 1}}]',
            "nodeAffinity",
        ),
    ],
)
def test_bad_task_groups_name_their_fault(groups, cause):
    with pytest.raises(ValueError, match=cause):
        pod_metadata.task_groups(pod(annotations={Y + "task-groups": groups}))


def test_task_groups_take_numbers_as_quantities():
    text = '[{"name": "A_1", "minMember": 2, "minResource": {"cpu": 0.5, "memory": 1024}}]'
    [group] = pod_metadata.task_groups(pod(annotations={Y + "task-groups": text}))
    assert pod_metadata.member_requests(group) == {"cpu": 500, "memory": 1024}


def test_unknown_gang_parameters_are_named():
    text = "placeholderTimeoutInSeconds=30 gangSchedulingStyle=hard"
    fields, [warning] = pod_metadata.gang_parameters(
        pod(annotations={Y + "schedulingPolicyParameters": text})
    )
    assert fields == {"gangTimeoutSeconds": 30}
    assert "'gangSchedulingStyle=hard'" in warning


def terms(**annotations):
    return namespace_settings({"metadata": {"annotations": {Y + k: v for k, v in annotations.items()}}})


def test_case_18_namespace_annotations():
    assert (
        namespace_settings(None)
        == namespace_settings({"metadata": {"name": ""}})
        == terms()
        == NamespaceSettings()
    )
    found = terms(**{"namespace.max.memory": "256M", "parentqueue": "root.test"})
    assert found == NamespaceSettings(max={"memory": 256_000_000}, parent_queue="root.test")


def test_a_namespaces_quota_replaces_the_older_keys_even_if_it_is_bad():
    assert terms(**{"namespace.max.cpu": "1", "namespace.quota": '{"cpu": "2"}'}).max == {"cpu": 2000}
    for bad in ('{"cpu": "0"}', '{"cpu": "-1"}', "cpu=2"):
        found = terms(**{"namespace.max.cpu": "1", "namespace.quota": bad})
        assert (found.max, len(found.warnings)) == ({}, 1)


def test_names_are_valid_and_distinct():
    texts = ["App_1", "app-1", "APP-1", "_", "é", "x" * 300, "root.@recovery@"]
    for name_of in (object_name, dns_label):
        names = set(map(name_of, texts))
        assert len(names) == len(texts)
        assert "app-1" in names
        assert all(re.fullmatch(SUBDOMAIN, name) and len(name) <= 63 for name in names)
