"""Prometheus's promtool. conda-forge's package leaves it out, so it comes from the system's own packages."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from sluice.tools.sandbox.binaries import cache_directory


def promtool():
    """The one on the PATH, or else Debian's or Ubuntu's, unpacked into the cache. Nothing is installed."""
    cached = cache_directory() / "promtool"
    if found := shutil.which("promtool") or shutil.which(cached):
        return found
    assert shutil.which("apt-get"), (
        "these tests need promtool: install Prometheus, as with `brew install prometheus`"
    )
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        os.replace(_unpack(Path(scratch)), cached)
    return cached


def _unpack(scratch):
    def run(*argv):
        return subprocess.run(argv, cwd=scratch, text=True, capture_output=True)

    # With lists of its own, apt needs no root.
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
    log = run(*apt, "update").stderr
    for package in ("promtool", "prometheus"):  # older releases have it in the server's package
        log += run(*apt, "download", package).stderr
        for archive in scratch.glob("*.deb"):
            log += run("dpkg-deb", "--extract", archive, "files").stderr
        if (program := scratch / "files/usr/bin/promtool").exists():
            return program
    raise AssertionError(f"cannot fetch promtool, so put one on the PATH:\n{log}")
