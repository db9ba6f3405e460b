"""What the API server's admission plugins and other webhooks will make of a pod template.

A plugin may add the toleration that lets a pod onto GPU nodes, and a webhook a sidecar. A plan made from the bare
template would miss both. So a pod is created from it in a dry run, and what changed is kept on the Workload, where
`explain` and the next leader find it.
"""

import hashlib
import logging
from collections import OrderedDict
from typing import NamedTuple

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.resources import PODS
from sluice.api.workload import Workload
from sluice.jobs.batch_job import JOB_POD_LABELS
from sluice.kube.client import ApiError, Client
from sluice.translate.records import annotations_of, labels_of
from sluice.translate.shapes import pod_shape

logger = logging.getLogger(__name__)

_KEPT, _LIFE, _RETRY = 4096, 600.0, 15.0  # results, and seconds until one is asked for again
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
    transient: bool = False  # it was refused since a webhook is down


def pod_of(namespace: str, template: Obj, spec: Obj) -> Obj:
    labels = {key: value for key, value in labels_of(template).items() if key not in JOB_POD_LABELS}
    metadata = {"generateName": "sluice-dry-run-", "labels": labels, "annotations": annotations_of(template)}
    return {"metadata": metadata | {"namespace": namespace}, "spec": _slim(spec)}


def stored_changes(workload: Workload) -> dict[str, Obj]:
    """By pod set. Raises ValueError."""
    changes: dict[str, Obj] = orjson.loads(workload.metadata.annotations.get(keys.POD_CHANGES, "{}"))
    return changes


class DryRuns:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._results: OrderedDict[bytes, DryRunResult] = OrderedDict()

    def get(self, pod: Obj, now: float) -> DryRunResult | None:
        result = self._results.get(_digest(pod))
        return result if result and now < result.expires_at else None

    async def create(self, pod: Obj, now: float) -> None:
        try:
            created = await self._client.create(PODS, pod, dry_run=True)
            result = DryRunResult(_changes(pod, created["spec"]), now + _LIFE)
        except (ApiError, ValueError) as error:
            if isinstance(error, ApiError) and not error.refused:
                raise
            logger.info("Planning by the bare template, since a dry run of its pod failed: %s", error)
            transient = isinstance(error, ApiError) and error.transient
            result = DryRunResult(None, now + (_RETRY if transient else _LIFE), transient)
        self._results.pop(digest := _digest(pod), None)
        self._results[digest] = result
        if len(self._results) > _KEPT:
            self._results.popitem(last=False)


def _digest(pod: Obj) -> bytes:
    return hashlib.sha256(orjson.dumps(pod, option=orjson.OPT_SORT_KEYS)).digest()


def _slim(spec: Obj) -> Obj:
    """Spark names the image elsewhere, and a pod must have one."""
    return spec | {
        field: [
            {"image": "unknown"} | {k: v for k, v in c.items() if k in _CONTAINER_FIELDS} for c in spec[field]
        ]
        for field in _CONTAINERS
        if spec.get(field)
    }


def _changes(pod: Obj, created: Obj) -> Obj:
    """Only those that bear on where it can run."""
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
