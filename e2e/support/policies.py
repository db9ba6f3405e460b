"""The API server takes up new admission policies once a second, and an operator can be ready sooner."""

from e2e.support.admission import refusal
from e2e.support.builders import manifest
from e2e.support.waits import eventually

_VERSION, _KIND = "admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"


class Policies:
    def __init__(self):
        self._in_force = set()

    def await_in_force(self, cluster):
        """They are taken up in order, so one that is created after them stands for them all."""
        stored = {policy["metadata"]["uid"] for policy in cluster.list(_KIND)}
        if stored <= self._in_force:
            return
        name = cluster.namespace
        rule = {
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["configmaps"],
        }
        spec = {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [{"expression": "false", "message": "the last policy is in force"}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        cluster.create(
            manifest(_VERSION, _KIND, name, spec=spec),
            manifest(_VERSION, f"{_KIND}Binding", name, spec=binding),
        )
        probe = manifest("v1", "ConfigMap", name)
        eventually(lambda: "the last policy is in force" in refusal(cluster.create, probe, dry_run=True))
        self._in_force = stored
