"""Objects as the store keeps them: a few fields at hand, and the rest as JSON bytes, a fifth the size of dicts."""

import math
import sys

import orjson

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.scalars import parse_count
from sluice.scheduler.pod_shape import PodShape
from sluice.scheduler.types import Key
from sluice.translate.shapes import pod_shape
from sluice.translate.status import holds

_GATES = (keys.ADMISSION_GATE, keys.TOPOLOGY_GATE)
_INDEXES = (
    keys.GROUP_POD_INDEX,
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
)
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"


def key_of(obj: Obj) -> Key:
    metadata = obj["metadata"]
    return Key(sys.intern(metadata.get("namespace", "")), metadata["name"])


def labels_of(obj: Obj) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def marked(obj: Obj, key: str) -> str:
    """A value that may be an annotation or a label. The annotation wins."""
    return annotations_of(obj).get(key) or labels_of(obj).get(key, "")


def controller_of(obj: Obj) -> Obj | None:
    owners: list[Obj] = obj["metadata"].get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), None)


def is_gated(spec: Obj) -> bool:
    return any(gate["name"] in _GATES for gate in spec.get("schedulingGates") or ())


def interrupted(pod: Obj) -> bool:
    """Whether it was deleted before its work was done.

    Training code that saves a checkpoint on SIGTERM often exits 0, and the kubelet then reports Succeeded.
    """
    if "deletionTimestamp" not in pod["metadata"]:
        return False
    # A suspended Job deletes its pods with no condition. A PodGroup's member counts only while it exists, so
    # nothing is lost by doubting every one that is being deleted.
    in_gang = keys.POD_GROUP in labels_of(pod) and not marked(pod, keys.GROUP_NAME)
    return in_gang or holds(pod, keys.TERMINATION_TARGET) or holds(pod, keys.DISRUPTION_TARGET)


def phase_of(pod: Obj) -> str:
    """Its phase, except that an interrupted pod has failed whatever its exit code."""
    phase: str = pod.get("status", {}).get("phase", "Pending")
    return "Failed" if phase == "Succeeded" and interrupted(pod) else phase


def _rank(pod: Obj) -> int | None:
    index = parse_count(next(filter(None, (marked(pod, key) for key in _INDEXES)), ""))
    if index is not None and (per_job := parse_count(marked(pod, keys.PODS_PER_JOB))):
        return index + per_job * (parse_count(marked(pod, _JOB_INDEX)) or 0)
    return index


def _moment(text: str | None) -> float:
    try:
        return seconds(text)
    except ValueError:  # anyone may edit an annotation
        return 0.0


class Record:
    __slots__ = ("_json", "created", "deleting", "key", "sequence", "uid", "version", "workload")

    def __init__(self, obj: Obj, workload: str | None = None) -> None:
        metadata = obj["metadata"]
        self.key = key_of(obj)
        self.uid: str = metadata["uid"]
        self.version = int(metadata["resourceVersion"])
        # The first version seen, which orders objects that were created in the same second.
        self.sequence = self.version
        self.created = seconds(metadata.get("creationTimestamp"))
        self.deleting = "deletionTimestamp" in metadata
        self.workload = workload  # the name of the Workload that it belongs to
        self._json = self._dump(obj)

    @property
    def claims(self) -> tuple[str, ...]:
        """The Workloads that a change to it concerns."""
        return (self.workload,) if self.workload else ()

    def _dump(self, obj: Obj) -> bytes:
        obj["metadata"].pop("managedFields", None)
        # orjson's buffer is sized for growth; the copy is sized for keeping.
        return bytes(memoryview(orjson.dumps(obj)))

    def load(self) -> Obj:
        """A copy that the caller may change."""
        obj: Obj = orjson.loads(self._json)
        return obj


class Stub(Record):
    """Of an object whose content is kept elsewhere."""

    __slots__ = ()

    def _dump(self, obj: Obj) -> bytes:
        return b""


class Pod(Record):
    """Of a pod that belongs to no Workload, only these fields are kept."""

    __slots__ = (
        "_shape",
        "charged_to",
        "deadline",
        "finalizer",
        "foreign_gates",
        "gang",
        "gated",
        "gone",
        "grace_ends_at",
        "interrupted",
        "managed",
        "node",
        "phase",
        "planned_node",
        "rank",
        "ready",
        "released_at",
        "role",
    )

    def __init__(
        self,
        obj: Obj,
        workload: str | None = None,
        role: str = "",
        managed: bool = False,
        gang: str | None = None,
    ) -> None:
        self.gang = gang  # the Workload of its PodGroup
        super().__init__(obj, workload)
        metadata, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
        self.role = sys.intern(role)  # its pod set
        self.managed = managed  # gated and ungated by Sluice, rather than started by a suspendable owner
        self.gated = is_gated(spec)
        gates = spec.get("schedulingGates") or ()
        self.foreign_gates = tuple(gate["name"] for gate in gates if gate["name"] not in _GATES)
        annotations = annotations_of(obj)
        self.charged_to = annotations.get(keys.CHARGED_TO) if gang else None
        self.planned_node = sys.intern(annotations.get(keys.PLANNED_NODE, ""))
        self.released_at = _moment(annotations.get(keys.PLANNED_AT)) or self.created
        self.rank = _rank(obj) if workload else None
        self._shape: PodShape | None = None
        self.node: str = sys.intern(spec.get("nodeName", ""))
        self.phase, self.interrupted = sys.intern(phase_of(obj)), interrupted(obj)
        self.ready = any(
            c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions") or ()
        )
        self.deadline: int | None = spec.get("activeDeadlineSeconds")
        self.finalizer = keys.MANAGED in metadata.get("finalizers", ())
        self.grace_ends_at = seconds(metadata.get("deletionTimestamp")) or math.inf
        # Past its grace period, or never bound: only finalizers keep the object.
        self.gone = self.deleting and not (self.node and metadata.get("deletionGracePeriodSeconds"))

    def _dump(self, obj: Obj) -> bytes:
        return super()._dump(obj) if self.workload or self.gang else b""

    @property
    def claims(self) -> tuple[str, ...]:
        return tuple({name for name in (self.workload, self.gang, self.charged_to) if name})

    @property
    def shape(self) -> PodShape:
        self._shape = self._shape or pod_shape(self.key.namespace, self.load())
        return self._shape

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def may_run(self) -> bool:
        """Such a pod is charged, whatever becomes of its Workload."""
        return not (self.gated or self.ended or self.gone)

    @property
    def waits(self) -> bool:
        return self.gated and not (self.ended or self.deleting)
