"""Removing what a test left behind, so that the next can reuse its names."""

import contextlib

from e2e.support.waits import eventually
from sluice.kube.client import ApiError

# Owners come before what they would recreate.
_WORK = ("CronJob", "Deployment", "StatefulSet", "ReplicaSet", "Job", "Pod")
_GROUPS = ("kueue.x-k8s.io", "scheduling.x-k8s.io", "autoscaling.x-k8s.io", "sluice.dev")


class Cleanup:
    """Removes what a test created, the work in its namespaces, and queues or flavors that it made
    with kubectl. What the cluster held when the session began is left alone."""

    def __init__(self, api):
        self._api = api
        custom = [resource for resource in api.resources() if resource.group in _GROUPS]
        self._namespaced = [api.resource(kind) for kind in _WORK] + [r for r in custom if r.namespaced]
        self._global = [resource for resource in custom if not resource.namespaced]
        self._spared = {item["metadata"]["uid"] for r in self._global for item in self._list(r, "")}

    def after(self, cluster):
        for namespace in cluster.namespaces:
            eventually(lambda namespace=namespace: self._sweep(self._namespaced, namespace), [])
        eventually(lambda: self._sweep(self._global, ""), [])
        swept = {resource.kind for resource in self._namespaced + self._global}
        for obj in reversed(cluster.created):
            if obj["kind"] not in swept or obj["metadata"].get("namespace") not in [
                None,
                *cluster.namespaces,
            ]:
                eventually(lambda obj=obj: self._remove_again(cluster, obj), None)

    def _sweep(self, resources, namespace):
        """Returns what it found, so that only a pass over nothing counts as done."""
        found = []
        for resource in resources:
            for item in self._list(resource, namespace):
                if item["metadata"]["uid"] not in self._spared:
                    self._remove(resource, item["metadata"])
                    found.append(f"{resource.kind}/{item['metadata']['name']}")
        return found

    def _remove_again(self, cluster, obj):
        if current := cluster.find(obj):
            self._remove(self._api.resource(obj["kind"], obj["apiVersion"]), current["metadata"])
        return current

    def _list(self, resource, namespace):
        return self._api.request("GET", resource.path(namespace)).get("items", [])

    def _remove(self, resource, metadata):
        path = resource.path(metadata.get("namespace", ""), metadata["name"])
        with _unless_gone():
            if resource.kind == "BatchApplication":
                # Its status may still count the pods that were just removed.
                patch = {"status": {"counts": None}}
                self._api.request("PATCH", f"{path}/status", patch, media="application/merge-patch+json")
            self._api.request("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
            # A CRD's finalizer is what deletes its objects.
            if metadata.get("finalizers") and resource.kind != "CustomResourceDefinition":
                patch = {"metadata": {"finalizers": None}}
                self._api.request("PATCH", path, patch, media="application/merge-patch+json")


@contextlib.contextmanager
def _unless_gone():
    try:
        yield
    except ApiError as error:
        if not error.stale:
            raise
