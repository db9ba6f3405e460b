"""Counts what became of the pods, and puts it into words."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sluice.api.base import Obj
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.types import Key
from sluice.text import counted
from sluice.tools.importer.planner import ImportPlan, SkipReason, Unimportable

_NAMES_SHOWN = 10


class ImportReport:
    def __init__(self) -> None:
        self.skipped: Counter[SkipReason] = Counter()
        self.problems: dict[str, list[Key]] = defaultdict(list)
        self._planned: Counter[str] = Counter()  # by ClusterQueue
        self._usage: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    @property
    def planned(self) -> int:
        return self._planned.total()

    def add(self, key: Key, verdict: ImportPlan | SkipReason | Unimportable) -> None:
        match verdict:
            case SkipReason():
                self.skipped[verdict] += 1
            case Unimportable():
                for problem in verdict.problems:
                    self.problems[problem].append(key)
            case ImportPlan(admission=admission):
                self._planned[admission.queue] += 1
                for entry in admission.assignments:
                    for resource, amount in entry.usage.items():
                        self._usage[admission.queue][entry.flavors[resource], resource] += amount

    def as_json(self) -> Obj:
        def usage(queue: str) -> list[Obj]:
            return [
                {"flavor": flavor, "resource": resource, "amount": format_amount(resource, amount)}
                for (flavor, resource), amount in sorted(self._usage[queue].items())
            ]

        return {
            "pods": self.planned,
            "clusterQueues": [
                {"name": q, "pods": n, "usage": usage(q)} for q, n in sorted(self._planned.items())
            ],
            "skipped": [{"reason": reason.value, "pods": count} for reason, count in self.skipped.items()],
            "problems": [
                {"problem": problem, "pods": list(map(str, sorted(keys)))}
                for problem, keys in sorted(self.problems.items())
            ],
        }

    def summary(self, verb: str) -> Iterator[str]:
        yield f"{verb} {counted(self.planned, 'pod')}"
        for queue, count in sorted(self._planned.items()):
            usage = ", ".join(
                f"{format_amount(resource, amount)} {resource} in {flavor}"
                for (flavor, resource), amount in sorted(self._usage[queue].items())
            )
            yield f"  ClusterQueue {queue}: {counted(count, 'pod')}" + (f", using {usage}" if usage else "")
        for reason in SkipReason:
            if self.skipped[reason]:
                yield f"Left {counted(self.skipped[reason], 'pod')}: {reason.value}"

    def problem_lines(self, *, every_name: bool) -> Iterator[str]:
        for problem, keys in sorted(self.problems.items()):
            names = [str(key) for key in sorted(keys)]
            if not every_name and len(names) > _NAMES_SHOWN:
                names[_NAMES_SHOWN:] = [f"and {len(names) - _NAMES_SHOWN} more (-v lists them)"]
            yield f"- {problem}"
            if keys:
                yield f"    {counted(len(keys), 'pod')}: {', '.join(names)}"
