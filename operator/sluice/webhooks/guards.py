"""Admission policies that keep a namespace's users within their quota.

They spare whoever may write a Workload's status, and so could hand out the quota anyway: Sluice, the importer,
administrators, the garbage collector, and a Kueue that takes over again.
"""

import json
from collections.abc import Sequence

from sluice.api import admission_gates, cel, keys
from sluice.api import resources as kinds
from sluice.api.application import TASK, TASK_GROUP_NAME, USER_INFO
from sluice.api.base import Obj
from sluice.api.cel import Rule, annotation, has_label, label, policy, resource_rules, same_label
from sluice.api.defragmentation import MOVABLE
from sluice.api.provisioning import PLACEHOLDER_FOR
from sluice.api.resources import Resource
from sluice.jobs.registry import INTERMEDIATE_KINDS
from sluice.webhooks import stops, sweep_rules

_MAY_ADMIT = cel.may("patch", kinds.WORKLOADS, "status")
_MAY_EDIT_WORKLOADS = cel.may("update", kinds.WORKLOADS, "")
_IS_JOB_CONTROLLER = cel.may("update", kinds.JOBS, "status")
_IS_STATEFUL_SET_CONTROLLER = cel.may("update", kinds.STATEFUL_SETS, "status")
# The webhook takes this label off whatever is not a child. It gives it in exchange for a copied queue label, which a
# child that was made under Kueue still has.
IS_CHILD = has_label("object", keys.CHILD)

# A running Job's template cannot change, so every pod that such a Job makes will wait for Sluice.
GATES_NEW_PODS = (
    f"{annotation('oldObject', keys.ELASTIC)} == 'true' "
    f"&& oldObject.spec.template.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{keys.ELASTIC}')"
)

_ADMISSION_MARKS = (keys.POD_SET, keys.CLUSTER_QUEUE, keys.LOCAL_QUEUE)
_MARKS = (*_ADMISSION_MARKS, PLACEHOLDER_FOR, TASK)
_MEMBERSHIP = (keys.GROUP_NAME, keys.PREBUILT_WORKLOAD)  # Each may be a label or an annotation.
_POD_LABELS = (keys.MANAGED, keys.POD_GROUP, *_ADMISSION_MARKS, *_MEMBERSHIP)
_POD_ANNOTATIONS = (
    *_MEMBERSHIP,
    keys.WORKLOAD,
    keys.SLICE_NAME,
    keys.ROLE_HASH,
    keys.ORIGIN_UID,
    keys.SUSPENDING_PARENT,
    keys.GROUP_TOTAL,
    keys.GROUP_FAST_ADMISSION,
    keys.GROUP_SERVING,
    USER_INFO,
    TASK_GROUP_NAME,
)
_USERS_OWN = (keys.LAST_CHECKPOINT, MOVABLE)  # annotations that users may change while their work runs
# A framework's controller reads these fields of the spec or runPolicy as it runs, and they change no pod.
_MUTABLE_FIELDS = (
    "activeDeadlineSeconds",
    "backoffLimit",
    "cleanPodPolicy",
    "jobId",
    "serveConfigV2",
    "timeToLiveSeconds",
    "ttlSecondsAfterFinished",
)


def manifests() -> list[Obj]:
    return [
        *_new_pods(),
        *_changed_pods(),
        *_guard("jobs", kinds.JOBS, _job(), (keys.QUEUE, keys.MANAGED)),
        *_guard("podgroups", kinds.POD_GROUPS, [_label_stays(keys.QUEUE)], (keys.QUEUE,)),
        *_guard("workloads", kinds.WORKLOADS, _workload(), ()),
        *_templates(),
        *_queue_required(),
        *_kueue_lease(),
    ]


def _guard(name: str, resource: Resource, rules: Sequence[Rule], labels: Sequence[str]) -> list[Obj]:
    match = {"resourceRules": resource_rules([resource], "UPDATE")}
    return policy(f"sluice-guard-{name}", match, rules, when=f"!{_MAY_ADMIT}", labels=labels)


