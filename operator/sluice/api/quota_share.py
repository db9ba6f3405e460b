"""The text of a ClusterQueue's `sluice.dev/quota-share`, and of the condition that gives its quota in force."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction

from sluice.api.quantity import parse_amount
from sluice.api.queue_annotations import QUOTA_SHARE
from sluice.scheduler.quantity import format_amount
from sluice.scheduler.types import ClusterQueueInfo, FlavorResource

_PERCENTAGE = re.compile(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%\s*")
_QUOTA = re.compile(r"([0-9]+[a-zA-Z]{0,2}) (\S+) in ([a-z0-9.-]+)(?:,|$)")


def read_share(annotations: Mapping[str, str]) -> Fraction | None:
    """Returns a part from 0 to 1, or None if the annotation is missing or invalid."""
    match = _PERCENTAGE.fullmatch(annotations.get(QUOTA_SHARE, ""))
    return share if match and (share := Fraction(match[1]) / 100) <= 1 else None


def share_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    if QUOTA_SHARE in annotations and read_share(annotations) is None:
        yield (
            f"metadata.annotations[{QUOTA_SHARE}]: must be a percentage from 0% to 100% with at most six "
            f"decimals, such as 25% or 12.5%, not {annotations[QUOTA_SHARE]!r}"
        )


def format_share(share: Fraction) -> str:
    return f"{float(share * 100):.6f}".rstrip("0").removesuffix(".") + "%"


def describe_in_force(spec: ClusterQueueInfo) -> str:
    """Kueue's status has no field for a quota, so a condition's message holds it."""
    assert spec.quota_share is not None
    quotas = (f"{format_amount(r, q.nominal)} {r} in {flavor}" for (flavor, r), q in spec.quotas().items())
    return (
        f"Its nominal quota is {format_share(spec.quota_share)} of the nodes: {', '.join(quotas) or 'none'}"
    )


def read_in_force(message: str) -> dict[FlavorResource, int]:
    """Reads that message back, to show it to someone who may not list the nodes."""
    return {
        FlavorResource(flavor, r): parse_amount(r, amount) for amount, r, flavor in _QUOTA.findall(message)
    }
