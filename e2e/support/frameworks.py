"""The frameworks' examples, and stand-ins for their CRDs and controllers."""

import contextlib
import copy
from typing import NamedTuple

import yaml

from e2e.support import builders as b
from e2e.support.gangs import EXAMPLES
from e2e.support.waits import eventually
from sluice.api import frameworks
from sluice.api.resources import CRDS
from sluice.jobs import registry

_FILE = yaml.safe_load((EXAMPLES / "config/frameworks.yaml").read_text())
CONFIG = {section: _FILE[section] for section in ("integrations", "sluice")}
# The built-in kinds of work whose CRDs are other projects'.
BUILT_IN = [each for each in registry.INTEGRATIONS if each.name and each.resource.foreign]
FLAGS = {each.resource.kind: each.suspend_path for each in BUILT_IN if each.suspend_path}


class Story(NamedTuple):
    """What an example asks for, and what its controller would write into its status."""

    pod_sets: dict
    cpu: str
    running: dict
    stopped: dict
    succeeded: dict | None
    failed: dict | None


def _true(kind):
    return {"conditions": [{"type": kind, "status": "True", "message": "so it ended"}]}


def _kubeflow(**pod_sets):
    running, stopped = ({"replicaStatuses": {"Worker": {"active": count}}} for count in (2, 0))
    return Story(
        pod_sets, f"{100 * sum(pod_sets.values())}m", running, stopped, _true("Succeeded"), _true("Failed")
    )


def _jobs(field, name):
    return ({field: [{"name": name, "active": count}]} for count in (1, 0))


def _spark(*states):
    return ({"applicationState": {"state": state}} for state in states)


STORIES = {
    "JobSet": Story(
        {"driver": 1, "workers": 4},
        "500m",
        *_jobs("replicatedJobsStatus", "workers"),
        _true("Completed"),
        _true("Failed"),
    ),
    "PyTorchJob": _kubeflow(master=1, worker=2),
    "TFJob": _kubeflow(chief=1, ps=1, worker=2, evaluator=1),
    "XGBoostJob": _kubeflow(master=1, worker=2),
    "JAXJob": _kubeflow(worker=2),
    "PaddleJob": _kubeflow(worker=2),
    "MPIJob": _kubeflow(launcher=1, worker=2),
    "TrainJob": Story({"node": 2}, "400m", *_jobs("jobsStatus", "node"), _true("Complete"), _true("Failed")),
    "RayJob": Story(
        {"head": 1, "small-group": 2, "submitter": 1},
        "1",
        {"jobDeploymentStatus": "Running"},
        {"jobDeploymentStatus": "Suspended"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"},
    ),
    "RayCluster": Story(
        {"head": 1, "small-group": 2}, "500m", {"state": "ready"}, {"state": "suspended"}, None, None
    ),
    "RayService": Story(
        {"head": 1, "small-group": 2},
        "500m",
        {"activeServiceStatus": {"rayClusterName": "serve-abcde"}},
        {"activeServiceStatus": {"rayClusterName": ""}},
        None,
        None,
    ),
    "AppWrapper": Story(
        {"train-0": 1, "train-1": 2},
        "300m",
        {"phase": "Running", **_true("QuotaReserved")},
        {"phase": "Suspended", "conditions": []},
        {"phase": "Succeeded"},
        {"phase": "Failed"},
    ),
    "SparkApplication": Story(
        {"driver": 1, "executor": 2},
        "300m",
        *_spark("RUNNING", "SUSPENDED", "COMPLETED", "SUBMISSION_FAILED"),
    ),
}


def example(kind):
    """Its objects, of which the last is the work."""
    return list(yaml.safe_load_all((EXAMPLES / f"frameworks/{kind.lower()}.yaml").read_text()))


def simulation(name, solvers=2):
    spec = {"solvers": solvers, "template": {"spec": b.pod_spec()}}
    return b.manifest("example.com/v1", "Simulation", name, labels={b.QUEUE_LABEL: "lq"}, spec=spec)


_SCALED = {"PyTorchJob": ".spec.pytorchReplicaSpecs.Worker.replicas"}


def stand_in_crd(resource):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.version, "served": True, "storage": True, "schema": schema}
    subresources = {"status": {}}
    if path := _SCALED.get(resource.kind):
        subresources["scale"] = {"specReplicasPath": path, "statusReplicasPath": ".status.replicas"}
    spec = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [version | {"subresources": subresources}],
    }
    # Groups under k8s.io need a word on their approval.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
    name = f"{resource.plural}.{resource.group}"
    return b.manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", name, annotations=approval, spec=spec
    )


