"""The labels, annotations, gates and finalizers that Sluice reads and writes."""

import hashlib

_KUEUE = "kueue.x-k8s.io/"
OWN_PREFIX = "sluice.dev/"
USUAL_NAMESPACE = "sluice-system"  # Sluice's own namespace, where nothing says otherwise.
LAST_WEBHOOKS = "zzzzzzzz-sluice"  # The API server calls mutating webhooks in the order of such names.
KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"

# Set by users on a job or a pod.
QUEUE = _KUEUE + "queue-name"
PRIORITY_CLASS = _KUEUE + "priority-class"
MAX_EXECUTION_TIME = _KUEUE + "max-exec-time-seconds"
PREBUILT_WORKLOAD = _KUEUE + "prebuilt-workload-name"
ADMISSION_GATED_BY = _KUEUE + "admission-gated-by"
MIN_PARALLELISM = _KUEUE + "job-min-parallelism"
COMPLETIONS_EQUAL_PARALLELISM = _KUEUE + "job-completions-equal-parallelism"
NODE_RESERVATION = "sluice.dev/node-reservation"
ELASTIC = _KUEUE + "elastic-job"  # An annotation on a job and its Workloads, and the gate of its pods.
PROVISIONING_PREFIX = "provreq.kueue.x-k8s.io/"
INDEPENDENT_PODS = "sluice.dev/independent-pods"  # Makes a Job a sweep. See jobs/sweeps.py.
LAST_CHECKPOINT = "sluice.dev/last-checkpoint"  # Running work updates this annotation itself.

GROUP_NAME = _KUEUE + "pod-group-name"
GROUP_TOTAL = _KUEUE + "pod-group-total-count"
GROUP_FAST_ADMISSION = _KUEUE + "pod-group-fast-admission"
GROUP_SERVING = _KUEUE + "pod-group-serving"
GROUP_RETRIABLE = _KUEUE + "retriable-in-group"
GROUP_POD_INDEX = _KUEUE + "pod-group-pod-index"
POD_INDEX_OFFSET = _KUEUE + "pod-index-offset"
GROUP_POD_INDEX_LABEL = _KUEUE + "pod-group-pod-index-label"

POD_GROUP = "scheduling.x-k8s.io/pod-group"
HOSTNAME = "kubernetes.io/hostname"
NAMESPACE_NAME = "kubernetes.io/metadata.name"  # Every Namespace has this label.
REQUIRE_QUEUE = "sluice.dev/require-queue"  # A label on a Namespace.
NODE_FIT = "sluice.dev/node-fit"  # An annotation on a ResourceFlavor.
# `sluice list workloads -o json` adds these annotations to what it prints. They are never stored.
POSITION, STARTS_IN_SECONDS = "sluice.dev/position", "sluice.dev/starts-in-seconds"

# Set by the webhook on queued work and its templates, and copied to its Workload. See webhooks/submitter.py.
SUBMITTER = "sluice.dev/submitter"
CATCHING_UP = "sluice.dev/catching-up"  # A new leader sets and removes it, only to cause a watch event.

