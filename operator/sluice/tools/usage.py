"""Asks the read API for usage, or reads the stored totals where that does not answer."""

from sluice.api.conditions import timestamp
from sluice.api.periods import Calendar
from sluice.api.resources import FLAVORS, USAGE_TOTALS
from sluice.api.visibility import UsageList, UsageQuery
from sluice.clock import REAL_CLOCK
from sluice.errors import UserError
from sluice.kube.client import Client, if_allowed, list_all
from sluice.kube.read_api import ReadApi, UnavailableError
from sluice.scheduler.quantity import millis
from sluice.scheduler.steps import finish
from sluice.state.accounting.charges import Charges
from sluice.state.accounting.report import Report
from sluice.state.accounting.shards import ShardRecord, StoredTotals
from sluice.state.accounting.snapshot import UsageSnapshot
from sluice.translate.records import annotations_of


async def read_usage(client: Client, query: UsageQuery, namespace: str, *, only: bool = False) -> UsageList:
    """Covers `only` this namespace, or else all that the caller may read. Raises UserError."""
    try:
        return await ReadApi(client).usage(query, namespace, only=only)
    except UnavailableError as error:
        await client.require(USAGE_TOTALS)
        if (objects := await if_allowed(list_all(client, USAGE_TOTALS))) is None:
            if error.cause.status == 403:
                raise UserError(f"{error.cause}. Name a namespace of yours with -n") from None
            raise UserError(
                f"{error}. Without it, usage needs the right to list usagetotals.sluice.dev"
            ) from None
        error.warn()
    records = [ShardRecord(obj) for obj in objects]
    flavors = await if_allowed(list_all(client, FLAVORS))
    annotations = {flavor["metadata"]["name"]: annotations_of(flavor) for flavor in flavors or ()}
    try:
        report = Report(_snapshot(records), query)
        answer = UsageList.model_validate(finish(report.answer([namespace] if only else None, annotations)))
    except ValueError as error:
        raise UserError(str(error)) from None
    if latest := max((record.counted_until for record in records), default=0):
        answer.notes.append(
            f"These are the stored totals, which were last added to at {timestamp(latest / 1000)}"
        )
    if flavors is None:
        answer.notes.append("Costs need the right to list ResourceFlavors")
    return answer


def _snapshot(records: list[ShardRecord]) -> UsageSnapshot:
    stored, now = StoredTotals(), millis(REAL_CLOCK.now())
    for record in records:
        stored.add(record)
    latest = max(records, key=lambda record: record.counted_until, default=None)
    calendar = Calendar((latest and latest.time_zone) or "UTC")
    return UsageSnapshot(calendar, stored, Charges(), now, now, lambda _: None)
