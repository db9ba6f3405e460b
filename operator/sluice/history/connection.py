"""Opens the database and brings its schema up to date. All of it blocks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peewee
import psycopg
from playhouse.migrations import Runner
from psycopg.conninfo import conninfo_to_dict

from sluice.errors import UserError
from sluice.history.location import Location

_MIGRATIONS = Path(__file__).with_name("migrations")
_WRITE_LOCK = int.from_bytes(b"sluice")  # the key of a PostgreSQL advisory lock
_TIMEOUT = 30  # seconds for a statement, and for a replica that stalls while it holds the lock
# libpq's own defaults wait for hours on a server that has vanished. The URL may override these.
_DEFAULTS: dict[str, Any] = {
    "application_name": "sluice",
    "client_encoding": "utf8",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": _TIMEOUT * 1000,
}


class Connection:
    """Connects when it is first used, and again after any failure. One thread uses it."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._db: peewee.Database | None = None
        self._password = ""

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[peewee.Database]:
        """Raises UserError. Writing transactions take turns, across all replicas."""
        try:
            if self._db is None:
                self._db = self._open()
                runner = Runner(self._db, str(_MIGRATIONS), table_name="sluice_migrations")
                with _atomic(self._db, write=True):
                    runner.up()
            with _atomic(self._db, write=write):
                yield self._db
        except BaseException as error:
            self.close()
            if not isinstance(error, peewee.PeeweeException | psycopg.Error | OSError):
                raise
            raise UserError(self._describe(error)) from None

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            with contextlib.suppress(peewee.PeeweeException):
                db.close()

    def _describe(self, error: BaseException) -> str:
        # A rollback on a broken connection fails too, and says less than what broke it.
        while isinstance(error.__context__, peewee.PeeweeException | psycopg.Error):
            error = error.__context__
        text = str(error).replace(self._password, "***") if self._password else str(error)
        return " ".join(text.split())

    def _open(self) -> peewee.Database:
        path = self._location.path
        if self._location.engine == "SQLite":
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return peewee.SqliteDatabase(str(path), pragmas={"journal_mode": "wal", "synchronous": "normal"})
        parameters = _parameters(path)  # It is read anew each time, since passwords are rotated.
        self._password = parameters.get("password", "")
        name = parameters.pop("dbname")
        # Statements are not prepared, because a pooler may give each transaction another session.
        return peewee.PostgresqlDatabase(
            name, prefer_psycopg3=True, prepare_threshold=None, **_DEFAULTS | parameters
        )


def _parameters(path: Path) -> dict[str, Any]:
    """Raises UserError. No message quotes the file, since any part of a malformed URL may be the password."""
    advice = "It should look like postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded"
    try:
        found: dict[str, Any] = conninfo_to_dict(path.read_text("utf-8-sig").strip())
    except FileNotFoundError:
        raise UserError(f"{path} does not exist: check the name of the Secret and of its key") from None
    except (psycopg.Error, ValueError):
        raise UserError(f"{path} holds no PostgreSQL URL. {advice}") from None
    # An unencoded @ or / in the password moves the rest of it into one of these, which errors then quote.
    if any("@" in found.get(part, "") for part in ("host", "port", "dbname")):
        raise UserError(f"the URL in {path} has a stray @. {advice}")
    if not (found.get("dbname") and found.get("host", found.get("hostaddr"))):
        raise UserError(f"the URL in {path} names no host, or no database. {advice}")
    return found


@contextlib.contextmanager
def _atomic(db: Any, *, write: bool) -> Iterator[None]:
    if isinstance(db, peewee.SqliteDatabase):
        with db.atomic("IMMEDIATE" if write else "DEFERRED"):
            yield
        return
    with db.atomic():
        for setting in ("statement_timeout", "idle_in_transaction_session_timeout"):
            db.execute_sql(f"SET LOCAL {setting} = '{_TIMEOUT}s'")
        if write:
            db.execute_sql("SELECT pg_advisory_xact_lock(%s)", (_WRITE_LOCK,))
        yield
