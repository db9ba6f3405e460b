"""ValidatingAdmissionPolicies and a PriorityClass. The API server enforces them, even while Sluice is down."""

from collections.abc import Sequence

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.provisioning import PLACEHOLDER_CLASS, PLACEHOLDER_FOR, PLACEHOLDER_PRIORITY, PLACEHOLDER_SET
from sluice.api.resources import (
    DEPLOYMENTS,
    JOBS,
    PODS,
    POLICIES,
    POLICY_BINDINGS,
    PRIORITY_CLASSES,
    STATEFUL_SETS,
    Resource,
)

KINDS = {resource.kind: resource for resource in (POLICIES, POLICY_BINDINGS, PRIORITY_CLASSES)}


def manifests() -> list[Obj]:
    return [
        *_policy("sluice-pod-resize", PODS, keys.POD_SET, [_resize()], parts=("resize",)),
        *_policy("sluice-imported-pod-resize", PODS, keys.MANAGED, [_resize()], parts=("resize",)),
        *_policy("sluice-pods", PODS, keys.MANAGED, [_stays_managed()]),
        *_policy("sluice-jobs", JOBS, keys.QUEUE, _job()),
        *_policy("sluice-deployments", DEPLOYMENTS, keys.QUEUE, _serving("Deployment")),
        *_policy("sluice-statefulsets", STATEFUL_SETS, keys.QUEUE, _serving("StatefulSet")),
        *_policy(
            "sluice-placeholders",
            PODS,
            PLACEHOLDER_FOR,
            _placeholder(),
            parts=("", "resize", "ephemeralcontainers"),
        ),
        _placeholder_class(),
    ]


def _placeholder_class() -> Obj:
    return {
        "apiVersion": PRIORITY_CLASSES.api_version,
        "kind": PRIORITY_CLASSES.kind,
        "metadata": {"name": PLACEHOLDER_CLASS},
        "value": PLACEHOLDER_PRIORITY,
        "preemptionPolicy": "Never",
        "description": "Pods that Sluice makes to hold nodes for a ProvisioningRequest.",
    }


def _placeholder() -> list[tuple[str, str]]:
    """A placeholder costs no queue quota, so it must not be turned into a pod that does work."""
    parts = ("containers", "initContainers", "ephemeralContainers")
    fixed = [f"object.spec.?{part} == oldObject.spec.?{part}" for part in parts]
    fixed += map(_same_label, (PLACEHOLDER_FOR, PLACEHOLDER_SET))
    return [(" && ".join(fixed), "this pod holds room for a ProvisioningRequest, and cannot be changed")]


def _label(obj: str, key: str) -> str:
    return f"{obj}.metadata.?labels[?'{key}'].orValue('')"


def _same_label(key: str) -> str:
    return f"{_label('object', key)} == {_label('oldObject', key)}"


def _resize() -> tuple[str, str]:
    def within(new: str, old: str) -> str:
        return (
            f"{new}.?resources.?requests.orValue({{}}).all(name, quantity({new}.resources.requests[name])"
            f".compareTo(quantity({old}.?resources.?requests[?name].orValue('0'))) <= 0)"
        )

    def containers(field: str) -> str:
        return (
            f"object.spec.?{field}.orValue([]).all(new, oldObject.spec.{field}"
            f".exists(old, old.name == new.name && {within('new', 'old')}))"
        )

    return (
        f"{containers('containers')} && {containers('initContainers')} && {within('object.spec', 'oldObject.spec')}",
        "this pod runs on a queue's quota, so its requests cannot grow: submit a larger pod instead",
    )


def _stays_managed() -> tuple[str, str]:
    """Without the label, a pod would run on and its quota would go to another."""
    return (
        f"{_label('oldObject', keys.MANAGED)} != 'true' || {_same_label(keys.MANAGED)} "
        "|| oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']",
        f"the label {keys.MANAGED} ties this pod to its quota, and must stay until the pod has ended",
    )


def _job() -> list[tuple[str, str]]:
    suspended = "oldObject.spec.?suspend.orValue(false) || object.spec.?suspend.orValue(false)"
    had, has = (f"{_label(obj, keys.PRIORITY_CLASS)} != ''" for obj in ("oldObject", "object"))
    return [
        *(
            (
                f"{suspended} || {_same_label(key)}",
                f"the label {key} can change only while the Job is suspended",
            )
            for key in (keys.QUEUE, keys.MAX_EXECUTION_TIME)
        ),
        (f"{has} || !({had})", f"the label {keys.PRIORITY_CLASS} can be changed but not removed"),
        (
            f"{suspended} || {had} || !({has})",
            f"the label {keys.PRIORITY_CLASS} can be added only while the Job is suspended",
        ),
    ]


def _serving(kind: str) -> list[tuple[str, str]]:
    return [
        (f"{_label('object', keys.QUEUE)} != ''", f"the label {keys.QUEUE} cannot be removed"),
        (
            f"oldObject.?status.?readyReplicas.orValue(0) == 0 || {_same_label(keys.QUEUE)}",
            f"the label {keys.QUEUE} can change only while the {kind} has no ready replicas",
        ),
    ]


def _policy(
    name: str, resource: Resource, label: str, rules: Sequence[tuple[str, str]], parts: Sequence[str] = ("",)
) -> list[Obj]:
    """Rules on updates of objects that have this label, before or after. `parts` are subresources."""
    match = {
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        "resourceRules": [
            {
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "operations": ["UPDATE"],
                "resources": [f"{resource.plural}/{part}" if part else resource.plural for part in parts],
            }
        ],
    }
    validations = [{"expression": expression, "message": message} for expression, message in rules]
    specs = {
        POLICIES: {"failurePolicy": "Fail", "matchConstraints": match, "validations": validations},
        POLICY_BINDINGS: {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]
