"""`sluice sandbox`: a throwaway cluster with Sluice in it."""

import shlex
import signal
import sysconfig
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sluice.tools.sandbox.controlplane import ControlPlane
    from sluice.tools.sandbox.demo import DemoProgress

_COLOURS = {"waiting": "yellow", "running": "green", "finished": "blue", "failed": "red"}


def sandbox(
    demo: Annotated[
        bool, typer.Option("--demo", help="Show the examples wait, start and finish, then clean up.")
    ] = False,
    config: Annotated[Path | None, typer.Option(help="Sluice's configuration file.")] = None,
    cpu_nodes: Annotated[int, typer.Option(min=0, max=2000, help="Nodes with 16 CPUs.")] = 2,
    gpu_nodes: Annotated[int, typer.Option(min=0, max=2000, help="Nodes with 32 CPUs and 4 GPUs.")] = 2,
    autoscale: Annotated[
        int, typer.Option(min=0, max=2000, help="Add up to this many more nodes, for pods that fit nowhere.")
    ] = 0,
) -> None:
    """Try Sluice on a real control plane with simulated nodes. Containers are not run."""
    from sluice.api import crds
    from sluice.api.config import load_configuration
    from sluice.tools.sandbox import local, nodes
    from sluice.tools.sandbox.controlplane import ControlPlane
    from sluice.tools.sandbox.processes import Supervisor

    load_configuration(config)  # a bad file should not cost a cluster's start
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if ending is not signal.SIGHUP or signal.getsignal(ending) is not signal.SIG_IGN:  # nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        with Supervisor() as supervisor:
            typer.echo("Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager.")
            plane = ControlPlane(supervisor)
            plane.start(crds.definitions())
            plane.create(*map(nodes.cpu_node, range(cpu_nodes)), *map(nodes.gpu_node, range(gpu_nodes)))
            if autoscale:
                local.start_autoscaler(plane, autoscale)
            typer.echo(f"Starting Sluice, with {cpu_nodes} CPU nodes and {gpu_nodes} GPU nodes.")
            metrics = local.start_operator(plane, config)
            typer.secho("The nodes are simulated: pods are scheduled, but containers are not run.", bold=True)
            if demo:
                _demonstrate(plane)
            else:
                _serve(plane, metrics, local.start_dashboard(plane, config))
    except KeyboardInterrupt:
        typer.echo("\nThe sandbox is stopped and removed.")
        raise typer.Exit(130 if demo else 0) from None
    typer.echo("\nAll done, and the sandbox is removed. `sluice sandbox` keeps one up for you to try.")


def _demonstrate(plane: "ControlPlane") -> None:
    from sluice.tools.sandbox import demo, examples

    def narrate(seconds: float, title: str, progress: "DemoProgress") -> None:
        stage = typer.style(f"{progress.stage:<8}", fg=_COLOURS[progress.stage])
        typer.echo(f"{seconds:4.0f} s  {title:<18}  {stage}  {progress.detail}")

    typer.echo(f"\nSubmitting queues.yaml, pods.yaml and jobs.yaml from {examples.DIRECTORY}\n")
    demo.run(plane, narrate)


def _serve(plane: "ControlPlane", metrics: str, dashboard: str) -> None:
    from sluice.tools.sandbox import examples, local
    from sluice.tools.sandbox.binaries import executable

    def quoted(path: Path) -> str:
        return shlex.quote(str(path))

    typer.echo(f"""
In another terminal:

  export KUBECONFIG={quoted(plane.kubeconfig)}
  export PATH={quoted(executable("kubectl").parent)}:"$PATH":{quoted(Path(sysconfig.get_path("scripts")))}
  kubectl apply -f {quoted(examples.DIRECTORY / "queues.yaml")}
  kubectl apply -f {quoted(examples.DIRECTORY / "jobs.yaml")}
  kubectl get workloads --watch

Dashboard:    {dashboard}
Sluice's log: {plane.supervisor.children[local.NAME].log}
Its metrics:  {metrics}

The sandbox is ready. Ctrl-C stops it and removes everything.""")
    while True:
        plane.supervisor.check()
        time.sleep(0.5)
