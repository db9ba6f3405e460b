"""constraints.txt is the lock file. If one of these tests fails, run `make lock`."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
LOCK = (ROOT / "constraints.txt").read_text()
PINS = [line for line in LOCK.splitlines() if line.partition("#")[0].strip()]


def declared_requirements():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lists = [
        pyproject["build-system"]["requires"],
        pyproject["project"]["dependencies"],
        *pyproject["project"]["optional-dependencies"].values(),
        *pyproject["dependency-groups"].values(),
    ]
    return sorted({line for lines in lists for line in lines})


@pytest.mark.parametrize("declared", declared_requirements())
def test_the_lock_satisfies_pyproject(declared):
    wanted = Requirement(declared)
    pins = [pin for pin in map(Requirement, PINS) if pin.name == canonicalize_name(wanted.name)]
    versions = [specifier.version for pin in pins for specifier in pin.specifier]
    assert versions, f"{wanted.name} is not locked"
    assert [version for version in versions if version not in wanted.specifier] == []


def test_every_entry_is_an_exact_version():
    assert [pin for pin in PINS if not re.fullmatch(r"[\w.-]+==[\w.!+]+( ; .+)?", pin)] == []


def test_the_lock_holds_no_address():
    """An address would tie every install to the mirror of whoever last ran `make lock`."""
    assert re.findall(r"\S*(?:://|--\S*index|--find-links|--trusted-host)\S*", LOCK) == []
