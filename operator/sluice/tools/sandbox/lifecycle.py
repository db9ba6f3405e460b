"""Works out the status that a pod would have if its containers ran as its annotations describe."""

import math
from dataclasses import dataclass

from sluice.api.base import Obj
from sluice.api.conditions import seconds, timestamp
from sluice.translate.records import is_condition_true

PREFIX = "sandbox.sluice.dev/"
RUN_SECONDS = PREFIX + "run-seconds"
EXIT_CODE = PREFIX + "exit-code"
READY_SECONDS = PREFIX + "ready-seconds"
STOP_SECONDS = PREFIX + "stop-seconds"
STOP_EXIT_CODE = PREFIX + "stop-exit-code"

_TERMINATED = 143  # the exit code after SIGTERM


@dataclass(frozen=True)
class PodUpdate:
    """What to do about a pod now, and when to look again. Times are seconds since the epoch."""

    status: Obj | None = None
    delete: bool = False
    again_at: float = math.inf


def next_step(pod: Obj, now: float) -> PodUpdate:
    metadata, status = pod["metadata"], pod.get("status", {})
    deleting = "deletionTimestamp" in metadata
    if status.get("phase") in ("Succeeded", "Failed"):
        # A final DELETE first sets the grace period to 0. If it is cut off there, it must be repeated.
        held = metadata.get("deletionGracePeriodSeconds") == 0 and bool(metadata.get("finalizers"))
        return PodUpdate(delete=deleting and not held)
    try:
        run = _duration(pod, RUN_SECONDS, math.inf)
        warm_up = _duration(pod, READY_SECONDS, 0)
        stop = _duration(pod, STOP_SECONDS, 0)
        exit_code = _exit_code(pod, EXIT_CODE, 0)
        stop_exit_code = _exit_code(pod, STOP_EXIT_CODE, _TERMINATED)
    except ValueError as error:
        return PodUpdate(
            ended(pod, _TERMINATED, now) if deleting else _if_changed(pod, _refused(pod, str(error)))
        )
    started = seconds(status["startTime"]) if "startTime" in status else math.floor(now)
    stops_at = math.inf
    if deleting:
        deleted_at = seconds(metadata["deletionTimestamp"]) - metadata.get("deletionGracePeriodSeconds", 0)
        stops_at = deleted_at + stop
    if now >= stops_at:
        return PodUpdate(ended(pod, stop_exit_code, now))
    if now >= started + run and status.get("phase") == "Running":
        return PodUpdate(ended(pod, exit_code, now))
    ready = now >= started + warm_up
    again_at = min(started + run, stops_at, math.inf if ready else started + warm_up)
    state = {"running": {"startedAt": timestamp(started)}}
    return PodUpdate(_if_changed(pod, _status(pod, "Running", state, ready, now)), again_at=again_at)


def ended(pod: Obj, exit_code: int, now: float) -> Obj:
    """Returns the status of a pod whose containers have all exited."""
    terminated = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": pod.get("status", {}).get("startTime", timestamp(now)),
        "finishedAt": timestamp(now),
    }
    return _status(pod, "Failed" if exit_code else "Succeeded", {"terminated": terminated}, False, now)


def _refused(pod: Obj, message: str) -> Obj:
    state = {"waiting": {"reason": "CreateContainerConfigError", "message": message}}
    containers = [_container(container, state, False) for container in pod["spec"]["containers"]]
    return {"message": message, "containerStatuses": containers}


def _status(pod: Obj, phase: str, state: Obj, ready: bool, now: float) -> Obj:
    spec, status = pod["spec"], pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    gates_pass = all(is_condition_true(pod, gate["conditionType"]) for gate in spec.get("readinessGates", ()))
    wanted = {"Initialized": True, "ContainersReady": ready, "Ready": ready and gates_pass}
    for kind, value in wanted.items():
        if conditions.get(kind, {}).get("status") != str(value):
            conditions[kind] = {"type": kind, "status": str(value), "lastTransitionTime": timestamp(now)}
    done = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    return {
        "phase": phase,
        "message": None,
        "startTime": status.get("startTime", timestamp(now)),
        "conditions": list(conditions.values()),
        "containerStatuses": [_container(container, state, ready) for container in spec["containers"]],
        "initContainerStatuses": [
            _container(init, state, ready)
            if init.get("restartPolicy") == "Always"
            else _container(init, done, True)
            for init in spec.get("initContainers", ())
        ],
    }


def _container(container: Obj, state: Obj, ready: bool) -> Obj:
    resources = {key: value for key, value in container.get("resources", {}).items() if key != "claims"}
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "restartCount": 0,
        "state": state,
        "ready": ready,
        "started": "running" in state,
        "resources": resources,  # a resize takes effect at once
        "allocatedResources": resources.get("requests", {}),
    }


def _if_changed(pod: Obj, wanted: Obj) -> Obj | None:
    """Returns `wanted`, or None if the pod's status says the same already."""

    def gist(status: Obj) -> object:
        containers = [
            (c["ready"], list(c["state"]), c.get("resources", {}))
            for c in (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        ]
        conditions = {c["type"]: c["status"] for c in status.get("conditions", ())}
        return status.get("phase"), status.get("message"), containers, conditions

    current = pod.get("status", {})
    return None if gist(current | wanted) == gist(current) else wanted


def _duration(pod: Obj, key: str, default: float) -> float:
    text = pod["metadata"].get("annotations", {}).get(key)
    if text is None:
        return default
    if text == "never":
        return math.inf
    if not (text.isdecimal() and len(text) < 10):
        raise ValueError(f'{key} must be a whole number of seconds or "never", not {text[:40]!r}')
    return int(text)


def _exit_code(pod: Obj, key: str, default: int) -> int:
    text = pod["metadata"].get("annotations", {}).get(key, str(default))
    if not (text.isdecimal() and len(text) < 4 and int(text) < 256):
        raise ValueError(f"{key} must be a number from 0 to 255, not {text[:40]!r}")
    return int(text)
