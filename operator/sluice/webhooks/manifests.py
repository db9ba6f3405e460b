"""Which requests reach the webhooks. Only work that opted in does, so an outage of Sluice blocks nothing else."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import cel, keys
from sluice.api import resources as kinds
from sluice.api.application import SCHEDULER, TASK, USER_INFO
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.frameworks import GO_BETWEENS, LEADER_WORKER_SETS, go_betweens
from sluice.api.provisioning import ATOMIC_SCALE_UP, CONSUMER_ANNOTATIONS, PLACEHOLDER_FOR
from sluice.api.resources import Resource
from sluice.jobs.registry import enabled
from sluice.jobs.serving import STATEFUL_SET
from sluice.translate.yunikorn import pod_metadata
from sluice.webhooks import placeholder_eviction
from sluice.webhooks.server import PROBE
from sluice.webhooks.user_info import TEMPLATES

SERVICE = "sluice-webhook"
# The webhooks that hold work, with their paths.
_HOLDING = {"queued": "/mutate", "gangs": "/mutate", "tasks": "/tasks", "all-tasks": "/tasks"}
_AGAIN = {"reinvocationPolicy": "IfNeeded"}  # if a later webhook changes the object
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_REPLICA_NAME = "statefulset.kubernetes.io/pod-name"  # a label on each pod of a StatefulSet
_SERVING = (kinds.DEPLOYMENTS, kinds.STATEFUL_SETS, LEADER_WORKER_SETS)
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


def mutating(
    configuration: Configuration, endpoint: Endpoint, defaulted: Sequence[str], own_user: str, *, gangs: bool
) -> list[Obj]:
    """`defaulted` are the namespaces that have a default LocalQueue."""
    namespaces, resources = configuration.managed_namespaces(endpoint.namespace), enabled(configuration)
    serving = [resource for resource in resources if resource in _SERVING]
    created = [_rule(resource, "CREATE") for resource in resources]
    of_serving = [_rule(kinds.PODS, "CREATE")] if serving and kinds.PODS not in resources else []
    updated = [_rule(resource, "UPDATE") for resource in serving]

    def hook(name: str, rules: list[Obj], labelled: str, where: Obj) -> Obj:
        selection = {"objectSelector": _narrowed({}, keys.QUEUE, labelled), "namespaceSelector": where}
        exempt = {"matchConditions": [_not_a_placeholder(own_user)]} if labelled == "DoesNotExist" else {}
        return _hook(name, endpoint, "/mutate", "Fail", rules, **selection, **exempt, **_AGAIN)

    # Tasks come first: a namespace's default LocalQueue is not for pods that are meant for YuniKorn's queues.
    hooks = _task_hooks(configuration, endpoint, namespaces, own_user)
    hooks.append(hook("queued", created + of_serving + updated, "Exists", namespaces))
    if kinds.STATEFUL_SETS in resources:
        hooks.append(_replica_hook(endpoint, namespaces))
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
    hooks += _child_hooks(configuration, endpoint, namespaces)
    # This fails open, since the controller adds a finalizer that is missing.
    protected = [_rule(resource, "CREATE") for resource in (kinds.FLAVORS, kinds.CLUSTER_QUEUES)]
    hooks.append(_hook("finalizer", endpoint, "/finalizer", "Ignore", protected, timeoutSeconds=5))
    return hooks + (_gang_hooks(configuration, endpoint, namespaces) if gangs else [])


def last(configuration: Configuration, hooks: Sequence[Obj]) -> list[Obj]:
    """For a configuration that is called after other products', which may put work in a queue.

    A webhook that did not match in the first round is not called in the second, so it takes hooks of its own.
    They fail open, since `held_checks` refuse what they miss.
    """
    return [hook | {"failurePolicy": "Ignore"} for hook in _unheld(configuration, hooks)]


def held_checks(configuration: Configuration, endpoint: Endpoint, hooks: Sequence[Obj]) -> list[Obj]:
    """Validating hooks, which see the final object."""
    return [
        {key: value for key, value in hook.items() if key != "reinvocationPolicy"}
        | {"clientConfig": endpoint.client(f"{_HOLDING[hook['name'].partition('.')[0]]}/check")}
        for hook in _unheld(configuration, hooks)
    ]


def _unheld(configuration: Configuration, hooks: Sequence[Obj]) -> list[Obj]:
    """Those of the mutating hooks that hold work, narrowed to what they have not held."""
    flags = dict.fromkeys(["spec.suspend", *(framework.suspend for framework in configuration.suspendable)])
    running = {"name": "not-suspended", "expression": " && ".join(f"!{cel.flag('object', f)}" for f in flags)}
    narrowed = []
    for hook in (hook for hook in hooks if hook["name"].partition(".")[0] in _HOLDING):
        selector = hook.get("objectSelector", {})
        for label in (keys.MANAGED, keys.POD_SET, keys.CHILD):
            selector = _narrowed(selector, label, "DoesNotExist")
        conditions = [*hook.get("matchConditions", ()), running]
        narrowed.append(hook | {"objectSelector": selector, "matchConditions": conditions})
    return narrowed


def _replica_hook(endpoint: Endpoint, namespaces: Obj) -> Obj:
    """The pods of a StatefulSet that Kueue marked come with an annotation, and with no queue."""
    parent = f"object.metadata.?annotations[?'{keys.SUSPENDING_PARENT}'].orValue('')"
    return _hook(
        "replicas",
        endpoint,
        "/mutate",
        "Fail",
        [_rule(kinds.PODS, "CREATE")],
        objectSelector=_narrowed(_narrowed({}, keys.QUEUE, "DoesNotExist"), _REPLICA_NAME, "Exists"),
        namespaceSelector=namespaces,
        matchConditions=[{"name": "queued", "expression": f"{parent} == '{STATEFUL_SET}'"}],
    )


def _child_hooks(configuration: Configuration, endpoint: Endpoint, namespaces: Obj) -> list[Obj]:
    """The guards let by what has the label of a child, so whatever comes with that label must pass through here."""

    def hook(name: str, failure_policy: str, rules: list[Obj], when: str, **selection: object) -> Obj:
        conditions = [{"name": "applies", "expression": when}]
        return _hook(
            name, endpoint, "/children", failure_policy, rules, matchConditions=conditions, **selection
        )

    frameworks, pods = configuration.suspendable, [_rule(kinds.PODS, "CREATE")]
    owners = [_rule(r, "CREATE", "UPDATE") for r in go_betweens(frameworks)]
    parts = ("?spec", "metadata.?labels", "metadata.?ownerReferences")
    changed = " || ".join(["oldObject == null", *(f"object.{part} != oldObject.{part}" for part in parts)])
    labelled = {
        "objectSelector": _narrowed({}, keys.CHILD, "Exists"),
        "namespaceSelector": Configuration().managed_namespaces(endpoint.namespace),
    }
    hooks = [hook("children", "Fail", pods + owners, changed, **labelled)]
    if not frameworks:
        return hooks
    marked = f"object.?spec.?template.?metadata.?labels[?'{keys.POD_SET}'].hasValue()"
    makers = [r.kind for r in go_betweens(frameworks) if r not in GO_BETWEENS]
    owned = (
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) "
        f"&& (o.kind in {json.dumps(makers)} || {marked}))"
    )
    return [
        *hooks,
        # These may belong to work that is not queued. One that is missed gets its label with its marks.
        hook(
            "owned",
            "Ignore",
            owners,
            f"({changed}) && {owned}",
            objectSelector=_narrowed({}, keys.CHILD, "DoesNotExist"),
            namespaceSelector=namespaces,
            timeoutSeconds=5,
        ),
        hook(
            "marked",
            "Fail",
            pods,
            f"!{cel.may('update', kinds.JOBS, 'status')}",
            objectSelector=_narrowed(_narrowed({}, keys.POD_SET, "Exists"), keys.CHILD, "DoesNotExist"),
            namespaceSelector=namespaces,
        ),
    ]


def _not_a_placeholder(own_user: str) -> Obj:
    """Anyone can copy the label, but not Sluice's identity."""
    labelled = f"object.metadata.?labels[?{json.dumps(PLACEHOLDER_FOR)}].hasValue()"
    return {
        "name": "not-a-placeholder",
        "expression": f"request.userInfo.username != {json.dumps(own_user)} || !{labelled}",
    }


