"""YuniKorn's pods and queues.yaml. "Case N" is that of YuniKorn's own tests of its context, in Sluice's terms."""

import json

import pytest
import yaml

from e2e.support import builders
from e2e.support.admission import refusal
from e2e.support.applications import Y, driver, executor, leaf, queues_yaml, task
from e2e.support.cluster import condition
from e2e.support.waits import eventually
from sluice.kube.client import ApiError
from sluice.tools.sandbox import examples
from sluice.tools.sandbox.lifecycle import STOP_EXIT_CODE
from sluice.tools.sandbox.local import NAMESPACE

pytestmark = pytest.mark.config(
    {"sluice": {"applications": {"enabled": True, "namespaceSelector": {"matchLabels": {"batch": "all"}}}}}
)


def configure(cluster, text, **more):
    data = {"queues.yaml": text, **more}
    return cluster.apply(
        builders.manifest("v1", "ConfigMap", "yunikorn-configs", namespace=NAMESPACE, data=data)
    )


def running(cluster):
    return {pod["metadata"]["name"] for pod in cluster.list("Pod") if pod["status"]["phase"] == "Running"}


def status(cluster, name="app"):
    return cluster.get(f"BatchApplication/{name}")["status"]


def tasks(cluster, name="app"):
    return {each["name"]: (each["state"], each.get("nodeName")) for each in status(cluster, name)["tasks"]}


def waits(cluster, ref, words):
    """Sluice has judged it, and says this."""
    eventually(lambda: words in (condition(cluster.workload(ref), "QuotaReserved") or {})["message"])


def told(cluster, ref, reason):
    return eventually(lambda: [e["message"] for e in cluster.events(ref) if e["reason"] == reason])


def explain_and_replay(cluster, directory):
    """One application holds the whole queue, and the other waits."""
    config, snapshot = directory / "config.yaml", directory / "snapshot.json"
    config.write_text("sluice: {applications: {enabled: true}}")
    options = ("-n", cluster.namespace, f"--config={config}", "-o", "json")
    answer = json.loads(cluster.sluice("explain", "pod/two-driver", *options).stdout)
    assert (answer["reason"], answer["clusterQueue"], answer["position"]) == ("WaitingForQuota", "root.a", 0)
    assert answer["advice"] == [
        "Have the max of queue root.a, or of one above it, raised by 3 cpu in queues.yaml: it would then start now."
    ]
    cluster.sluice("snapshot", f"--output={snapshot}")
    assert json.loads(snapshot.read_text())["configuration"]["sluice"]["applications"]["enabled"]
    replay = cluster.sluice("simulate", f"--jobs={snapshot}", "--default-runtime=1m", "-o", "json")
    [result] = json.loads(replay.stdout)["results"]
    assert result["waitByQueue"]["root.a"]["jobs"] == 2


def test_two_spark_applications_run_one_whole_after_the_other(cluster, tmp_path):
    configure(cluster, queues_yaml(leaf("a", 3)))
    cluster.create(driver("one"))
    eventually(lambda: running(cluster), {"one-driver"})
    cluster.create(driver("two"))
    waits(cluster, "BatchApplication/two", "must wait for quota")
    eventually(lambda: status(cluster, "two")["state"], "Reserving")
    explain_and_replay(cluster, tmp_path)

    cluster.create(executor("one"))
    eventually(lambda: running(cluster), {"one-driver", "one-executor"})
    eventually(lambda: status(cluster, "one")["usage"], {"cpu": "3"})
    cluster.finish("one-executor")
    eventually(lambda: status(cluster, "one")["usage"], {"cpu": "1"})
    assert cluster.gated("two-driver")

    cluster.finish("one-driver")
    eventually(lambda: running(cluster), {"two-driver"})
    cluster.create(executor("two"))
    eventually(lambda: running(cluster), {"two-driver", "two-executor"})
    row = ["one", "root.a", "admin", "Completed", "2", "0", "0"]
    eventually(
        lambda: cluster.kubectl("get", "batchapplication", "one", "--no-headers").stdout.split()[:7], row
    )


def test_task_groups_hold_nodes_time_out_and_end_with_their_application(cluster, nodes):
    nodes(builders.node("only", cpu=4))
    configure(cluster, queues_yaml(leaf("a")))
    cluster.create(driver("idle"))
    eventually(lambda: running(cluster), {"idle-driver"})
    cluster.create(task("big", "other", cpu=2))
    waits(cluster, "Pod/big", "room")

    patience = "placeholderTimeoutInSeconds=1 gangSchedulingStyle="
    cluster.create(driver("hard", parameters=patience + "Hard"), driver("soft", parameters=patience + "Soft"))
    eventually(lambda: cluster.get("Pod/hard-driver")["status"]["reason"], "ResourceReservationTimeout")
    eventually(lambda: running(cluster), {"idle-driver", "soft-driver"})
    eventually(lambda: [status(cluster, name)["state"] for name in ("hard", "soft")], ["Failed", "Running"])

    cluster.finish("idle-driver")
    eventually(lambda: running(cluster), {"big", "soft-driver"})

    # The id is used again, and this time the place that stays empty is given back while the driver runs.
    for name in ("big", "soft-driver", "idle-driver"):
        cluster.delete(f"Pod/{name}", gracePeriodSeconds=0)
    eventually(lambda: status(cluster, "idle")["state"], "Completed")
    cluster.create(driver("idle", parameters="placeholderTimeoutInSeconds=2"))
    eventually(lambda: running(cluster), {"idle-driver"})
    cluster.create(task("rest", "other", cpu=3))
    eventually(lambda: running(cluster), {"idle-driver", "rest"})


