"""What the administrator sets up: the configuration, the nodes, the flavors and the queues."""

from e2e.support import applications, capacity
from e2e.support import builders as make
from e2e.support.frameworks import BUILT_IN, stand_in_crd
from e2e.support.injector import LATE_QUEUE, SIDECAR
from sluice.tools.sandbox import controlplane
from soak.checker.features import FAIR, NOT_READY, OUT_OF_TIME, RECOVERY_TIMEOUT, START_TIMEOUT
from soak.checker.replay import Queue
from soak.states import HOSTNAME, rack_of

NAMESPACE = "soak"
REFUSED_LABEL = "soak/refused"
RACK = "soak/rack"
LEASE_SECONDS = 8
DEVICE_CLASS, _DEVICE = "soak", "example.com/device"
CONFIG = {
    "leaderElection": {"leaseDuration": f"{LEASE_SECONDS}s", "renewDeadline": "7s", "retryPeriod": "1s"},
    "integrations": {
        "frameworks": ["batch/job", "pod", "deployment", "statefulset", "kubeflow.org/pytorchjob"]
    },
    "resources": {"deviceClassMappings": [{"name": _DEVICE, "deviceClassNames": [DEVICE_CLASS]}]},
    "fairSharing": {},
    "admissionFairSharing": {"usageHalfLifeTime": "10m", "usageSamplingInterval": "10s"},
    "waitForPodsReady": {
        "timeout": f"{START_TIMEOUT}s",
        "recoveryTimeout": f"{RECOVERY_TIMEOUT}s",
        "requeuingStrategy": {"backoffBaseSeconds": 1},
    },
    "sluice": {
        "auditInterval": "30s",
        "applications": {"enabled": True},
        "podGroups": {"defaultTimeout": "1h", "requestCapacity": True},  # kube-scheduler has outages too
        "provisioning": {"initialBackoff": "2s", "maxBackoff": "5s"},
    },
}
[PYTORCH_CRD] = (stand_in_crd(each.resource) for each in BUILT_IN if each.resource.kind == "PyTorchJob")

_PREEMPTED = ("Preempted",)
_PREEMPTED_OR_NOT_READY = (*_PREEMPTED, NOT_READY)  # for work that can lose one pod of several
BUSY = {  # where most of the work goes
    "a": Queue(16, 8, "all", evictions=_PREEMPTED_OR_NOT_READY),
    "b": Queue(16, 8, "all", per_user=12, evictions=_PREEMPTED_OR_NOT_READY),
    "c": Queue(12, 0, "all", evictions=_PREEMPTED_OR_NOT_READY),
}
LONG, LONG_AT_ONCE, LONG_CPU = "long", 16, 32  # a queue whose work runs for about a minute
YUNIKORN = "root.spark"
_TEAM = Queue(0, 4, "department", evictions=_PREEMPTED, parent="company", from_parent=2)
QUEUES = BUSY | {
    LONG: Queue(LONG_AT_ONCE * LONG_CPU),
    "steady": Queue(1),
    "packed": Queue(12, evictions=("Defragmentation",), fitted=True),
    "reserved": Queue(12, evictions=("NodeReserved",), fitted=True),
    "timed": Queue(4, evictions=("Deactivated", OUT_OF_TIME)),
    "lender": Queue(4, 0, FAIR),
    "early": Queue(0, 4, FAIR, evictions=_PREEMPTED),
    "late": Queue(0, 4, FAIR, evictions=_PREEMPTED),
    "company": Queue(4, 0, "company"),
    "team-a": _TEAM,
    "team-b": _TEAM,
    "spilling": Queue(6, fitted=True),
    "devices": Queue(3, fitted=True),
    "failing": Queue(2, evictions=(NOT_READY, "NodeFailures"), fitted=True),
    "limited": Queue(9, per_user=4),
    "budgeted": Queue(4, evictions=("BudgetExhausted",)),
    "checked": Queue(4, check="capacity"),
    "elastic": Queue(3, evictions=(NOT_READY,)),
    "racked": Queue(12, fitted=True),
    "shared": Queue(2, usage_based=True),
    "unready": Queue(3, evictions=(NOT_READY,)),
    "scaled": Queue(4, check="scale-up"),
    "scaled-gangs": Queue(4),
    "pytorch": Queue(2, evictions=_PREEMPTED),
    "deployments": Queue(2, evictions=_PREEMPTED),
    "statefulsets": Queue(2, evictions=_PREEMPTED_OR_NOT_READY),
    "partial": Queue(2),
    "halved": Queue(4),
    "gated": Queue(2),
    "stopped": Queue(1, evictions=("ClusterQueueStopped",)),
    "dispatched": Queue(2),
    YUNIKORN: Queue(4),
}
LARGE_NODES = 4
SMALL_NODES = {  # CPUs. Each is named for its pool
    "packed-0": 4,
    "packed-1": 2,
    "reserved-0": 4,
    "reserved-1": 4,
    **dict.fromkeys(("racked-a-0", "racked-a-1", "racked-a-2", "racked-b-0", "racked-b-1"), 2),
    "halved-0": 2 * QUEUES["halved"].nominal,
    **dict.fromkeys(("first-0", "second-0", "failing-0", "failing-1"), 2),
    "devices-0": 4,
    "steady-0": 1,
    "spark-0": QUEUES[YUNIKORN].nominal,
}
DEVICES = {"devices-0": 2}  # by node
# The CPUs of the pods that each small node can hold. A pod with a device has one CPU.
NODE_ROOM = SMALL_NODES | DEVICES