def _task_hooks(
    configuration: Configuration, endpoint: Endpoint, namespaces: Obj, own_user: str
) -> list[Obj]:
    settings = configuration.sluice.applications
    if not settings.enabled:
        return []
    hooks = []

    def add(name: str, rules: list[Obj], taken: str, rest: str, also: Obj) -> None:
        """`taken` is what opts in anywhere. In the namespaces that are taken whole, `rest` does too."""
        scopes = [(name, namespaces, taken)]
        if (whole := settings.namespace_selector) is not None:
            scopes.append((f"all-{name}", _both(namespaces, whole.wire()), f"!({taken}) && {rest}"))
        for scope, where, expression in scopes:
            conditions = [{"name": "for-yunikorn", "expression": expression}, also]
            hooks.append(
                _hook(
                    scope,
                    endpoint,
                    "/tasks",
                    "Fail",
                    rules,
                    namespaceSelector=where,
                    matchConditions=conditions,
                )
            )

    add("tasks", [_rule(kinds.PODS, "CREATE")], *_for_yunikorn("object"), _not_a_placeholder(own_user))
    for index, steps in enumerate(dict.fromkeys(TEMPLATES.values())):
        rules = [_rule(kind, "CREATE", "UPDATE") for kind, own in TEMPLATES.items() if own == steps]
        path = ".?".join(steps)
        changed = {
            "name": "changed",
            "expression": f"oldObject == null || object.?{path} != oldObject.?{path}",
        }
        # A template that names a user is checked before it opts in, or that name would be believed later.
        named = (("annotations", USER_INFO), ("labels", pod_metadata.USERNAME))
        add(f"task-templates-{index}", rules, *_for_yunikorn(f"object.?{path}", *named), changed)
    return hooks


