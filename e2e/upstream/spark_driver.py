"""Runs what a Spark driver's pod would, as a local process: Spark's own code then creates the executors' pods."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

from e2e.support.tenant import token_of
from e2e.support.waits import eventually
from e2e.upstream.controllers import spark_environment
from sluice.tools.sandbox.processes import LOOPBACK

_APPLICATION = """
import os, time, pyspark
jvm = os.getppid()
pyspark.SparkContext()
while os.getppid() == jvm:
    time.sleep(1)
"""
_NAME = "spark-driver"


@contextlib.contextmanager
def drivers(plane, cluster):
    """Keeps a process going for as long as the namespace has a running driver pod."""
    done = threading.Event()

    def running():
        pods = cluster.list("Pod", labels="spark-role=driver", fields="status.phase=Running")
        return {pod["metadata"]["uid"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}

    def tend():
        while not done.wait(0.25):
            for uid, pod in running().items():
                with _driver_of(plane, cluster, pod):
                    while uid in running() and not done.wait(0.25):
                        pass

    with ThreadPoolExecutor(1) as threads:
        tending = threads.submit(tend)
        try:
            yield
        finally:
            done.set()
            tending.result()


@contextlib.contextmanager
def _driver_of(plane, cluster, pod):
    """With the pod's own configuration and ServiceAccount. On SIGTERM it deletes its executors."""
    supervisor = plane.supervisor
    files = {}
    for volume in pod["spec"]["volumes"]:
        if "configMap" in volume:
            # spark-submit creates these after the pod.
            files |= eventually(functools.partial(cluster.get, f"ConfigMap/{volume['configMap']['name']}"))[
                "data"
            ]
    account = pod["spec"]["serviceAccountName"]
    kubeconfig = plane.write_kubeconfig(_NAME, token_of(cluster, account))
    settings = {
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.port": 0,
        "spark.driver.blockManager.port": 0,
        "spark.ui.enabled": "false",
        "spark.jars": "",
        "spark.kubernetes.submitInDriver": "false",  # which would read the credentials from the pod's mounts
    }
    if template := files.get("podspec-configmap-key"):
        settings["spark.kubernetes.executor.podTemplateFile"] = supervisor.write("executor.yaml", template)
    env = spark_environment()
    argv = [f"{env['SPARK_HOME']}/bin/spark-submit", "--deploy-mode", "client"]
    argv += ["--properties-file", supervisor.write("spark.properties", files["spark.properties"])]
    argv += [arg for key, value in settings.items() for arg in ("--conf", f"{key}={value}")]
    argv.append(supervisor.write("application.py", _APPLICATION))
    supervisor.start(_NAME, argv, env | {"KUBECONFIG": str(kubeconfig)})
    try:
        yield
    finally:
        supervisor.stop(_NAME)
