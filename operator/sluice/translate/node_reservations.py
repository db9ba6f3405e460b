"""Converts a NodeReservation to the scheduler's type."""

from sluice.api import conditions
from sluice.api.node_reservation import NodeReservation
from sluice.api.periods import Calendar
from sluice.api.scalars import parse_span
from sluice.scheduler.quantity import millis
from sluice.scheduler.types import NodeReservationInfo

_LAST_YEAR = conditions.seconds("9999-01-01T00:00:00Z")  # Not every time zone can show its end.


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
        period=f"from {_described(start, calendar)} until {_described(end, calendar)} {calendar.name}",
        created_at=conditions.seconds(wire.metadata.creation_timestamp),
        recorded=tuple(wire.status.nodes) if accepted else None,
        edited=accepted is not None and accepted.observed_generation != wire.metadata.generation,
    )


def _described(moment: float, calendar: Calendar) -> str:
    if moment >= _LAST_YEAR:
        return "the year 9999"
    return f"{calendar.local(millis(moment)):%a %Y-%m-%d %H:%M:%S}".removesuffix(":00")
