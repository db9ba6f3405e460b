"""The operator starting, failing to, and coming back."""

import json
import signal
import socket

import pytest

from e2e.support import builders as make
from e2e.support.admission import await_pods, counts, released
from e2e.support.cluster import is_true
from e2e.support.gangs import bound, members, pod_group
from e2e.support.waits import eventually
from sluice.api import crds
from sluice.api.resources import CRDS
from sluice.kube.client import ApiError


def test_an_outage_blocks_only_queued_work_and_what_happened_meanwhile_is_seen(cluster, operator):
    cluster.create(make.queues(cpu=4), make.pod("ends"), make.pod("goes"), make.pod("stays"), make.job("job"))
    [member] = await_pods(cluster, "Job/job", 1)
    cluster.create([make.pod(name) for name in ("c", "b", "a")])
    eventually(lambda: counts(cluster), (4, 3))

    operator.kill()
    cluster.create(make.pod("web", queue=None))
    for queued in (make.pod("batch"), make.job("batch")):
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.create(queued)
    cluster.finish("ends")
    cluster.delete("Pod/goes", gracePeriodSeconds=0)
    cluster.delete(cluster.workload("Pod/stays"))
    operator.start()

    eventually(lambda: counts(cluster), (4, 1))
    eventually(lambda: released(cluster), {"stays", "web", "c", "b", member["metadata"]["name"]})


def test_a_kill_amid_admissions_never_overruns_the_quota(cluster, operator):
    cluster.create(make.queues(cpu=8), [make.pod(f"p{n}") for n in range(20)])
    eventually(lambda: len(released(cluster)), 8)
    for name in released(cluster):
        cluster.finish(name)
    operator.kill()
    assert len(released(cluster)) <= 8

    operator.start()
    eventually(lambda: (counts(cluster), len(released(cluster))), ((8, 4), 8))
    assert len(cluster.list("Workload")) == 20


@pytest.mark.no_operator
def test_a_port_in_use_and_an_absent_crd_each_give_one_line(cluster, control_plane, tmp_path):
    (tmp_path / "config.yaml").write_text("clientConnection: {qps: 5}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = ["run", "--local", f"--health-port={port}", "--metrics-port=0"]
        done = cluster.sluice(
            *flags, "--log-format=json", f"--config={tmp_path / 'config.yaml'}", check=False
        )
        warning, error = done.stderr.splitlines()
        assert json.loads(warning)["message"].endswith("clientConnection: has no effect in Sluice")
        assert (done.returncode, f"sluice: cannot serve probes on port {port}" in error) == (1, True)

        [crd] = [crd for crd in crds.definitions() if crd["spec"]["names"]["kind"] == "WorkloadPriorityClass"]
        cluster.delete(crd)
        try:
            eventually(lambda: cluster.find(crd), None)
            done = cluster.sluice(*flags, check=False)
        finally:
            control_plane.create(crd)
            eventually(lambda: is_true(cluster.get(crd), "Established"))
    [error] = done.stderr.splitlines()
    assert (done.returncode, "lacks the CRDs for WorkloadPriorityClass" in error) == (1, True)


@pytest.mark.no_operator
def test_a_restart_of_the_api_server_is_survived(cluster, operator, control_plane):
    operator.start()
    cluster.create(make.queues(cpu=1), make.pod("a"), make.pod("b"))
    eventually(lambda: (counts(cluster), released(cluster)), ((1, 1), {"a"}))

    control_plane.supervisor.stop("kube-apiserver", signal.SIGKILL)
    control_plane.start_apiserver()
    cluster.delete("Pod/a", gracePeriodSeconds=0)

    eventually(lambda: cluster.phase("b"), "Running", seconds=90)  # the scheduler reconnects too


@pytest.mark.no_operator
def test_sigterm_ends_it_cleanly_while_the_api_server_is_down(cluster, operator, control_plane):
    operator.start()
    control_plane.supervisor.stop("kube-apiserver", signal.SIGKILL)
    try:
        eventually(lambda: operator.metric("sluice_failing_watches"))
        operator.stop()
    finally:
        control_plane.start_apiserver()
    assert "ERROR" not in operator.log()


def test_a_crd_that_is_uninstalled_and_installed_again_is_watched_again(cluster, operator):
    [crd] = [crd for crd in crds.definitions() if crd["spec"]["names"]["kind"] == "PodGroup"]
    process = operator.process
    cluster.delete(crd)
    try:
        eventually(lambda: operator.metric("sluice_failing_watches"), 1)
        cluster.create(make.queues(cpu=1), make.pod("a"))
        eventually(lambda: released(cluster), {"a"})
    finally:
        cluster.api.request("POST", CRDS.path(), crd)
    eventually(lambda: operator.metric("sluice_failing_watches"), 0)
    for name in ("first", "second"):  # the first may still come with a listing
        eventually(lambda name=name: cluster.create(pod_group(name, 1)))
        cluster.create(members(name, 1))
        eventually(lambda name=name: f"{name}-0" in bound(cluster))
    assert (operator.process is process, "ERROR" in operator.log()) == (True, False)
