"""The syntax of labels, and of what matches them. Each check yields "field.path: cause"."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sluice.api.base import SELECTOR_OPERATORS, LabelSelector
from sluice.api.flavor import Toleration
from sluice.api.schema import LABEL_KEY, LABEL_VALUE

_WORD = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def key_problems(key: str, path: str) -> Iterator[str]:
    if len(key.rpartition("/")[0]) > 253 or not re.fullmatch(LABEL_KEY, key):
        yield f"{path}: {key!r} is not a valid name: use an optional DNS prefix and '/', then {_WORD}"


def value_problems(value: str, path: str) -> Iterator[str]:
    if not re.fullmatch(LABEL_VALUE, value):
        yield f"{path}: {value!r} is not a valid label value: use {_WORD}"


def label_problems(labels: Mapping[str, str], path: str) -> Iterator[str]:
    for key, value in labels.items():
        yield from key_problems(key, path)
        yield from value_problems(value, f"{path}[{key}]")


def selector_problems(selector: LabelSelector | None, path: str) -> Iterator[str]:
    if selector is None:
        return
    yield from label_problems(selector.match_labels, f"{path}.matchLabels")
    for index, requirement in enumerate(selector.match_expressions):
        at = f"{path}.matchExpressions[{index}]"
        yield from key_problems(requirement.key, f"{at}.key")
        if requirement.operator not in SELECTOR_OPERATORS:
            yield f"{at}.operator: {requirement.operator!r} is not one of {', '.join(SELECTOR_OPERATORS)}"
        elif requirement.operator.endswith("In") != bool(requirement.values):
            yield f"{at}.values: In and NotIn need values; Exists and DoesNotExist take none"
        for value in requirement.values:
            yield from value_problems(value, f"{at}.values")


def toleration_problems(tolerations: Sequence[Toleration], path: str) -> Iterator[str]:
    for index, toleration in enumerate(tolerations):
        at = f"{path}[{index}]"
        if toleration.key:
            yield from key_problems(toleration.key, f"{at}.key")
        elif toleration.operator != "Exists":
            yield f"{at}.operator: must be Exists when there is no key"
        if toleration.operator == "Exists" and toleration.value:
            yield f"{at}.value: must be empty when the operator is Exists"
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield f"{at}.effect: must be NoExecute when tolerationSeconds is set"