def test_the_file_reloads_and_everything_survives_a_restart(cluster, operator, tmp_path):
    """Cases 10, 11 and 20."""
    configure(cluster, queues_yaml(leaf("a", 2), leaf("old", 1)))
    cluster.create(task("a"), task("b"), task("o1", "old", "root.old"))
    eventually(lambda: running(cluster), {"a", "b", "o1"})
    cluster.create(task("c", cpu=2), task("o2", "old", None))
    waits(cluster, "Pod/c", "must wait for quota in ClusterQueue root.a")
    assert operator.metric("kueue_pending_workloads", cluster_queue="root.a") == 1

    configure(cluster, queues_yaml(leaf("a", 2)))
    cluster.create(task("late", "late", "root.old"))
    eventually(lambda: cluster.get("Pod/late")["status"]["message"].endswith("queue root.old is draining"))
    broken = configure(cluster, "partitions:\n- queues:\n  - nam: a\n")
    assert "line 3" in told(cluster, broken, "InvalidQueues")[0]
    eventually(
        lambda: "line 3" in cluster.get("ConfigMap/sluice-queues", namespace=NAMESPACE)["data"]["problem"]
    )

    operator.kill()
    cluster.fail("a")
    operator.start()
    eventually(
        lambda: tasks(cluster), {"a": ("Completed", "roomy"), "b": ("Allocated", "roomy"), "c": ("New", None)}
    )
    waits(cluster, "Pod/c", "needs 2, 1 free")
    assert running(cluster) == {"b", "o1"}
    cluster.finish("o1")
    eventually(lambda: running(cluster), {"b", "o2"})

    (file := tmp_path / "queues.yaml").write_text(queues_yaml(leaf("a", 3)))
    assert (
        "hot refresh is enabled"
        in cluster.sluice("queues", "save", file, "-n", NAMESPACE, check=False).stderr
    )
    cold = {"service.enableConfigHotRefresh": "false"}
    configure(cluster, queues_yaml(leaf("a", 1)), **cold)
    waits(cluster, "Pod/c", "can never fit")
    told(cluster, configure(cluster, queues_yaml(leaf("a", 9)), **cold), "QueuesNotReloaded")
    cluster.sluice("queues", "save", file, "-n", NAMESPACE)
    eventually(lambda: running(cluster), {"b", "c", "o2"})


def test_only_pods_that_opt_in_are_taken(cluster):
    """Case 5."""
    whole = cluster.create_namespace({"batch": "all"})

    def taken(**options):
        pod = cluster.create(builders.pod("p", **{"queue": None} | options), dry_run=True)
        annotations = pod["metadata"].get("annotations", {})
        return (
            annotations.get("sluice.dev/application-id"),
            pod["spec"]["schedulerName"],
            "schedulingGates" in pod["spec"],
        )

    yunikorn, labels = {"schedulerName": "yunikorn"}, {"applicationId": "App_1"}
    assert taken(labels={"queue": "emails"}) == (None, "default-scheduler", False)
    assert taken(spec=yunikorn) == (f"yunikorn-{cluster.namespace}-autogen", "default-scheduler", True)
    assert taken(spec=yunikorn, labels=labels) == taken(labels=labels) == ("App_1", "default-scheduler", True)
    assert taken(spec={"schedulerName": "third"}, labels=labels) == (None, "third", False)
    assert taken(spec=yunikorn, queue="lq") == (None, "default-scheduler", True)
    assert taken(namespace=whole) == (f"yunikorn-{whole}-autogen", "default-scheduler", True)