def _kueue_lease() -> list[Obj]:
    """Sluice stops for this Lease in any namespace, and Kubernetes' `edit` role may write Leases."""
    [rule] = resource_rules([kinds.LEASES], "CREATE", "UPDATE")
    match = {"resourceRules": [rule | {"resourceNames": [keys.KUEUE_LEASE]}]}
    message = "only Kueue may hold this Lease, since Sluice admits nothing while it is held"
    return policy("sluice-guard-kueue-lease", match, [(_MAY_ADMIT, message)])


def _gated(obj: str, gate: str = keys.ADMISSION_GATE) -> str:
    return f"{obj}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{gate}')"


def _controllers(obj: str) -> str:
    return f"{obj}.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))"


def _label_stays(key: str) -> Rule:
    return (
        f"{label('oldObject', key)} == '' || {label('object', key)} != ''",
        f"the label {key} ties this to a queue, and cannot be removed",
    )


def _immutable(part: str, names: Sequence[str], but: Sequence[str] = ()) -> Rule:
    """Freezes these labels or annotations, as `part` says, and all those under Sluice's own prefix."""
    new, old = (f"{obj}.metadata.?{part}.orValue({{}})" for obj in ("object", "oldObject"))
    fixed = f"(key in {json.dumps(names)} || key.startsWith('{keys.OWN_PREFIX}'))"
    fixed = f"({fixed} && !(key in {json.dumps(but)}))" if but else fixed
    both_ways = (f"{a}.all(key, !{fixed} || {b}[?key] == {a}[?key])" for a, b in ((new, old), (old, new)))
    message = (
        f"Sluice accounts by these {part}, so they cannot change: {', '.join(names)}, {keys.OWN_PREFIX}*"
    )
    return " && ".join(both_ways), message


def _new_pods() -> list[Obj]:
    """The webhook removes the marks of an admission, but sees only pods that name a queue."""
    marked = " || ".join(has_label("object", key) for key in _ADMISSION_MARKS)
    rules = [
        (
            f"!{has_label('object', keys.MANAGED)} || {_gated('object')}",
            f"the label {keys.MANAGED} is Sluice's to set: remove it, and name a queue with {keys.QUEUE}",
        ),
        (
            f"!({marked}) || {IS_CHILD} || {_IS_JOB_CONTROLLER}",
            f"these labels record an admission, and are Sluice's to set: {', '.join(_ADMISSION_MARKS)}",
        ),
        (f"!{has_label('object', TASK)} || {_gated('object')}", f"the label {TASK} is Sluice's to set"),
        (f"!{has_label('object', PLACEHOLDER_FOR)}", f"the label {PLACEHOLDER_FOR} is Sluice's to set"),
    ]
    match = {"resourceRules": resource_rules([kinds.PODS], "CREATE")}
    when = f"{cel.any_violated(rules)} && !{_MAY_ADMIT}"
    return policy("sluice-guard-new-pods", match, rules, when=when, labels=(keys.MANAGED, *_MARKS))


def _changed_pods() -> list[Obj]:
    """Admins and users share one policy, since each policy that matches makes every ungating convert the pod."""
    managed = f"{label('oldObject', keys.MANAGED)} == 'true'"
    grouped = " || ".join(has_label(obj, keys.GROUP_NAME) for obj in ("oldObject", "object"))
    # Without the label, a pod would run on and its quota would go to another.
    stays_managed = (
        f"!({managed}) || {same_label(keys.MANAGED)} "
        "|| oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']",
        f"the label {keys.MANAGED} ties this pod to its quota, and must stay until the pod has ended",
    )
    member = _group_member()
    rules = [
        stays_managed,
        *((f"!({managed} && ({grouped})) || {test}", message) for test, message in member),
        *((f"{test} || {_MAY_ADMIT}", message) for test, message in _pod()),
    ]
    return policy(
        "sluice-guard-pods",
        {"resourceRules": resource_rules([kinds.PODS], "UPDATE")},
        rules,
        when=f"!{_MAY_ADMIT} || !({same_label(keys.MANAGED)}) || ({grouped}) && {cel.any_violated(member)}",
        labels=(keys.MANAGED, *_ADMISSION_MARKS, keys.QUEUE, TASK),
    )


