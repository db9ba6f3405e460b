"""The cluster as last seen, from watches, listings and the replies to our own writes.

Those three arrive in any order, so resource versions decide what is news.
"""

import asyncio
import logging
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.scheduler.types import Key
from sluice.translate.records import Record, key_of

logger = logging.getLogger(__name__)

# The key, the record before, the record after, and the object behind the latter.
Listener = Callable[[Key, Record | None, Record | None, Obj | None], None]

Readers = Mapping[Resource, Callable[[Obj], Record]]

_TOMBSTONE_LIFE = 600.0  # seconds; longer than any reply or listing that could bring the object back


class Store:
    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._records: dict[Resource, dict[Key, Record]] = {resource: {} for resource in readers}
        self._listeners: dict[Resource, list[Listener]] = defaultdict(list)
        self._listed_at: dict[Resource, int] = {}
        self._tombstones: OrderedDict[str, float] = OrderedDict()
        self._unreadable: dict[str, tuple[int, str]] = {}  # by UID, the version that cannot be read, and why
        # These are given the record that stays in force, the object, and the cause.
        self.on_unreadable: list[Callable[[Record | None, Obj, str], None]] = []
        self._newest: dict[Resource, int] = {}
        self.synced = asyncio.Event()
        # The cluster is older than the store, as after a restore of etcd. Versions then decide nothing.
        self.rewound = asyncio.Event()

    def reset(self) -> None:
        """Forgets everything, listeners too."""
        self._records = {resource: {} for resource in self._readers}
        for known in (self._listeners, self._listed_at, self._tombstones, self._newest, self._unreadable):
            known.clear()
        self.on_unreadable.clear()
        self.synced.clear()
        self.rewound.clear()

    def extend(self, readers: Readers) -> None:
        """Adds kinds, or reads them another way. What it holds stays as it was read, until a reset."""
        self._readers = {**self._readers, **readers}
        self._records = {resource: self._records.get(resource, {}) for resource in self._readers}

    def newest(self, resource: Resource) -> int:
        """The cluster has been at this version, so no read that starts from now on is older."""
        return self._newest.get(resource, 0)

    def contradicts(self, resource: Resource, obj: Obj, read_at: float, newest: int) -> bool:
        """Whether an object is older than what was known when its read began, at this time and version."""
        metadata, known = obj["metadata"], self.get(resource, key_of(obj))
        version = int(metadata["resourceVersion"])
        if known:
            return version < known.version <= newest
        if deleted_at := self._tombstones.get(metadata["uid"]):
            return deleted_at < read_at and "deletionTimestamp" not in metadata
        return (
            version <= self._listed_at.get(resource, 0) <= newest and metadata["uid"] not in self._unreadable
        )

    @property
    def resources(self) -> Collection[Resource]:
        return self._readers.keys()

    def listen(self, resource: Resource, listener: Listener) -> None:
        self._listeners[resource].append(listener)

    def get(self, resource: Resource, key: Key) -> Record | None:
        return self._records[resource].get(key)

    def all(self, resource: Resource) -> Collection[Record]:
        return self._records[resource].values()

    def has_listed(self, resource: Resource) -> bool:
        return resource in self._listed_at

    def deleted(self, uid: str) -> bool:
        """Known for certain, from a recent deletion."""
        return uid in self._tombstones

    def unreadable(self, uids: Iterable[str]) -> str:
        """Why the latest version of one of these could not be read. Empty if all could."""
        known = self._unreadable
        return next((known[uid][1] for uid in uids if uid in known), "") if known else ""

    def has_seen(self, resource: Resource, key: Key, uid: str, version: int) -> bool:
        """This version or a later one, whether or not it could be read."""
        record, (unread, _) = self.get(resource, key), self._unreadable.get(uid, (0, ""))
        return self.deleted(uid) or version <= max(unread, record.version if record else 0)

    def take(self, resource: Resource, event: Obj) -> None:
        """An event of a watch."""
        obj = event["object"]
        if event["type"] == "DELETED":
            self.forget(resource, key_of(obj), obj["metadata"]["uid"])
        else:
            self.observe(resource, obj)

    def observe(self, resource: Resource, obj: Obj) -> None:
        metadata, records = obj["metadata"], self._records[resource]
        key, version = key_of(obj), int(metadata["resourceVersion"])
        old = records.get(key)
        self._newest[resource] = max(version, self.newest(resource))
        # What a later listing did not hold has been deleted since.
        if version <= (old.version if old else self._listed_at.get(resource, 0)) or self.deleted(
            metadata["uid"]
        ):
            return
        if self._unreadable and self.has_seen(resource, key, metadata["uid"], version):
            return
        if old and old.uid != metadata["uid"]:
            self.forget(resource, key, old.uid)
            old = None
        try:
            records[key] = new = self._readers[resource](obj)
        except Exception as error:
            self._unreadable[metadata["uid"]] = version, _cause(resource, key, error)
            self._report(resource, key, old, obj, error)
            return
        self._unreadable.pop(metadata["uid"], None)
        if old:
            new.sequence = old.sequence
        self._tell(resource, key, old, new, obj)

    def forget(self, resource: Resource, key: Key, uid: str) -> None:
        now = time.monotonic()
        self._tombstones.setdefault(uid, now)
        self._unreadable.pop(uid, None)
        while next(iter(self._tombstones.values())) < now - _TOMBSTONE_LIFE:
            self._tombstones.popitem(last=False)
        old = self.get(resource, key)
        if old and old.uid == uid:
            del self._records[resource][key]
            self._tell(resource, key, old, None, None)

    def listed(self, resource: Resource, uids: Collection[str], version: int) -> None:
        """A whole listing has been observed. No watch reports what was deleted before it."""
        for record in [r for r in self.all(resource) if r.version <= version and r.uid not in uids]:
            self.forget(resource, record.key, record.uid)
        self._listed_at[resource] = max(version, self._listed_at.get(resource, 0))
        self._newest[resource] = max(version, self.newest(resource))
        if len(self._listed_at) == len(self._records):
            self.synced.set()

    def _tell(
        self, resource: Resource, key: Key, old: Record | None, new: Record | None, obj: Obj | None
    ) -> None:
        for listener in self._listeners[resource]:
            try:
                listener(key, old, new, obj)
            except Exception as error:  # one bad object must not hide the rest of a listing
                self._report(resource, key, new, obj, error)

    def _report(
        self, resource: Resource, key: Key, record: Record | None, obj: Obj | None, error: Exception
    ) -> None:
        cause = _cause(resource, key, error)
        # A ValueError names what is wrong with the object. Anything else is a fault of Sluice's own.
        logger.warning("%s", cause, exc_info=None if isinstance(error, ValueError) else error)
        for listener in self.on_unreadable if obj else ():
            listener(record, obj or {}, cause)


def _cause(resource: Resource, key: Key, error: Exception) -> str:
    return f"Sluice cannot read {resource.kind} {key}: {' '.join(str(error).split())}"


class Relist:
    """One pass over the pages of a list request. Make it before the request is sent."""

    def __init__(self, store: Store, resource: Resource) -> None:
        self._store, self._resource = store, resource
        self._uids: set[str] = set()
        self._began, self._newest = time.monotonic(), store.newest(resource)
        self.complete = False

    def take_absence(self) -> bool:
        """For a 404. Whether the kind is another project's, whose CRD may leave with that project."""
        if not self._resource.foreign:
            return False
        self._store.listed(self._resource, (), self._newest)
        return True

    def take(self, page: Obj) -> None:
        kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        if int(page["metadata"]["resourceVersion"]) < self._newest:
            self._store.rewound.set()
        for item in page.get("items") or ():
            if self._store.contradicts(self._resource, item, self._began, self._newest):
                self._store.rewound.set()
            self._uids.add(item["metadata"]["uid"])
            self._store.observe(self._resource, kind | item)
        if not page["metadata"].get("continue"):
            self.complete = True
            self._store.listed(self._resource, self._uids, int(page["metadata"]["resourceVersion"]))
