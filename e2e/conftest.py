"""Fixtures for tests on a real control plane. e2e/README.md shows how to use them."""

import json
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("e2e.support")

from e2e.support import builders, frameworks  # noqa: E402
from e2e.support.api import Api  # noqa: E402
from e2e.support.cleanup import Cleanup  # noqa: E402
from e2e.support.cluster import Cluster  # noqa: E402
from e2e.support.operator import InstalledOperator, LocalOperator  # noqa: E402
from e2e.support.policies import Policies  # noqa: E402
from e2e.support.rbac import AuditLog  # noqa: E402
from sluice.api import crds  # noqa: E402
from sluice.errors import UserError  # noqa: E402
from sluice.tools.sandbox.binaries import kubernetes_version  # noqa: E402
from sluice.tools.sandbox.controlplane import ControlPlane  # noqa: E402
from sluice.tools.sandbox.processes import Supervisor  # noqa: E402

EXTERNAL = os.environ.get("SLUICE_E2E_KUBECONFIG")

collect_ignore = ["node"]  # `make e2e-node` names it, once it has a real kubelet

_SANDBOX_MARKS = {"sandbox", "config", "no_operator"}
_SANDBOX_FIXTURES = {"operator", "nodes", "control_plane", "plane"}
_ROOMY_NODE = builders.node("roomy", cpu=1000, memory="4Ti", gpu=100, pods=2000)
_OPERATOR = pytest.StashKey()


def pytest_configure():
    """A mistyped version fails once, not in every test."""
    # The control planes' programs inherit these. They trade memory for CPU time, which bounds a whole run.
    os.environ.setdefault("GOGC", "400")
    os.environ.setdefault("GOMEMLIMIT", "1GiB")
    try:
        kubernetes_version()
    except UserError as error:
        raise pytest.UsageError(str(error)) from error


def pytest_collection_modifyitems(config, items):
    """Put tests with the same config together, and on an external cluster drop those that need a sandbox."""
    ours = [item for item in items if item.path.is_relative_to(Path(__file__).parent)]
    dropped = [item for item in ours if EXTERNAL and _needs_sandbox(item)]
    config.hook.pytest_deselected(items=dropped)
    others = [item for item in items if item not in ours]
    kept = [item for item in ours if item not in dropped]
    items[:] = sorted(kept, key=lambda item: json.dumps(_operator_needs(item), sort_keys=True)) + others


def _needs_sandbox(item):
    return _SANDBOX_MARKS & {mark.name for mark in item.iter_markers()} or _SANDBOX_FIXTURES & {
        *item.fixturenames
    }


def _operator_needs(item):
    config = item.get_closest_marker("config")
    return {
        "config": config.args[0] if config else {},
        "absent": bool(item.get_closest_marker("no_operator")),
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if operator := item.stash.get(_OPERATOR, None):
        operator.check()
        _forbid_tracebacks(operator.log())
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (operator := item.stash.get(_OPERATOR, None)):
        report.sections.append(("Sluice's log", operator.log()[-20_000:]))
    return report


def _forbid_tracebacks(log):
    if "Traceback (most recent call last)" in log:
        pytest.fail("the operator logged a traceback", pytrace=False)


@pytest.fixture(scope="session")
def _supervisor():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture(scope="session")
def audit_log(_supervisor):
    """What the session's operator asks of the API server."""
    return AuditLog(_supervisor)


@pytest.fixture(scope="session")
def control_plane(_supervisor, audit_log):
    """The session's sandbox, with the CRDs and one roomy node."""
    plane = ControlPlane(_supervisor, audit_log.apiserver_flags)
    plane.start(crds.definitions())
    plane.create(_ROOMY_NODE)
    return plane


@pytest.fixture
def apiserver_flags():
    """More flags for `plane`. A module may override this."""
    return {}


@pytest.fixture
def plane(apiserver_flags):
    """A control plane of the test's own, with no CRDs, no nodes and no Sluice."""
    with Supervisor() as supervisor:
        plane = ControlPlane(supervisor, apiserver_flags)
        plane.start(crds=[])
        yield plane
        for log in supervisor.directory.glob("sluice*.log"):
            print(log.read_text())  # shown if the test failed


@pytest.fixture(scope="session")
def _api(request):
    with Api(Path(EXTERNAL) if EXTERNAL else request.getfixturevalue("control_plane").kubeconfig) as api:
        yield api


@pytest.fixture(scope="session")
def _session_operator(request):
    return (
        InstalledOperator(EXTERNAL) if EXTERNAL else LocalOperator(request.getfixturevalue("control_plane"))
    )


@pytest.fixture(scope="session")
def _cleanup(_api):
    return Cleanup(_api)


@pytest.fixture(scope="session")
def _policies():
    return Policies()


@pytest.fixture
def cluster(request, _api, _session_operator, _cleanup, _policies, tmp_path_factory):
    """A fresh namespace, in a cluster where Sluice runs and no queue exists."""
    operator = _session_operator
    operator.begin_test(**_operator_needs(request.node))
    request.node.stash[_OPERATOR] = operator
    cluster = Cluster(_api, tmp_path_factory.getbasetemp())
    if not EXTERNAL:
        _policies.await_in_force(cluster)
        audit_log = request.getfixturevalue("audit_log")
    yield cluster
    logged = len(operator.log())
    operator.end_test()
    try:
        # Before the cleanup, which may remove the CRD of an owner.
        missing_rights = [] if EXTERNAL else audit_log.missing_rights(_api, operator.configs)
    finally:
        _cleanup.after(cluster)
    if EXTERNAL:  # a sandbox keeps its emptied namespaces, since deleting one takes a hundred requests
        for namespace in cluster.namespaces:
            if cluster.find(f"Namespace/{namespace}"):
                cluster.delete(f"Namespace/{namespace}")
    _forbid_tracebacks(operator.log()[logged:])
    if missing_rights:
        pytest.fail(f"the chart's roles lack what the operator asked for: {missing_rights}", pytrace=False)


@pytest.fixture
def operator(cluster, _session_operator):
    """The operator's process, log and metrics."""
    return _session_operator


@pytest.fixture
def nodes(cluster):
    """Takes the roomy node away. Call it with `builders.node(...)` objects to add the test's own."""
    cluster.delete(_ROOMY_NODE)
    yield cluster.create
    cluster.api.request("POST", "/api/v1/nodes", _ROOMY_NODE)


@pytest.fixture(scope="module")
def _stand_in_crds(control_plane):
    with Api(control_plane.kubeconfig) as api, frameworks.stand_in_crds(api):
        yield


@pytest.fixture
def stand_in_frameworks(_stand_in_crds, cluster):
    """The frameworks' kinds, with no controllers."""
    yield
    frameworks.delete_owners(cluster)