@contextlib.contextmanager
def stand_in_crds(api):
    resources = dict.fromkeys(resource for each in BUILT_IN for resource in (each.resource, *each.watches))
    names = [api.request("POST", CRDS.path(), stand_in_crd(r))["metadata"]["name"] for r in resources]
    for resource in resources:
        eventually(lambda r=resource: api.resource(r.kind, r.api_version))
    yield
    for name in names:
        api.request("DELETE", CRDS.path(name=name))
    # The next test's discovery would stumble over a group that is half gone.
    groups = {resource.group for resource in resources}
    eventually(lambda: groups & {group["name"] for group in api.request("GET", "/apis")["groups"]}, set())


def delete_owners(cluster):
    """Before the cleanup, or their Workloads would come back as fast as it removes them."""
    for obj in cluster.created:
        if obj["kind"] in (*FLAGS, "LeaderWorkerSet", "Simulation"):
            eventually(lambda obj=obj: cluster.find(obj) and cluster.delete(obj), None)


def suspended(cluster, obj):
    return frameworks.value_at(cluster.get(obj), FLAGS[obj["kind"]])


def report(cluster, obj, status):
    cluster.patch(obj, {"status": status}, subresource="status")


def resumed(cluster, obj):
    eventually(lambda: suspended(cluster, obj), False)
    return cluster.get(obj)


def child(owner, obj):
    """`obj` as the controller of `owner` would create it."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [reference]}}


def pod_from(template, name, labels=None):
    template = copy.deepcopy(template)
    metadata = template.get("metadata", {})
    labels = metadata.get("labels", {}) | (labels or {})
    spec = template["spec"] | {"terminationGracePeriodSeconds": 1}
    return b.manifest("v1", "Pod", name, labels=labels, annotations=metadata.get("annotations"), spec=spec)


def jobs_of(job_set):
    """As JobSet's controller makes them."""
    for replicated in job_set["spec"]["replicatedJobs"]:
        for index in range(replicated.get("replicas", 1)):
            spec = copy.deepcopy(replicated["template"]["spec"])
            labels = spec["template"].setdefault("metadata", {}).setdefault("labels", {})
            labels["jobset.sigs.k8s.io/jobset-name"] = job_set["metadata"]["name"]
            labels["jobset.sigs.k8s.io/job-index"] = str(index)
            spec["template"]["spec"] |= {"terminationGracePeriodSeconds": 1, "restartPolicy": "Never"}
            yield child(job_set, b.manifest("batch/v1", "Job", f"{replicated['name']}-{index}", spec=spec))


def resume_jobs(cluster, job_set):
    """As JobSet's controller does: it adds what its templates now have to the Jobs', and removes nothing."""

    def resume(made):
        job, wanted = cluster.patch(made, {"status": {"startTime": None}}, subresource="status"), made["spec"]
        old, new = job["spec"]["template"]["spec"], wanted["template"]["spec"]
        spec = {"nodeSelector": new.get("nodeSelector", {})}
        for field in ("tolerations", "schedulingGates"):
            kept = old.get(field, [])
            spec[field] = kept + [entry for entry in new.get(field, []) if entry not in kept]
        template = {"metadata": wanted["template"]["metadata"], "spec": spec}
        return cluster.patch(job, {"spec": {"suspend": False, "template": template}})

    return [resume(made) for made in jobs_of(job_set)]


def workers_of(job):
    """As Kubeflow's operators make them."""
    [roles] = [value for field, value in job["spec"].items() if field.endswith("ReplicaSpecs")]
    name = job["metadata"]["name"]
    for index in range(roles["Worker"]["replicas"]):
        labels = {"training.kubeflow.org/job-name": name, "training.kubeflow.org/replica-index": str(index)}
        yield child(job, pod_from(roles["Worker"]["template"], f"{name}-worker-{index}", labels))
