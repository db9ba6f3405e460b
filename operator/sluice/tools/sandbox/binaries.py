"""Pinned Kubernetes programs, fetched from conda-forge into the user's cache on first use."""

import argparse
import asyncio
import fcntl
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sluice.errors import UserError

OVERRIDE = "SLUICE_BINARIES"
VERSION = "SLUICE_KUBERNETES"
KUBERNETES_VERSIONS = ("1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    builds: dict[str, str]  # the build that each platform runs


_KUBERNETES_BUILDS = {"linux-64": "linux-64", "osx-arm64": "osx-arm64"}
_ALL_BUILDS = {name: name for name in ("linux-64", "linux-aarch64", "osx-64", "osx-arm64")}


def kubernetes_version() -> str:
    """Returns the release that the environment asks for, as 1.32 or 1.32.3, or else the newest."""
    asked = os.environ.get(VERSION, "").strip() or KUBERNETES_VERSIONS[-1]
    for version in KUBERNETES_VERSIONS:
        if asked.removeprefix("v") in (version, version.rpartition(".")[0]):
            return version
    raise UserError(
        f"{VERSION} asks for Kubernetes {asked}, which is not one of {', '.join(KUBERNETES_VERSIONS)}. "
        f"To run another, set {OVERRIDE} to the directory of its programs"
    )


def _package_of(program: str) -> Package:
    match program:
        case "kube-apiserver" | "kube-controller-manager" | "kube-scheduler":
            return Package("kubernetes-server", kubernetes_version(), _KUBERNETES_BUILDS)
        case "kubelet" | "kube-proxy":
            return Package("kubernetes-node", kubernetes_version(), {"linux-64": "linux-64"})
        case "kubectl":
            return Package("kubernetes-client", kubernetes_version(), _KUBERNETES_BUILDS)
        case "etcd":
            # There is no etcd for Apple silicon, which runs Intel's under Rosetta.
            builds = {"linux-64": "linux-64", "osx-64": "osx-64", "osx-arm64": "osx-64"}
            return Package("etcd", "3.4.16", builds)
        case "helm":
            return Package("kubernetes-helm", "4.2.0", _ALL_BUILDS)
        case "initdb" | "postgres":  # for the tests of the history
            return Package("postgresql", "18.6", _ALL_BUILDS)
        case "actionlint":
            return Package("actionlint", "1.7.12", _ALL_BUILDS)
    raise UserError(f"{program} is not one of the programs that the sandbox fetches")


def executable(program: str, cache: Path | None = None) -> Path:
    """Returns the path of the program, after fetching it if need be."""
    if found := shutil.which(program, path=os.environ.get(OVERRIDE, "")):
        return Path(found).absolute()
    package = _package_of(program)
    host = host_platform()
    if host not in package.builds:
        raise UserError(
            f"conda-forge has no {package.name} {package.version} for {host}: "
            f"install {program} yourself and set {OVERRIDE} to its directory"
        )
    prefix = (cache or cache_directory()) / f"{package.name}-{package.version}-{package.builds[host]}"
    try:
        _ensure_installed(package, package.builds[host], prefix)
    except OSError as error:
        raise UserError(f"cannot use the cache {prefix.parent} (XDG_CACHE_HOME moves it): {error}") from error
    return prefix / "bin" / program


def host_platform() -> str:
    """Returns conda's name for this machine's platform."""
    system = {"darwin": "osx"}.get(sys.platform, sys.platform)
    # An Intel Python under Rosetta reports x86_64, but the kernel's version string tells the truth.
    machine = "arm64" if system == "osx" and "ARM64" in platform.version() else platform.machine()
    return f"{system}-{'64' if machine == 'x86_64' else machine}"


def cache_directory() -> Path:
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default).absolute() / "sluice"


def _ensure_installed(package: Package, build: str, prefix: Path) -> None:
    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Another process may have fetched it while this one waited for the lock.
        if complete.exists():
            return
        # An interrupted fetch may have left files behind.
        shutil.rmtree(prefix, ignore_errors=True)
        print(f"Fetching {package.name} {package.version} into {prefix.parent}", file=sys.stderr, flush=True)
        _fetch(package, build, prefix)
        complete.touch()


def _fetch(package: Package, build: str, prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise UserError("the sandbox needs py-rattler, which the operator's image leaves out") from error

    downloads = prefix / ".downloads"

    async def install() -> None:
        subdir = rattler.Subdir(build)
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package.name} =={package.version}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            platforms=[subdir, "noarch"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", platform=subdir, show_progress=False)

    try:
        # The caller's thread may already run an event loop, as a benchmark's does.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, install()).result()
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise UserError(f"cannot fetch {package.name} {package.version} from conda-forge: {cause}") from error
    shutil.rmtree(downloads)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Print the path of each program, after fetching it if need be."
    )
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--version", action="store_true", help="print the Kubernetes version instead")
    arguments = parser.parse_args()
    try:
        lines = [kubernetes_version()] if arguments.version else map(executable, arguments.programs)
        print(*lines, sep="\n")
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
