"""Work whose containers run shell scripts, and what the kubelet reports of them."""

from e2e.node.installation import PATIENCE
from e2e.support.cluster import is_true
from e2e.support.waits import eventually


def running_script(work, script):
    """Changes a pod or a Job from the builders. Its pods are ready once the script has made /tmp/ready."""
    spec = work["spec"].get("template", work)["spec"]
    spec["terminationGracePeriodSeconds"] = PATIENCE
    spec["containers"][0] |= {
        "command": ["sh", "-c", script],
        "readinessProbe": {
            "exec": {"command": ["cat", "/tmp/ready"]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
        },
    }
    return work


def checkpointing(work, exit_code=0):
    """It runs until SIGTERM, takes two seconds to save its state, and then exits with this code."""
    save = f"sleep 2; printf saved >/dev/termination-log; exit {exit_code}"
    return running_script(work, f"trap '{save}' TERM; touch /tmp/ready; sleep 3600 & wait")


def until_told(work):
    """It runs until `tell_to_exit`."""
    return running_script(work, "mkfifo /tmp/exit; touch /tmp/ready; read code </tmp/exit; exit $code")


def tell_to_exit(cluster, name, exit_code=0):
    # The container may end before the command that ends it has reported.
    cluster.kubectl("exec", name, "--", "sh", "-c", f"echo {exit_code} >/tmp/exit", check=False)
    eventually(lambda: ending(cluster, name)["exitCode"], exit_code, seconds=PATIENCE)


def ready(cluster):
    """The names of the pods that are ready and are not being deleted."""
    pods = (pod for pod in cluster.list("Pod") if "deletionTimestamp" not in pod["metadata"])
    return sorted(pod["metadata"]["name"] for pod in pods if is_true(pod, "Ready"))


def await_ready(cluster, *names):
    """Those pods, and no others."""
    __tracebackhide__ = True
    eventually(lambda: ready(cluster), sorted(names), seconds=PATIENCE)


def state(cluster, name):
    return cluster.get(f"Pod/{name}")["status"]["containerStatuses"][0]["state"]


def ending(cluster, name):
    return state(cluster, name)["terminated"]