# Set by Sluice on pods and templates.
MANAGED = _KUEUE + "managed"  # A label, and also the finalizer of a pod group's members.
ROLE_HASH = _KUEUE + "role-hash"
SUSPENDING_PARENT = _KUEUE + "pod-suspending-parent"
# These are two of its values. Each is the name of the integration that marked the template.
STATEFUL_SET_PARENT, LEADER_WORKER_SET_PARENT = "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"
WORKLOAD = _KUEUE + "workload"
POD_SET = _KUEUE + "podset"
LOCAL_QUEUE = _KUEUE + "local-queue-name"
CLUSTER_QUEUE = _KUEUE + "cluster-queue-name"
STOPPING = _KUEUE + "stopping"
ADMISSION_GATE = _KUEUE + "admission"
TOPOLOGY_GATE = _KUEUE + "topology"
GATES = (ADMISSION_GATE, TOPOLOGY_GATE, ELASTIC)
FOLLOWER = "sluice.dev/gang-follower"  # Marks a member of a gang that is admitted on its own.
CHARGED_TO = "sluice.dev/charged-to"  # Names the Workload of the Job that pays for a gang's member.
CHILD = "sluice.dev/child"  # Labels what was made for a framework's queued object, which pays for it.
# CHILD has this value on a pod that names a framework's Workload but was not created by the framework's
# controller, such as a Spark executor. It stays gated until its pod set has room.
UNVERIFIED = "unverified"
PODS_PER_JOB = "sluice.dev/pods-per-job"  # Ranks the pods of a placed pod set that has several Jobs.
TEMPLATE_ENTRIES = "sluice.dev/template-entries"  # Lists a template's entries. See jobs/child_jobs.py.
UNPLACED = "sluice.dev/unplaced"  # Marks a template whose pods are gated only to avoid reserved nodes.
PLANNED_NODE = "sluice.dev/planned-node"
PLANNED_AT = "sluice.dev/planned-at"
RESIZABLE = "sluice.dev/resizable"  # Marks a framework's object whose templates have the elastic gate.
SCALED_DOWN = "sluice.dev/scaled-down"  # Keeps a job's counts while Sluice has lowered them.
RESTARTING = "sluice.dev/restarting"  # Marks a Job that is suspended only until its pods have gone.

# Conditions of a pod that is about to be deleted: Kueue's, and that of a drain or a preemption by pod priority.
TERMINATION_TARGET = "TerminationTarget"
DISRUPTION_TARGET = "DisruptionTarget"

# Set by Sluice on Workloads and queues.
JOB_UID = _KUEUE + "job-uid"
IS_GROUP = _KUEUE + "is-group-workload"
OWNER_KIND = _KUEUE + "job-owner-gvk"
OWNER_NAME = _KUEUE + "job-owner-name"
POD_CHANGES = "sluice.dev/pod-changes"  # Records, by pod set, what admission plugins and webhooks change.
INITIAL_STATUS = "sluice.dev/initial-status"  # See api/initial_status.py.
STOPPED_BY = "sluice.dev/stopped-by"  # Names the user who deactivated it. See webhooks/stops.py.
SLICE_NAME = _KUEUE + "workload-slice-name"  # Names an elastic job's first Workload.
SLICE_REPLACEMENT_FOR = _KUEUE + "workload-slice-replacement-for"
IN_USE = _KUEUE + "resource-in-use"

# Set by a manager on the copies that it makes on a worker.
ORIGIN = _KUEUE + "multikueue-origin"  # A label that names the manager.
ORIGIN_UID = _KUEUE + "multikueue-origin-uid"  # An annotation with the UID of the original.
RESERVED_AT = "sluice.dev/origin-reserved-at"  # Tells a Workload's copy from that of an earlier reservation.

STATIC_POD = "kubernetes.io/config.mirror"  # The kubelet's annotation on a mirror pod.

# Set by the Job controller on its pods. None in JOB_POD_LABELS stands for a value that is not known in advance.
JOB_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")
JOB_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
JOB_CONTROLLER = "kubernetes.io/job-controller"  # The managedBy of a Job that Kubernetes itself runs.
# The Job controller sets one of these first, and Complete or Failed once the Job's pods have ended.
JOB_FINISHING_CONDITIONS = ("SuccessCriteriaMet", "FailureTarget")
JOB_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
JOB_POD_LABELS: dict[str, None] = dict.fromkeys((*JOB_UID_LABELS, *JOB_NAME_LABELS, JOB_INDEX_LABEL))

DEFAULT = "default"  # A LocalQueue or a WorkloadPriorityClass with this name is the default.
MAIN = "main"  # The name of the pod set of work that has only one.


def workload_name(kind: str, group: str, name: str, uid: str) -> str:
    """Returns Kueue's name for an owner's Workload, so that either operator finds the other's."""
    digest = hashlib.sha1(f"{kind}\n{group}\n{name}\n{uid}".encode(), usedforsecurity=False).hexdigest()
    # A cut just after a dot would start a DNS label with the dash.
    prefix = f"{kind.lower()}-{name}"[:247].rstrip(".")
    return f"{prefix}-{digest[:5]}"
