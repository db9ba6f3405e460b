"""The webhook configurations. Only work that opted in reaches a webhook, so an outage blocks nothing else."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import cel, crds, keys
from sluice.api import resources as kinds
from sluice.api.application import SCHEDULER, TASK, USER_INFO
from sluice.api.base import Obj
from sluice.api.config import Configuration
from sluice.api.provisioning import ATOMIC_SCALE_UP, CONSUMER_ANNOTATIONS, PLACEHOLDER_FOR
from sluice.jobs import registry, sweeps
from sluice.translate.yunikorn import pod_metadata
from sluice.webhooks import placeholder_eviction, stops, submitter
from sluice.webhooks.server import PROBE

SERVICE = crds.WEBHOOK_SERVICE
# The hooks that hold work, each with the route that verifies afterwards that the work is held.
_CHECK_ROUTES = {
    "queued": "/mutate/check",
    "gangs": "/mutate/check",
    "tasks": "/tasks/check",
    "all-tasks": "/tasks/check",
}
_NEW_SUBMITTERS = "submitter-of-new"  # The names of the hooks that record the submitter of new work start so.
_REINVOKED = {"reinvocationPolicy": "IfNeeded"}  # The hook is called again if a later one changes the object.
_STATEFUL_SET_POD = "statefulset.kubernetes.io/pod-name"  # Every pod of a StatefulSet has this label.
_NEW_PODS = cel.resource_rules([kinds.PODS], "CREATE")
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

    def client_config(self, path: str) -> Obj:
        service = {"service": {"namespace": self.namespace, "name": SERVICE, "path": path, "port": 443}}
        where = {"url": self.url + path} if self.url else service
        return {**where, "caBundle": base64.b64encode(self.authority).decode()}

    def hook(
        self, name: str, path: str, rules: list[Obj], *conditions: tuple[str, str], **more: object
    ) -> Obj:
        """Returns a webhook that fails closed. Each condition is a name and a CEL expression."""
        matching = [{"name": title, "expression": expression} for title, expression in conditions]
        return {
            "name": f"{name}.webhook.sluice.dev",
            "clientConfig": self.client_config(path),
            "rules": rules,
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            **({"matchConditions": matching} if matching else {}),
            **more,
        }


def mutating(
    configuration: Configuration, endpoint: Endpoint, defaulted: Sequence[str], own_user: str, *, gangs: bool
) -> list[Obj]:
    """Returns the mutating hooks in the order of their calls. `defaulted` are the namespaces with a default queue."""
    namespaces = configuration.managed_namespaces(endpoint.namespace)
    resources = registry.enabled(configuration)
    marking = [each.resource for each in registry.integrations(configuration) if each.marks_templates]
    created, updated = cel.resource_rules(resources, "CREATE"), cel.resource_rules(marking, "UPDATE")
    marked_pods = _NEW_PODS if marking and kinds.PODS not in resources else []

    def hold(name: str, rules: list[Obj], queue_label: str, where: Obj, *conditions: tuple[str, str]) -> Obj:
        selectors = {"objectSelector": _requiring({}, keys.QUEUE, queue_label), "namespaceSelector": where}
        return endpoint.hook(name, "/mutate", rules, *conditions, **selectors, **_REINVOKED)

    # Tasks come first: a namespace's default LocalQueue is not for pods that are meant for YuniKorn's queues.
    hooks = _task_hooks(configuration, endpoint, namespaces, own_user)
    hooks.append(hold("queued", created + marked_pods + updated, "Exists", namespaces))
    if kinds.STATEFUL_SETS in resources:
        hooks.append(_stateful_set_pod_hook(endpoint, namespaces))
    if kinds.JOBS in resources and not (marked_pods or kinds.PODS in resources):
        hooks.append(_sweep_pod_hook(endpoint, namespaces))
    exempt = _not_a_placeholder(own_user)
    if configuration.manage_jobs_without_queue_name:
        hooks.append(hold("unlabelled", created + marked_pods, "DoesNotExist", namespaces, exempt))
    elif defaulted:
        where = _requiring(namespaces, keys.NAMESPACE_NAME, "In", *defaulted)
        hooks.append(hold("unlabelled", created, "DoesNotExist", where, exempt))
    hooks += _child_hooks(configuration, endpoint, namespaces)
    hooks += _submitter_hooks(configuration, endpoint, namespaces, defaulted)
    hooks += _workload_hooks(endpoint, own_user)
    # This fails open, since the controller adds a finalizer that is missing.
    protected = cel.resource_rules([kinds.FLAVORS, kinds.CLUSTER_QUEUES], "CREATE")
    hooks.append(_failing_open(endpoint.hook("finalizer", "/finalizer", protected)))
    return hooks + (_gang_hooks(configuration, endpoint, namespaces) if gangs else [])


def called_last(configuration: Configuration, hooks: Sequence[Obj]) -> list[Obj]:
    """Returns mutating hooks that run after other products', since those may put work in a queue.

    A webhook that did not match in the first round is not reinvoked, so this takes hooks of its own. They fail
    open, since `held_checks` refuse what they miss.
    """
    recording = [hook for hook in hooks if hook["name"].startswith(_NEW_SUBMITTERS)]
    return [
        hook | {"failurePolicy": "Ignore"} for hook in (*_for_work_not_held(configuration, hooks), *recording)
    ]


def held_checks(configuration: Configuration, endpoint: Endpoint, hooks: Sequence[Obj]) -> list[Obj]:
    """Returns validating hooks, which see the final object and refuse queued work that is not held."""
    return [
        {key: value for key, value in hook.items() if key != "reinvocationPolicy"}
        | {"clientConfig": endpoint.client_config(_CHECK_ROUTES[hook["name"].partition(".")[0]])}
        for hook in _for_work_not_held(configuration, hooks)
    ]


def _for_work_not_held(configuration: Configuration, hooks: Sequence[Obj]) -> list[Obj]:
    """Returns those of the mutating hooks that hold work, narrowed to the objects that they have not held."""
    flags = dict.fromkeys(
        ["spec.suspend", *(each.suspend_path for each in registry.frameworks(configuration))]
    )
    running = {"name": "not-suspended", "expression": " && ".join(f"!{cel.flag('object', f)}" for f in flags)}
    narrowed = []
    for hook in (hook for hook in hooks if hook["name"].partition(".")[0] in _CHECK_ROUTES):
        selector = hook.get("objectSelector", {})
        for label in (keys.MANAGED, keys.POD_SET, keys.CHILD):
            selector = _requiring(selector, label, "DoesNotExist")
        conditions = [*hook.get("matchConditions", ()), running]
        narrowed.append(hook | {"objectSelector": selector, "matchConditions": conditions})
    return narrowed


def _stateful_set_pod_hook(endpoint: Endpoint, namespaces: Obj) -> Obj:
    """The pods of a StatefulSet that Kueue marked come with an annotation, and with no queue label."""
    marked = ("queued", f"{cel.annotation('object', keys.SUSPENDING_PARENT)} == '{keys.STATEFUL_SET_PARENT}'")
    pods = _requiring(_requiring({}, keys.QUEUE, "DoesNotExist"), _STATEFUL_SET_POD, "Exists")
    return endpoint.hook(
        "replicas", "/mutate", _NEW_PODS, marked, objectSelector=pods, namespaceSelector=namespaces
    )


def _sweep_pod_hook(endpoint: Endpoint, namespaces: Obj) -> Obj:
    """A sweep's pods are gated even if no other pods are."""
    marked = ("queued", f"{cel.annotation('object', keys.SUSPENDING_PARENT)} == '{sweeps.PARENT}'")
    selectors = {"objectSelector": _requiring({}, keys.MANAGED, "Exists"), "namespaceSelector": namespaces}
    return endpoint.hook("sweeps", "/mutate", _NEW_PODS, marked, **selectors, **_REINVOKED)


