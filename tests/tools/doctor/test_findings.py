"""What the doctor makes of the objects that it has read."""

import base64
import time

import pytest

from e2e.support import builders as make
from sluice.api import crds, keys
from sluice.api.application import TASK_GROUP_NAME
from sluice.api.conditions import timestamp
from sluice.api.config import Configuration
from sluice.api.resources import MUTATING_WEBHOOKS
from sluice.api.visibility import API_SERVICE_LABELS, API_SERVICE_NAMES
from sluice.jobs.kinds import yunikorn
from sluice.kube import certificates
from sluice.state.queue_warnings import QueueWarnings
from sluice.tools.cluster_copy import ClusterCopy
from sluice.tools.doctor import findings, unqueued
from sluice.tools.installation import KueueInstallation

YEAR = 365 * 86400
WORKLOADS, POD_GROUPS = "workloads.kueue.x-k8s.io", "podgroups.scheduling.x-k8s.io"


def said(found):
    return [f"{finding.level}: {finding.problem}" for finding in found]


def stored(obj, **metadata):
    usual = {"namespace": "n", "uid": obj["metadata"]["name"], "resourceVersion": "1"}
    return obj | {"metadata": obj["metadata"] | usual | {"creationTimestamp": timestamp(100)} | metadata}


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


def lease(age):
    return named("lease", spec={"holderIdentity": "a", "renewTime": timestamp(time.time() - age)})


def test_crds():
    established = {"status": {"conditions": [{"type": "Established", "status": "True"}]}}
    established["status"]["storedVersions"] = ["v1beta2"]
    present = {crd["metadata"]["name"]: crd | established for crd in crds.definitions()}
    address = present[WORKLOADS]["spec"]["conversion"]["webhook"]["clientConfig"]
    assert said(findings.of_crds(present, address)) == []
    assert said(findings.of_crds(present | {POD_GROUPS: None}, address)) == [
        f"warning: missing: {POD_GROUPS}"
    ]
    mixed = present[WORKLOADS] | {
        "status": established["status"] | {"storedVersions": ["v1beta1", "v1beta2"]}
    }
    assert said(findings.of_crds(present | {WORKLOADS: mixed}, address)) == [
        f"warning: may hold objects stored as v1beta1, which an uninstall makes unreadable: {WORKLOADS}"
    ]
    present[WORKLOADS]["spec"]["conversion"] = {"strategy": "None"}
    assert said(findings.of_crds(present, address)) == [f"error: not converted by Sluice: {WORKLOADS}"]
    del present[WORKLOADS]["spec"]["versions"][0]
    assert said(findings.of_crds(present, address)) == [f"error: too old: {WORKLOADS}"]


@pytest.mark.parametrize(
    ("wanted", "ready", "age", "expected"),
    [
        (2, 2, -3600, []),
        (2, 1, -3600, ["warning: 1 of 2 replicas are ready"]),
        (2, 0, -3600, ["error: 0 of 2 replicas are ready"]),
        (0, 0, -3600, ["error: it is scaled to zero"]),
        (2, 2, 60, ["error: no replica holds the Lease, so nothing is admitted"]),
    ],
)
def test_the_operator(wanted, ready, age, expected):
    deployment = {"spec": {"replicas": wanted}, "status": {"readyReplicas": ready}}
    assert said(findings.of_operator("n", deployment, lease(age))) == expected


def test_what_is_not_installed():
    assert said(findings.of_operator("n", None, None)) == ["error: there is no Deployment n/sluice"]
    for configuration, state in ((None, "missing"), (named("sluice"), "empty")):
        [finding] = findings.of_webhooks("n", MUTATING_WEBHOOKS, configuration)
        assert f"is {state}, so queued work is not held" in finding.problem
    assert said(findings.of_webhooks("n", MUTATING_WEBHOOKS, {"webhooks": [{}]})) == []


def test_the_certificate():
    address = {"caBundle": base64.b64encode(certificates.issue(["localhost"]).authority)}

    def levels(later):
        return [finding.level for finding in findings.of_certificate("n", address, time.time() + later)]

    assert [levels(0), levels(10 * YEAR - 10 * 86400), levels(11 * YEAR)] == [[], ["warning"], ["error"]]
    assert said(findings.of_certificate("n", {}, 0)) == ["error: the webhooks' caBundle holds no certificate"]


def test_other_controllers():
    def kueue(age):
        stopped = named("kueue", spec={"replicas": 0})
        return KueueInstallation(
            [stopped], [(MUTATING_WEBHOOKS, named("hook"))], [named("service")], [lease(age)], []
        )

    assert said(findings.of_kueue(kueue(-3600))) == [
        "error: Kueue is running (lease), so Sluice does not decide"
    ]
    assert said(findings.of_kueue(kueue(60))) == [
        "error: Kueue is stopped, but its webhooks refuse pods and Jobs: hook",
        "error: Kueue is stopped, but its APIServices block namespace deletion: service",
    ]
    assert [len(said(findings.of_yunikorn(hook))) for hook in (None, named("hook"))] == [0, 1]


