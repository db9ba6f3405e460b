"""The rules that send each pod to a LocalQueue, and the labels that it gets besides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError, model_validator

from sluice.api import keys, yaml_file
from sluice.api.base import Model, Obj, empty
from sluice.api.labels import key_problems, label_problems, value_problems
from sluice.api.parse_errors import describe
from sluice.api.schema import SUBDOMAIN
from sluice.errors import UserError, as_user_error
from sluice.jobs.injection import ADMISSION_LABELS
from sluice.translate.records import labels_of


class PodMatch(Model):
    # A misspelt field would make its rule match every pod.
    model_config = ConfigDict(extra="forbid")

    labels: dict[str, str] = empty(dict, "All must hold. An empty value matches a missing label too.")
    priority_class_name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _nothing_is_empty(cls, data: Any) -> Any:
        """A field that a template or an edit left empty would also make its rule match every pod."""
        for key in ("labels", "priorityClassName") if isinstance(data, dict) else ():
            if key in data and not data[key]:
                raise ValueError(f"{key} is empty, so any pod would match it: fill it in, or leave it out")
        return data


class MappingRule(Model):
    model_config = ConfigDict(extra="forbid")

    match: PodMatch = empty(PodMatch, "Empty takes every pod.")
    to_local_queue: str = ""
    skip: bool = False

    def matches(self, pod: Obj) -> bool:
        labelled = all(labels_of(pod).get(key, "") == value for key, value in self.match.labels.items())
        return labelled and self.match.priority_class_name in ("", pod["spec"].get("priorityClassName"))


def first_match(rules: Sequence[MappingRule], pod: Obj) -> MappingRule | None:
    return next((rule for rule in rules if rule.matches(pod)), None)


def checked_labels(labels: dict[str, str]) -> dict[str, str]:
    own = (keys.QUEUE, keys.MANAGED, keys.JOB_UID, *ADMISSION_LABELS)
    problems = [f"--add-labels: {key} is Sluice's to set" for key in own if key in labels]
    if problems := [*problems, *label_problems(labels, "--add-labels")]:
        raise UserError("; ".join(problems))
    return labels


def from_options(label: str, queues: Mapping[str, str], path: Path | None) -> list[MappingRule]:
    if path and not (label or queues):
        return from_file(path)
    if label and queues and not path:
        return from_flags(label, queues)
    raise UserError("give either --queuelabel with --queuemapping, or --queuemapping-file")


def from_flags(label: str, queues: Mapping[str, str]) -> list[MappingRule]:
    problems = [*key_problems(label, "--queuelabel")]
    for value, queue in queues.items():
        problems += [*value_problems(value, "--queuemapping"), *_queue_problems(queue, "--queuemapping")]
    if problems:
        raise UserError("; ".join(problems))
    return [MappingRule(match=PodMatch(labels={label: v}), to_local_queue=q) for v, q in queues.items()]


def from_file(path: Path) -> list[MappingRule]:
    with as_user_error(path):
        documents = yaml_file.parse(yaml_file.text(path), yaml_file.TextLoader)
    if not all(isinstance(document, list) for document in documents):
        raise UserError(f"{path}: must be a list of rules, each starting with '- '")
    rules, problems = [], []
    for number, entry in enumerate((entry for document in documents for entry in document), 1):
        try:
            rules.append(rule := MappingRule.model_validate(entry))
            found = list(_rule_problems(rule))
        except ValidationError as error:
            found = describe(error)
        problems += [f"rule {number}: {problem}" for problem in found]
    if problems or not rules:
        raise UserError(f"{path}: {'; '.join(problems) or 'holds no rules'}")
    return rules


def _rule_problems(rule: MappingRule) -> Iterator[str]:
    yield from label_problems(rule.match.labels, "match.labels")
    if (name := rule.match.priority_class_name) and not re.fullmatch(SUBDOMAIN, name):
        yield f"match.priorityClassName: {name!r} cannot name a PriorityClass"
    if rule.skip:
        return
    if rule.to_local_queue:
        yield from _queue_problems(rule.to_local_queue, "toLocalQueue")
    else:
        yield "needs toLocalQueue, or skip: true"


def _queue_problems(name: str, path: str) -> Iterator[str]:
    if len(name) > 63 or not re.fullmatch(SUBDOMAIN, name):
        yield f"{path}: {name!r} cannot name a pod's LocalQueue: use up to 63 lower-case letters, digits, - or ."
