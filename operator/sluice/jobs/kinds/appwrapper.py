"""An AppWrapper, which holds the manifests of other objects and creates them once it is resumed.

Those manifests cannot change. So an admission goes into each component's `podSetInfos`, which the controller merges
into the pod templates.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import PodSetPaths, value_at, values_at
from sluice.api.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS
from sluice.jobs.elastic import asks_to_be_elastic
from sluice.jobs.framework import FrameworkIntegration, condition, describe, field
from sluice.jobs.framework_adapter import FrameworkAdapter, PodSetTemplate, whole_number
from sluice.jobs.injection import ADMISSION_LABELS, INJECTED_FIELDS
from sluice.jobs.interface import Cause, ComposeError
from sluice.jobs.kinds import jobset, kubeflow, ray
from sluice.translate.records import annotations_of, is_condition_true, labels_of
from sluice.translate.shapes import AddedLabels

_INFOS = "podSetInfos"
# The frameworks whose pod sets the controller finds by itself, as it does those of Kubernetes' own kinds.
_FRAMEWORKS = (jobset.JOB_SET, kubeflow.PYTORCH_JOB, ray.RAY_CLUSTER, ray.RAY_JOB)
_PATH = re.compile(r"template(\.[^.\[\]]+|\[[0-9]+\])*")
_STEP = re.compile(r"\.([^.\[\]]+)|\[([0-9]+)\]")


class _Source(NamedTuple):
    """Where one pod set comes from."""

    component: Obj
    pod_set: PodSetTemplate  # As the wrapped object names it. Its template is part of the component.


class AppWrapperAdapter(FrameworkAdapter):
    def _sources(self, obj: Obj) -> dict[str, _Source]:
        """Returns them by Kueue's names, which count through all components."""
        components = values_at(obj, "spec.components.*")
        found = [_Source(each, pod_set) for each in components for pod_set in self._pod_sets(each)]
        # A new object may have only a generateName yet.
        prefix = (obj["metadata"].get("name") or "appwrapper").replace(".", "-")
        return {f"{prefix[: 62 - len(str(i))]}-{i}": source for i, source in enumerate(found)}

    def _pod_sets(self, component: Obj) -> list[PodSetTemplate]:
        """A declared count is believed only for a kind that Sluice cannot count."""
        counted = self._counted(component["template"])
        declared = [
            PodSetTemplate("", whole_number(each, "replicas"), _template_at(component, each["path"]), each)
            for each in values_at(component, "podSets.*")
        ]
        if not (counted and declared):
            return counted or declared
        by_template = {id(each.template): each for each in counted}
        if sorted(id(each.template) for each in declared) != sorted(by_template):
            raise ComposeError(
                f"the podSets of its {component['template']['kind']} must list each pod template once"
            )
        return [by_template[id(each.template)] for each in declared]

    def _counted(self, wrapped: Obj) -> list[PodSetTemplate]:
        if adapter := self._adapter_of(wrapped):
            if asks_to_be_elastic(wrapped):
                raise ComposeError(
                    f"its {wrapped['kind']} cannot change size: remove the annotation {keys.ELASTIC}"
                )
            if value_at(wrapped, "spec.submitterPodTemplate"):
                raise ComposeError(
                    "its RayJob cannot have a submitterPodTemplate, which would not be charged"
                )
            try:
                # The controller knows nothing of a RayJob's submitter, whose item is the RayJob itself.
                return [each for each in adapter.templates(wrapped) if not _is_submitter(each, wrapped)]
            except ComposeError as error:
                raise ComposeError(f"in its {wrapped['kind']}, {error}") from None
        kind = {key: wrapped.get(key) for key in ("apiVersion", "kind")}
        if kind == PODS.type_meta:
            return [PodSetTemplate("", 1, wrapped, wrapped)]
        if kind == JOBS.type_meta:
            count = jobset.pods_per_job(wrapped, "spec")
        elif kind in (DEPLOYMENTS.type_meta, STATEFUL_SETS.type_meta):
            count = whole_number(wrapped, "spec.replicas")
        else:
            return []
        return [PodSetTemplate("", count, wrapped["spec"]["template"], wrapped)]

    def _adapter_of(self, wrapped: Obj) -> FrameworkAdapter | None:
        found = (each for each in _FRAMEWORKS if each.resource.type_meta.items() <= wrapped.items())
        return next((each.adapter(self._lookup) for each in found), None)

    def _read_templates(self, obj: Obj) -> Iterator[PodSetTemplate]:
        for name, (component, pod_set) in self._sources(obj).items():
            template = pod_set.template
            marks = labels_of(template).keys() & {*ADMISSION_LABELS, keys.MANAGED}
            if marks := marks | (annotations_of(template).keys() & {keys.WORKLOAD, keys.SLICE_NAME}):
                raise ComposeError(
                    f"remove {min(marks)} from its pod templates, since that is Sluice's to set"
                )
            yield replace(pod_set, name=name, template=copy.deepcopy(template), item=component)

    def has_admission(self, obj: Obj) -> bool:
        return any(values_at(obj, f"spec.components.*.{_INFOS}"))

    def write_templates(self, obj: Obj, pod_sets: Sequence[PodSetTemplate]) -> None:
        for component in values_at(obj, "spec.components.*"):
            component.pop(_INFOS, None)
        sources = self._sources(obj)
        for each in (each for each in pod_sets if keys.WORKLOAD in annotations_of(each.template)):
            component, original = sources[each.name]
            component.setdefault(_INFOS, []).append(_additions(original.template, each.template))

    def outcome(self, obj: Obj) -> Cause | None:
        """A failed AppWrapper may keep its pods for a while, and gives them up if it is suspended."""
        ended = super().outcome(obj)
        lingers = ended and ended.reason == "Failed" and is_condition_true(obj, "ResourcesDeployed")
        return None if lingers else ended

    def _wrapped(self, obj: Obj, pod_set: str) -> tuple[Obj, str]:
        """Returns the object that has this pod set, and the name that it has there. Raises ComposeError."""
        self.templates(obj)  # This validates the object.
        if (source := self._sources(obj).get(pod_set)) is None:
            raise ComposeError(f"it has no pod set {pod_set}")
        wrapped = source.component["template"]
        return wrapped | {"metadata": {"name": None} | (wrapped.get("metadata") or {})}, source.pod_set.name

    def added_labels(self, obj: Obj, pod_set: str) -> AddedLabels:
        own = {"workload.codeflare.dev/appwrapper": obj["metadata"]["name"]}
        try:
            wrapped, name = self._wrapped(obj, pod_set)
        except ComposeError:
            return own
        if adapter := self._adapter_of(wrapped):
            return {**adapter.added_labels(wrapped, name), **own}
        return {**(keys.JOB_POD_LABELS if wrapped.get("kind") == JOBS.kind else {}), **own}

    def unmodeled_constraints(self, obj: Obj, pod_set: str) -> tuple[str, ...]:
        wrapped, name = self._wrapped(obj, pod_set)
        adapter = self._adapter_of(wrapped)
        return adapter.unmodeled_constraints(wrapped, name) if adapter else ()


