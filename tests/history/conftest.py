import pytest

from sluice.history.location import Location
from tests.history.postgresql import running_postgresql


@pytest.fixture(scope="session")
def postgresql():
    with running_postgresql() as server:
        yield server


@pytest.fixture
def on_postgresql(postgresql, tmp_path):
    (path := tmp_path / "uri").write_text(postgresql.new_database() + "\n")
    return Location("PostgreSQL", path)


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def location(request, tmp_path):
    if request.param == "SQLite":
        return Location("SQLite", tmp_path / "state/history.db")
    return request.getfixturevalue("on_postgresql")
