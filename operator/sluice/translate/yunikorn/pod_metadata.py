"""Reads YuniKorn's labels and annotations on a pod."""

import json

from pydantic import TypeAdapter, ValidationError

from sluice.api.application import TASK_GROUPS, USER_INFO, YUNIKORN, TaskGroup
from sluice.api.base import Obj
from sluice.api.limits import MAX_PODS
from sluice.api.parse_errors import describe
from sluice.api.quantity import parse_amount, quantity_problems
from sluice.api.scalars import parse_count, parse_flag
from sluice.api.workload import MAX_POD_SETS
from sluice.translate.records import annotations_of, labels_of
from sluice.translate.shapes import pod_shape
from sluice.translate.yunikorn.quotas import dns_label
from sluice.translate.yunikorn.tree import User

DEFAULT_SCHEDULER = "default-scheduler"
_APP_ID, _QUEUE, USERNAME = YUNIKORN + "app-id", YUNIKORN + "queue", YUNIKORN + "username"
_PARAMETERS, _ALLOW_PREEMPTION = YUNIKORN + "schedulingPolicyParameters", YUNIKORN + "allow-preemption"
# Where the application id and the queue are looked for, in order.
_ID_KEYS = (
    ("labels", _APP_ID),
    ("annotations", _APP_ID),
    ("labels", "applicationId"),
    ("labels", "spark-app-selector"),
)
_QUEUE_KEYS = (("labels", _QUEUE), ("annotations", _QUEUE), ("labels", "queue"))
# A bare `queue` label is too common to mean YuniKorn.
OPT_IN_KEYS = (*_ID_KEYS, *_QUEUE_KEYS[:2])

_GROUPS = TypeAdapter(list[TaskGroup])


def _values(pod: Obj, places: tuple[tuple[str, str], ...]) -> list[str]:
    metadata = pod.get("metadata") or {}
    return list(dict.fromkeys(filter(None, ((metadata.get(part) or {}).get(key) for part, key in places))))


def application_id(pod: Obj, namespace: str, unique: str = "") -> str:
    """A pod that names no application joins its namespace's, or gets its own if `unique` gives a suffix."""
    generated = f"{namespace[:26]}-{unique}" if unique else f"yunikorn-{namespace}-autogen"
    return next(iter(_values(pod, _ID_KEYS)), generated[:63])


def queue_of(pod: Obj) -> str:
    return next(iter(_values(pod, _QUEUE_KEYS)), "")


def disagreements(pod: Obj) -> list[str]:
    return [
        f"The pod names more than one {what} ({', '.join(values)}), and the first counts"
        for what, values in (("application", _values(pod, _ID_KEYS)), ("queue", _values(pod, _QUEUE_KEYS)))
        if len(values) > 1
    ]


def user_of(pod: Obj) -> User | None:
    """Returns the submitter that the pod names. That can be trusted only once the webhook has seen the pod."""
    try:
        info = json.loads(annotations_of(pod).get(USER_INFO, ""))
        name, groups = info["user"], info.get("groups") or []
    except (ValueError, TypeError, KeyError, RecursionError):
        name, groups = labels_of(pod).get(USERNAME), []
    valid = name and isinstance(groups, list) and all(isinstance(each, str) for each in (name, *groups))
    return User(name, tuple(groups)) if valid else None


def user_info(user: User) -> str:
    return json.dumps({"user": user.name, "groups": user.groups}, separators=(",", ":"))


def preemptible(obj: Obj) -> bool | None:
    """Reads a pod or a PriorityClass. Returns None if it does not say."""
    return parse_flag(annotations_of(obj).get(_ALLOW_PREEMPTION, ""))


def task_groups(pod: Obj) -> list[TaskGroup]:
    """Raises ValueError if the annotation is malformed."""
    try:
        parsed = json.loads(annotations_of(pod).get(TASK_GROUPS) or "[]", parse_float=str)
        groups = _GROUPS.validate_python(parsed)
    except ValidationError as error:
        raise ValueError("; ".join(describe(error)[:3])) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if len(groups) > MAX_POD_SETS:
        raise ValueError(f"it has {len(groups)} groups, and {MAX_POD_SETS} is the limit")
    for index, group in enumerate(groups):
        if not group.name or group.name in (earlier.name for earlier in groups[:index]):
            raise ValueError(f"[{index}].name: each group needs a name of its own")
        if not 0 < group.min_member <= MAX_PODS:
            raise ValueError(f"[{index}].minMember: must be from 1 to {MAX_PODS}, not {group.min_member}")
        for name, amount in group.min_resource.items():
            for problem in quantity_problems(amount, f"[{index}].minResource.{name}"):
                raise ValueError(problem)
        try:
            pod_shape("", member_template(group))
        except ValueError as error:
            raise ValueError(f"[{index}]: {error}") from None
    return groups


def member_template(group: TaskGroup) -> Obj:
    """Returns a pod template that stands in for the group's pods until they exist."""
    container = {"name": dns_label(group.name), "resources": {"requests": group.min_resource}}
    parts = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
    spec = {part: value for part, value in group.wire().items() if part in parts and value}
    return {"metadata": {"labels": group.labels}, "spec": {"containers": [container], **spec}}


def member_requests(group: TaskGroup) -> dict[str, int]:
    return {name: parse_amount(name, amount) for name, amount in group.min_resource.items()}


def gang_parameters(pod: Obj) -> tuple[Obj, list[str]]:
    """Returns fields for a BatchApplication's spec, and warnings."""
    fields: Obj = {}
    warnings = []
    for pair in annotations_of(pod).get(_PARAMETERS, "").split():
        key, _, value = pair.partition("=")
        if key == "gangSchedulingStyle" and value in ("Soft", "Hard"):
            fields["gangStyle"] = value
        elif key == "placeholderTimeoutInSeconds" and (timeout := parse_count(value)) is not None:
            fields |= {"gangTimeoutSeconds": timeout} if timeout else {}
        else:
            warnings.append(
                f"{pair!r} in {_PARAMETERS} is ignored: the parameters are "
                "gangSchedulingStyle (Soft or Hard) and placeholderTimeoutInSeconds (a whole number)"
            )
    return fields, warnings
