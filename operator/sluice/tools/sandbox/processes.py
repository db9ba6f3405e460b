"""Child processes that never outlive their parent."""

import errno
import os
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sluice.errors import UserError

LOOPBACK = "127.0.0.1"
_LOG_LINES = 15

# This script leads the children's process group. Its input closes however the parent ends, even by SIGKILL.
_REAPER = 'read -r _; rm -rf -- "$1"; kill -KILL 0'


def free_ports(count: int) -> list[int]:
    return [_reserve_port() for _ in range(count)]


def _reserve_port() -> int:
    """Leaves the port in TIME_WAIT: for a minute the kernel hands it to nobody, but a server can still bind it."""
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()  # the side that closes first is the one that waits
        return int(listener.getsockname()[1])


def python(module: str) -> list[str]:
    """Returns the command that runs a module's `main` from this installation, whatever PATH holds."""
    return [sys.executable, "-P", "-c", f"import sys, {module}; sys.argv[0] = 'sluice'; {module}.main()"]


def http_get(url: str, authority: Path | None = None) -> str:
    """Reads a local URL, never through the user's proxy. Raises OSError unless it succeeds."""
    tls = ssl.create_default_context(cafile=authority) if authority else None
    handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)]
    with urllib.request.build_opener(*handlers).open(url, timeout=5) as reply:
        return str(reply.read().decode())


def answers(url: str, authority: Path | None = None) -> bool:
    try:
        http_get(url, authority)
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-_LOG_LINES:])

    def check(self) -> None:
        status = self.process.poll()
        if status is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise UserError(f"{self.name} {how}. Its log ends:\n{self.log_tail()}")


class Supervisor:
    """Owns a private directory and the children that work in it, and removes both on exit.

    The children have a process group of their own, so Ctrl-C reaches only the parent.
    """

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="sluice-sandbox-"))
        self.children: dict[str, Child] = {}
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "sluice-reaper", self.directory],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for name in reversed(list(self.children)):
                self.stop(name, signal.SIGKILL)  # their files are about to be deleted anyway
        finally:
            self._reaper.communicate()

    def write(self, name: str, content: str | bytes) -> Path:
        """Writes a file that only this user can read."""
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def start(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Child:
        """Starts a child with `env` added to its environment. A name that was used before appends to its log."""
        log = self.directory / f"{name}.log"
        log.touch(mode=0o600)
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env={**local_environment(), "TMPDIR": str(self.directory), **(env or {})},
                    cwd=self.directory,
                    process_group=self._reaper.pid,
                )
            except OSError as error:
                intel_only = error.errno == getattr(errno, "EBADARCH", None)
                hint = " (`softwareupdate --install-rosetta` lets it run)" if intel_only else ""
                raise UserError(f"cannot start {argv[0]}: {error.strerror}{hint}") from error
        self.children[name] = Child(name, process, log)
        return self.children[name]

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM, seconds: float = 30) -> int:
        """Ends a child and returns its exit status. A child that takes longer than `seconds` is killed."""
        process = self.children.pop(name).process
        process.send_signal(how)
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def check(self) -> None:
        """Raises UserError, with the end of its log, if a child has died."""
        for child in self.children.values():
            child.check()

    def watch(self, *others: "Supervisor") -> None:
        """Blocks until a child of this or the others dies, and then raises as `check` does."""
        while True:
            for supervisor in (self, *others):
                supervisor.check()
            time.sleep(0.5)

    def wait_for(self, child: Child, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise UserError(
                    f"{child.name} is not ready after {seconds:g} s. Its log ends:\n{child.log_tail()}"
                )
            time.sleep(0.1)


def local_environment() -> dict[str, str]:
    """Returns the environment without what could lead a program to another cluster or through a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().endswith("_PROXY") and not name.startswith(("KUBE", "ETCD_", "HELM_KUBE"))
    }