def _child_hooks(configuration: Configuration, endpoint: Endpoint, namespaces: Obj) -> list[Obj]:
    """The policies trust the child label, so every object that comes with it must pass through these hooks."""

    def hook(name: str, rules: list[Obj], when: str, objects: Obj, where: Obj = namespaces) -> Obj:
        selectors = {"objectSelector": objects, "namespaceSelector": where}
        return endpoint.hook(name, "/children", rules, ("applies", when), **selectors)

    frameworks = registry.framework_kinds(configuration)
    owners = cel.resource_rules([*registry.INTERMEDIATE_KINDS, *frameworks], "CREATE", "UPDATE")
    parts = ("?spec", "metadata.?labels", "metadata.?ownerReferences")
    changed = " || ".join(["oldObject == null", *(f"object.{part} != oldObject.{part}" for part in parts)])
    everywhere = Configuration().managed_namespaces(endpoint.namespace)
    labelled = hook("children", _NEW_PODS + owners, changed, _requiring({}, keys.CHILD, "Exists"), everywhere)
    if not frameworks:
        return [labelled]
    marked = f"object.?spec.?template.?metadata.?labels[?'{keys.POD_SET}'].hasValue()"
    owned = (
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) "
        f"&& (o.kind in {json.dumps([resource.kind for resource in frameworks])} || {marked}))"
    )
    marked_pods = _requiring(_requiring({}, keys.POD_SET, "Exists"), keys.CHILD, "DoesNotExist")
    return [
        labelled,
        # These may belong to work that is not queued. One that is missed gets the label along with its admission.
        _failing_open(
            hook("owned", owners, f"({changed}) && {owned}", _requiring({}, keys.CHILD, "DoesNotExist"))
        ),
        hook("marked", _NEW_PODS, f"!{cel.may('update', kinds.JOBS, 'status')}", marked_pods),
    ]


