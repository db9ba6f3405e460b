"""Tests beside other projects' real programs. e2e/README.md says how to run them."""

import os

import pytest

pytest.register_assert_rewrite("e2e.upstream.life_cycle")

from e2e.support.frameworks import BUILT_IN  # noqa: E402
from e2e.support.programs import VARIABLE  # noqa: E402
from e2e.support.tenant import grant, tenant_of  # noqa: E402
from e2e.support.waits import eventually  # noqa: E402

_WORK = {each.resource.kind: each.resource for each in BUILT_IN}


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


@pytest.fixture
def work_goes_first(cluster):
    """Otherwise a framework's controller would bring back pods as fast as the cleanup removes them."""
    yield
    served = [resource.kind for resource in cluster.api.resources() if resource.kind in _WORK]

    def sweep():
        found = [obj for kind in served for obj in cluster.list(kind)]
        for obj in found:
            cluster.delete(obj)
            if obj["metadata"].get("finalizers"):
                cluster.patch(obj, {"metadata": {"finalizers": None}})
        return found

    eventually(sweep, [])


@pytest.fixture
def tenant(cluster, tmp_path):
    """Someone who may edit the frameworks' objects, but not their status."""
    with tenant_of(cluster, tmp_path) as tenant:
        rules = [
            {"apiGroups": [r.group], "resources": [r.plural, f"{r.plural}/scale"], "verbs": ["*"]}
            for r in _WORK.values()
        ]
        grant(cluster, "tenant", "frameworks", rules)
        yield tenant
