"""Records who submitted queued work, and keeps that record through every edit.

A controller creates work on another's behalf. So the submitter is also written into the pod template of whatever a
person creates, and Kubernetes' own controllers are trusted to hand it down. That costs no look-up for each pod. It
is safe because every template that has the annotation passes through here, whether or not it names a queue.

The functions that end in `_test` say in CEL which requests need that.
"""

import json
from collections.abc import Sequence

from sluice.api import cel, keys
from sluice.api import resources as kinds
from sluice.api.application import USER_INFO
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import value_at
from sluice.api.resources import Resource
from sluice.jobs import registry
from sluice.kube.reviews import Reviews, action
from sluice.translate.records import annotations_of, controller_of, labels_of, set_submitter, submitter_of

# Where an object says that it is queued or makes queued work. Each mark is the path of some metadata's owner, the
# part of that metadata, and a key.
_Mark = tuple[str, str, str]
_JOB_TEMPLATE = "spec.jobTemplate"
_BY_KIND = {(resource.api_version, resource.kind): resource for resource in kinds.POD_TEMPLATE_PATHS}
# Other projects' kinds whose pods are gated, such as LeaderWorkerSet, by the name that they mark templates with.
_MARKING_KINDS = {
    each.name: each.resource
    for each in registry.INTEGRATIONS
    if each.marks_templates and each.resource.foreign
}
_OWN_MARKS: list[_Mark] = [("", "labels", keys.QUEUE), ("", "labels", keys.MANAGED)]


def _template_marks(configuration: Configuration) -> list[_Mark]:
    entries = [
        ("labels", keys.QUEUE),
        ("annotations", keys.SUBMITTER),
        ("annotations", keys.SUSPENDING_PARENT),
    ]
    entries += [("labels", keys.POD_GROUP)] * configuration.sluice.pod_groups.enabled
    entries += [("annotations", USER_INFO)] * configuration.sluice.applications.enabled
    marks = [(path, *entry) for path in dict.fromkeys(kinds.POD_TEMPLATE_PATHS.values()) for entry in entries]
    return [*marks, (_JOB_TEMPLATE, "labels", keys.QUEUE)]


class Submitters:
    def __init__(self, configuration: Configuration, reviews: Reviews) -> None:
        self._reviews, self._template_marks = reviews, _template_marks(configuration)
        self._queues_everything = configuration.manage_jobs_without_queue_name

    async def record(self, request: Obj) -> None:
        """Sets the annotation on the object of an AdmissionRequest, and on its pod template. Raises ApiError."""
        obj, old, user = request["object"], request.get("oldObject"), request["userInfo"]
        if keys.CHILD in labels_of(obj):
            return  # It runs on its owner's Workload.
        template = pod_template(obj)
        if old:
            submitter = self._after_edit(obj, old, user["username"])
            # A change of template restarts pods, and a Job's is refused. So it gains the annotation only with another.
            in_template = submitter_of(pod_template(old)) or (
                submitter if _template_changed(obj, old) else ""
            )
        else:
            submitter = in_template = await self._of_new(obj, template, user)
        set_submitter(obj, submitter)
        if template:
            set_submitter(template, in_template)

    async def _of_new(self, obj: Obj, template: Obj, user: Obj) -> str:
        owner = controller_of(obj) or {}
        resource = _BY_KIND.get((owner.get("apiVersion", ""), owner.get("kind", "")))
        if resource and await self._is_controller(user, resource):
            return submitter_of(template or obj)
        parent = _MARKING_KINDS.get(annotations_of(template).get(keys.SUSPENDING_PARENT, ""))
        if parent and await self._is_controller(user, parent):
            return ""  # Its Workloads take the submitter from the object that the controller acts for.
        return str(user.get("username", ""))

    def _after_edit(self, obj: Obj, old: Obj, editor: str) -> str:
        """Who created an object is not known afterwards, so one that is edited into a queue is the editor's."""
        if obj["kind"] == kinds.PODS.kind:
            # Only the importer and administrators can queue a pod that exists.
            return submitter_of(old) if keys.MANAGED in labels_of(old) else ""
        always = self._queues_everything or obj["kind"] == kinds.WORKLOADS.kind
        marks = [*_OWN_MARKS, *self._template_marks] if pod_template(old) else _OWN_MARKS
        if always or any(_has(old, mark) for mark in marks):
            return submitter_of(pod_template(old)) or submitter_of(old)
        return editor

    async def _is_controller(self, user: Obj, resource: Resource) -> bool:
        """The right must hold in all namespaces, which a namespace's owner cannot grant. Its review is cached."""
        return await self._reviews.allows(user, action("update", resource, "status"))


