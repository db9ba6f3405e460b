import asyncio

import pytest

from sluice.api.resources import NODES, POD_GROUPS
from sluice.kube.store import Store
from sluice.scheduler.types import Key
from sluice.translate.records import ObjectRecord


def node(name, version, uid=None):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": str(version)}}


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}


def replace(store, *steps):
    """Each step is a page, or a function that runs while the next page is on its way."""

    async def pages():
        for step in steps:
            if callable(step):
                step()
            else:
                yield step

    asyncio.run(store.replace(NODES, pages()))


def held(store):
    return {record.uid: record.version for record in store.all(NODES)}


@pytest.fixture
def store():
    return Store({NODES: ObjectRecord})


def test_an_older_version_never_replaces_a_newer(store):
    for version in (9, 10, 9):
        store.observe(NODES, node("a", version))
    assert held(store) == {"a": 10}
    assert store.get(NODES, Key("", "a")).sequence == 9


def test_a_late_reply_does_not_bring_back_what_was_deleted(store):
    store.forget(NODES, Key("", "a"), "a")
    store.observe(NODES, node("a", 5))
    assert held(store) == {}


def test_a_namesake_is_a_deletion_and_a_creation_whichever_is_heard_first(store):
    heard = []
    store.listen(NODES, lambda c: heard.append((c.old and c.old.uid, c.new and c.new.uid)))
    store.observe(NODES, node("a", 1, "old"))
    store.observe(NODES, node("a", 3, "new"))
    store.forget(NODES, Key("", "a"), "old")
    assert heard == [(None, "old"), ("old", None), (None, "new")]


def test_a_whole_listing_drops_what_it_lacks_but_not_what_is_newer(store):
    for obj in (node("gone", 1), node("second-page", 2), node("newer", 11)):
        store.observe(NODES, obj)

    def midway():
        assert ("gone" in held(store), store.synced.is_set()) == (True, False)

    replace(store, page(10, node("first-page", 3), more="token"), midway, page(10, node("second-page", 2)))
    store.observe(NODES, node("came-and-went", 7))
    assert held(store) == {"first-page": 3, "second-page": 2, "newer": 11}
    assert store.synced.is_set()


def test_a_failing_listener_hides_nothing_from_the_others(store):
    heard = []
    store.listen(NODES, lambda *_: 1 / 0)
    store.listen(NODES, lambda change: heard.append(change.key.name))
    replace(store, page(2, node("a", 1), node("b", 2)))
    assert heard == ["a", "b"]


@pytest.mark.parametrize(
    ("listing", "rewound"),
    [
        (page(20, node("a", 12)), False),
        (page(30, node("a", 25), node("new", 21)), False),
        (page(15, node("a", 12)), True),
        (page(30, node("a", 5)), True),
        (page(30, node("a", 12), node("deleted", 6)), True),
        (page(30, node("a", 12), node("deleted-long-ago", 3)), True),
    ],
)
def test_a_cluster_that_went_back_in_time_is_noticed(store, listing, rewound):
    replace(store, page(10, node("a", 5), node("deleted", 6)))
    replace(store, page(20, node("a", 12)))
    replace(store, listing)
    assert store.rewound.is_set() == rewound

    store.reset()
    replace(store, listing)
    assert held(store).keys() == {item["metadata"]["uid"] for item in listing["items"]}
    assert not store.rewound.is_set()


def test_a_listing_that_a_watch_overtook_is_no_sign_of_that(store):
    replace(store, page(10, node("a", 5), node("b", 6)))

    def overtake():
        store.observe(NODES, node("a", 20))
        store.forget(NODES, Key("", "b"), "b")

    replace(store, overtake, page(15, node("a", 5), node("b", 6)))
    assert (held(store), store.rewound.is_set()) == ({"a": 20}, False)


def test_an_unreadable_version_is_reported_once_and_counts_as_seen(store):
    heard, key = [], Key("", "a")
    store.on_unreadable.append(lambda record, obj, cause: heard.append((record.version, cause)))
    store.observe(NODES, node("a", 1))
    for _ in range(2):
        store.observe(NODES, {"metadata": node("a", 2)["metadata"] | {"creationTimestamp": "never"}})
    assert heard == [(1, store.unreadable(["a"]))]
    assert [store.has_seen(NODES, key, "a", version) for version in (2, 3)] == [True, False]
    store.observe(NODES, node("a", 3))
    assert store.unreadable(["a"]) == ""


def test_a_kind_is_added_with_all_its_objects_and_disturbs_no_other(store):
    heard = []
    replace(store, page(10, node("a", 5)))
    store.on_change.append(lambda change: heard.append((change.resource, change.key.name)))
    store.on_kind_added.append(lambda resource: heard.append(len(store.all(resource))))
    store.add_kind(POD_GROUPS, ObjectRecord, [node("x", 11), node("y", 12)])
    assert heard == [(POD_GROUPS, "x"), (POD_GROUPS, "y"), 2]
    assert (held(store), store.synced.is_set(), store.has_listed(POD_GROUPS)) == ({"a": 5}, True, True)


def test_a_new_reader_gets_the_stored_version_again_but_no_older_one(store):
    store.observe(NODES, node("a", 5))
    store.readers[NODES] = lambda obj: ObjectRecord(obj, "reread")
    store.observe(NODES, node("a", 4), reread=True)
    store.observe(NODES, node("a", 5))
    assert store.get(NODES, Key("", "a")).workload is None
    store.observe(NODES, node("a", 5), reread=True)
    assert store.get(NODES, Key("", "a")).workload == "reread"
