"""Formats an explanation for a terminal."""

from collections.abc import Iterator

from sluice.api.scalars import format_span
from sluice.text import printable
from sluice.tools.explain.explanation import AdmittedNeighbour, Explanation

_MOST_HOLDERS = 10
_STATES = {
    "Waiting": "waits",
    "Reserved": "holds quota",
    "Admitted": "is admitted",
    "Evicted": "is evicted",
    "Finished": "has finished",
    "NotQueued": "is not queued",
    "Unknown": "may wait",
}


def as_text(answer: Explanation) -> str:
    state = "can never start" if answer.can_never_fit else _STATES[answer.state]
    if answer.starts_in_seconds == 0:
        state = "can start"
    lines = [f"{answer.subject} {state} ({answer.reason}): {answer.message}"]
    fields = [f"  {label + ':':<12}{value}" for label, value in _fields(answer) if value]
    lines += ["", *fields] if fields else []
    several = len({refusal.pod_set for refusal in answer.flavors}) > 1
    holders = [_holder(holder) for holder in answer.holders[:_MOST_HOLDERS]]
    if rest := len(answer.holders) - len(holders):
        holders.append(f"and {rest} more")
    flavors = [f"{r.flavor}{f' (pod set {r.pod_set})' * several}: {r.message}" for r in answer.flavors]
    for title, items in (
        ("Flavors", flavors),
        ("Nodes", [answer.nodes] * bool(answer.nodes)),
        ("Quota is held by", holders),
        ("It preempts", answer.preempts),
        ("What would help", answer.advice),
    ):
        lines += ["", f"{title}:", *(f"  {item}" for item in items)] if items else []
    lines += ["", *answer.notes] if answer.notes else []
    return "\n".join(map(printable, lines))


def _fields(answer: Explanation) -> Iterator[tuple[str, str | None]]:
    queues = {"LocalQueue": answer.local_queue, "ClusterQueue": answer.cluster_queue}
    yield "Workload", answer.workload
    yield "Queue", ", ".join(f"{kind} {name}" for kind, name in queues.items() if name)
    if answer.position is not None:
        yield "Position", f"{answer.position} ahead of it, of {answer.pending} waiting"
    if answer.priority or answer.ageing_boost:
        ageing = f", and {answer.ageing_boost} by ageing" if answer.ageing_boost else ""
        yield "Priority", f"{answer.priority}{ageing}"
    if answer.time_limit_seconds:
        yield "Time limit", format_span(answer.time_limit_seconds)
    if answer.starts_in_seconds is not None:
        when = f"in {format_span(answer.starts_in_seconds)}" if answer.starts_in_seconds else "now"
        yield "Starts", ", ".join(filter(None, (when, answer.estimate)))
    elif answer.estimate:
        yield "Starts", f"{'never' if answer.can_never_fit else 'unknown'}: {answer.estimate}"
    if eviction := answer.eviction:
        yield "Evicted", eviction.message if eviction.message != answer.message else None
        yield "Preemptor", eviction.preemptor
        yield "Rule", eviction.rule


def _holder(holder: AdmittedNeighbour) -> str:
    usage = ", ".join(f"{amount} {resource}" for resource, amount in holder.usage.items())
    left = holder.ends_in_seconds
    ends = "no time limit" if left is None else f"ends within {format_span(left)}"
    return f"{holder.workload}: {usage} in {holder.cluster_queue}, priority {holder.priority}, {ends}"
