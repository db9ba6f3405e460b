"""Records who submitted a YuniKorn task, from the authenticated request.

A controller creates pods on another's behalf. So the user is also written into the pod template of whatever
a person submits, and Kubernetes' own controllers are trusted to hand it down.
"""

import re
from collections.abc import Sequence

from sluice.api import resources as kinds
from sluice.api.application import USER_INFO
from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.translate.records import annotations_of, controller_of
from sluice.translate.yunikorn import pod_metadata
from sluice.translate.yunikorn.tree import User

# The kinds that make pods, and where each has its template.
TEMPLATES: dict[Resource, tuple[str, ...]] = {
    **dict.fromkeys(
        (
            kinds.JOBS,
            kinds.DEPLOYMENTS,
            kinds.REPLICA_SETS,
            kinds.STATEFUL_SETS,
            kinds.DAEMON_SETS,
            kinds.REPLICATION_CONTROLLERS,
        ),
        ("spec", "template"),
    ),
    kinds.CRON_JOBS: ("spec", "jobTemplate", "spec", "template"),
}
_CONTROLLERS = re.compile(
    "system:kube-controller-manager|system:serviceaccount:kube-system:"
    "(job|cronjob|deployment|replicaset|statefulset|daemon-set|replication)-controller"
)


def sign_pod(request: Obj, trusted: Sequence[str]) -> None:
    pod, by = request["object"], _requester(request)
    believed = by.name in trusted or _CONTROLLERS.fullmatch(by.name)
    _write(pod, pod_metadata.user_info((pod_metadata.user_of(pod) if believed else None) or by))


def sign_template(request: Obj, trusted: Sequence[str]) -> None:
    """An edit keeps the user, or each would roll the pods. Raises ValueError."""
    kind, by = request["kind"]["kind"], _requester(request)
    template, earlier = (_template(kind, request.get(part) or {}) for part in ("object", "oldObject"))
    if (
        not template
        or _CONTROLLERS.fullmatch(by.name)
        or (by.name in trusted and pod_metadata.user_of(template))
    ):
        return
    info = annotations_of(earlier).get(USER_INFO) or pod_metadata.user_info(by)
    owned = kind == kinds.REPLICA_SETS.kind and controller_of(request["object"])
    if owned and annotations_of(template).get(USER_INFO, info) != info:
        # A Deployment would not know a changed ReplicaSet for its own, and would make more without end.
        raise ValueError(f"{by.name} may not set {USER_INFO}: see sluice.applications.trustedUsers")
    _write(template, info)


def _requester(request: Obj) -> User:
    return User(request["userInfo"]["username"], tuple(request["userInfo"].get("groups") or ()))


def _template(kind: str, obj: Obj) -> Obj:
    for step in next(path for resource, path in TEMPLATES.items() if resource.kind == kind):
        obj = obj.get(step) or {}
    return obj


def _write(pod: Obj, info: str) -> None:
    pod["metadata"] = (pod.get("metadata") or {}) | {"annotations": annotations_of(pod) | {USER_INFO: info}}