def pod_template(obj: Obj) -> Obj:
    """Returns an empty dict for a kind that Kubernetes' own controllers make no pods of."""
    resource = _BY_KIND.get((obj.get("apiVersion", ""), obj.get("kind", "")))
    found: Obj = value_at(obj, kinds.POD_TEMPLATE_PATHS[resource], {}) if resource else {}
    return found


def _template_changed(obj: Obj, old: Obj) -> bool:
    def compared(of: Obj) -> object:
        template = pod_template(of)
        annotations = annotations_of(template) | {keys.SUBMITTER: ""}
        return (
            labels_of(value_at(of, _JOB_TEMPLATE, {})),
            labels_of(template),
            annotations,
            template.get("spec"),
        )

    return compared(obj) != compared(old)


def _has(obj: Obj, mark: _Mark) -> bool:
    path, part, key = mark
    return key in value_at(obj, f"{path}.metadata.{part}".lstrip("."), {})


def _entry(obj: str, mark: _Mark) -> str:
    path, part, key = mark
    return ".?".join(filter(None, (obj, *path.split("."), "metadata", part))) + f"[?'{key}']"


def _any(obj: str, marks: Sequence[_Mark]) -> str:
    return "(" + " || ".join(f"{_entry(obj, mark)}.hasValue()" for mark in marks) + ")"


def _in_template(obj: str) -> str:
    first, second = (
        _entry(obj, (path, "annotations", keys.SUBMITTER))
        for path in dict.fromkeys(kinds.POD_TEMPLATE_PATHS.values())
    )
    return f"{first}.or({second}).orValue('')"


def new_object_test(configuration: Configuration, defaulted: Sequence[str], *, templates: bool) -> str:
    """Tests for new work that is not recorded yet. `defaulted` are the namespaces with a default LocalQueue."""
    user = "request.userInfo.username"
    unrecorded = f"{cel.annotation('object', keys.SUBMITTER)} != {user}"
    queued = _any("object", _OWN_MARKS)
    if templates:
        unrecorded += f" || {_in_template('object')} != {user}"
        queued += f" || {_any('object', _template_marks(configuration))}"
        queued += f" || request.namespace in {json.dumps(list(defaulted))}" * bool(defaulted)
    return unrecorded if configuration.manage_jobs_without_queue_name else f"({queued}) && ({unrecorded})"


def edit_test(configuration: Configuration, *, templates: bool) -> str:
    """Tests for an edit that changes the record of queued work, or that puts an object in a queue."""
    changed = f"!({cel.same_annotation(keys.SUBMITTER)})"
    queued = "true" if configuration.manage_jobs_without_queue_name else _any("oldObject", _OWN_MARKS)
    joins = f"{_any('object', _OWN_MARKS)} && !{_any('oldObject', _OWN_MARKS)}"
    if not templates:
        return f"{changed} && {queued} || {joins}"
    new, old = (_any(obj, _template_marks(configuration)) for obj in ("object", "oldObject"))
    return (
        f"{_in_template('object')} != {_in_template('oldObject')} || {changed} && ({queued} || {old}) "
        f"|| {joins} || {new} && !{old}"
    )


def pod_edit_test() -> str:
    """Like `edit_test`, for a pod that is or becomes managed."""
    managed = cel.has_label("oldObject", keys.MANAGED)
    new, old = (cel.annotation(obj, keys.SUBMITTER) for obj in ("object", "oldObject"))
    return f"{new} != ({managed} ? {old} : '')"
