"""A real PostgreSQL of the tests' own, on a unix socket in a private directory."""

import contextlib
import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

from e2e.support.waits import eventually
from sluice.tools.sandbox.binaries import executable

PASSWORD = "s3cret/p@ss"


class PostgreSQL:
    def __init__(self, directory):
        self._directory, self._process, self._as = directory, None, {}
        cache = None
        (password := directory / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            # It refuses to run as root, and has its own path built in, so it cannot be under root's home.
            cache = Path("/var/cache/sluice")
            nobody = pwd.getpwnam("nobody")
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (directory, password):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._bin = executable("postgres", cache).parent
        options = [
            "--username=sluice",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "--no-sync",
            "--no-locale",
        ]
        done = subprocess.run(
            [self._bin / "initdb", *options, "--encoding=UTF8", "data"],
            cwd=directory,
            capture_output=True,
            text=True,
            **self._as,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def url(self, database):
        return f"postgresql://sluice:{quote(PASSWORD, '')}@{quote(str(self._directory), '')}/{database}"

    def start(self):
        argv = [self._bin / "postgres", "-D", "data", "-k", self._directory, "-h", "", "-F"]
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(argv, cwd=self._directory, stderr=log, **self._as)
        eventually(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
            return True
        return False

    def stop(self):
        if self._process:
            self._process.send_signal(signal.SIGINT)  # It cuts off its clients.
            self._process.wait()

    def new_database(self):
        """Returns its URL."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextlib.contextmanager
def running_postgresql():
    # pytest's own directories are private to their user, and too deep for a socket's path.
    with tempfile.TemporaryDirectory(prefix="sluice-pg-") as directory:
        server = PostgreSQL(Path(directory))
        try:
            server.start()
            yield server
        finally:
            server.stop()
