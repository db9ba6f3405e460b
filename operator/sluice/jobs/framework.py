"""Declares another project's kind that has a suspend flag and pod templates, and holds its new objects."""

from collections.abc import Sequence
from typing import Any

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import Framework, PodSetPaths, StatusMatcher, put_at
from sluice.api.limits import check_pod_count
from sluice.api.resources import Resource
from sluice.jobs.elastic import asks_to_be_elastic
from sluice.jobs.framework_adapter import FrameworkAdapter
from sluice.jobs.framework_job import FrameworkJob
from sluice.jobs.injection import remove_admission_marks
from sluice.jobs.integration import JobIntegration, JobRecord, Lookup
from sluice.jobs.interface import (
    ComposeError,
    GenericJob,
)
from sluice.translate.pod_sets import topology_request
from sluice.translate.records import PodRecord, annotations_of, labels_of


def describe(api_version: str, kind: str, *pod_sets: PodSetPaths, **fields: Any) -> Framework:
    """Describes a built-in framework, with the fields of an entry of `sluice.customFrameworks`."""
    plural = f"{kind.lower()}s"
    return Framework(api_version=api_version, kind=kind, plural=plural, pod_sets=list(pod_sets), **fields)


def condition(kind: str) -> list[StatusMatcher]:
    return [StatusMatcher(condition=kind)]


def field(path: str, *values: str) -> list[StatusMatcher]:
    return [StatusMatcher(path=path, values=list(values))]


class FrameworkIntegration(JobIntegration):
    # The roles that projects ship for users may include the status, as Kubeflow's does, but never the finalizers.
    controller_subresource = "finalizers"

    def __init__(
        self,
        framework: Framework,
        adapter: type[FrameworkAdapter] = FrameworkAdapter,
        *,
        creates: Sequence[Resource] = (),
        watches: Sequence[Resource] = (),
        patches_status: bool = False,
        resize_paths: Sequence[str] | None = None,
    ) -> None:
        """`resize_paths` is None for a kind that cannot be elastic."""
        self.may_be_elastic, self.resize_paths = resize_paths is not None, resize_paths or ()
        self.name, self.resource, self.suspend_path = framework.name, framework.resource, framework.suspend
        self.creates, self.watches, self.patches_status = creates, watches, patches_status
        self.dispatchable, self.managed_by_path = bool(framework.managed_by), framework.managed_by or ""
        self._framework, self._adapter = framework, adapter

    def adapter(self, lookup: Lookup) -> FrameworkAdapter:
        return self._adapter(self._framework, lookup)

    def hold(self, obj: Obj, old: Obj | None) -> None:
        adapter, kind = self.adapter(lambda *_: None), self.resource.kind
        if asks_to_be_elastic(obj) and not self.may_be_elastic:
            raise ValueError(f"a {kind} cannot change size as it runs: remove the annotation {keys.ELASTIC}")
        for key in (keys.RESIZABLE, keys.SCALED_DOWN):
            annotations_of(obj).pop(key, None)
        try:
            # The object that holds its templates may be created after it.
            pod_sets = [] if adapter.templates_elsewhere else adapter.templates(obj)
        except ComposeError as error:
            raise ValueError(f"this {kind} cannot be queued: {error}") from None
        check_pod_count(f"the {kind}", sum(each.count for each in pod_sets))
        for each in pod_sets:
            topology_request(annotations_of(each.template), each.count)
        labels = {key for each in pod_sets for key in labels_of(each.template)}
        if adapter.has_admission(obj) or labels & {keys.POD_SET, keys.MANAGED}:
            for each in pod_sets:
                remove_admission_marks(each.template.get("metadata") or {})
                labels_of(each.template).pop(keys.MANAGED, None)
            adapter.write_templates(obj, pod_sets)
        for path in (self.suspend_path, *self.other_suspend_paths):
            put_at(obj, path, True)

    def paid_elsewhere(self, obj: Obj, configuration: Configuration) -> bool | None:
        return self._adapter.runs_on_other_quota(obj) or None

    def has_ended(self, obj: Obj) -> bool:
        endings = (*self._framework.succeeded, *self._framework.failed)
        return any(each.match(obj) is not None for each in endings)

    def workload_name(self, obj: Obj) -> str | None:
        return None if self._adapter.runs_on_other_quota(obj) else super().workload_name(obj)

    def new_job(self, record: JobRecord, name: str, pods: Sequence[PodRecord], lookup: Lookup) -> GenericJob:
        return FrameworkJob(record, pods, self.adapter(lookup), self.may_be_elastic)


class CustomIntegration(FrameworkIntegration):
    """An entry of `sluice.customFrameworks`. Its controller can only be assumed to write the status."""

    controller_subresource = "status"

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework, resize_paths=framework.count_paths)
