"""Builds CEL expressions and ValidatingAdmissionPolicies. `obj` is "object" or "oldObject"."""

import json
from collections.abc import Sequence

from sluice.api.base import Obj
from sluice.api.resources import POLICIES, POLICY_BINDINGS, Resource

# A CEL expression that must be true, and the message for the user if it is not.
Rule = tuple[str, str]


def label(obj: str, key: str) -> str:
    return f"{obj}.metadata.?labels[?'{key}'].orValue('')"


def annotation(obj: str, key: str) -> str:
    return f"{obj}.metadata.?annotations[?'{key}'].orValue('')"


def has_label(obj: str, key: str) -> str:
    return f"{obj}.metadata.?labels[?'{key}'].hasValue()"


def flag(obj: str, path: str) -> str:
    return f"{obj}.?{path.replace('.', '.?')}.orValue(false)"


def same_annotation(key: str) -> str:
    return f"{annotation('object', key)} == {annotation('oldObject', key)}"


def same_label(key: str) -> str:
    return f"{label('object', key)} == {label('oldObject', key)}"


def same_entries(path: str, but: Sequence[str]) -> str:
    """Tests whether the map at this path is unchanged, apart from the fields in `but`."""
    new, old = (f"{obj}.?{path.replace('.', '.?')}" for obj in ("object", "oldObject"))
    return " && ".join(
        f"{one}.orValue({{}}).all(field, field in {json.dumps(but)} || {other}[?field] == {one}[?field])"
        for one, other in ((new, old), (old, new))
    )


def same_except(new: str, old: str, paths: Sequence[str], depth: int = 0) -> str:
    """Tests whether two values differ only at these dotted paths, in which `*` is each item of a list or a map.

    The chart's template `sluice.sameExcept` builds the same text.
    """
    rests: dict[str, list[str]] = {}
    for head, _, rest in (path.partition(".") for path in paths):
        rests.setdefault(head, []).extend(filter(None, [rest]))
    a, b, key = f"a{depth}", f"b{depth}", f"k{depth}"
    if "*" in rests:
        items = same_except(a, b, rests["*"], depth + 1)
        values = same_except(f"{new}[{key}]", f"{old}[{key}]", rests["*"], depth + 1)
        return (
            f"size({new}) == size({old}) && (type({new}) == list && {new}.all({a}, {old}.exists({b}, {items})) "
            f"&& {old}.all({b}, {new}.exists({a}, {items})) || type({new}) == map && {new}.all({key}, {values}))"
        )
    free = json.dumps(list(rests), separators=(",", ":"))
    tests = [f"{one}.all({key}, {key} in {free} || {new}[?{key}] == {old}[?{key}])" for one in (new, old)]
    for head, rest_paths in rests.items():
        if rest_paths:
            parts = [f'dyn({one}[?"{head}"].orValue({{}}))' for one in (new, old)]
            tests.append(same_except(parts[0], parts[1], rest_paths, depth + 1))
    return " && ".join(tests)


def any_violated(rules: Sequence[Rule]) -> str:
    return "(" + " || ".join(f"!({test})" for test, _ in rules) + ")"


def may(verb: str, resource: Resource, subresource: str) -> str:
    """Tests whether the request's user has this permission in the request's namespace."""
    return (
        f"authorizer.group('{resource.group}').resource('{resource.plural}').subresource('{subresource}')"
        f".namespace(request.namespace).check('{verb}').allowed()"
    )


def resource_rules(
    resources: Sequence[Resource], *operations: str, subresources: Sequence[str] = ("",)
) -> list[Obj]:
    """Returns the rules that match these requests, for a policy or a webhook."""
    return [
        {
            "apiGroups": [resource.group],
            "apiVersions": [resource.version],
            "operations": list(operations),
            "resources": [f"{resource.plural}/{part}" if part else resource.plural for part in subresources],
        }
        for resource in resources
    ]


def policy(
    name: str, match: Obj, rules: Sequence[Rule], *, when: str = "", labels: Sequence[str] = ()
) -> list[Obj]:
    """Returns a policy and its bindings. With `labels`, it applies to objects that have or had any of them.

    `when` should be selective: the API server converts the object once for it, and three more times if it is true.
    """
    # The API server parses a policy's selectors for every request, and a binding's only once its rules match.
    selectors = {part: value for part, value in match.items() if part.endswith("Selector")}
    spec: Obj = {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": match["resourceRules"]}}
    if when:
        spec["matchConditions"] = [{"name": "applies", "expression": when}]
    spec["validations"] = [{"expression": expression, "message": message} for expression, message in rules]
    binding: Obj = {"policyName": name, "validationActions": ["Deny"]}
    bindings = {} if labels else {name: binding | ({"matchResources": selectors} if selectors else {})}
    # A selector has no "or", so each label gets a binding. They exclude each other, so an object is checked once.
    for index, key in enumerate(labels):
        tests = [{"key": earlier, "operator": "DoesNotExist"} for earlier in labels[:index]]
        selector = {"matchExpressions": [{"key": key, "operator": "Exists"}, *tests]}
        own = f"{name}-{key.rpartition('/')[2]}" if index else name
        bindings[own] = binding | {"matchResources": selectors | {"objectSelector": selector}}
    return [
        _manifest(POLICIES, name, spec),
        *(_manifest(POLICY_BINDINGS, *item) for item in bindings.items()),
    ]


def _manifest(kind: Resource, name: str, spec: Obj) -> Obj:
    return {**kind.type_meta, "metadata": {"name": name}, "spec": spec}
