"""Converts a NodeReservation to the scheduler's type."""

from sluice.api import conditions
from sluice.api.node_reservation import NodeReservation
from sluice.api.periods import Calendar, millis
from sluice.api.scalars import parse_span
from sluice.scheduler.types import NodeReservationInfo


def node_reservation(wire: NodeReservation, calendar: Calendar) -> NodeReservationInfo:
    """The NodeReservation must be valid."""
    spec, accepted = wire.spec, conditions.find_true(wire.status.conditions, conditions.ACCEPTED)
    start, end = conditions.seconds(spec.start.upper()), conditions.seconds(spec.end.upper())
    return NodeReservationInfo(
        wire.metadata.name,
        start,
        end,
        spec.node_selector,
        spec.node_count,
        tuple(spec.cluster_queues),
        parse_span(spec.lead_time),
        spec.evict,
        period=describe_period(start, end, calendar),
        created_at=conditions.seconds(wire.metadata.creation_timestamp),
        recorded=tuple(wire.status.nodes) if accepted else None,
        edited=accepted is not None and accepted.observed_generation != wire.metadata.generation,
    )


def describe_period(start: float, end: float, calendar: Calendar) -> str:
    first, last = (
        f"{calendar.local(millis(at)):%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") for at in (start, end)
    )
    return f"from {first} until {last} {calendar.name}"
