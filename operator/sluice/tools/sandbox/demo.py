"""Submits the examples and narrates what the cluster does with them."""

import enum
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

import typer

from sluice.api.base import Obj
from sluice.errors import UserError
from sluice.tools.sandbox import examples
from sluice.tools.sandbox.controlplane import ControlPlane
from sluice.translate.records import find_condition, is_condition_true

_POLL_SECONDS = 0.4
# The demo fails if nothing happens for this long.
_STALL_SECONDS = 45

_COLOURS = {"waiting": "yellow", "running": "green", "finished": "blue", "failed": "red"}


class DemoStage(enum.StrEnum):
    SUBMITTED = "submitted"
    WAITING = "waiting"
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"


@dataclass(frozen=True)
class DemoProgress:
    stage: DemoStage
    detail: str = ""


def run_demo(plane: ControlPlane) -> None:
    """Raises UserError unless some work waited with a reason, and all of it was admitted, ran and finished."""
    typer.echo(f"\nSubmitting queues.yaml, pods.yaml and jobs.yaml from {examples.DIRECTORY}\n")
    plane.create(*examples.load("queues.yaml"))
    plane.kubectl("wait", "--for=condition=Active", "localqueues", "--all", f"--timeout={_STALL_SECONDS}s")
    unsubmitted = examples.load("pods.yaml") + examples.load("jobs.yaml")
    history: dict[str, list[DemoStage]] = {}
    started = changed = time.monotonic()
    while unsubmitted or any(stages[-1] is not DemoStage.FINISHED for stages in history.values()):
        # Each is submitted once the one before waits or runs, so that every demo goes the same way.
        if unsubmitted and all(stages[-1] is not DemoStage.SUBMITTED for stages in history.values()):
            work = unsubmitted.pop(0)
            plane.create(work)
            history[_title(work)] = [DemoStage.SUBMITTED]
        else:
            time.sleep(_POLL_SECONDS)
        plane.supervisor.check()
        objects = json.loads(plane.kubectl("get", "pods,jobs,workloads", "-o", "json"))["items"]
        # Work that finished is reported first, since that is why other work started.
        news = [(_title(obj), progress(obj, objects)) for obj in objects if _title(obj) in history]
        for title, now in sorted(news, key=lambda item: item[1].stage is not DemoStage.FINISHED):
            if now.stage not in history[title]:
                history[title].append(now.stage)
                changed = time.monotonic()
                stage = typer.style(f"{now.stage:<8}", fg=_COLOURS[now.stage])
                typer.echo(f"{changed - started:4.0f} s  {title:<18}  {stage}  {now.detail}")
            if now.stage is DemoStage.FAILED:
                raise UserError(f"the demo failed: {title} {now.detail}")
        if time.monotonic() - changed > _STALL_SECONDS:
            stuck = (f"{title} is {s[-1]}" for title, s in history.items() if s[-1] is not DemoStage.FINISHED)
            raise UserError(f"the demo is stuck: {', '.join(stuck)}")
    if not any(DemoStage.WAITING in stages for stages in history.values()):
        raise UserError("the demo failed: nothing waited, though the examples exceed their quota")


def progress(work: Obj, objects: Sequence[Obj]) -> DemoProgress:
    """Returns how far a pod or a Job has got, judging by the namespace's pods and Workloads."""
    uid = work["metadata"]["uid"]
    owned = [o for o in objects if any(r["uid"] == uid for r in o["metadata"].get("ownerReferences", ()))]
    pods = [obj for obj in (work, *owned) if obj["kind"] == "Pod"]
    workload: Obj = next((obj for obj in owned if obj["kind"] == "Workload"), {})
    status, reserved = workload.get("status", {}), find_condition(workload, "QuotaReserved")
    phases = {pod["status"]["phase"] for pod in pods}
    if "Failed" in phases:
        return DemoProgress(DemoStage.FAILED, "has a failed pod")
    if phases - {"Pending"} and "admission" not in status:
        return DemoProgress(DemoStage.FAILED, "started without quota")
    if is_condition_true(workload, "Finished"):
        return DemoProgress(DemoStage.FINISHED, "its quota is free again")
    if phases == {"Running"}:
        nodes = ", ".join(sorted({pod["spec"]["nodeName"] for pod in pods}))
        return DemoProgress(
            DemoStage.RUNNING, f"on {nodes}, with the quota of {status['admission']['clusterQueue']}"
        )
    if reserved.get("status") == "False":
        return DemoProgress(DemoStage.WAITING, reserved["message"])
    return DemoProgress(DemoStage.SUBMITTED)


def _title(obj: Obj) -> str:
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"