def _group_member() -> list[Rule]:
    fixed = (keys.GROUP_NAME, keys.GROUP_TOTAL, keys.GROUP_FAST_ADMISSION, keys.GROUP_SERVING, keys.ROLE_HASH)
    retriable = (annotation(obj, keys.GROUP_RETRIABLE) for obj in ("oldObject", "object"))
    rules = [
        (same_label(keys.GROUP_NAME), f"the label {keys.GROUP_NAME}"),
        *((cel.same_annotation(key), f"the annotation {key}") for key in fixed),
        ("{} != 'false' || {} == 'false'".format(*retriable), f"{keys.GROUP_RETRIABLE}: false"),
    ]
    advice = "cannot change on a pod in a group: create another pod instead"
    return [(test, f"{what} {advice}") for test, what in rules]


def _pod() -> list[Rule]:
    managed, of_job = (has_label("oldObject", key) for key in (keys.MANAGED, keys.POD_SET))
    of_job = f"({of_job} && !{managed} || {annotation('oldObject', keys.CHARGED_TO)} != '')"
    of_set = f"{annotation('oldObject', keys.SUSPENDING_PARENT)} == '{keys.STATEFUL_SET_PARENT}'"
    same_owner = f"{_controllers('object')} == {_controllers('oldObject')}"
    movable = f"{managed} && {_gated('oldObject')} && {label('object', keys.QUEUE)} != ''"
    never_queued = f"!{managed} && !{of_job} && !{_gated('oldObject')} && {label('object', keys.QUEUE)} == ''"
    return [
        *(
            (
                f"{_gated('object', gate)} || !{_gated('oldObject', gate)}",
                f"only Sluice removes the gate {gate}, once the pod is admitted",
            )
            for gate in keys.GATES
        ),
        (
            f"{same_label(keys.QUEUE)} || {movable} || {never_queued}",
            f"the label {keys.QUEUE} can change only while the pod waits in a queue, and cannot be removed",
        ),
        (
            f"{same_label(keys.MAX_EXECUTION_TIME)} || {_gated('oldObject')}",
            f"the label {keys.MAX_EXECUTION_TIME} can change only while the pod waits",
        ),
        admission_gates.only_removed(),
        _immutable("labels", _POD_LABELS),
        _immutable("annotations", _POD_ANNOTATIONS, but=_USERS_OWN),
        (
            f"!{of_job} || {' && '.join(map(same_label, keys.JOB_UID_LABELS))} && {same_owner} || {_IS_JOB_CONTROLLER}",
            "this pod runs on its Job's quota, and cannot be taken from the Job",
        ),
        (
            f"!({of_set}) || {same_owner} || {_IS_STATEFUL_SET_CONTROLLER}",
            "this pod runs on its StatefulSet's quota, and cannot be taken from the StatefulSet",
        ),
    ]


def _suspendable(kind: str, suspend: str, held: str = "") -> list[Rule]:
    """`held` tests that the edited object can start no pod without admission. By default it must be suspended."""
    was_held, held = cel.flag("oldObject", suspend), held or cel.flag("object", suspend)
    stays, why = _label_stays(keys.QUEUE)
    return [
        (f"{stays} || {IS_CHILD}", why),
        (f"{held} || !{was_held}", f"only Sluice resumes a queued {kind}, once it is admitted"),
        (
            # With a framework's object as its controller, it would pass for a child that is paid for.
            f"{has_label('oldObject', keys.MANAGED)} || size({_controllers('object')}) == 0 "
            f"|| {_controllers('object')} == {_controllers('oldObject')}",
            f"a queued {kind} cannot be given another controller",
        ),
        _immutable("labels", (keys.MANAGED, keys.PREBUILT_WORKLOAD)),
        # The webhook keeps the submitter, and adds it to an object that is labelled into a queue.
        _immutable("annotations", (keys.PREBUILT_WORKLOAD,), but=(keys.SUBMITTER, *_USERS_OWN)),
        (
            cel.same_annotation(keys.ELASTIC),
            f"the annotation {keys.ELASTIC} of a queued {kind} cannot change: create the {kind} anew",
        ),
    ]


