"""The cluster as last seen, from watches, listings and the replies to our own writes.

Those three arrive in any order, so resource versions decide which copy of an object is the newest.
"""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.api.resources import Resource
from sluice.clock import REAL_CLOCK, Clock
from sluice.scheduler.types import Key
from sluice.translate.records import ObjectRecord, key_of

logger = logging.getLogger(__name__)

Reader = Callable[[Obj], ObjectRecord]

_TOMBSTONE_SECONDS = 600.0  # longer than any reply or listing that could bring a deleted object back


class Change(NamedTuple):
    resource: Resource
    key: Key
    old: ObjectRecord | None  # None if the object is new
    new: ObjectRecord | None  # None if it was deleted
    obj: Obj | None  # the whole object behind `new`


Listener = Callable[[Change], None]


class Store:
    def __init__(self, readers: Mapping[Resource, Reader], clock: Clock = REAL_CLOCK) -> None:
        self.readers, self._clock = dict(readers), clock
        self.synced = asyncio.Event()  # set once every kind has been listed
        # Set if the cluster is older than the store, as after a restore of etcd. Only a reset mends that.
        self.rewound = asyncio.Event()
        self.reset()

    def reset(self) -> None:
        """Forgets all objects and all listeners."""
        self._records: dict[Resource, dict[Key, ObjectRecord]] = {resource: {} for resource in self.readers}
        self._listed_version: dict[Resource, int] = {}
        # The cluster has been at this version, so no read that starts from now on can be older.
        self._newest_version: dict[Resource, int] = defaultdict(int)
        self._tombstones: OrderedDict[str, float] = OrderedDict()  # when each UID was deleted
        self._unreadable: dict[str, tuple[int, str]] = {}  # by UID, the version that cannot be read, and why
        self._listeners: dict[Resource, list[Listener]] = defaultdict(list)
        self.on_change: list[Listener] = []  # These listen to every kind, even one that is added later.
        # These are given the record that stays in force, the object, and the cause.
        self.on_unreadable: list[Callable[[ObjectRecord | None, Obj, str], None]] = []
        # These are called once a kind whose CRD came late is in `resources`, with all its objects.
        self.on_kind_added: list[Callable[[Resource], None]] = []
        self.synced.clear()
        self.rewound.clear()

    @property
    def resources(self) -> Collection[Resource]:
        return self.readers.keys()

    def listen(self, resource: Resource, listener: Listener) -> None:
        """The kind need not be in the store yet."""
        self._listeners[resource].append(listener)

    def get(self, resource: Resource, key: Key) -> ObjectRecord | None:
        return self._records[resource].get(key)

    def all(self, resource: Resource) -> Collection[ObjectRecord]:
        return self._records[resource].values()

    def has_listed(self, resource: Resource) -> bool:
        return resource in self._listed_version

    def deleted(self, uid: str) -> bool:
        """Whether the object is known for certain to be gone. Only recent deletions are remembered."""
        return uid in self._tombstones

    def unreadable(self, uids: Iterable[str]) -> str:
        """Returns why the latest version of one of these objects could not be read, or "" if all could."""
        known = self._unreadable
        return next((known[uid][1] for uid in uids if uid in known), "") if known else ""

    def has_seen(self, resource: Resource, key: Key, uid: str, version: int) -> bool:
        """Whether this version or a later one has arrived, even if it could not be read."""
        record, (unread, _) = self.get(resource, key), self._unreadable.get(uid, (0, ""))
        return self.deleted(uid) or version <= max(unread, record.version if record else 0)

    def apply_event(self, resource: Resource, event: Obj) -> None:
        obj = event["object"]
        if event["type"] == "DELETED":
            self.forget(resource, key_of(obj), obj["metadata"]["uid"])
        else:
            self.observe(resource, obj)

    def observe(self, resource: Resource, obj: Obj, *, reread: bool = False) -> None:
        """Stores an object if it is news. `reread` also accepts the stored version, for a new reader."""
        uid, version = obj["metadata"]["uid"], int(obj["metadata"]["resourceVersion"])
        key, records = key_of(obj), self._records[resource]
        old = records.get(key)
        self._newest_version[resource] = max(version, self._newest_version[resource])
        # An object that a later listing did not hold has been deleted since.
        known = old.version if old else self._listed_version.get(resource, 0)
        if version < known or self.deleted(uid) or (version == known and not (reread and old)):
            return
        if self._unreadable and version <= self._unreadable.get(uid, (0, ""))[0]:
            return
        if old and old.uid != uid:
            self.forget(resource, key, old.uid)
            old = None
        try:
            records[key] = new = self.readers[resource](obj)
        except Exception as error:
            self._unreadable[uid] = version, _cause(resource, key, error)
            self._report(resource, key, old, obj, error)
            return
        self._unreadable.pop(uid, None)
        if old:
            new.sequence = old.sequence
        self._notify(Change(resource, key, old, new, obj))

    def forget(self, resource: Resource, key: Key, uid: str) -> None:
        now = self._clock.monotonic()
        self._tombstones.setdefault(uid, now)
        self._unreadable.pop(uid, None)
        while next(iter(self._tombstones.values())) < now - _TOMBSTONE_SECONDS:
            self._tombstones.popitem(last=False)
        old = self.get(resource, key)
        if old and old.uid == uid:
            del self._records[resource][key]
            self._notify(Change(resource, key, old, None, None))

    async def replace(self, resource: Resource, pages: AsyncIterable[Obj]) -> None:
        """Takes in a listing, and drops what it lacks. Its first request must not have been sent yet."""
        began, newest = self._clock.monotonic(), self._newest_version[resource]
        uids: set[str] = set()
        async for page in pages:
            version = int(page["metadata"]["resourceVersion"])
            if version < newest:
                self.rewound.set()
            for obj in page["items"]:
                if self._is_from_the_past(resource, obj, began, newest):
                    self.rewound.set()
                uids.add(obj["metadata"]["uid"])
                self.observe(resource, obj)
        self.listed(resource, uids, version)

    def _is_from_the_past(self, resource: Resource, obj: Obj, began: float, newest: int) -> bool:
        """Whether a listed object is older than what was known at the time and version when its listing began."""
        metadata, known = obj["metadata"], self.get(resource, key_of(obj))
        uid, version = metadata["uid"], int(metadata["resourceVersion"])
        if known:
            return version < known.version <= newest
        if self.deleted(uid):
            return self._tombstones[uid] < began and "deletionTimestamp" not in metadata
        return version <= self._listed_version.get(resource, 0) <= newest and uid not in self._unreadable

    def listed(self, resource: Resource, uids: Collection[str], version: int | None = None) -> None:
        """Drops the objects that a whole listing lacked, since no watch will report their deletion.

        Without a version, the listing counts as newer than all that is stored.
        """
        version = self._newest_version[resource] if version is None else version
        for record in [r for r in self.all(resource) if r.version <= version and r.uid not in uids]:
            self.forget(resource, record.key, record.uid)
        self._listed_version[resource] = max(version, self._listed_version.get(resource, 0))
        self._newest_version[resource] = max(version, self._newest_version[resource])
        if len(self._listed_version) == len(self._records):
            self.synced.set()

    def add_kind(self, resource: Resource, reader: Reader, objects: Collection[Obj]) -> None:
        """Adds a kind together with a whole listing, so that no object of it seems missing meanwhile."""
        self.readers[resource], self._records[resource] = reader, {}
        for obj in objects:
            self.observe(resource, obj)
        self.listed(resource, {obj["metadata"]["uid"] for obj in objects})
        for callback in self.on_kind_added:
            callback(resource)

    def _notify(self, change: Change) -> None:
        for listener in (*self.on_change, *self._listeners[change.resource]):
            try:
                listener(change)
            except Exception as error:  # One bad object must not hide the rest of a listing.
                self._report(change.resource, change.key, change.new, change.obj, error)

    def _report(
        self, resource: Resource, key: Key, record: ObjectRecord | None, obj: Obj | None, error: Exception
    ) -> None:
        cause = _cause(resource, key, error)
        # A ValueError names what is wrong with the object. Anything else is a fault of Sluice's own.
        logger.warning("%s", cause, exc_info=None if isinstance(error, ValueError) else error)
        for listener in self.on_unreadable if obj else ():
            listener(record, obj or {}, cause)


def _cause(resource: Resource, key: Key, error: Exception) -> str:
    return f"Sluice cannot read {resource.kind} {key}: {' '.join(str(error).split())}"
