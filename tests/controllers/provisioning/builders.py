"""Requests as the API server would hand them over, at a fixed present."""

from itertools import count

from sluice.api.conditions import timestamp
from sluice.api.config import Provisioning
from sluice.api.provisioning import ATOMIC_SCALE_UP, CHECK_CAPACITY
from sluice.controllers.provisioning.processor.policy import ProcessorPolicy
from sluice.state.request_info import RequestInfo, requested_pods

NOW = 1_800_000_000.0
HOUR, DAY = 3600, 86400
CHECK, ATOMIC = CHECK_CAPACITY, ATOMIC_SCALE_UP

_serial = count(1)


def condition(kind, status="True", ago=0, reason="Because", message=""):
    when = timestamp(NOW - ago)
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": when}


def request(kind, pods, *conditions, age=HOUR, **parameters):
    """`pods` is a count, or one for each pod set."""
    number, counts = next(_serial), pods if isinstance(pods, list) else [pods]
    metadata = {
        "namespace": "ns",
        "name": f"r{number}",
        "uid": f"uid{number}",
        "resourceVersion": str(number),
    }
    sets = [{"podTemplateRef": {"name": f"t{index}"}, "count": n} for index, n in enumerate(counts)]
    return RequestInfo(
        {
            "metadata": metadata | {"generation": 1, "creationTimestamp": timestamp(NOW - age)},
            "spec": {"provisioningClassName": kind, "podSets": sets, "parameters": parameters},
            "status": {"conditions": list(conditions)},
        }
    )


def after(update):
    return RequestInfo(update.obj | update.patch)


def stated(update):
    return {c["type"]: (c["status"], c["reason"]) for c in update.patch["status"]["conditions"]}


def processor(**settings):
    return ProcessorPolicy(Provisioning.model_validate(settings))


def template(cpu=1, labels=None, **spec):
    container = {"name": "main", "image": "trainer", "resources": {"requests": {"cpu": str(cpu)}}}
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": [container], **spec}}


def needs(of, *templates):
    return requested_pods(
        of, [{"template": each} for each in templates or [template()]], [], lambda _: None, ""
    )
