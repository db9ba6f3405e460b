"""What elastic work needs on the way from Kueue and back. Its slices are the same under both, but not its marks."""

import copy
import time
from collections.abc import Iterator, Sequence

from sluice.api import conditions, keys
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import value_at, values_at
from sluice.api.resources import JOBS, Resource
from sluice.api.workload import Workload
from sluice.api.writes import Update, merge_patch
from sluice.jobs import registry
from sluice.jobs.elastic import ElasticJob, asks_to_be_elastic
from sluice.jobs.injection import add_gate
from sluice.jobs.kinds.ray import RAY_CLUSTER, RAY_JOB
from sluice.jobs.kinds.ray_service import RAY_SERVICE
from sluice.kube.client import Client, list_all
from sluice.state.slices import WITHDRAWN, replaced_name
from sluice.tools.objects.metadata import owner_uids
from sluice.translate.admissions import reserved_counts
from sluice.translate.records import annotations_of, key_of, labels_of

RAY_CLUSTERS = RAY_CLUSTER.resource
_RAY_TEMPLATES = ("headGroupSpec.template", "workerGroupSpecs.*.template")
# The kinds that Kueue resizes, each with the templates that it gates at creation. Sluice gates them at admission.
_GATED = {
    JOBS: ["spec.template"],
    RAY_CLUSTERS: [f"spec.{path}" for path in _RAY_TEMPLATES],
    RAY_SERVICE.resource: [f"spec.rayClusterConfig.{path}" for path in _RAY_TEMPLATES],
    RAY_JOB.resource: [],
}


async def unmarked_clusters(client: Client) -> list[tuple[Obj, Obj]]:
    """Returns Kueue's elastic RayClusters, each with the patch after which Sluice lets its autoscaler resize it."""
    adapter, patches = RAY_CLUSTER.adapter(lambda *_: None), []
    for cluster in await list_all(client, RAY_CLUSTERS) if await client.serves(RAY_CLUSTERS) else ():
        if not (asks_to_be_elastic(cluster) and adapter.gates_new_pods(cluster)):
            continue
        if registry.is_controlled_by(cluster, (RAY_JOB.resource, RAY_SERVICE.resource)):
            if keys.CHILD not in labels_of(cluster):
                patches.append((cluster, {"metadata": {"labels": {keys.CHILD: "true"}}}))
        elif keys.RESIZABLE not in annotations_of(cluster):
            patches.append((cluster, {"metadata": {"annotations": {keys.RESIZABLE: "true"}}}))
    return patches


def is_elastic(workload: Obj) -> bool:
    return annotations_of(workload).get(keys.ELASTIC) == "true"


def resized_kind(workload: Obj) -> Resource | None:
    """Returns the kind of an elastic Workload's job, if Kueue can resize that."""
    kinds = _GATED if is_elastic(workload) else ()
    return next((kind for kind in kinds if registry.is_controlled_by(workload, [kind])), None)


async def read_jobs(client: Client, workloads: list[Obj]) -> dict[Resource, list[Obj]]:
    """Returns the elastic jobs of these Workloads, by the kinds that Kueue can resize."""
    uids = owner_uids(workloads)
    kinds = dict.fromkeys(filter(None, map(resized_kind, workloads)))
    return {
        kind: [
            job
            for job in await list_all(client, kind)
            if job["metadata"]["uid"] in uids and asks_to_be_elastic(job)
        ]
        for kind in kinds
    }


def _is_dispatched(workload: Obj) -> bool:
    return keys.ORIGIN in labels_of(workload) or bool(value_at(workload, "status.clusterName"))


def withdrawn_growth(workloads: Sequence[Obj]) -> Iterator[tuple[Obj, Obj]]:
    """Yields each slice that waits to replace another, with the patch that finishes it. Kueue then makes its own.

    Kueue orders slices by whole seconds, and may ungate nothing for one that is as old as the slice that it replaced.
    """
    holding = {key_of(w) for w in workloads if value_at(w, "status.admission") and not _is_dispatched(w)}
    for each in filter(resized_kind, workloads):
        replaced = key_of(each)._replace(name=replaced_name(each))
        if replaced in holding and not value_at(each, "status.admission"):
            found = Workload.model_validate(each).status.conditions
            message = "Withdrawn when Kueue took over"
            conditions.put(
                found, conditions.FINISHED, True, WITHDRAWN, message, now=time.time(), generation=None
            )
            yield each, {"status": {"conditions": [condition.wire() for condition in found]}}


def slice_for_kueue(workload: Obj) -> Obj | None:
    """Kueue ungates as many pods as the spec counts, and restores an evicted job's templates from it."""
    if (kind := resized_kind(workload)) is None:
        return None
    if _is_dispatched(workload):
        return None  # Kueue deletes a worker's copy that differs from its original, with the job.
    model, pod_sets = Workload.model_validate(workload), copy.deepcopy(workload["spec"]["podSets"])
    held, reclaimed = reserved_counts(model), {e.name: e.count for e in model.status.reclaimable_pods}
    for each in pod_sets:
        if each["name"] in held:
            each["count"] = held[each["name"]] + reclaimed.get(each["name"], 0)
        if _GATED[kind]:
            add_gate(each["template"]["spec"], keys.ELASTIC)
    return {"spec": {"podSets": pod_sets}} if pod_sets != workload["spec"]["podSets"] else None


def job_for_kueue(kind: Resource, job: Obj) -> Obj:
    """Returns a patch that gates a waiting job's templates, and takes away a minimum, which Kueue would refuse."""
    wanted = copy.deepcopy(job)
    record = registry.owner_record(kind, job, Configuration())
    work = record.integration.new_job(record, "", (), lambda *_: None)
    assert isinstance(work, ElasticJob)
    if not work.started:
        for template in (each for path in _GATED[kind] for each in values_at(wanted, path)):
            add_gate(template["spec"], keys.ELASTIC)
    for write in work.scale_back():  # Sluice was stopped while it shrank a Job.
        if isinstance(write, Update):
            wanted["spec"] |= write.patch.get("spec", {})
    for key in (keys.MIN_PARALLELISM, keys.SCALED_DOWN):
        annotations_of(wanted).pop(key, None)
    return merge_patch(job, wanted)
