"""Someone with Kubernetes' `edit` and the chart's user role, in the test's namespace alone."""

import contextlib
import copy
import functools
import json

import yaml

from deploy.generate import ROOT
from e2e.support.api import Api
from e2e.support.builders import manifest
from e2e.support.waits import eventually

RBAC = "rbac.authorization.k8s.io"


@functools.cache
def chart_rules(role):
    objects = filter(None, yaml.safe_load_all((ROOT / "deploy/manifests/sluice.yaml").read_text()))
    return next(o["rules"] for o in objects if (o["kind"], o["metadata"]["name"]) == ("ClusterRole", role))


def binding(account, kind, role):
    subjects = [{"kind": "ServiceAccount", "name": account}]
    reference = {"apiGroup": RBAC, "kind": kind, "name": role}
    return manifest(f"{RBAC}/v1", "RoleBinding", f"{account}-{role}", roleRef=reference, subjects=subjects)


def token_of(cluster, account):
    path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/{account}/token"
    return cluster.api.request("POST", path, {"spec": {}})["status"]["token"]


def grant(cluster, account, name, rules):
    """Returns once the first of the rules is in force."""
    cluster.create(manifest(f"{RBAC}/v1", "Role", name, rules=rules), binding(account, "Role", name))
    await_right(cluster, account, rules[0]["verbs"][0], rules[0]["apiGroups"][0], rules[0]["resources"][0])


def bind_everywhere(cluster, account, role):
    """Binds a copy of one of the chart's roles in the whole cluster."""
    name, version = f"{role}-{cluster.namespace}", f"{RBAC}/v1"
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": cluster.namespace}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    cluster.create(
        manifest(version, "ClusterRole", name, rules=chart_rules(role)),
        manifest(version, "ClusterRoleBinding", name, subjects=subjects, roleRef=reference),
    )


def await_right(cluster, account, verb, group, resource):
    attributes = {"namespace": cluster.namespace, "verb": verb, "group": group, "resource": resource}
    spec = {"user": f"system:serviceaccount:{cluster.namespace}:{account}", "resourceAttributes": attributes}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: cluster.api.request("POST", path, {"spec": spec})["status"]["allowed"])


@contextlib.contextmanager
def signed_in(cluster, account, directory):
    """The cluster as a ServiceAccount of its namespace sees it."""
    config = yaml.safe_load(cluster.api.kubeconfig.read_text())
    for user in config["users"]:
        user["user"] = {"token": token_of(cluster, account)}
    (path := directory / f"{account}.kubeconfig").write_text(json.dumps(config))
    with Api(path) as api:
        theirs = copy.copy(cluster)
        theirs.api = api
        yield theirs


@contextlib.contextmanager
def tenant_of(cluster, directory):
    cluster.create(manifest("v1", "ServiceAccount", "tenant"), binding("tenant", "ClusterRole", "edit"))
    grant(cluster, "tenant", "sluice-user", chart_rules("sluice-user"))
    await_right(cluster, "tenant", "create", "apps", "deployments")
    with signed_in(cluster, "tenant", directory) as tenant:
        yield tenant
