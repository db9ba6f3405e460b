"""The frameworks' examples, and stand-ins for their CRDs and controllers."""

import copy
from typing import NamedTuple

import yaml

from e2e.support import builders as b
from e2e.support.gangs import EXAMPLES

_FILE = yaml.safe_load((EXAMPLES / "config/frameworks.yaml").read_text())
CONFIG = {section: _FILE[section] for section in ("integrations", "sluice")}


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
    return Story(pod_sets, str(sum(pod_sets.values())), running, stopped, _true("Succeeded"), _true("Failed"))


def _jobs(field, name):
    return ({field: [{"name": name, "active": count}]} for count in (1, 0))


def _spark(*states):
    return ({"applicationState": {"state": state}} for state in states)


STORIES = {
    "JobSet": Story(
        {"driver": 1, "workers": 4},
        "5",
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
    "TrainJob": Story({"node": 2}, "4", *_jobs("jobsStatus", "node"), _true("Complete"), _true("Failed")),
    "RayJob": Story(
        {"head": 1, "small-group": 2, "submitter": 1},
        "3500m",
        {"jobDeploymentStatus": "Running"},
        {"jobDeploymentStatus": "Suspended"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
        {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"},
    ),
    "RayCluster": Story(
        {"head": 1, "small-group": 2}, "3", {"state": "ready"}, {"state": "suspended"}, None, None
    ),
    "SparkApplication": Story(
        {"driver": 1, "executor": 2}, "3", *_spark("RUNNING", "SUSPENDED", "COMPLETED", "SUBMISSION_FAILED")
    ),
}


def example(kind):
    """Its objects, of which the last is the work."""
    return list(yaml.safe_load_all((EXAMPLES / f"frameworks/{kind.lower()}.yaml").read_text()))


def simulation(name, solvers=2):
    spec = {"solvers": solvers, "template": {"spec": b.pod_spec()}}
    return b.manifest("example.com/v1", "Simulation", name, labels={b.QUEUE_LABEL: "lq"}, spec=spec)


def stand_in_crd(resource):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": resource.version, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": resource.group,
        "scope": "Namespaced" if resource.namespaced else "Cluster",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [version | {"subresources": {"status": {}}}],
    }
    # Groups under k8s.io need a word on their approval.
    approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
    name = f"{resource.plural}.{resource.group}"
    return b.manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", name, annotations=approval, spec=spec
    )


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
            labels["jobset.sigs.k8s.io/job-index"] = str(index)
            spec["template"]["spec"] |= {"terminationGracePeriodSeconds": 1, "restartPolicy": "Never"}
            yield child(job_set, b.manifest("batch/v1", "Job", f"{replicated['name']}-{index}", spec=spec))