def only_resized(paths: Sequence[str]) -> str:
    """Tests whether an object's spec has changed only at these paths."""
    within = [path.removeprefix("spec.") for path in paths if path.startswith("spec.")]
    return cel.same_except("dyn(object.spec)", "dyn(oldObject.spec)", within) if within else "false"


def framework(resource: Resource, suspend: str, controller_subresource: str, resized: str) -> list[Obj]:
    """Guards a kind with a suspend flag at this path. Its controller is known by its right to that subresource.

    `resized` tests for a change that elastic work may make as it runs, since all its pods start gated.
    """
    same_pods = cel.same_entries("spec", (*_MUTABLE_FIELDS, "runPolicy"))
    same_pods += f" && {cel.same_entries('spec.runPolicy', _MUTABLE_FIELDS)}"
    fixed = (
        f"{cel.flag('object', suspend)} || object.spec == oldObject.spec || {same_pods} "
        f"|| {annotation('oldObject', keys.RESIZABLE)} == 'true' && {resized} "
        f"|| {cel.may('update', resource, controller_subresource)}",
        f"the spec of a queued {resource.kind} can change only while it is suspended, and it then queues again",
    )
    name, rules = f"{resource.plural}.{resource.group}", [*_suspendable(resource.kind, suspend), fixed]
    return _guard(name, resource, rules, (keys.QUEUE, keys.MANAGED))


def _job() -> list[Rule]:
    # A sweep's pods are gated, so its user may resume and resize it.
    held = f"({cel.flag('object', 'spec.suspend')} || {sweep_rules.is_sweep('object')})"
    was_started, started = (
        f"{obj}.spec.template.?metadata.?annotations[?'{keys.WORKLOAD}']" for obj in ("oldObject", "object")
    )
    no_larger = " && ".join(
        f"object.spec.?{field}.orValue(0) <= oldObject.spec.?{field}.orValue(0)"
        for field in ("parallelism", "completions")
    )
    return [
        *_suspendable(kinds.JOBS.kind, "spec.suspend", held),
        (
            f"{held} || {no_larger} || {GATES_NEW_PODS}",
            "a queued Job can grow only while it is suspended, and then queues again, "
            f"unless it was created with the annotation {keys.ELASTIC}",
        ),
        (
            f"{held} || object.spec.?podReplacementPolicy == oldObject.spec.?podReplacementPolicy",
            "the podReplacementPolicy of a queued Job can change only while it is suspended",
        ),
        (
            f"{was_started}.hasValue() ? object.spec.template == oldObject.spec.template : !{started}.hasValue()",
            "Sluice records an admission in the Job's template, which cannot be edited until it is taken back",
        ),
    ]


def _workload() -> list[Rule]:
    """The chart's users may only patch Workloads. Roles that also allow `update` are bound by fewer rules."""
    in_use = "oldObject.metadata.?ownerReferences.hasValue() || oldObject.?status.?admission.hasValue()"
    held = " == ".join(
        f"('{keys.IN_USE}' in {obj}.metadata.?finalizers.orValue([]))" for obj in ("object", "oldObject")
    )
    return [
        (
            f"{cel.same_entries('spec', ['active'])} || !({in_use}) && {_MAY_EDIT_WORKLOADS}",
            "of this Workload's spec only `active` can change: edit its Job or pod",
        ),
        (
            f"{held} && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences",
            f"a Workload's owners and its finalizer {keys.IN_USE} are Sluice's to change",
        ),
        _immutable("labels", (keys.JOB_UID,)),
        _immutable(
            "annotations",
            (keys.IS_GROUP, keys.SLICE_NAME, keys.SLICE_REPLACEMENT_FOR),
            but=(keys.STOPPED_BY,),
        ),
        *((f"{test} || {_MAY_EDIT_WORKLOADS}", message) for test, message in stops.rules()),
    ]