def test_the_user_is_whoever_sent_the_request(cluster):
    configure(cluster, queues_yaml(leaf("a", submitacl="ann"), leaf("b", submitacl=" data"), acl=""))
    cluster.kubectl("create", "role", "work", "--verb=*", "--resource=pods,jobs.batch")
    cluster.kubectl("create", "rolebinding", "work", "--role=work", "--group=data")
    as_bo, claim = ("--as=bo", "--as-group=data"), {Y + "user.info": '{"user": "ann"}'}
    eventually(lambda: cluster.kubectl(*as_bo, "auth", "can-i", "create", "pods", check=False).returncode, 0)
    job = builders.job(
        "job", queue=None, pod_annotations=claim | {Y + "app-id": "job", Y + "queue": "root.b"}
    )
    objects = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [task("claimed", "claimed", annotations=claim), job],
    }
    cluster.kubectl(*as_bo, "create", "-f-", stdin=json.dumps(objects))

    [message] = told(cluster, "Pod/claimed", "ApplicationRejected")
    assert message.endswith("user bo may not submit to queue root.a")
    assert cluster.phase("claimed") == "Failed"
    eventually(lambda: status(cluster, "job")["state"], "Running")
    assert cluster.get("BatchApplication/job")["spec"]["user"] == "bo"
    [pod] = cluster.owned("Pod", "Job/job")
    edit = ("annotate", "--overwrite", "pod", pod["metadata"]["name"], f"{Y}user.info=x")
    assert "cannot change" in cluster.kubectl(*as_bo, *edit, check=False).stderr

    # Nor does a LocalQueue lead around the ACL.
    cluster.create(builders.local_queue(cluster_queue="root.a"), builders.pod("around"))
    waits(cluster, "Pod/around", "takes only YuniKorn's applications")


def test_an_application_stays_until_its_tasks_end_or_its_namespace_goes(cluster):
    """Cases 3 and 4."""
    configure(cluster, queues_yaml(leaf("a", 1)))
    doomed = cluster.create_namespace()
    cluster.create(task("pending", cpu=2), task("failed", "ended"))
    cluster.create(*(task(name, name, namespace=doomed, cpu=2) for name in ("first", "second")))
    eventually(lambda: running(cluster), {"failed"})
    cluster.fail("failed")
    eventually(
        lambda: [status(cluster, name)["state"] for name in ("app", "ended")], ["Accepted", "Completed"]
    )

    with pytest.raises(ApiError, match=r"unfinished tasks.*: pending"):
        cluster.delete("BatchApplication/app")
    cluster.delete("BatchApplication/ended")
    with pytest.raises(ApiError, match="not found"):
        cluster.delete("BatchApplication/ended")
    assert [each["metadata"]["name"] for each in cluster.list("BatchApplication")] == ["app"]

    eventually(
        lambda: [each["status"]["state"] for each in cluster.list("BatchApplication", namespace=doomed)],
        ["Accepted"] * 2,
    )
    cluster.delete(f"Namespace/{doomed}")
    eventually(
        lambda: refusal(cluster.delete, "BatchApplication/first", namespace=doomed, dryRun=["All"]), ""
    )
    eventually(lambda: cluster.list("BatchApplication", namespace=doomed), [], seconds=90)


def test_a_queue_takes_back_its_guarantee_from_a_namespaces_queue(cluster, nodes):
    nodes(builders.node("only", cpu=3, memory="8Gi"))
    [example] = examples.load("yunikorn-queues.yaml")
    file = yaml.safe_load(example["data"]["queues.yaml"])
    [spark] = [queue for queue in file["partitions"][0]["queues"][0]["queues"] if queue["name"] == "spark"]
    spark.setdefault("properties", {})["preemption.delay"] = "2s"  # only a timer tells that it is over
    configure(cluster, yaml.safe_dump(file))
    cluster.patch(
        f"Namespace/{cluster.namespace}", {"metadata": {"annotations": {Y + "namespace.max.cpu": "2"}}}
    )
    cluster.create(*(task(f"t{i}", "team", None) for i in range(3)))
    eventually(lambda: running(cluster), {"t0", "t1"})
    waits(cluster, "Pod/t2", f"must wait for quota in ClusterQueue root.teams.{cluster.namespace}")
    cluster.delete("Pod/t2")

    cluster.create(task("owed", queue="root.spark", cpu=2, memory="1Gi"))
    eventually(lambda: "owed" in running(cluster))
    assert len(running(cluster)) == 2
    cluster.create(task("beyond", queue="root.spark"))
    waits(cluster, "Pod/beyond", "room")

    for pod in running(cluster) | {"beyond"}:
        cluster.delete(f"Pod/{pod}", gracePeriodSeconds=0)
    cluster.create(examples.load("yunikorn-application.yaml"))
    eventually(lambda: running(cluster), {"report-driver", "report-executor"})


def test_a_drained_task_that_exits_cleanly_keeps_its_place_for_its_replacement(cluster):
    configure(cluster, queues_yaml(leaf("a", 3)))
    first = executor("app")
    first["metadata"] |= {"finalizers": ["example.com/linger"]}
    first["metadata"]["annotations"][STOP_EXIT_CODE] = "0"
    cluster.create(driver("app"), first)
    eventually(lambda: running(cluster), {"app-driver", "app-executor"})
    cluster.create(task("other", "other"))
    waits(cluster, "Pod/other", "must wait for quota")

    path = f"/api/v1/namespaces/{cluster.namespace}/pods/app-executor/eviction"
    cluster.api.request("POST", path, builders.manifest("policy/v1", "Eviction", "app-executor"))
    eventually(lambda: cluster.phase("app-executor"), "Succeeded")
    cluster.create(executor("app", "-2"))
    eventually(lambda: running(cluster), {"app-driver", "app-executor-2"})
    assert cluster.gated("other")
