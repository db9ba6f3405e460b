"""What the API server's admission plugins and other webhooks will make of a pod template.

A plugin may add the toleration that lets a pod onto GPU nodes, and a webhook a sidecar. A plan made from the bare
template would miss both. So a pod is created from it in a dry run, and what changed is kept on the Workload, where
`explain` and the next leader find it.
"""

import asyncio
import hashlib
import logging
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import FINISHED
from sluice.api.resources import PODS
from sluice.api.workload import Workload
from sluice.kube.client import ApiError, Client
from sluice.state.pod_specs import defaulted_spec, stored_changes
from sluice.state.workload_view import WorkloadView
from sluice.translate.records import annotations_of, labels_of
from sluice.translate.shapes import pod_shape

logger = logging.getLogger(__name__)

_MAX_RESULTS = 4096
_TTL, _RETRY = 600.0, 15.0  # seconds until a dry run is repeated, and until a failed one is
_CONTAINERS = ("containers", "initContainers")
_FIELDS = (
    *_CONTAINERS,
    "affinity",
    "nodeSelector",
    "overhead",
    "resources",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
)
# The rest of a container differs between the Jobs of a sweep, which should share one dry run.
_CONTAINER_FIELDS = ("name", "image", "resources", "ports", "restartPolicy", "securityContext")
_EVERY_PODS_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class DryRunResult(NamedTuple):
    changes: Obj | None  # the fields of the spec that were changed; None if the pod was refused
    expires_at: float
    transient: bool = False  # It was refused because a webhook is down.


class DryRunPlan(NamedTuple):
    untried: Sequence[Obj] = ()  # pods that need a dry run first
    patch: Obj | None = None  # that stores the results on the Workload
    retry_at: float | None = None


class DryRuns:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._results: OrderedDict[bytes, DryRunResult] = OrderedDict()

    def plan(self, view: WorkloadView, workload: Workload, now: float) -> DryRunPlan:
        """Performs no I/O. Dry runs are worth their requests only where nodes or taints decide the admission."""
        if workload.status.admission or view.find_true(FINISHED) or view.prebuilt or not view.suspendable:
            return DryRunPlan()
        if not (view.may_be_placed or any(flavor.spec.node_taints for flavor in view.queue_flavors)):
            return DryRunPlan()
        try:
            stored = stored_changes(workload)
            pods = {
                s.name: _pod(view.key.namespace, s.template, defaulted_spec(view, s))
                for s in workload.spec.pod_sets
            }
        except ValueError:  # The Workload is inadmissible, with this as its reason.
            return DryRunPlan()
        cached = {name: self._results.get(_digest(pod)) for name, pod in pods.items()}
        results = {name: result for name, result in cached.items() if result and now < result.expires_at}
        if untried := [pod for name, pod in pods.items() if name not in results]:
            return DryRunPlan(untried)
        wanted = {
            name: c for name, r in results.items() if (c := stored.get(name) if r.transient else r.changes)
        }
        patch = {
            "metadata": {"annotations": {keys.POD_CHANGES: orjson.dumps(wanted).decode() if wanted else None}}
        }
        retry_at = min((result.expires_at for result in results.values() if result.transient), default=None)
        return DryRunPlan(patch=None if wanted == stored else patch, retry_at=retry_at)

    async def create(self, pods: Sequence[Obj], now: float) -> None:
        await asyncio.gather(*(self._create(pod, now) for pod in pods))

    async def _create(self, pod: Obj, now: float) -> None:
        try:
            created = await self._client.create(PODS, pod, dry_run=True)
            result = DryRunResult(_changes(pod, created["spec"]), now + _TTL)
        except (ApiError, ValueError) as error:
            if isinstance(error, ApiError) and not error.refused:
                raise
            logger.info("Planning by the bare template, since a dry run of its pod failed: %s", error)
            transient = isinstance(error, ApiError) and error.transient
            result = DryRunResult(None, now + (_RETRY if transient else _TTL), transient)
        self._results.pop(digest := _digest(pod), None)
        self._results[digest] = result
        if len(self._results) > _MAX_RESULTS:
            self._results.popitem(last=False)


def _pod(namespace: str, template: Obj, spec: Obj) -> Obj:
    labels = {key: value for key, value in labels_of(template).items() if key not in keys.JOB_POD_LABELS}
    metadata = {"generateName": "sluice-dry-run-", "labels": labels, "annotations": annotations_of(template)}
    return {"metadata": metadata | {"namespace": namespace}, "spec": _slim(spec)}


def _digest(pod: Obj) -> bytes:
    return hashlib.sha256(orjson.dumps(pod, option=orjson.OPT_SORT_KEYS)).digest()


def _slim(spec: Obj) -> Obj:
    """Drops the containers' other fields. It also adds an image, which a pod must have and Spark names elsewhere."""
    return spec | {
        field: [
            {"image": "unknown"} | {k: v for k, v in c.items() if k in _CONTAINER_FIELDS} for c in spec[field]
        ]
        for field in _CONTAINERS
        if spec.get(field)
    }


def _changes(pod: Obj, created: Obj) -> Obj:
    """Returns the changed fields that bear on where the pod can run."""
    spec, created = pod["spec"], _slim(created)
    created["tolerations"] = [
        toleration
        for toleration in created.get("tolerations") or ()
        if toleration.get("key") not in _EVERY_PODS_TOLERATIONS
        or toleration in (spec.get("tolerations") or ())
    ]
    before = pod_shape("", pod)
    return {
        field: created.get(field)
        for field in _FIELDS
        if pod_shape("", pod | {"spec": spec | {field: created.get(field)}}) != before
    }
