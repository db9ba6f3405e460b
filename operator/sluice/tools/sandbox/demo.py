"""Submits the examples and narrates what the cluster does with them."""

import enum
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sluice.api.base import Obj
from sluice.errors import UserError
from sluice.tools.sandbox import examples
from sluice.tools.sandbox.controlplane import ControlPlane
from sluice.translate.status import condition, holds

_POLL_SECONDS = 0.4
_STALL_SECONDS = 45  # for anything at all to happen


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


Narrator = Callable[[float, str, DemoProgress], None]
"""Takes the seconds since the start, the work's name, and where it has got to."""


def run(plane: ControlPlane, narrate: Narrator) -> None:
    """Raises unless some work waited with a reason, and all of it was admitted, ran and finished."""
    plane.create(*examples.load("queues.yaml"))
    _await_queue(plane)
    unsubmitted = examples.load("pods.yaml") + examples.load("jobs.yaml")
    history: dict[str, list[DemoStage]] = {}
    started = changed = time.monotonic()
    while unsubmitted or any(stages[-1] is not DemoStage.FINISHED for stages in history.values()):
        # One at a time, each after the verdict on the last, so that the story is always the same.
        if unsubmitted and all(stages[-1] is not DemoStage.SUBMITTED for stages in history.values()):
            work = unsubmitted.pop(0)
            plane.create(work)
            history[_title(work)] = [DemoStage.SUBMITTED]
        else:
            time.sleep(_POLL_SECONDS)
        plane.supervisor.check()
        objects = json.loads(plane.kubectl("get", "pods,jobs,workloads", "-o", "json"))["items"]
        # Ends first: they are why something else started.
        news = [(_title(obj), progress(obj, objects)) for obj in objects if _title(obj) in history]
        for title, now in sorted(news, key=lambda item: item[1].stage is not DemoStage.FINISHED):
            if now.stage not in history[title]:
                history[title].append(now.stage)
                changed = time.monotonic()
                narrate(changed - started, title, now)
            if now.stage is DemoStage.FAILED:
                raise UserError(f"the demo failed: {title} {now.detail}")
        if time.monotonic() - changed > _STALL_SECONDS:
            raise UserError(f"the demo is stuck: {_unfinished(history)}")
    if not any(DemoStage.WAITING in stages for stages in history.values()):
        raise UserError("the demo failed: nothing waited, though the examples exceed their quota")


def progress(work: Obj, objects: Sequence[Obj]) -> DemoProgress:
    """Where a pod or a Job has got to, judging by the namespace's pods and Workloads."""
    uid = work["metadata"]["uid"]
    owned = [o for o in objects if any(r["uid"] == uid for r in o["metadata"].get("ownerReferences", ()))]
    pods = [obj for obj in (work, *owned) if obj["kind"] == "Pod"]
    workload: Obj = next((obj for obj in owned if obj["kind"] == "Workload"), {})
    status, reserved = workload.get("status", {}), condition(workload, "QuotaReserved")
    phases = {pod["status"]["phase"] for pod in pods}
    if "Failed" in phases:
        return DemoProgress(DemoStage.FAILED, "has a failed pod")
    if phases - {"Pending"} and "admission" not in status:
        return DemoProgress(DemoStage.FAILED, "started without quota")
    if holds(workload, "Finished"):
        return DemoProgress(DemoStage.FINISHED, "its quota is free again")
    if phases == {"Running"}:
        nodes = ", ".join(sorted({pod["spec"]["nodeName"] for pod in pods}))
        return DemoProgress(
            DemoStage.RUNNING, f"on {nodes}, with the quota of {status['admission']['clusterQueue']}"
        )
    if reserved.get("status") == "False":
        return DemoProgress(DemoStage.WAITING, reserved["message"])
    return DemoProgress(DemoStage.SUBMITTED)


def _await_queue(plane: ControlPlane) -> None:
    plane.kubectl("wait", "--for=condition=Active", "localqueues", "--all", f"--timeout={_STALL_SECONDS}s")


def _title(obj: Obj) -> str:
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"


def _unfinished(history: Mapping[str, Sequence[DemoStage]]) -> str:
    return ", ".join(f"{title} is {s[-1]}" for title, s in history.items() if s[-1] is not DemoStage.FINISHED)