def test_held_work_counts_as_stuck_only_without_a_workload_and_after_a_while():
    gate = {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    member = make.pod("member", queue=None, annotations={TASK_GROUP_NAME: "driver"})
    yunikorn.gate(member, "app")
    pods = [stored(make.pod(name, spec=gate)) for name in ("lost", "queued")] + [stored(member)]
    jobs = [stored(make.job("job", spec={"suspend": True})), stored(make.job("running"))]
    workloads = [
        stored(make.workload("w"), ownerReferences=[{"uid": "queued"}]),
        stored(make.workload(yunikorn.task_groups_workload_name("app"))),
    ]
    assert said(findings.of_held_work(pods, jobs, workloads, before=99)) == []
    assert said(findings.of_held_work(pods, jobs, workloads, before=100)) == [
        "warning: held, but in no queue: n/job, n/lost"
    ]


@pytest.mark.parametrize(
    ("labels", "switch"),
    [({keys.QUEUE: "lq"}, "queues"), ({keys.POD_GROUP: "g"}, "gangs"), ({"applicationId": "app"}, "tasks")],
)
def test_a_label_asks_for_a_pod_to_be_held_only_if_its_feature_is_on(labels, switch):
    pod, switches = make.pod("a", queue=None, labels=labels), ("queues", "gangs", "tasks")
    asking = [on for on in switches if unqueued.asks_to_be_held(pod, **{s: s == on for s in switches})]
    assert asking == [switch]


def test_a_labelled_pod_is_unqueued_unless_something_pays_for_it():
    marks = {"labels": {keys.POD_SET: "main"}, "annotations": {keys.WORKLOAD: "w"}}
    pods = [
        stored(make.pod("slipped")),
        stored(make.pod("gated", spec={"schedulingGates": [{"name": keys.ADMISSION_GATE}]})),
        stored(make.pod("marked", **marks)),
        stored(make.pod("child", labels={keys.CHILD: "true"})),
        stored(make.pod("of-queued-job"), ownerReferences=[{"uid": "queued", "controller": True}]),
        stored(make.pod("of-other-job"), ownerReferences=[{"uid": "other", "controller": True}]),
        stored(make.pod("leaving"), deletionTimestamp=timestamp(100)),
    ]
    workloads = [stored(make.workload("w"), ownerReferences=[{"uid": "queued"}])]
    assert said(unqueued.of_pods(pods, workloads)) == [
        "warning: pods that are labelled for Sluice, but use no quota: n/slipped, n/of-other-job"
    ]


def test_a_template_joins_the_queue_as_either_sluice_or_kueue_marked_it():
    def stateful_set(name, **marks):
        return named(name) | {"kind": "StatefulSet", "spec": {"template": {"metadata": marks}}}

    owners = [
        stored(stateful_set("by-sluice", labels={keys.QUEUE: "lq"})),
        stored(stateful_set("by-kueue", annotations={keys.SUSPENDING_PARENT: "statefulset"})),
        stored(stateful_set("slipped")),
    ]
    assert said(unqueued.of_serving(owners)) == [
        "warning: StatefulSets that name a queue, but whose pods do not join it: n/slipped"
    ]


def test_only_sluices_finalizers_count():
    objects = [
        stored(named("ours"), finalizers=[keys.IN_USE], deletionTimestamp=timestamp(100)),
        stored(named("recent"), finalizers=[keys.MANAGED], deletionTimestamp=timestamp(200)),
        stored(named("theirs"), finalizers=["example.com/other"], deletionTimestamp=timestamp(100)),
        stored(named("alive"), finalizers=[keys.IN_USE]),
    ]
    assert said(findings.of_finalizers(objects, before=150)) == [
        "warning: deleted, but held by Sluice's finalizer: n/ours"
    ]


def test_the_read_api_must_be_available_and_registered_if_it_is_on():
    def service(name, status, labels=API_SERVICE_LABELS):
        available = {
            "type": "Available",
            "status": status,
            "reason": "MissingEndpoints",
            "message": "no addresses",
        }
        return {"metadata": {"name": name, "labels": labels}, "status": {"conditions": [available]}}

    def judged(services, *args):
        deployment = {"spec": {"template": {"spec": {"containers": [{"args": ["run", *args]}]}}}}
        return said(
            findings.of_api_services("n", dict(zip(API_SERVICE_NAMES, services, strict=True)), deployment)
        )

    own, kueues, older = API_SERVICE_NAMES
    assert judged([service(name, "True") for name in API_SERVICE_NAMES], "--visibility-port=8082") == []
    assert judged([service(own, "False"), service(kueues, "False", {}), service(older, "True")]) == [
        f"error: APIService {own} is not Available, so no namespace can be deleted: no addresses"
    ]
    assert judged([None] * 3) == []
    [hint] = judged([None] * 3, "--visibility-port=8082")
    assert hint.startswith("warning: it is on but not registered")


def test_queues_that_share_a_mistake_share_a_finding():
    objects = [
        make.flavor(nodeLabels={"pool": "x"}),
        make.cluster_queue("a", cpu=1),
        make.cluster_queue("b", cpu=1),
    ]
    warnings = QueueWarnings(ClusterCopy.of_objects(Configuration(), objects))
    assert said(findings.of_queue_warnings(warnings, objects)) == [
        "warning: ResourceFlavor default and ClusterQueue a, b: flavor default matches no node, since none has pool=x"
    ]
