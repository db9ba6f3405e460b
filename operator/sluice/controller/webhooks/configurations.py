"""Which requests reach the webhooks. Only work that opted in does, so an outage of Sluice blocks nothing else."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import keys
from sluice.api import resources as kinds
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.provisioning import ATOMIC_SCALE_UP, CONSUMER_ANNOTATIONS, PLACEHOLDER_FOR
from sluice.api.resources import Resource
from sluice.controller.webhooks import giving_way
from sluice.controller.webhooks.server import PROBE
from sluice.integrations.kinds import enabled

SERVICE = "sluice-webhook"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_VALIDATED = (
    kinds.FLAVORS,
    kinds.CLUSTER_QUEUES,
    kinds.LOCAL_QUEUES,
    kinds.COHORTS,
    kinds.WORKLOADS,
    kinds.ADMISSION_CHECKS,
    kinds.PROVISIONING_CONFIGS,
    kinds.TOPOLOGIES,
)


@dataclass(frozen=True)
class Endpoint:
    """How the API server reaches the webhooks: at `url` if there is one, or else through their Service."""

    namespace: str
    url: str | None
    authority: bytes

    def client(self, path: str) -> Obj:
        service = {"service": {"namespace": self.namespace, "name": SERVICE, "path": path, "port": 443}}
        where = {"url": self.url + path} if self.url else service
        return {**where, "caBundle": base64.b64encode(self.authority).decode()}


def managed_namespaces(configuration: Configuration, own_namespace: str) -> Obj:
    """A label selector. Whatever the configuration says, work in these two must start without Sluice."""
    given = configuration.managed_jobs_namespace_selector
    return _narrowed(given.wire() if given else {}, _NAMESPACE_NAME, "NotIn", "kube-system", own_namespace)


def mutating(
    configuration: Configuration, endpoint: Endpoint, defaulted: Sequence[str], own_user: str, *, gangs: bool
) -> list[Obj]:
    """`defaulted` are the namespaces that have a default LocalQueue."""
    namespaces, resources = managed_namespaces(configuration, endpoint.namespace), enabled(configuration)
    serving = [resource for resource in resources if resource in (kinds.DEPLOYMENTS, kinds.STATEFUL_SETS)]
    created = [_rule(resource, "CREATE") for resource in resources]
    of_serving = [_rule(kinds.PODS, "CREATE")] if serving and kinds.PODS not in resources else []
    updated = [_rule(resource, "UPDATE") for resource in serving]

    def hook(name: str, rules: list[Obj], labelled: str, where: Obj) -> Obj:
        selection = {"objectSelector": _narrowed({}, keys.QUEUE, labelled), "namespaceSelector": where}
        exempt = {"matchConditions": [_not_a_placeholder(own_user)]} if labelled == "DoesNotExist" else {}
        return _hook(name, endpoint, "/mutate", "Fail", rules, **selection, **exempt)

    hooks = [hook("queued", created + of_serving + updated, "Exists", namespaces)]
    if configuration.manage_jobs_without_queue_name:
        hooks.append(hook("unlabelled", created + of_serving, "DoesNotExist", namespaces))
    elif defaulted:
        hooks.append(
            hook(
                "unlabelled",
                created,
                "DoesNotExist",
                _narrowed(namespaces, _NAMESPACE_NAME, "In", *defaulted),
            )
        )
    return hooks + (_gang_hooks(configuration, endpoint, namespaces) if gangs else [])


def _not_a_placeholder(own_user: str) -> Obj:
    """Anyone can copy the label, but not Sluice's identity."""
    labelled = f"object.metadata.?labels[?{json.dumps(PLACEHOLDER_FOR)}].hasValue()"
    return {
        "name": "not-a-placeholder",
        "expression": f"request.userInfo.username != {json.dumps(own_user)} || !{labelled}",
    }


