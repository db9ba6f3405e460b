"""Lets users stop and resume their own Workloads, but not undo a stop that is not theirs.

`spec.active` does not say who set it. So the webhook records that in an annotation, and a policy lets a user resume
only what names that user. Sluice removes the annotation when it deactivates a Workload itself.
"""

from sluice.api import cel, keys
from sluice.api.base import Obj
from sluice.api.cel import Rule
from sluice.translate.records import annotations_of, labels_of, submitter_of

_USER = "request.userInfo.username"
_METADATA = ("labels", "finalizers", "ownerReferences", "generateName")


def record(request: Obj) -> None:
    """Sets the annotation on a Workload that is being edited."""
    obj, old, user = request["object"], request["oldObject"], request["userInfo"]["username"]
    stopped_by = annotations_of(old).get(keys.STOPPED_BY)
    if _is_active(obj):
        stopped_by = None
    elif _is_active(old) or (user != submitter_of(old) and _content(obj) == _content(old)):
        # Stopping what is stopped already changes nothing else. It makes a user's stop an administrator's.
        stopped_by = user
    if stopped_by:
        obj["metadata"]["annotations"] = annotations_of(obj) | {keys.STOPPED_BY: stopped_by}
    else:
        annotations_of(obj).pop(keys.STOPPED_BY, None)


def _is_active(workload: Obj) -> bool:
    return (workload.get("spec") or {}).get("active") is not False


def _content(workload: Obj) -> object:
    metadata, annotations = workload["metadata"], annotations_of(workload) | {keys.STOPPED_BY: ""}
    return workload["spec"], labels_of(workload), annotations, [metadata.get(field) for field in _METADATA]


def _active(obj: str) -> str:
    return f"{obj}.?spec.?active.orValue(true)"


def edit_test() -> str:
    """Tests in CEL whether an edit needs `record`."""
    return f"!{_active('object')} || {cel.annotation('object', keys.STOPPED_BY)} != ''"


def rules() -> list[Rule]:
    """Returns what holds for a user who may only patch Workloads. Their spec is checked in guards.py."""
    new, old = (cel.annotation(obj, keys.STOPPED_BY) for obj in ("object", "oldObject"))
    is_active, was_active = _active("object"), _active("oldObject")
    same = [f"object.metadata.?{field} == oldObject.metadata.?{field}" for field in _METADATA]
    same.append(cel.same_entries("metadata.annotations", [keys.STOPPED_BY]))
    # These tell the operator whether it wrote the admission itself.
    same.append(
        " == ".join(
            f"dyn({obj}.metadata).?managedFields.orValue([]).filter(e, e.?subresource.hasValue()).map(e, e.?manager)"
            for obj in ("object", "oldObject")
        )
    )
    return [
        (
            f"{cel.annotation('oldObject', keys.SUBMITTER)} == {_USER}",
            f"only the user in its annotation {keys.SUBMITTER}, or an administrator, can stop or resume this Workload",
        ),
        (" && ".join(same), "you can only stop or resume this Workload: its metadata cannot change"),
        (
            f"{was_active} || !{is_active} || {old} == {_USER}",
            "an administrator or a limit stopped this Workload, so only an administrator can resume it",
        ),
        (
            f"{is_active} ? {new} in ['', {old}] : {new} == ({was_active} ? {_USER} : {old})",
            f"Sluice is not running, so it cannot record this in {keys.STOPPED_BY}: try again later",
        ),
    ]
