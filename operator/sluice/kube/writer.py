"""Performs writes that were decided elsewhere."""

from sluice.api.base import Obj
from sluice.api.writes import Create, Delete, Update, Write
from sluice.kube.client import Client
from sluice.translate.records import key_of


async def perform(client: Client, write: Write) -> Obj | None:
    """Returns the object as it now is, or None if it is gone. Raises ApiError."""
    metadata = write.obj["metadata"]
    match write:
        case Create():
            return await client.create(write.resource, write.obj)
        case Update():
            preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
            patch = write.patch | {"metadata": write.patch.get("metadata", {}) | preconditions}
            reply = await client.patch(write.resource, *key_of(write.obj), patch, write.subresource)
            return None if _removed(reply) else reply
        case Delete():
            reply = await client.delete(write.resource, *key_of(write.obj), metadata["uid"])
            lingers = "deletionTimestamp" in reply.get("metadata", {}) and not _removed(reply)
            return reply if lingers else None


def _removed(obj: Obj) -> bool:
    metadata = obj["metadata"]
    held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
    return "deletionTimestamp" in metadata and not held
