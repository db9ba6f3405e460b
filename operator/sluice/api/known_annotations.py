"""Which `sluice.dev/` annotations queues and flavors take. A new one goes in `KINDS`, or it draws a warning."""

from collections.abc import Iterable, Iterator

from sluice.api import conversion, defragmentation, keys, queue_annotations
from sluice.api.parse_errors import closest
from sluice.api.resources import CLUSTER_QUEUES, FLAVORS
from sluice.api.usage import PRICES

# The kind that each annotation is read from.
KINDS = {
    **dict.fromkeys((*queue_annotations.ANNOTATIONS, *queue_annotations.CHOICES), CLUSTER_QUEUES.kind),
    keys.NODE_FIT: FLAVORS.kind,
    PRICES: FLAVORS.kind,
    defragmentation.DEFRAGMENT: FLAVORS.kind,
    defragmentation.MAX_MOVES: FLAVORS.kind,
    defragmentation.MOVABLE: CLUSTER_QUEUES.kind,
}

_BY_NAME = {key.removeprefix(keys.OWN_PREFIX): key for key in KINDS}
_NEARLY_EQUAL = 0.85  # as difflib rates two words


def without_effect(kind: str, annotations: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each key that seems meant for Sluice but is not read from this kind, with a hint."""
    for key in annotations:
        if KINDS.get(key) == kind or key in conversion.NOTES.values() or key == defragmentation.MOVES:
            continue
        prefix, _, name = key.rpartition("/")
        if key.startswith(keys.OWN_PREFIX):
            # The shared prefix would make any two keys look alike.
            meant = _BY_NAME.get(closest(name, _BY_NAME) or "")
        elif prefix.startswith("sluice") and name in _BY_NAME:
            meant = _BY_NAME[name]
        elif not (meant := closest(key, KINDS, _NEARLY_EQUAL)):
            continue
        if meant:
            yield key, f"did you mean {meant} on a {KINDS[meant]}?"
        else:
            known = ", ".join(name for name, each in _BY_NAME.items() if KINDS[each] == kind)
            yield key, f"a {kind} takes {known or 'none'} under {keys.OWN_PREFIX}"
