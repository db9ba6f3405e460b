"""Totals by account, flavor and resource, and the text in which they are stored."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple


class Account(NamedTuple):
    cluster_queue: str
    namespace: str
    user: str  # empty if the submitter is not known


# An account's three fields, then a flavor and a resource. A report reads 100,000 of these, so they are plain tuples.
RowKey = tuple[str, str, str, str, str]
# Used, borrowed and preempted, each as an amount in the scheduler's units times milliseconds.
Sums = tuple[int, int, int]
Row = tuple[RowKey, Sums]
Rows = dict[RowKey, Sums]


def add(rows: Rows, more: Iterable[Row]) -> Rows:
    for key, sums in more:
        old = rows.get(key)
        rows[key] = (old[0] + sums[0], old[1] + sums[1], old[2] + sums[2]) if old else sums
    return rows


def encode(rows: Mapping[RowKey, Sums]) -> str:
    """Text keeps integers beyond 64 bits exact, and costs the API server little to parse."""
    text = io.StringIO()
    csv.writer(text).writerows(key + sums for key, sums in rows.items())
    return text.getvalue()


def decode(text: str) -> Iterator[Row]:
    """Raises ValueError or csv.Error."""
    for queue, namespace, user, flavor, resource, used, borrowed, preempted in csv.reader(io.StringIO(text)):
        yield (queue, namespace, user, flavor, resource), (int(used), int(borrowed), int(preempted))
