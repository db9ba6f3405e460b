import pytest

from sluice.translate.yunikorn import validation
from sluice.translate.yunikorn.rules import RejectedError, Submission, place
from sluice.translate.yunikorn.tree import User, acl_allows
from tests.translate.yunikorn.files import tree

QUEUES = ("name: a", "name: teams, queues: [{name: ml}]")
ANN = User("ann.lee", ("dev", "ops"))
TAGS = {"namespace": "ml", "namespace.parentqueue": "root.teams"}


@pytest.mark.parametrize(
    ("rules", "asked", "expected"),
    [
        ("", "root.teams.ML", "root.teams.ml"),
        ("", "a", "root.a"),
        ("{name: provided, create: true}", "x.y", "root.x_dot_y"),
        ("{name: provided, create: true, parent: {name: fixed, value: teams}}", "root.x.y", "root.x.y"),
        ("{name: provided}, {name: fixed, value: a}", "root.gone", "root.a"),
        ("{name: provided}, {name: fixed, value: a}", "root.teams", "root.a"),
        ("{name: user, create: true}", "", "root.ann_dot_lee"),
        (
            "{name: tag, value: namespace, parent: {name: tag, value: namespace.parentqueue}}",
            "",
            "root.teams.ml",
        ),
        ("{name: tag, value: absent, create: true}, {name: fixed, value: teams.ml}", "", "root.teams.ml"),
        (
            "{name: user, create: true, parent: {name: tag, value: namespace}}, {name: provided}",
            "a",
            "root.a",
        ),
        ("{name: fixed, value: a, filter: {groups: ['^d.v$']}}", "", "root.a"),
        (
            "{name: fixed, value: a, filter: {users: [bo, cy]}}, {name: provided}",
            "root.teams.ml",
            "root.teams.ml",
        ),
        (
            "{name: fixed, value: a, filter: {type: deny, groups: [ops]}}, {name: user, create: true}",
            "",
            "root.ann_dot_lee",
        ),
    ],
)
def test_the_first_rule_with_a_usable_leaf_wins(rules, asked, expected):
    assert place(tree(*QUEUES, rules=rules), Submission(ANN, asked, TAGS)) == expected


@pytest.mark.parametrize(
    ("rules", "asked", "cause"),
    [
        ("", "", "it names no queue"),
        ("", "root.gone", "queue root.gone does not exist"),
        ("", "root.teams", "is a parent"),
        ("{name: provided, create: true}", "root.a.b", "under the leaf root.a"),
        ("{name: provided, create: true}", "root..b", "is not a queue's name"),
        ("{name: provided, create: true}", "root.@recovery@", "draining"),
    ],
)
def test_a_rejection_names_its_cause(rules, asked, cause):
    with pytest.raises(RejectedError, match=cause):
        place(tree(*QUEUES, rules=rules), Submission(ANN, asked))


def test_the_default_queue_takes_what_no_rule_places():
    assert place(tree("name: default"), Submission(ANN, "root.gone")) == "root.default"


def test_without_a_file_each_namespace_has_a_queue():
    assert place(validation.load(validation.DEFAULT_FILE)[0], Submission(ANN, "root.a", TAGS)) == "root.ml"


def test_either_acl_of_any_ancestor_allows():
    guarded = tree("name: p, adminacl: ' ops', queues: [{name: c, submitacl: bo}]", root="submitacl: ''")
    assert [place(guarded, Submission(user, "root.p.c")) for user in (ANN, User("bo"))] == ["root.p.c"] * 2
    with pytest.raises(RejectedError, match=r"user cy may not submit to queue root\.p\.c"):
        place(guarded, Submission(User("cy", ("bo",)), "root.p.c"))


@pytest.mark.parametrize(
    ("acl", "allowed"),
    [
        ("*", True),
        (" *", True),
        ("", False),
        (" ", False),
        ("bo,ann.lee", True),
        ("dev", False),
        ("bo qa,dev", True),
        (" ann.lee", False),
    ],
)
def test_an_acl_is_users_then_groups(acl, allowed):
    assert acl_allows(acl, ANN) == allowed
