"""Pods that workflow engines, wrappers and external frameworks make. The tests write what those controllers would."""

import copy

import pytest

from e2e.support import builders as b
from e2e.support.admission import await_admitted, await_waiting, refusal
from e2e.support.frameworks import CONFIG, child, example, resumed, stand_in_crd
from e2e.support.tenant import tenant_of
from e2e.support.waits import eventually
from e2e.support.workloads import cpu_usage, running
from sluice.api import keys
from sluice.api.resources import Resource

pytestmark = [pytest.mark.config(CONFIG), pytest.mark.usefixtures("stand_in_frameworks")]

PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def step_of(run, name, labels, spec):
    return child(
        run | {"metadata": {"name": "train", "uid": "uid-train"}},
        b.pod(name, queue=None, labels=labels, spec=spec),
    )


def test_the_steps_of_an_argo_workflow_queue_one_by_one_and_are_retried_after_a_preemption(cluster):
    [workflow] = example("argo")
    [template] = workflow["spec"]["templates"]
    spec = {
        "initContainers": [b.container("init", cpu="10m")],
        "containers": [b.container("wait", cpu="10m"), template["container"] | {"name": "main"}],
    }
    labels = workflow["spec"]["podMetadata"]["labels"] | {"workflows.argoproj.io/workflow": "train"}
    cluster.create(b.queues(PREEMPTING, cpu="200m"), b.priority_class("high", 10))
    cluster.create(step_of(workflow, "first", labels, spec))
    eventually(lambda: (running(cluster), cpu_usage(cluster, "cq")[0]), (["first"], "110m"))

    cluster.create(b.pod("urgent", priority="high", cpu="100m"))
    eventually(lambda: cluster.find("Pod/first"), None)
    cluster.create(step_of(workflow, "retry", labels, spec))
    await_waiting(cluster, "Pod/retry", "WaitingForQuota")
    eventually(lambda: running(cluster), ["urgent"])
    cluster.finish("urgent")
    eventually(lambda: running(cluster), ["retry"])


def test_the_pods_of_tekton_and_airflow_queue_one_by_one_and_tekton_can_signal_its_own(cluster, tmp_path):
    [run] = example("tekton")
    [step] = run["spec"]["taskSpec"]["steps"]
    spec = {
        "initContainers": [b.container("prepare")],
        "containers": [b.container("step-train", **step["computeResources"]["requests"])],
        "activeDeadlineSeconds": 36 * 3600,
    }
    labels = run["metadata"]["labels"] | {"tekton.dev/taskRun": "train"}
    cluster.create(b.queues(cpu="100m"))
    with tenant_of(cluster, tmp_path) as tekton:
        tekton.create(step_of(run, "train-pod", labels, spec))
        eventually(lambda: running(cluster), ["train-pod"])
        cluster.create(example("airflow"))
        await_waiting(cluster, "Pod/train", "WaitingForQuota")
        # This starts the first step.
        tekton.patch("Pod/train-pod", {"metadata": {"annotations": {"tekton.dev/ready": "READY"}}})
    cluster.finish("train-pod")
    eventually(lambda: running(cluster), ["train"])


def test_what_an_app_wrapper_creates_runs_on_its_quota(cluster):
    wrapper = resumed(cluster, cluster.create(b.queues(cpu="300m"), example("AppWrapper")))
    pod, _, job = copy.deepcopy(wrapper["spec"]["components"])
    for component, template in ((pod, pod["template"]), (job, job["template"]["spec"]["template"])):
        [info], metadata = component["podSetInfos"], template.setdefault("metadata", {})
        metadata |= {part: metadata.get(part, {}) | info[part] for part in ("labels", "annotations")}
        template["spec"]["terminationGracePeriodSeconds"] = 1
        component["template"]["metadata"].setdefault("labels", {})[keys.QUEUE] = "lq"
        cluster.create(child(wrapper, component["template"]))
    eventually(lambda: len(running(cluster)), 3)
    assert len(cluster.list("Workload")) == 1


def test_an_external_framework_pays_for_what_only_its_controller_creates(cluster, tmp_path):
    resource = Resource("example.com", "v1", "Render", "renders")
    cluster.create(b.queues(cpu=1), stand_in_crd(resource))
    eventually(lambda: cluster.api.resource(resource.kind, resource.api_version))
    render = eventually(
        lambda: cluster.create(b.manifest("example.com/v1", "Render", "film", labels={keys.QUEUE: "lq"}))
    )
    cluster.create(child(render, b.workload("film", cpu=1)))
    await_admitted(cluster, "Workload/film")
    job = child(render, b.job("frames", pod_annotations={keys.WORKLOAD: "film"}, cpu=1))
    job["spec"]["template"]["metadata"]["labels"] = {keys.POD_SET: "main"}

    with tenant_of(cluster, tmp_path) as tenant:
        assert tenant.create(job, dry_run=True)["spec"]["suspend"] is True
        marked = child(render, b.pod("frame", queue=None, **job["spec"]["template"]["metadata"]))
        assert "Sluice's to set" in refusal(tenant.create, marked)
    assert cluster.create(job)["spec"]["suspend"] is False
    eventually(lambda: len(running(cluster)), 1)
    assert len(cluster.list("Workload")) == 1