def _is_submitter(pod_set: PodSetTemplate, wrapped: Obj) -> bool:
    return pod_set.name == "submitter" and pod_set.item is wrapped


def _template_at(component: Obj, path: str) -> Obj:
    """Follows a path such as `template.spec.workers[0].template`."""
    found: Any = component["template"] if _PATH.fullmatch(path) else None
    try:
        for name, index in _STEP.findall(path):
            found = found[name or int(index)]
    except (LookupError, TypeError):
        found = None
    if not isinstance(found, dict):
        raise ComposeError(f"the path {path!r} of its podSets leads to no pod template")
    return found


def _additions(original: Obj, admitted: Obj) -> Obj:
    """Returns an entry of `podSetInfos`, whose fields are named as a template's."""
    info = {}
    for part, names in INJECTED_FIELDS.items():
        for name in names:
            before, now = value_at(original, f"{part}.{name}", ()), value_at(admitted, f"{part}.{name}", ())
            if added := [entry for entry in now if entry not in before]:
                info[name] = {key: now[key] for key in added} if isinstance(now, dict) else added
    return info


APP_WRAPPER = FrameworkIntegration(
    describe(
        "workload.codeflare.dev/v1beta2",
        "AppWrapper",
        PodSetPaths(each="spec.components", template="template"),  # The adapter looks further in.
        succeeded=field("status.phase", "Succeeded"),
        failed=field("status.phase", "Failed"),
        active=condition("QuotaReserved"),
        ready=condition("PodsReady"),
        managed_by="spec.managedBy",
    ),
    AppWrapperAdapter,
    creates=[each.resource for each in _FRAMEWORKS],
)
