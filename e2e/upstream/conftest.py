"""Tests beside other projects' real programs. docs/upstream-tests.md says how to run them."""

import os

import pytest

from e2e.support.programs import VARIABLE


def pytest_runtest_setup():
    """Skips before any fixture starts a control plane."""
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} names no folder of programs")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {})
        for plane in filter(None, map(fixtures.get, ("control_plane", "plane"))):
            for name, child in plane.supervisor.children.items():
                if str(child.process.args[0]).startswith(os.path.abspath(os.environ[VARIABLE])):
                    report.sections.append((f"{name}'s log", child.log_tail()))
    return report
