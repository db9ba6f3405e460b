"""Runs the placement rules, which choose an application's queue. The first rule with a usable leaf wins."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from sluice.api.queues_yaml import Filter, PlacementRule
from sluice.translate.yunikorn.tree import RECOVERY, ROOT, QueueTree, User

QUEUE_NAME = re.compile(r"[A-Za-z0-9_:#/@-]{1,64}")
NAME_RULE = "1 to 64 letters, digits and _ : # / @ -"

_FALLBACK = "root.default"


class RejectedError(Exception):
    """No queue takes the application."""


@dataclass(frozen=True, slots=True)
class Submission:
    user: User
    queue: str = ""  # the queue that its pod names
    tags: Mapping[str, str] = field(default_factory=dict)


def place(tree: QueueTree, submission: Submission) -> str:
    """Returns the full name of a leaf, which may not exist yet. Raises RejectedError."""
    causes: dict[str, None] = {}
    fallback = [PlacementRule(name="fixed", value=_FALLBACK)] if _FALLBACK in tree.queues else []
    for rule in (*(tree.rules or [PlacementRule(name="provided")]), *fallback):
        try:
            if path := _apply(tree, rule, submission):
                return _usable(tree, path, submission.user)
        except _UnusableError as cause:
            causes[str(cause)] = None
    nothing = "no placement rule applies to it" + ("" if submission.queue else ", and it names no queue")
    raise RejectedError("; ".join(causes) or nothing)


class _UnusableError(Exception):
    """A rule named a queue that cannot be used, so the next rule is tried."""


def _usable(tree: QueueTree, path: str, user: User) -> str:
    nearest = tree.ancestry(path)[0]
    if nearest.path == path and nearest.parent:
        raise _UnusableError(f"queue {path} is a parent, and only leaves take applications")
    if path == RECOVERY or any(queue.draining for queue in tree.ancestry(path)):
        raise _UnusableError(f"queue {path} is draining")
    if nearest.path != path and not nearest.parent:
        raise _UnusableError(f"queue {path} cannot be created under the leaf {nearest.path}")
    if not tree.allows(path, user):
        raise _UnusableError(f"user {user.name} may not submit to queue {path}")
    return path


def _apply(tree: QueueTree, rule: PlacementRule, submission: Submission) -> str:
    """Returns the full name that the rule gives, or an empty string if it does not apply."""
    given = {"provided": submission.queue, "user": submission.user.name, "fixed": rule.value}
    value = given.get(rule.name, submission.tags.get(rule.value, "")).lower()
    if not value or not _passes(rule.filter, submission.user):
        return ""
    if rule.name != "user" and is_qualified(rule, value):
        path = value
    else:
        parent = _apply(tree, rule.parent, submission) if rule.parent else ROOT
        if not parent:
            return ""
        path = f"{parent}.{value if rule.name == 'fixed' else value.replace('.', '_dot_')}"
    if not all(QUEUE_NAME.fullmatch(part) for part in path.split(".")):
        raise RejectedError(f"{path!r} is not a queue's name: each part must be {NAME_RULE}")
    if path not in tree.queues and not rule.create:
        raise _UnusableError(f"queue {path} does not exist")
    return path


def is_qualified(rule: PlacementRule, value: str) -> bool:
    return value.startswith(f"{ROOT}.") or (rule.name == "fixed" and value == ROOT)


def is_pattern(names: list[str]) -> bool:
    """A lone entry with a special character is a regular expression."""
    return len(names) == 1 and bool(re.search(r"[\^$*+?()\[{}|]", names[0]))


def _passes(given: Filter, user: User) -> bool:
    listed = _lists(given.users, user.name) or any(_lists(given.groups, group) for group in user.groups)
    return (listed or not (given.users or given.groups)) != (given.type == "deny")


def _lists(names: list[str], name: str) -> bool:
    return bool(re.search(names[0], name)) if is_pattern(names) else name in names
