"""Asks a worker's read API when work would start there."""

import asyncio

from pydantic import ValidationError

from sluice.api.base import Obj
from sluice.api.conditions import timestamp
from sluice.api.resources import WORKLOADS
from sluice.api.visibility import DryRunRequest, Explanation
from sluice.controllers.multicluster.view import StartEstimate
from sluice.kube.client import ApiError, Client
from sluice.kube.read_api import ReadApi, UnavailableError
from sluice.text import counted
from sluice.translate.records import key_of

_TIMEOUT = 10.0  # seconds
_SOONEST, _LATEST = 5.0, 120.0  # seconds between two questions


def ask_again_at(answer: StartEstimate, reserved_at: float) -> float:
    """A burst gets the same answer for all its work, so new work asks again soon, and old work seldom."""
    return answer.asked_at + min(max(_SOONEST, (answer.asked_at - reserved_at) / 4), _LATEST)


async def ask(client: Client, copy: Obj, now: float, *, stored: bool) -> StartEstimate:
    """Unless the worker has `stored` the copy of the Workload, this is a dry run, which changes nothing there."""
    api, (namespace, name) = ReadApi(client), key_of(copy)
    try:
        async with asyncio.timeout(_TIMEOUT):
            if stored:
                version = copy["metadata"]["resourceVersion"]
                return answer_of(await api.explanation(WORKLOADS.kind.lower(), namespace, name, version), now)
            found = await api.dry_run(namespace, DryRunRequest(objects=[copy]))
            return answer_of(found[0], now)
    except UnavailableError as error:
        causes = {
            403: "the manager may not use its read API",
            404: "it has no read API, as only Sluice has one",
        }
        cause = causes.get(error.cause.status, "its read API fails")
    except (ApiError, TimeoutError, ValidationError, LookupError):
        cause = "its read API does not answer"
    return StartEstimate(now, f"gives no estimate: {cause}")


def answer_of(found: Explanation, now: float) -> StartEstimate:
    """Leaves out the explanation's message, which may name the work of other namespaces."""
    if found.state in ("Reserved", "Admitted"):
        return StartEstimate(now, "has room for it now", now)
    if found.starts_in_seconds == 0:
        by = f", by preempting {counted(len(found.preempts), 'workload')}" if found.preempts else ""
        return StartEstimate(now, f"would start it now{by}", now, preempts=bool(found.preempts))
    if found.starts_in_seconds:
        starts_at = now + found.starts_in_seconds
        return StartEstimate(
            now, f"would start it at about {timestamp(starts_at)}", starts_at, bool(found.preempts)
        )
    if found.can_never_fit or found.reason == "Misconfigured":
        return StartEstimate(now, f"would never start it ({found.reason})", never=True)
    return StartEstimate(now, f"cannot tell when it would start ({found.reason})")
