"""Label selectors, taints and tolerations, with Kubernetes' meaning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str  # In, NotIn, Exists, DoesNotExist, Gt or Lt
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                try:
                    difference = int(value) - int(self.values[0])
                except ValueError:
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


# Every requirement must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]


def selects(selector: Selector, labels: Labels) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


@dataclass(frozen=True, slots=True)
class TaintInfo:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class TolerationInfo:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: TaintInfo) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(taint.key, self.operator, (self.value,)).matches({taint.key: taint.value})
        return self.operator == "Exists" or self.value == taint.value


def untolerated(taints: Iterable[TaintInfo], tolerations: tuple[TolerationInfo, ...]) -> TaintInfo | None:
    """Returns the first taint that keeps the pod away. PreferNoSchedule never does."""
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in tolerations):
            return taint
    return None
