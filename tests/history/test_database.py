"""The same statements on SQLite and on a real PostgreSQL."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from prometheus_client import CollectorRegistry

from sluice.api.history import Attempt, HistoryQuery
from sluice.errors import UserError
from sluice.history.database import Database
from sluice.history.database_thread import DatabaseThread
from sluice.history.location import Location, local_file
from sluice.history.writer import Writer
from tests.clocks import NOW, FakeClock
from tests.history.builders import row, stored
from tests.history.postgresql import PASSWORD


@pytest.fixture
def database(location):
    with closing(Database(location)) as opened:
        yield opened


def test_each_filter_selects_its_records_and_takes_text_as_text(database):
    odd = "o'neil%\0"
    database.write(
        [
            row("a", job="Job/train", submitter="ann", local_queue="lq", nodes=["n1", "n2"], submitted=10),
            row(
                "b",
                job="Pod/train",
                submitter=odd,
                cluster_queue="cq",
                state="Failed",
                submitted=20,
                ended=30,
            ),
            row("c", namespace="other", nodes=["n10"], state="Succeeded", submitted=40, ended=50),
        ]
    )
    for query, expected in [
        ({}, "cba"),
        ({"namespace": "team"}, "ba"),
        ({"name": ["train"]}, "ba"),
        ({"name": ["job.batch/train", "wl/c"]}, "ca"),
        ({"name": ["pods/train"]}, "b"),
        ({"user": ["ann", "bob"]}, "a"),
        ({"user": [odd]}, "b"),
        ({"user": ["' OR ''='"]}, ""),
        ({"local_queue": ["lq"]}, "a"),
        ({"cluster_queue": ["cq"]}, "b"),
        ({"state": ["Failed", "Succeeded"], "namespace": "team"}, "b"),
        ({"node": ["n1"]}, "a"),
        ({"node": ["n_", "%"]}, ""),
        ({"since": 31}, "ca"),
        ({"since": 30, "until": 40}, "ba"),
    ]:
        assert "".join(stored(database, **query)) == expected, query
    assert stored(database)["b"].submitter == odd


def test_a_tenants_namespaces_are_found_their_own_first(database):
    owners = {"a": "bob", "b": "ann", "c": "bob"}
    database.write([row(name, namespace=name, submitter=user) for name, user in owners.items()])
    assert database.namespaces(HistoryQuery(after="1/x"), "ann") == ["b", "a", "c"]
    assert database.namespaces(HistoryQuery(user=("bob",)), "ann") == ["a", "c"]
    assert [len(database.read(HistoryQuery(), some).records) for some in ({"a", "b"}, set())] == [2, 0]


def test_pages_hold_each_record_once_although_many_share_a_second(database):
    database.write([row(f"w{index}", submitted=100 + index // 4) for index in range(10)])
    found, after = [], ""
    for _ in range(4):
        found += stored(database, limit=3, after=after)
        after = database.read(HistoryQuery(limit=3, after=after)).following
    assert (found, after) == ([f"w{index}" for index in reversed(range(10))], "")


def test_replicas_race_on_the_schema_and_on_one_record(on_postgresql):
    together = threading.Barrier(4)

    def replica(number):
        attempt = Attempt(started=number, ended=number, reason="Preempted")
        with closing(Database(on_postgresql)) as own:
            together.wait()
            for _ in range(2):
                own.write([row("a", version=number, attempts=[attempt], nodes=[f"n{number}"])])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replica, range(4)))
    with closing(Database(on_postgresql)) as database:
        [only] = stored(database).values()
    assert ([each.started for each in only.attempts], only.nodes) == ([0, 1, 2, 3], ["n0", "n1", "n2", "n3"])


def test_an_older_release_uses_a_schema_that_a_newer_one_has_extended(on_postgresql):
    with closing(Database(on_postgresql)) as database:
        database.write([row("a")])
    with psycopg.connect(on_postgresql.path.read_text().strip()) as newer:
        newer.execute("ALTER TABLE sluice_records ADD COLUMN cost text")
        newer.execute("INSERT INTO sluice_migrations (name, applied) VALUES ('9999_cost', now())")
    with closing(Database(on_postgresql)) as database:
        database.write([row("b")])
        assert stored(database).keys() == {"a", "b"}


def test_what_vanished_ends_at_the_last_heartbeat_until_somebody_knows_better(database):
    running = {"state": "Running", "attempts": [Attempt(started=110)]}
    database.write([row("gone", **running), row("here", **running), row("late", **running)])
    database.beat(500, 0)
    assert database.close_vanished({"uid-here"}) == 2
    database.write([row("late", version=2, seen_at=600, **running)])
    found = stored(database)
    gone = found["gone"]
    assert (gone.state, gone.ended, gone.end_estimated, gone.attempts[0].ended) == ("Deleted", 500, True, 500)
    for name in ("here", "late"):
        assert (found[name].state, found[name].ended, found[name].attempts[0].ended) == (
            "Running",
            None,
            None,
        )
    database.write([row("gone", version=2, seen_at=510, state="Failed", ended=505)])
    gone = stored(database)["gone"]
    assert (gone.state, gone.end_estimated, gone.attempts[0].ended) == ("Failed", False, 505)


def test_retention_counts_from_the_end(database):
    database.write([row("old", ended=199), row("recent", ended=200), row("waits", submitted=1)])
    database.beat(1000, keep_since=200)
    assert stored(database).keys() == {"recent", "waits"}


def test_an_outage_loses_only_what_the_buffer_cannot_hold_and_says_so(postgresql, on_postgresql, caplog):
    registry = CollectorRegistry()
    thread = DatabaseThread(lambda: on_postgresql)
    writer = Writer(thread, NOW, FakeClock(), registry, most_bytes=3500)

    def figures():
        names = ("failing", "buffered_records", "lost_records_total")
        return [registry.get_sample_value(f"sluice_history_{name}") for name in names]

    async def story():
        writer.add(row("before", ended=200), last_chance=True)
        assert await writer.flush(list)
        postgresql.stop()
        try:
            for index in range(5):
                writer.add(row(f"during{index}", ended=200), last_chance=True)
            writer.add(row("still-there"), last_chance=False)
            assert not await writer.flush(list)
            assert not await writer.flush(list)
            assert figures() == [1, 3, 2]
        finally:
            postgresql.start()
        assert await writer.flush(list)
        assert figures() == [0, 0, 2]
        assert (await thread.call(stored)).keys() == {"before", "during0", "during1", "during2"}
        [gap] = (await thread.call(lambda database: database.read(HistoryQuery()))).gaps
        assert (gap.since, gap.records) == (NOW, 2)
        assert not (await thread.call(lambda database: database.read(HistoryQuery(since=NOW + 1)))).gaps

    asyncio.run(story())
    assert "Cannot write the history" in caplog.text
    assert "has lost 2 records" in caplog.text


def test_records_keep_coming_while_the_database_hangs(on_postgresql):
    thread = DatabaseThread(lambda: on_postgresql)
    writer = Writer(thread, NOW, FakeClock(), CollectorRegistry())

    async def story():
        assert await writer.flush(list)
        with psycopg.connect(on_postgresql.path.read_text().strip()) as blocker:
            blocker.execute("LOCK TABLE sluice_records")
            writer.add(row("a"), last_chance=False)
            flush = asyncio.create_task(writer.flush(list))
            while not blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone():
                assert not (await asyncio.wait([flush], timeout=0.01))[0]
            writer.add(row("a", 2, state="Succeeded", ended=200), last_chance=True)
            writer.add(row("b"), last_chance=False)
        assert await flush and await writer.flush(list)
        return await thread.call(stored)

    assert {name: each.state for name, each in asyncio.run(story()).items()} == {
        "a": "Succeeded",
        "b": "Pending",
    }


def test_a_rotated_password_is_taken_up_and_no_error_shows_one(on_postgresql):
    path, good = on_postgresql.path, on_postgresql.path.read_text().strip()
    host = good.partition("@")[2]
    with closing(Database(on_postgresql)) as database:
        for text, cause in [
            (f"postgresql://sluice:wrong-s3cret@{host}", "password authentication failed"),
            (f"postgresql://sluice:{PASSWORD}@{host}", "stray @"),
            (f"postgresql://sluice:p@s3cret@{host}", "stray @"),
            (f"postgresql://sluice:s3cret%zz@{host}", "holds no PostgreSQL URL"),
            (f"jdbc:{good}", "holds no PostgreSQL URL"),
            ("s3cret", "holds no PostgreSQL URL"),
            ("", "names no host"),
        ]:
            path.write_text(text)
            with pytest.raises(UserError, match=cause) as raised:
                database.write([])
            assert "s3cret" not in str(raised.value)
        path.unlink()
        with pytest.raises(UserError, match="check the name of the Secret"):
            database.write([])
        path.write_text(f"\ufeff{good.replace('postgresql:', 'postgres:')}\r\n")
        database.write([row("a")])
        assert stored(database).keys() == {"a"}


def test_a_file_that_is_no_database_is_an_error_and_stays(tmp_path):
    (path := tmp_path / "history.db").write_text("something else entirely")
    with pytest.raises(UserError, match="not a database"):
        Database(Location("SQLite", path)).write([row("a")])
    assert path.read_text() == "something else entirely"


def test_each_cluster_has_its_own_file_outside_the_working_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert local_file("a").path == tmp_path / ".local/state/sluice/history-a.db"
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert local_file("b").path == tmp_path / "sluice/history-b.db"


def test_starting_the_operator_loads_no_database_library():
    code = "import sys, sluice.manager.main; print({'peewee', 'psycopg', 'sqlite3'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
