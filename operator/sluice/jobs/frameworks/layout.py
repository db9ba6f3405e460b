"""Reads an object by its framework's description. Subclasses add what a description cannot say."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sluice.api import keys
from sluice.api.base import Obj
from sluice.api.frameworks import Framework, PodSource, Sign, value_at, values_at
from sluice.api.resources import Resource
from sluice.api.scalars import LARGEST_INT32
from sluice.api.workload import MAX_POD_SETS
from sluice.api.writes import Write
from sluice.jobs.interface import Cause, ComposeError
from sluice.translate.records import annotations_of
from sluice.translate.shapes import AddedLabels

# Finds another object of the same namespace, or of none.
Lookup = Callable[[Resource, str], Obj | None]

_NAME = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(slots=True)
class Role:
    """The pods of one pod set. Changes to `template` reach the object, at the latest through `Layout.store`."""

    name: str
    count: int
    template: Obj
    item: Obj  # the part of the object that describes them
    sidecars: Sequence[Obj] = ()  # containers that the controller adds
    pods_per_job: int = 0  # if they come in several Jobs, each with indexes of its own

    @property
    def whole(self) -> Obj:
        spec = self.template["spec"]
        return self.template | {"spec": spec | {"containers": [*spec["containers"], *self.sidecars]}}


def whole_number(holder: Obj, path: str, default: int = 1) -> int:
    value = value_at(holder, path, default)
    if type(value) is not int or not 0 <= value <= LARGEST_INT32:
        raise ComposeError(f"{path} must be a whole number from 0, not {value!r}")
    return value


class Layout:
    # Its pods are described by another object, which may change or go without affecting those that run.
    indirect: ClassVar[bool] = False
    # Its controller keeps the Jobs that it has made through a suspension.
    resumes_jobs: ClassVar[bool] = False

    def __init__(self, framework: Framework, lookup: Lookup) -> None:
        self.framework, self._lookup = framework, lookup

    @staticmethod
    def exempt(obj: Obj) -> bool:
        """Whether it runs on what other work has paid for."""
        return False

    def check(self, obj: Obj) -> None:
        """Raises ComposeError for settings under which its pods would not keep to a reservation."""

    def roles(self, obj: Obj) -> list[Role]:
        """Raises ComposeError."""
        try:
            self.check(obj)
            roles = list(self._roles(obj))
            for role in roles:
                _check_role(role)
        except (AttributeError, LookupError, TypeError) as error:
            # A webhook sees an object before its schema is checked, and a CRD need not have one.
            raise ComposeError(f"it is not shaped like a {self.framework.kind}: {error!r}") from None
        names = [role.name for role in roles]
        if twice := {name for name in names if names.count(name) > 1} if len(names) <= MAX_POD_SETS else ():
            raise ComposeError(f"two of its pod sets would be named {min(twice)}")
        if not 0 < len(roles) <= MAX_POD_SETS:
            raise ComposeError(f"it has {len(roles)} kinds of pod, and must have 1 to {MAX_POD_SETS}")
        return roles

    def _roles(self, obj: Obj) -> Iterator[Role]:
        for source in self.framework.pod_sets:
            for name, item in _items(source, obj):
                count = whole_number(item, source.count) if source.count else 1
                yield Role(name, count, value_at(item, source.template), item)

    def store(self, obj: Obj, roles: Sequence[Role]) -> None:
        """Writes back templates that are not part of the object."""

    def marked(self, obj: Obj) -> bool:
        """Whether it carries an admission."""
        try:
            return any(keys.WORKLOAD in annotations_of(role.template) for role in self.roles(obj))
        except ComposeError:
            return False

    def outcome(self, obj: Obj) -> Cause | None:
        framework = self.framework
        for reason, signs in (("Failed", framework.failed), ("Succeeded", framework.succeeded)):
            if (condition := _first(signs, obj)) is not None:
                told = condition.get("message") or (framework.message and value_at(obj, framework.message))
                return Cause(reason, str(told or f"The {framework.kind} {reason.lower()}")[:4096])
        return None

    def active(self, obj: Obj) -> bool:
        return _first(self.framework.active, obj) is not None

    def ready(self, obj: Obj) -> bool | None:
        """None if its status does not tell."""
        return _first(self.framework.ready, obj) is not None if self.framework.ready else None

    def finished_pods(self, obj: Obj) -> dict[str, int]:
        """By pod set, the pods that will not be needed again."""
        return {}

    def added_labels(self, obj: Obj, role: str) -> AddedLabels:
        """What its controller labels these pods with."""
        return {}

    def unjudged(self, obj: Obj, role: str) -> tuple[str, ...]:
        """In words, the hard constraints that its controller gives these pods. Raises ComposeError."""
        return ()

    def writes_to_resume(self, obj: Obj) -> list[Write]:
        """Those that must come before the flag is cleared, for its controller to follow it."""
        return []

    def status_to_suspend(self, obj: Obj) -> Obj:
        """A patch of the status, if its controller is in a state where it ignores the flag."""
        return {}

    def keeps_pods(self, obj: Obj) -> bool:
        """Whether its user asked that its pods run on after its end."""
        return False

    def spec_to_clean_up(self) -> Obj:
        """A patch of the spec that takes that request back, if only its controller can remove the pods."""
        return {}


def _first(signs: Sequence[Sign], obj: Obj) -> Obj | None:
    return next((found for sign in signs if (found := sign.shown_by(obj)) is not None), None)


def _items(source: PodSource, obj: Obj) -> list[tuple[str, Any]]:
    if source.each is None:
        return [(source.name, obj)]
    if isinstance(held := value_at(obj, source.each), dict):
        items = sorted((name.lower(), name) for name in held if held[name] is not None)
        found = [(name, held[key]) for name, key in items]
    else:
        found = [(value_at(i, source.name_from, "").lower(), i) for i in values_at(obj, f"{source.each}.*")]
    order = source.order
    return sorted(found, key=lambda pair: order.index(pair[0]) if pair[0] in order else len(order))


def _check_role(role: Role) -> None:
    if not _NAME.fullmatch(role.name):
        raise ComposeError(f"{role.name!r} names a pod set, so it must be up to 63 letters, digits or -")
    containers = value_at(role.template, "spec.containers")
    if not (containers and isinstance(containers, list) and all(isinstance(c, dict) for c in containers)):
        raise ComposeError(f"its {role.name} pods have no template with containers")
    if role.count > LARGEST_INT32:
        raise ComposeError(f"{role.count} {role.name} pods are more than a pod set can hold")
    for path in ("metadata.labels", "metadata.annotations", "spec.nodeSelector"):
        if not all(isinstance(value, str) for value in value_at(role.template, path, {}).values()):
            raise ComposeError(f"{path} of its {role.name} pods must be a map of strings")
    if not isinstance(role.template.get("metadata") or {}, dict):
        raise ComposeError(f"the metadata of its {role.name} pods must be a map")
