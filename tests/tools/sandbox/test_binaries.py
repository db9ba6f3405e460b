import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sluice.errors import UserError
from sluice.tools.sandbox import binaries


@pytest.fixture
def fetches(monkeypatch, tmp_path):
    """Replaces the download alone, and lists each one's package and build."""
    calls = []

    def fetch(package, build, prefix):
        calls.append((package.name, build))
        (prefix / "bin").mkdir(parents=True)  # fails on leftovers, or if two fetch at once

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(binaries.OVERRIDE, raising=False)
    monkeypatch.delenv(binaries.VERSION, raising=False)
    monkeypatch.setattr(binaries, "host_platform", lambda: "linux-64")
    monkeypatch.setattr(binaries, "_fetch", fetch)
    return calls


def test_concurrent_first_uses_fetch_once(fetches, tmp_path):
    together = threading.Barrier(8)

    def use(_):
        together.wait()
        return binaries.executable("kube-scheduler")

    with ThreadPoolExecutor(8) as pool:
        paths = set(pool.map(use, range(8)))

    assert paths == {tmp_path / "sluice/kubernetes-server-1.34.3-linux-64/bin/kube-scheduler"}
    assert fetches == [("kubernetes-server", "linux-64")]


@pytest.mark.parametrize(
    ("asked", "version"), [("1.30", "1.30.3"), ("v1.32", "1.32.3"), ("1.33.4", "1.33.4"), ("", "1.34.3")]
)
def test_every_kubernetes_program_has_the_version_asked_for(fetches, monkeypatch, asked, version):
    monkeypatch.setenv(binaries.VERSION, asked)
    programs = {"kube-apiserver": "server", "kubelet": "node", "kubectl": "client"}
    assert [binaries.executable(program).parents[1].name for program in programs] == [
        f"kubernetes-{package}-{version}-linux-64" for package in programs.values()
    ]


@pytest.mark.parametrize("asked", ["1.29", "1.3", "1.30.1", "latest"])
def test_another_version_is_refused_with_the_choices(fetches, monkeypatch, asked):
    monkeypatch.setenv(binaries.VERSION, asked)
    with pytest.raises(UserError, match=rf"SLUICE_KUBERNETES asks for Kubernetes {asked},.* 1\.30\.3, 1\.31"):
        binaries.executable("kube-apiserver")
    assert fetches == []


def test_an_interrupted_fetch_starts_over(fetches, monkeypatch):
    fetch = binaries._fetch

    def interrupted(*args):
        fetch(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(binaries, "_fetch", interrupted)
        binaries.executable("etcd")
    binaries.executable("etcd")
    binaries.executable("etcd")

    assert len(fetches) == 2


def test_apple_silicon_takes_intels_etcd(fetches, monkeypatch):
    monkeypatch.setattr(binaries, "host_platform", lambda: "osx-arm64")
    binaries.executable("etcd")
    binaries.executable("kube-apiserver")
    assert fetches == [("etcd", "osx-64"), ("kubernetes-server", "osx-arm64")]


def test_a_platform_without_a_build_can_bring_its_own(fetches, monkeypatch, tmp_path):
    monkeypatch.setattr(binaries, "host_platform", lambda: "linux-aarch64")
    with pytest.raises(UserError, match=r"no etcd 3\.4\.16 for linux-aarch64.*SLUICE_BINARIES"):
        binaries.executable("etcd")

    (tmp_path / "etcd").touch(mode=0o700)
    monkeypatch.setenv(binaries.OVERRIDE, str(tmp_path))
    assert binaries.executable("etcd") == tmp_path / "etcd"
    assert fetches == []


def test_an_unusable_cache_is_named(fetches, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UserError, match="cannot use the cache"):
        binaries.executable("etcd")


@pytest.mark.parametrize(
    ("system", "machine", "kernel", "expected"),
    [
        ("linux", "x86_64", "#1 SMP", "linux-64"),
        ("linux", "aarch64", "#1 SMP", "linux-aarch64"),
        ("darwin", "arm64", "root:xnu/RELEASE_ARM64_T6000", "osx-arm64"),
        ("darwin", "x86_64", "root:xnu/RELEASE_ARM64_T6000", "osx-arm64"),
        ("darwin", "x86_64", "root:xnu/RELEASE_X86_64", "osx-64"),
    ],
)
def test_host_platform(monkeypatch, system, machine, kernel, expected):
    monkeypatch.setattr("sys.platform", system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr("platform.version", lambda: kernel)
    assert binaries.host_platform() == expected