# With their annotations. A queue takes the flavor that its name starts with, or else the default.
_FLAVORS = {
    "default": {},
    "racked": {},
    "scaled": {},
    "halved": {},
    "steady": {},  # Its pod never ends, so it must keep off the nodes that are replaced.
    "packed": {"sluice.dev/defragment": "true", "sluice.dev/max-moves-per-hour": "1000"},
    **{
        name: {"sluice.dev/node-fit": "true"}
        for name in ("reserved", "first", "second", "devices", "failing")
    },
}
# For the queues that have more than CPUs of one flavor.
_QUOTAS = {
    "spilling": {"first": {"cpu": 4}, "second": {"cpu": 2}},
    "devices": {"devices": {"cpu": 3, _DEVICE: 3}},
}
_ANNOTATIONS = {
    "a": {"sluice.dev/victim-order": "LeastLostWork", "sluice.dev/priority-classes": "low,high"},
    "b": {"sluice.dev/ageing-interval": "10s", "sluice.dev/ageing-cap": "5"},
    "c": {"sluice.dev/backfill": "true", "sluice.dev/default-run-time": "1d", "sluice.dev/order": "WFP"},
    "halved": {"sluice.dev/quota-share": "50%"},
    "timed": {"sluice.dev/backfill": "true"},
}


def node(name, hostname, pool="default", cpu=256, labels=None):
    labels = {HOSTNAME: hostname, RACK: rack_of(hostname) or hostname, "pool": pool} | (labels or {})
    return make.node(name, labels=labels, cpu=cpu, memory="1Ti", pods=500)


def small_node(name):
    return node(name, name, name.partition("-")[0], SMALL_NODES[name])


def fixtures():
    queues = {name: queue for name, queue in QUEUES.items() if name not in (YUNIKORN, "dispatched")}
    tree = {"queues.yaml": applications.queues_yaml(applications.leaf("spark", QUEUES[YUNIKORN].nominal))}
    return [
        *(node(f"node-{n}", f"node-{n}") for n in range(LARGE_NODES)),
        *map(small_node, SMALL_NODES),
        make.manifest(
            make.KUEUE, "Topology", "racks", spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]}
        ),
        *map(_flavor, _FLAVORS),
        make.priority_class("low", 0),
        make.priority_class("high", 10),
        *capacity.provisioning_check(capacity.CHECK),
        *capacity.provisioning_check(capacity.ATOMIC, "scale-up"),
        _child_cohort(_TEAM),
        *(cluster_queue(name, queue) for name, queue in queues.items()),
        *namespace(NAMESPACE, queues),
        make.budget("ample", spec={"cohort": "all"}, cpu="1000000h"),
        make.manifest("v1", "ConfigMap", "yunikorn-configs", namespace=controlplane.NAMESPACE, data=tree),
        *refusing_policy(),
    ]


def _flavor(name):
    topology = {"topologyName": "racks"} if name == "racked" else {}
    return make.flavor(name, annotations=_FLAVORS[name], nodeLabels={"pool": name}, **topology)


def _child_cohort(queue):
    group = make.resource_group(
        {"default": {"cpu": {"nominalQuota": 0, "borrowingLimit": queue.from_parent}}}
    )
    spec = {"parentName": queue.parent, "resourceGroups": [group]}
    return make.manifest(make.KUEUE, "Cohort", queue.cohort, spec=spec)


def cluster_queue(name, queue):
    quota, annotations = {"nominalQuota": queue.nominal}, dict(_ANNOTATIONS.get(name, {}))
    spec = {"preemption": {"withinClusterQueue": "Never" if name == "timed" else "LowerPriority"}}
    if "sluice.dev/quota-share" in annotations:
        quota["nominalQuota"] = 0
    if queue.usage_based:
        spec["admissionScope"] = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    if queue.cohort:
        spec["cohortName"], spec["preemption"]["reclaimWithinCohort"] = queue.cohort, "Any"
        quota["borrowingLimit"] = queue.borrowing
    if queue.check:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": queue.check}]}
    if queue.per_user:
        annotations["sluice.dev/max-per-user"] = f"cpu={queue.per_user}"
    flavor = next(filter(name.startswith, _FLAVORS), "default")
    spec["resourceGroups"] = [make.resource_group(_QUOTAS.get(name) or {flavor: {"cpu": quota}})]
    return make.cluster_queue(name, annotations=annotations, spec=spec)


def namespace(name, queues):
    return [make.manifest("v1", "Namespace", name), *(make.local_queue(q, q, namespace=name) for q in queues)]


def injector_configurations(injector):
    """They are called after Sluice's webhooks, and only for pods that ask for them."""
    return [
        injector.configuration(
            f"vendor-{n}", objectSelector={"matchExpressions": [{"key": key, "operator": "Exists"}]}
        )
        for n, key in enumerate((SIDECAR, LATE_QUEUE))
    ]


def refusing_policy():
    """Someone else's rule, under which pods with the label keep their gates."""
    api, kind = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule],
            "objectSelector": {"matchLabels": {REFUSED_LABEL: "true"}},
        },
        "validations": [{"expression": "has(object.spec.schedulingGates)", "message": "not on my cluster"}],
    }
    binding = {"policyName": "refuse", "validationActions": ["Deny"]}
    return [
        make.manifest(api, kind, "refuse", spec=spec),
        make.manifest(api, f"{kind}Binding", "refuse", spec=binding),
    ]
