"""How `make e2e-node` chooses its node, and what it says where there can be none."""

import shutil
import subprocess
from pathlib import Path

import pytest

from deploy.generate import ROOT


@pytest.fixture
def programs(tmp_path):
    """A PATH with no container tools."""
    for name in ("dirname", "id", "mktemp", "rm"):
        (tmp_path / name).symlink_to(shutil.which(name))
    return tmp_path


def pretend(programs, name, status):
    """A program that only notes how it was called."""
    (programs / name).write_text(f'#!/bin/sh\necho {name} "$@" >>"{programs}/calls"\nexit {status}\n')
    (programs / name).chmod(0o700)


def run(programs, *args):
    argv = [ROOT / "e2e/node/cluster/run", *args]
    return subprocess.run(argv, env={"PATH": str(programs)}, text=True, capture_output=True)


def test_a_docker_client_alone_is_no_engine(programs):
    pretend(programs, "docker", 1)
    pretend(programs, "kind", 0)
    done = run(programs, "--check")
    assert done.returncode == 1
    assert "Without a Docker engine, a real node needs the Debian packages buildah" in done.stderr


def test_an_engine_needs_kind_and_no_packages(programs):
    pretend(programs, "docker", 0)
    done = run(programs, "--check")
    assert (done.returncode, done.stderr) == (1, "A kind cluster needs the program kind.\n")
    assert run(programs, "--missing-packages").stdout == ""


def test_the_kind_cluster_and_its_kubeconfig_go_even_if_the_tests_fail(programs):
    pretend(programs, "docker", 0)
    pretend(programs, "kind", 0)
    done = run(programs, "/bin/sh", "-c", 'echo "$SLUICE_E2E_KUBECONFIG"; exit 3')
    calls = [" ".join(call.split()[:2]) for call in (programs / "calls").read_text().splitlines()]
    assert done.returncode == 3, done.stderr
    assert calls[-4:] == ["docker build", "kind create", "kind load", "kind delete"]
    assert not Path(done.stdout.strip()).parent.exists()