def _submitter_hooks(
    configuration: Configuration, endpoint: Endpoint, namespaces: Obj, defaulted: Sequence[str]
) -> list[Obj]:
    """A new pod needs none of these, since the call that gates it records its submitter."""

    def hook(
        name: str, rules: list[Obj], when: str, label: str = keys.CHILD, has: str = "DoesNotExist"
    ) -> Obj:
        selectors = {"objectSelector": _requiring({}, label, has), "namespaceSelector": namespaces}
        return endpoint.hook(name, "/users", rules, ("applies", when), **selectors)

    hooks = []
    foreign = [resource for resource in registry.enabled(configuration) if resource.foreign]
    for name, resources, templates in (
        ("owners", list(kinds.POD_TEMPLATE_PATHS), True),
        ("frameworks", foreign, False),
    ):
        if resources:
            new = submitter.new_object_test(configuration, defaulted, templates=templates)
            edited = submitter.edit_test(configuration, templates=templates)
            hooks.append(hook(f"{_NEW_SUBMITTERS}-{name}", cel.resource_rules(resources, "CREATE"), new))
            hooks.append(hook(f"submitter-of-{name}", cel.resource_rules(resources, "UPDATE"), edited))
    # The status of Kubernetes' own kinds is written together with their annotations.
    pods = cel.resource_rules([kinds.PODS], "UPDATE", subresources=("", "status"))
    statuses = cel.resource_rules([kinds.JOBS, kinds.STATEFUL_SETS], "UPDATE", subresources=("status",))
    return [
        *hooks,
        hook("submitter-of-pods", pods, submitter.pod_edit_test(), keys.MANAGED, "Exists"),
        hook(
            "submitter-in-status", statuses, f"!({cel.same_annotation(keys.SUBMITTER)})", keys.QUEUE, "Exists"
        ),
    ]