def _gang_hooks(configuration: Configuration, endpoint: Endpoint, namespaces: Obj) -> list[Obj]:
    def hook(name: str, path: str, **selection: object) -> Obj:
        return _hook(name, endpoint, path, "Fail", [_rule(kinds.PODS, "CREATE")], **selection)

    members = _narrowed({}, keys.POD_GROUP, "Exists")
    hooks = [hook("gangs", "/mutate", objectSelector=members, namespaceSelector=namespaces)]
    if names := configuration.sluice.pod_groups.scheduler_names:
        named = [{"name": "named", "expression": f"object.spec.schedulerName in {json.dumps(names)}"}]
        hooks.append(hook("schedulers", "/reschedule", matchConditions=named))
    return hooks


def validating(configuration: Configuration, endpoint: Endpoint, own_user: str) -> list[Obj]:
    """These fail open: an invalid object that slips by stops only itself."""
    rules = [_rule(resource, "CREATE", "UPDATE") for resource in _VALIDATED]
    rules.append(_rule(kinds.WORKLOADS, "UPDATE") | {"resources": ["workloads/status"]})
    conditions = {
        "not-sluice": f"request.userInfo.username != {json.dumps(own_user)}",
        # The garbage collector's edits of metadata must pass, even on an invalid object.
        "changed": "oldObject == null || request.?subResource.orValue('') == 'status' "
        "|| object.?spec != oldObject.?spec "
        "|| (request.kind.kind == 'ClusterQueue' "
        "&& object.metadata.?annotations != oldObject.metadata.?annotations)",
    }
    matching = [{"name": name, "expression": expression} for name, expression in conditions.items()]
    hooks = [
        _hook("objects", endpoint, "/validate", "Ignore", rules, matchConditions=matching, timeoutSeconds=5)
    ]
    settings = configuration.sluice.provisioning
    return hooks + (
        [_consumer_hook(endpoint)] if settings.enabled and not settings.processor_instance else []
    )


def _consumer_hook(endpoint: Endpoint) -> Obj:
    annotations = "object.metadata.?annotations"
    consumes = " || ".join(
        f"({annotations}[?'{name}'].hasValue() && {annotations}[?'{kind}'].orValue('') == '{ATOMIC_SCALE_UP}')"
        for name, kind in CONSUMER_ANNOTATIONS
    )
    return _hook(
        "consumers",
        endpoint,
        "/make-room",
        "Ignore",
        [_rule(kinds.PODS, "CREATE")],
        matchConditions=[{"name": "consumes", "expression": consumes}],
        sideEffects="NoneOnDryRun",
        timeoutSeconds=2 * giving_way.PATIENCE,
    )


def probes(endpoint: Endpoint, token: str) -> tuple[Obj, Obj]:
    """A mutating and a validating hook. A Workload labelled with the token passes through both."""
    rules = [_rule(kinds.WORKLOADS, "CREATE")]
    first, second = ({"matchLabels": {label: token}} for label in (PROBE, f"{PROBE}d"))
    return (
        _hook("probe", endpoint, "/probe/mutate", "Fail", rules, objectSelector=first),
        _hook("probe", endpoint, "/probe/validate", "Fail", rules, objectSelector=second),
    )


def _hook(
    name: str, endpoint: Endpoint, path: str, failure_policy: str, rules: list[Obj], **more: object
) -> Obj:
    return {
        "name": f"{name}.webhook.sluice.dev",
        "clientConfig": endpoint.client(path),
        "rules": rules,
        "failurePolicy": failure_policy,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **more,
    }


def _rule(resource: Resource, *operations: str) -> Obj:
    return {
        "apiGroups": [resource.group],
        "apiVersions": [resource.version],
        "resources": [resource.plural],
        "operations": list(operations),
    }


def _narrowed(selector: Obj, key: str, operator: str, *values: str) -> Obj:
    requirement = {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
    return selector | {"matchExpressions": [*selector.get("matchExpressions", ()), requirement]}
