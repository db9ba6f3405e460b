"""Checks each call that the session's operator makes against the roles that the chart would give it.

That operator runs as an administrator, and the API server's audit log tells what it asked for.
"""

import functools
import json
import subprocess
from typing import NamedTuple

import yaml

from deploy.generate import CHART
from sluice.tools.sandbox.binaries import executable
from sluice.tools.sandbox.controlplane import NAMESPACE
from sluice.webhooks import policies

_USER = "sluice"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Request", "users": [_USER]}],
}
# Kubernetes lets everyone ask who they are, and with --local the operator creates what the chart would.
_NOT_FROM_THE_CHART = {
    ("create", "selfsubjectreviews"),
    ("create", "mutatingwebhookconfigurations"),
    ("create", "validatingwebhookconfigurations"),
    *((verb, "services") for verb in ("get", "patch", "delete")),
    *(("patch", resource.plural) for resource in policies.KINDS.values()),
}


class Right(NamedTuple):
    verb: str
    group: str
    resource: str  # with its subresource, as in a role
    namespace: str = ""
    name: str = ""


class AuditLog:
    def __init__(self, supervisor):
        self._path, self._read = supervisor.write("audit.jsonl", ""), 0
        self.apiserver_flags = {
            "audit-policy-file": supervisor.write("audit-policy.json", json.dumps(_POLICY)),
            "audit-log-path": self._path,
            "audit-log-maxsize": 100_000,  # megabytes, so that it is never rotated
        }

    def missing_rights(self, api, configs):
        """Of the calls since the last look, for an operator that had any of these Configurations."""
        rules = [rule for config in configs for rule in _chart_rules(json.dumps(config, sort_keys=True))]
        needed = {right for event in self._new_events() for right in rights_for(event, api)}
        return sorted(right for right in needed if not any(allows(*rule, right) for rule in rules))

    def _new_events(self):
        with self._path.open("rb") as log:
            log.seek(self._read)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return map(json.loads, lines)


def rights_for(event, api):
    """What RBAC and the admission plugin OwnerReferencesPermissionEnforcement ask of one call."""
    verb, target = event["verb"], event.get("objectRef")
    if not target or (verb, target["resource"]) in _NOT_FROM_THE_CHART:
        return
    if target["resource"] == "pods" and "dryRun=" in event["requestURI"]:
        return  # without the right to create pods, the operator plans by the bare template
    resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
    namespace = target.get("namespace", "")
    name = "" if verb == "create" else target.get("name", "")  # a create's name is not in its path
    right = Right(verb, target.get("apiGroup", ""), resource, namespace, name)
    yield right

    metadata = (event.get("requestObject") or {}).get("metadata") or {}
    if "ownerReferences" in metadata and verb != "create":
        yield right._replace(verb="delete")
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("blockOwnerDeletion"):
            kind = api.resource(owner["kind"], owner["apiVersion"])
            yield Right("update", kind.group, f"{kind.plural}/finalizers", namespace, owner["name"])


def allows(namespace, rule, right):
    """`namespace` is that of the rule's Role, or None for a ClusterRole."""
    return (
        namespace in (None, right.namespace)
        and right.verb in rule["verbs"]
        and right.group in rule["apiGroups"]
        and right.resource in rule["resources"]
        and right.name in rule.get("resourceNames", [right.name])
    )


@functools.cache
def _chart_rules(config):
    """Each with its Role's namespace. All the roles of this template are bound to the operator."""
    argv = [executable("helm"), "template", "sluice", CHART, f"--namespace={NAMESPACE}", "--values=-"]
    argv.append("--show-only=templates/rbac-operator.yaml")
    values = json.dumps({"config": json.loads(config)})
    rendered = subprocess.run(argv, input=values, text=True, stdout=subprocess.PIPE, check=True).stdout
    return [
        (obj["metadata"].get("namespace"), rule)
        for obj in filter(None, yaml.safe_load_all(rendered))
        for rule in obj.get("rules", ())
    ]