def _workload_hooks(endpoint: Endpoint, own_user: str) -> list[Obj]:
    """While Sluice is down, administrators can still write Workloads, and the policies bind other users' edits."""
    is_own = f"request.userInfo.username == {json.dumps(own_user)}"
    may_admit = f"({is_own} || {cel.may('patch', kinds.WORKLOADS, 'status')})"
    # The importer, Kueue and other controllers make Workloads for work that is not theirs.
    for_work = f"{cel.has_label('object', keys.JOB_UID)} || {cel.annotation('object', keys.IS_GROUP)} != ''"
    edited = f"!({is_own}) && (!({cel.same_annotation(keys.SUBMITTER)}) || {stops.edit_test()})"
    by_others = ("applies", f"oldObject == null ? !({for_work}) && {may_admit} : {edited}")
    created, written = (cel.resource_rules([kinds.WORKLOADS], "CREATE", *more) for more in ((), ("UPDATE",)))
    return [
        endpoint.hook("users-workloads", "/users", created, ("applies", f"!{may_admit}")),
        _failing_open(endpoint.hook("workloads", "/users", written, by_others)),
    ]


def _not_a_placeholder(own_user: str) -> tuple[str, str]:
    """Anyone can copy a placeholder's label, so the request must also come from Sluice."""
    labelled = f"object.metadata.?labels[?{json.dumps(PLACEHOLDER_FOR)}].hasValue()"
    return "not-a-placeholder", f"request.userInfo.username != {json.dumps(own_user)} || !{labelled}"


def _task_hooks(
    configuration: Configuration, endpoint: Endpoint, namespaces: Obj, own_user: str
) -> list[Obj]:
    settings = configuration.sluice.applications
    if not settings.enabled:
        return []
    hooks = []

    def add(
        name: str, rules: list[Obj], opted_in: str, default_scheduler: str, also: tuple[str, str]
    ) -> None:
        scopes = [(name, namespaces, opted_in)]
        # In the selected namespaces, every pod of the default scheduler is a task.
        if (selected := settings.namespace_selector) is not None:
            where = _intersection(namespaces, selected.wire())
            scopes.append((f"all-{name}", where, f"!({opted_in}) && {default_scheduler}"))
        for scope, where, test in scopes:
            hooks.append(
                endpoint.hook(scope, "/tasks", rules, ("for-yunikorn", test), also, namespaceSelector=where)
            )

    add("tasks", _NEW_PODS, *_for_yunikorn("object"), _not_a_placeholder(own_user))
    for index, dotted in enumerate(dict.fromkeys(kinds.POD_TEMPLATE_PATHS.values())):
        rules = cel.resource_rules(
            [r for r, own in kinds.POD_TEMPLATE_PATHS.items() if own == dotted], "CREATE", "UPDATE"
        )
        path = dotted.replace(".", ".?")
        changed = ("changed", f"oldObject == null || object.?{path} != oldObject.?{path}")
        # A template that names a user is checked before it opts in, or that name would be believed later.
        named = (("annotations", USER_INFO), ("labels", pod_metadata.USERNAME))
        add(f"task-templates-{index}", rules, *_for_yunikorn(f"object.?{path}", *named), changed)
    return hooks


def _for_yunikorn(pod: str, *more: tuple[str, str]) -> tuple[str, str]:
    """Returns two CEL tests: whether a pod opts in, and whether it is the default scheduler's."""

    def marked(places: Sequence[tuple[str, str]]) -> str:
        return " || ".join(f"{pod}.?metadata.?{part}[?{json.dumps(key)}].hasValue()" for part, key in places)

    scheduler = f"{pod}.?spec.?schedulerName.orValue('{pod_metadata.DEFAULT_SCHEDULER}')"
    plain = f"{scheduler} == '{pod_metadata.DEFAULT_SCHEDULER}'"
    # Application labels alone do not take a pod away from a third scheduler.
    always, labelled = marked((("labels", TASK), *more)), marked(pod_metadata.OPT_IN_KEYS)
    return f"{scheduler} == '{SCHEDULER}' || {always} || ({plain} && ({labelled}))", plain


