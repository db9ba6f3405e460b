"""Runs a Deployment's pod as a local process, for as long as that pod exists."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sluice.kube.client import ApiError
from sluice.tools.sandbox.lifecycle import STOP_SECONDS

# The annotation that leaves it to `following` to say when a deleted pod has stopped.
STOPS_WITH_PROCESS = {STOP_SECONDS: "never"}

HTTPS = 443


def require_https_port():
    """The sandbox's Services have loopback addresses, so a process can listen on one and needs no kube-proxy."""
    __tracebackhide__ = True
    try:
        socket.create_server(("127.96.255.254", HTTPS)).close()
    except OSError as error:
        pytest.skip(f"cannot listen on port {HTTPS} of a Service's loopback address: {error}")


@contextlib.contextmanager
def following(cluster, supervisor, name, *, namespace, labels, command, mount=lambda: None):
    """Starts `command()`, an argv and an environment, for the pod with these labels, and stops it when that goes.

    As a kubelet does, it starts a process again that exits, and keeps its files up to date by calling `mount`.
    """
    ended, running_for = threading.Event(), None

    def tend():
        nonlocal running_for
        pods = cluster.list("Pod", namespace=namespace, labels=labels, fields="status.phase=Running")
        leaving = [pod for pod in pods if "deletionTimestamp" in pod["metadata"]]
        staying = [pod["metadata"]["uid"] for pod in pods if pod not in leaving]
        child = supervisor.children.get(name)
        if child and (running_for not in staying or child.process.poll() is not None):
            supervisor.stop(name)
        for pod in leaving:
            cluster.delete(pod, gracePeriodSeconds=0)
        if staying:
            mount()
            if name not in supervisor.children:
                supervisor.start(name, *command())
                running_for = staying[0]

    def loop():
        while not ended.wait(0.3):
            try:
                tend()
            except ApiError as error:
                if not error.stale:  # Helm makes and removes a release's objects one by one
                    raise

    with ThreadPoolExecutor(1) as pool:
        tending = pool.submit(loop)
        try:
            yield
        finally:
            ended.set()
            tending.result()