def _for_yunikorn(pod: str, *more: tuple[str, str]) -> tuple[str, str]:
    """In CEL: whether a pod opts in, and whether it is the default scheduler's."""

    def marked(places: Sequence[tuple[str, str]]) -> str:
        return " || ".join(f"{pod}.?metadata.?{part}[?{json.dumps(key)}].hasValue()" for part, key in places)

    scheduler = f"{pod}.?spec.?schedulerName.orValue('{pod_metadata.DEFAULT_SCHEDULER}')"
    plain = f"{scheduler} == '{pod_metadata.DEFAULT_SCHEDULER}'"
    # Application labels alone do not take a pod away from a third scheduler.
    always = marked((("labels", TASK), *more))
    return (
        f"{scheduler} == '{SCHEDULER}' || {always} || ({plain} && ({marked(pod_metadata.OPTING_IN)}))",
        plain,
    )


def _both(selector: Obj, other: Obj) -> Obj:
    for key, value in other.get("matchLabels", {}).items():
        selector = _narrowed(selector, key, "In", value)
    return selector | {
        "matchExpressions": [*selector["matchExpressions"], *other.get("matchExpressions", ())]
    }


def _gang_hooks(configuration: Configuration, endpoint: Endpoint, namespaces: Obj) -> list[Obj]:
    def hook(name: str, path: str, **selection: object) -> Obj:
        return _hook(name, endpoint, path, "Fail", [_rule(kinds.PODS, "CREATE")], **selection)

    members = _narrowed({}, keys.POD_GROUP, "Exists")
    hooks = [hook("gangs", "/mutate", objectSelector=members, namespaceSelector=namespaces, **_AGAIN)]
    if names := configuration.sluice.pod_groups.scheduler_names:
        named = [{"name": "named", "expression": f"object.spec.schedulerName in {json.dumps(names)}"}]
        hooks.append(hook("schedulers", "/reschedule", matchConditions=named))
    return hooks


def validating(
    configuration: Configuration, endpoint: Endpoint, own_user: str, *, requests: bool
) -> list[Obj]:
    """These fail open: an invalid object that slips by stops only itself.

    The hook for consumers costs the API server a look at every new pod, so it needs `requests` to exist.
    """
    plurals = [*(resource.plural for resource in _VALIDATED), "workloads/status"]
    rules = [_rule(kinds.WORKLOADS, "CREATE", "UPDATE") | {"resources": plurals}]
    # The garbage collector's edits of metadata must pass, even on an invalid object.
    changed = (
        "oldObject == null || request.?subResource.orValue('') == 'status' "
        "|| object.?spec != oldObject.?spec "
        "|| (request.kind.kind == 'ClusterQueue' "
        "&& object.metadata.?annotations != oldObject.metadata.?annotations)"
    )
    # One expression, since the API server would evaluate a second for Sluice's own writes too.
    others = f"request.userInfo.username != {json.dumps(own_user)}"
    matching = [{"name": "changed-by-others", "expression": f"{others} && ({changed})"}]
    hooks = [
        _hook("objects", endpoint, "/validate", "Ignore", rules, matchConditions=matching, timeoutSeconds=5)
    ]
    if frameworks := configuration.suspendable:
        # A Scale has no labels to select by. Work that grows while this fails open is evicted.
        scales = cel.requests([f.resource for f in frameworks], "UPDATE", parts=("scale",))
        where = configuration.managed_namespaces(endpoint.namespace)
        hooks.append(
            _hook("scale", endpoint, "/scale", "Ignore", scales, namespaceSelector=where, timeoutSeconds=5)
        )
    settings = configuration.sluice.provisioning
    return hooks + (
        [_consumer_hook(endpoint)]
        if requests and settings.enabled and not settings.processor_instance
        else []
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
        timeoutSeconds=2 * placeholder_eviction.PATIENCE,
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
