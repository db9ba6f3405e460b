"""The cases that a control plane of today cannot make: older objects, and other projects' controllers."""

import asyncio
import copy

import pytest

from sluice.api import keys
from sluice.api.config import Configuration
from sluice.translate.records import submitter_of
from sluice.webhooks.submitter import Submitters

QUEUED = {keys.QUEUE: "lq"}


class Controllers:
    """A user who is named after a kind's plural is that kind's controller, and `owner` has all rights in `team`."""

    async def allows(self, user, attributes):
        asked = attributes["resourceAttributes"]
        return user["username"] == asked["resource"] or (user["username"], asked["namespace"]) == (
            "owner",
            "team",
        )


def metadata(labels=None, submitter="", **annotations):
    annotations |= {keys.SUBMITTER: submitter} if submitter else {}
    return {"labels": labels or {}, "annotations": annotations}


def owner(kind, own=None, template=None, image="a", controller=None):
    pod = {"metadata": template or metadata(), "spec": {"containers": [{"image": image}]}}
    references = [{"apiVersion": "apps/v1", "kind": controller, "controller": True}] if controller else []
    own = (own or metadata()) | {"namespace": "team", "ownerReferences": references}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": own, "spec": {"template": pod}}


def recorded(user, obj, old=None):
    request = {"object": copy.deepcopy(obj), "oldObject": old, "userInfo": {"username": user}}
    asyncio.run(Submitters(Configuration(), Controllers()).record(request))
    obj = request["object"]
    return submitter_of(obj), submitter_of(obj["spec"].get("template", {}))


@pytest.mark.parametrize(
    ("user", "given", "expected"),
    [
        ("deployments", "ann", "ann"),
        ("deployments", "", ""),
        ("bob", "ann", "bob"),
        ("owner", "ann", "owner"),
    ],
)
def test_only_the_owners_controller_hands_a_submitter_down(user, given, expected):
    replicas = owner("ReplicaSet", template=metadata(QUEUED, given), controller="Deployment")
    assert recorded(user, replicas) == (expected, expected)


@pytest.mark.parametrize(("user", "expected"), [("leaderworkersets", ""), ("bob", "bob")])
def test_the_controller_of_leader_worker_sets_submits_nothing_itself(user, expected):
    template = metadata(QUEUED, "ann", **{keys.SUSPENDING_PARENT: keys.LEADER_WORKER_SET_PARENT})
    assert recorded(user, owner("StatefulSet", template=template)) == (expected, expected)


@pytest.mark.parametrize("given", ["", "ann"])
def test_work_that_was_queued_with_no_submitter_never_gets_one(given):
    old = owner("Deployment", metadata(QUEUED), metadata(QUEUED))
    new = owner("Deployment", metadata(QUEUED, given), metadata(QUEUED, given), image="b")
    assert recorded("bob", new, old) == ("", "")


def test_a_template_gains_the_submitter_only_when_it_changes_anyway():
    old = owner("DaemonSet", metadata(submitter="forged"))
    assert recorded("bob", owner("DaemonSet", metadata(QUEUED, "forged")), old) == ("bob", "")
    labelled = owner("DaemonSet", metadata(QUEUED, "bob"))
    assert recorded("eve", owner("DaemonSet", metadata(QUEUED), metadata(QUEUED)), labelled) == ("bob", "bob")


def test_an_imported_pod_is_not_the_importers_nor_whose_it_claims_to_be():
    old = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata(submitter="ann"), "spec": {}}
    new = old | {"metadata": metadata(QUEUED | {keys.MANAGED: "true"}, "ann")}
    assert recorded("importer", new, old) == ("", "")
