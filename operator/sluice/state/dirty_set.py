"""Which Workloads must be synced into the scheduler, and in what order."""

import enum
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain, islice

from sluice.scheduler.types import Key

_BACKGROUND_PER_PASS = 100  # Each takes about a millisecond to sync.
# After this many keys have changed while `due` runs, further ones wait for its next call.
_MAX_LATE_KEYS = 500


class Dirty(enum.Enum):
    CHANGED = enum.auto()  # The Workload, its job or one of its pods has changed.
    STALE = enum.auto()  # Only an object that it refers to has changed.
    # Likewise, but it is pending. One edit of a queue marks all that wait in it, and other work must not be held up
    # until each has been synced. So these may stay dirty over several passes of the scheduler.
    BACKGROUND = enum.auto()


class DirtySet:
    def __init__(self) -> None:
        self._keys: dict[Dirty, OrderedDict[Key, None]] = {why: OrderedDict() for why in Dirty}

    def __contains__(self, key: Key) -> bool:
        return any(key in keys for keys in self._keys.values())

    def __bool__(self) -> bool:
        return any(self._keys.values())

    def __iter__(self) -> Iterator[Key]:
        return iter(dict.fromkeys(chain(*self._keys.values())))

    def add(self, key: Key, why: Dirty) -> None:
        self._keys[why][key] = None

    def discard(self, key: Key) -> None:
        for keys in self._keys.values():
            keys.pop(key, None)

    def due(self) -> Iterator[tuple[Key, bool]]:
        """Yields the keys to sync before the scheduler's next pass, each with whether it has changed itself.

        The caller discards each key, and may pause in between. Keys that change meanwhile are yielded too, so that
        the scheduler sees the cluster as of one moment. That has a limit, or a steady stream would stop admissions.
        """
        changed, stale, background = self._keys.values()
        yield from chain(
            self._sweep(changed), self._sweep(stale), self._sweep(background, _BACKGROUND_PER_PASS)
        )
        late = 0
        while (changed or stale) and late < _MAX_LATE_KEYS:
            for keys in (changed, stale):
                late += len(keys)
                yield from self._sweep(keys)

    def _sweep(self, keys: OrderedDict[Key, None], most: int | None = None) -> Iterator[tuple[Key, bool]]:
        """Yields those that are there now, so that all that one edit has marked is synced before the same pass."""
        for key in list(islice(keys, most)):
            if key in keys:
                yield key, key in self._keys[Dirty.CHANGED]
