import os
import signal
import socket
import stat
import subprocess
import sys

import pytest

from sluice.errors import UserError
from sluice.tools.sandbox.processes import LOOPBACK, Supervisor, free_ports, local_environment

# The child holds the FIFO open, so reading it to its end waits for that child's death.
PARENT = """
import sys, time
from sluice.tools.sandbox.processes import Supervisor
with Supervisor() as supervisor:
    print(supervisor.directory, flush=True)
    supervisor.start("child", ["/bin/sh", "-c", 'exec sleep 600 >"$0"', sys.argv[1]])
    time.sleep(600)
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_parent_that_gets_no_chance_to_clean_up(tmp_path, ending):
    os.mkfifo(fifo := tmp_path / "fifo")
    with subprocess.Popen([sys.executable, "-c", PARENT, fifo], stdout=subprocess.PIPE, text=True) as parent:
        directory = parent.stdout.readline().strip()
        with fifo.open() as held:
            assert os.path.isdir(directory)
            parent.send_signal(ending)
            assert held.read() == ""
    assert not os.path.exists(directory)


def test_a_failure_ends_the_children_and_removes_their_files():
    with pytest.raises(ZeroDivisionError), Supervisor() as supervisor:
        child = supervisor.start("child", ["sleep", "600"])
        raise ZeroDivisionError
    assert child.process.returncode == -signal.SIGKILL
    assert not supervisor.directory.exists()


def test_a_dead_child_is_reported_with_its_log():
    with Supervisor() as supervisor:
        healthy = supervisor.start("server", ["sleep", "600"])
        supervisor.start("store", ["/bin/sh", "-c", "echo disk full >&2; exit 3"])
        with pytest.raises(UserError, match=r"store exited with status 3\. Its log ends:\ndisk full"):
            supervisor.wait_for(healthy, lambda: False)


def test_a_child_that_is_never_ready_is_reported():
    with Supervisor() as supervisor, pytest.raises(UserError, match="server is not ready after 0 s"):
        supervisor.wait_for(supervisor.start("server", ["sleep", "600"]), lambda: False, seconds=0)


def test_a_missing_program_is_named(tmp_path):
    with Supervisor() as supervisor, pytest.raises(UserError, match=r"cannot start .*absent: No such file"):
        supervisor.start("server", [tmp_path / "absent"])


def test_a_chosen_port_is_kept_for_its_server():
    [port] = free_ports(1)
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind((LOOPBACK, port))
    socket.create_server((LOOPBACK, port)).close()


def test_files_are_private():
    with Supervisor() as supervisor:
        assert stat.S_IMODE(supervisor.write("token", "secret").stat().st_mode) == 0o600
        assert stat.S_IMODE(supervisor.directory.stat().st_mode) == 0o700


@pytest.mark.parametrize("name", ["KUBECONFIG", "KUBERNETES_SERVICE_HOST", "https_proxy", "ETCD_DATA_DIR"])
def test_children_do_not_inherit_ways_out_of_the_sandbox(monkeypatch, name):
    monkeypatch.setenv(name, "elsewhere")
    assert name not in local_environment()
    assert "PATH" in local_environment()
