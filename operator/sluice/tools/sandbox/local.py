"""Sluice, its dashboard and the stand-in autoscaler as child processes, beside a sandbox's control plane."""

from pathlib import Path

from sluice.tools.sandbox.controlplane import NAMESPACE, ControlPlane
from sluice.tools.sandbox.processes import LOOPBACK, answers, free_ports, python

NAME = "sluice"
SLUICE = python("sluice.tools.cli.main")


def start_operator(plane: ControlPlane, config: Path | None, *flags: str) -> str:
    """Wait until it is ready, and return the URL of its metrics."""
    health, metrics = free_ports(2)
    argv = [*SLUICE, "run", "--local", f"--namespace={NAMESPACE}", *flags]
    argv += [f"--health-port={health}", f"--metrics-port={metrics}"]
    if config:
        argv.append(f"--config={config.absolute()}")
    child = plane.supervisor.start(NAME, argv, {"KUBECONFIG": str(plane.operator_kubeconfig)})
    plane.supervisor.wait_for(child, lambda: answers(f"http://{LOOPBACK}:{health}/readyz"))
    return f"http://{LOOPBACK}:{metrics}/metrics"


def start_dashboard(plane: ControlPlane, config: Path | None) -> str:
    """Wait until it is served, and return its URL."""
    [port] = free_ports(1)
    argv = [*SLUICE, "dashboard", f"--port={port}", *([f"--config={config.absolute()}"] if config else [])]
    child = plane.supervisor.start("dashboard", argv, {"KUBECONFIG": str(plane.kubeconfig)})
    url = f"http://{LOOPBACK}:{port}/"
    plane.supervisor.wait_for(child, lambda: answers(url))
    return url


def start_autoscaler(plane: ControlPlane, most_nodes: int) -> None:
    argv = [*python("sluice.tools.sandbox.autoscaler"), str(most_nodes)]
    plane.supervisor.start("autoscaler", argv, {"KUBECONFIG": str(plane.kubeconfig)})
