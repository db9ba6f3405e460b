"""What has happened to an object, from its Events and, since those expire or are dropped, its conditions."""

from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.conditions import seconds
from sluice.api.resources import EVENTS
from sluice.kube.client import ApiError, Client
from sluice.translate.status import conditions_of


class Moment(NamedTuple):
    at: float
    reason: str
    message: str


def moment_of(event: Obj) -> Moment:
    at = event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    return Moment(seconds(at), event.get("reason", ""), event.get("message", ""))


async def history(client: Client, obj: Obj) -> list[Moment]:
    """Oldest first."""
    metadata = obj["metadata"]
    try:
        about = f"involvedObject.uid={metadata['uid']}"
        events = [
            e async for e in client.list(EVENTS, metadata.get("namespace", "default"), fieldSelector=about)
        ]
    except ApiError as error:
        if error.status != 403 and not error.transient:
            raise
        events = []
    moments = [Moment(seconds(metadata["creationTimestamp"]), "Created", ""), *map(moment_of, events)]
    told = {moment.message for moment in moments}
    for each in conditions_of(obj):
        if each["status"] == "True" and each["message"] not in told:
            moments.append(Moment(seconds(each["lastTransitionTime"]), each["type"], each["message"]))
    return sorted(moments, key=lambda moment: moment.at)
