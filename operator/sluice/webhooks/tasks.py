"""The mutating webhook's part for YuniKorn's pods. It gates them, and records who submitted them.

A controller creates pods on another's behalf. So the authenticated user is also written into the pod template of
whatever a person submits, and Kubernetes' own controllers are trusted to hand it down.
"""

import re
import uuid

from sluice.api import resources as kinds
from sluice.api.application import SCHEDULER, TASK, USER_INFO
from sluice.api.base import Obj
from sluice.api.config import Applications
from sluice.jobs.kinds import yunikorn
from sluice.translate.records import annotations_of, controller_of, labels_of
from sluice.translate.yunikorn import pod_metadata
from sluice.translate.yunikorn.tree import User
from sluice.webhooks.submitter import pod_template

_CONTROLLERS = re.compile(
    "system:kube-controller-manager|system:serviceaccount:kube-system:"
    "(job|cronjob|deployment|replicaset|statefulset|daemon-set|replication)-controller"
)


def take_from_yunikorn(pod: Obj) -> None:
    """Hands a new pod to kube-scheduler, and removes the label that only `gate` may set."""
    if pod["spec"].get("schedulerName") == SCHEDULER:
        pod["spec"]["schedulerName"] = pod_metadata.DEFAULT_SCHEDULER
    labels_of(pod).pop(TASK, None)


def gate(request: Obj, settings: Applications) -> None:
    """Gates the request's pod as a task, and records its user. Raises ValueError."""
    pod, user = request["object"], _requester(request)
    believed = user.name in settings.trusted_users or _CONTROLLERS.fullmatch(user.name)
    _record_user(pod, pod_metadata.user_info((pod_metadata.user_of(pod) if believed else None) or user))
    unique = str(uuid.uuid4()) if settings.unique_ids else ""
    yunikorn.gate(pod, pod_metadata.application_id(pod, request["namespace"], unique))


def record_user_in_template(request: Obj, settings: Applications) -> None:
    """An edit keeps the recorded user, since a change of template would restart the pods. Raises ValueError."""
    kind, user = request["kind"]["kind"], _requester(request)
    template, earlier = (pod_template(request.get(part) or {}) for part in ("object", "oldObject"))
    vouched_for = user.name in settings.trusted_users and pod_metadata.user_of(template)
    if not template or _CONTROLLERS.fullmatch(user.name) or vouched_for:
        return
    info = annotations_of(earlier).get(USER_INFO) or pod_metadata.user_info(user)
    owned = kind == kinds.REPLICA_SETS.kind and controller_of(request["object"])
    if owned and annotations_of(template).get(USER_INFO, info) != info:
        # A Deployment would not recognise a changed ReplicaSet as its own, and would make more without end.
        raise ValueError(f"{user.name} may not set {USER_INFO}: see sluice.applications.trustedUsers")
    _record_user(template, info)


def _requester(request: Obj) -> User:
    return User(request["userInfo"]["username"], tuple(request["userInfo"].get("groups") or ()))


def _record_user(pod: Obj, info: str) -> None:
    pod["metadata"] = (pod.get("metadata") or {}) | {"annotations": annotations_of(pod) | {USER_INFO: info}}