def _gang_hooks(configuration: Configuration, endpoint: Endpoint, namespaces: Obj) -> list[Obj]:
    selectors = {"objectSelector": _requiring({}, keys.POD_GROUP, "Exists"), "namespaceSelector": namespaces}
    hooks = [endpoint.hook("gangs", "/mutate", _NEW_PODS, **selectors, **_REINVOKED)]
    if names := configuration.sluice.pod_groups.scheduler_names:
        named = ("named", f"object.spec.schedulerName in {json.dumps(names)}")
        hooks.append(endpoint.hook("schedulers", "/reschedule", _NEW_PODS, named))
    return hooks


def validating(
    configuration: Configuration, endpoint: Endpoint, own_user: str, *, requests: bool
) -> list[Obj]:
    """Returns validating hooks that fail open, since an invalid object that slips by stops only itself.

    `requests` says whether any ProvisioningRequest may exist. Their hook costs a look at every new pod.
    """
    [rule] = cel.resource_rules([kinds.WORKLOADS], "CREATE", "UPDATE")
    rule["resources"] = [*(resource.plural for resource in _VALIDATED), "workloads/status"]
    # The garbage collector's edits of metadata must pass, even on an invalid object.
    changed = (
        "oldObject == null || request.?subResource.orValue('') == 'status' "
        "|| object.?spec != oldObject.?spec "
        "|| (request.kind.kind != 'Workload' "
        "&& object.metadata.?annotations != oldObject.metadata.?annotations)"
    )
    # This is one expression, since the API server would evaluate a second one for Sluice's own writes too.
    by_others = ("changed-by-others", f"request.userInfo.username != {json.dumps(own_user)} && ({changed})")
    hooks = [_failing_open(endpoint.hook("objects", "/validate", [rule], by_others))]
    if frameworks := registry.frameworks(configuration):
        # A Scale has no labels to select by. Work that grows while this hook is down is evicted.
        scales = cel.resource_rules([each.resource for each in frameworks], "UPDATE", subresources=("scale",))
        where = configuration.managed_namespaces(endpoint.namespace)
        hooks.append(_failing_open(endpoint.hook("scale", "/scale", scales, namespaceSelector=where)))
    settings = configuration.sluice.provisioning
    if requests and settings.enabled and not settings.processor_instance:
        hooks.append(_consumer_hook(endpoint))
    return hooks


def _consumer_hook(endpoint: Endpoint) -> Obj:
    annotations = "object.metadata.?annotations"
    consumes = " || ".join(
        f"({annotations}[?'{name}'].hasValue() && {annotations}[?'{kind}'].orValue('') == '{ATOMIC_SCALE_UP}')"
        for name, kind in CONSUMER_ANNOTATIONS
    )
    hook = endpoint.hook(
        "consumers", "/make-room", _NEW_PODS, ("consumes", consumes), sideEffects="NoneOnDryRun"
    )
    return _failing_open(hook, 2 * placeholder_eviction.QUOTA_TIMEOUT)


def probes(endpoint: Endpoint, token: str) -> tuple[Obj, Obj]:
    """Returns a mutating and a validating hook. A Workload that is labelled with the token passes through both."""
    rules = cel.resource_rules([kinds.WORKLOADS], "CREATE")
    return (
        endpoint.hook("probe", "/probe/mutate", rules, objectSelector={"matchLabels": {PROBE: token}}),
        endpoint.hook(
            "probe", "/probe/validate", rules, objectSelector={"matchLabels": {f"{PROBE}d": token}}
        ),
    )


def _failing_open(hook: Obj, timeout: int = 5) -> Obj:
    return hook | {"failurePolicy": "Ignore", "timeoutSeconds": timeout}


def _requiring(selector: Obj, key: str, operator: str, *values: str) -> Obj:
    requirement = {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
    return selector | {"matchExpressions": [*selector.get("matchExpressions", ()), requirement]}


def _intersection(selector: Obj, other: Obj) -> Obj:
    for key, value in other.get("matchLabels", {}).items():
        selector = _requiring(selector, key, "In", value)
    return selector | {
        "matchExpressions": [*selector["matchExpressions"], *other.get("matchExpressions", ())]
    }
