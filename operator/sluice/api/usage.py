"""UsageTotal, the kind in which Sluice stores who used what, and the annotation that gives usage a price."""

import re
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from sluice.api.base import Model, Object
from sluice.api.field_types import Int64, Timestamp
from sluice.api.schema import Schema

PRICES = "sluice.dev/prices"

Span = Literal["Day", "Month"]

_PRICE = re.compile(r"([^\s=]+)\s*=\s*([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})")


class UsageTotalSpec(Model):
    span: Span = Field(description="Whether it is of one day, or of a month whose days were added up.")
    start: Timestamp = Field(description="When that day or month began.")
    end: Timestamp = Field(description="When the next one begins.")
    time_zone: str = Field("UTC", description="The operator's time zone when it last wrote this.")
    shard: Annotated[str, Schema(pattern="^[0-9]{0,6}$")] = Field(
        "",
        description="Of a day, how the hashes of its accounts begin. Of a month, its page after the first.",
    )
    full: bool = Field(False, description="Whether the rest of the day goes to shards with a longer prefix.")
    counted_until: Timestamp = Field(description="Its accounts' use is in the totals up to this moment.")
    complete_until: Timestamp = Field(description="Everybody's use is stored up to this moment.")
    totals: str = Field(
        "",
        description="CSV of ClusterQueue, namespace, user, flavor, resource, used, borrowed and preempted. The last"
        " three are amounts times milliseconds, with cpu in millicores.",
    )
    checksum: Int64 = Field(0, description="The CRC-32 of the totals.")


class UsageTotal(Object):
    """A part of the usage of one day or month. Sluice writes it, and `sluice usage` reads it."""

    api_version: str = "sluice.dev/v1alpha1"
    kind: str = "UsageTotal"
    spec: UsageTotalSpec = Field(description="The period and its totals.")


def parse_prices(text: str) -> dict[str, Decimal]:
    """Returns the price of an hour by resource, from a value such as "cpu=0.03,memory=0.004". Raises ValueError."""
    prices: dict[str, Decimal] = {}
    for part in filter(None, map(str.strip, re.split("[,\n]", text))):
        if (match := _PRICE.fullmatch(part)) is None:
            raise ValueError(
                f"{part!r} is not RESOURCE=PRICE, as in nvidia.com/gpu=2.50, with a decimal point and no currency"
            )
        if match[1] in prices:
            raise ValueError(f"{match[1]} has two prices")
        prices[match[1]] = Decimal(match[2])
    return prices