def _template_labels(obj: str) -> str:
    template = f"dyn({obj}).?spec.?jobTemplate.?spec.?template.or(dyn({obj}).?spec.?template)"
    return f"{template}.?metadata.?labels.orValue({{}})"


def _templates() -> list[Obj]:
    """Controllers copy a template's labels to pods, and may be trusted where their user is not."""
    new, old = _template_labels("object"), f"(oldObject == null ? {{}} : {_template_labels('oldObject')})"
    labelled = json.dumps([resource.plural for resource in INTERMEDIATE_KINDS])
    rules = [
        (
            f"{json.dumps(_MARKS)}.all(key, !(key in {new}) || {old}[?key] == {new}[?key] "
            f"|| key != '{PLACEHOLDER_FOR}' && request.resource.resource in {labelled} && {IS_CHILD})",
            f"these labels are Sluice's to set, so remove them from the pod template: {', '.join(_MARKS)}",
        ),
        (
            f"request.resource.resource != '{kinds.REPLICA_SETS.plural}' || !('{keys.MANAGED}' in {old}) "
            f"|| {old}[?'{keys.QUEUE}'] == {new}[?'{keys.QUEUE}'] && '{keys.MANAGED}' in {new}",
            "this ReplicaSet's pods are queued: change the label of its Deployment instead",
        ),
    ]
    match = {"resourceRules": resource_rules(list(kinds.POD_TEMPLATE_PATHS), "CREATE", "UPDATE")}
    return policy("sluice-guard-templates", match, rules, when=f"{cel.any_violated(rules)} && !{_MAY_ADMIT}")


def _queue_required() -> list[Obj]:
    """A pod that a controller makes is never spared, since the controller acts for someone else."""
    where = {"matchLabels": {keys.REQUIRE_QUEUE: "true"}}
    message = f"this namespace requires a queue: add the label {keys.QUEUE}"
    paid = f"{label('object', keys.QUEUE)} != '' || {annotation('object', keys.CHARGED_TO)} != ''"
    static = (
        f"{_controllers('object')}.exists(o, o.kind == 'Node') && authorizer.group('').resource('nodes')"
        ".subresource('status').name(object.spec.?nodeName.orValue('')).check('patch').allowed()"
    )
    own = f"size({_controllers('object')}) == 0"
    pod = (
        f"{_gated('object')} && {has_label('object', keys.MANAGED)} && ({paid} || {has_label('object', TASK)}) "
        f"|| {has_label('object', keys.POD_SET)} || {has_label('object', PLACEHOLDER_FOR)} "
        f"|| {static} || {own} && {_MAY_ADMIT}"
    )
    owner = (
        f"{label('object', keys.QUEUE)} != '' || {IS_CHILD} || '{keys.QUEUE}' in {_template_labels('object')}"
    )
    owner += f" || object.spec.template.?metadata.?annotations[?'{USER_INFO}'].hasValue()"

    def require(name: str, matched: Sequence[Resource], test: str) -> list[Obj]:
        match = {"namespaceSelector": where, "resourceRules": resource_rules(matched, "CREATE")}
        return policy(f"sluice-require-queue-{name}", match, [(test, message)])

    return require("pods", [kinds.PODS], pod) + require(
        "owners", [kinds.JOBS, kinds.DEPLOYMENTS, kinds.STATEFUL_SETS], owner
    )
