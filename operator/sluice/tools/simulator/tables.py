"""Reads delimited text as spreadsheets save it, finding the delimiter, the header row and each column's field."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from sluice.errors import UserError
from sluice.tools.simulator import cells
from sluice.tools.simulator.trace import GPU

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_TIMESTAMPS = ("submit", "start", "end")
_TIMES = (*_TIMESTAMPS, "runtime", "limit")
RESOURCE_NAMES = {
    "cpu": "cpu cpus cores ncpus num_cpu num_cpus vcpu vcpus procs processors alloccpus reqcpus",
    "memory": "memory mem ram reqmem req_mem",
    GPU: "gpu gpus num_gpu num_gpus ngpus gpu_num gpu_count",
}
_TOTALS = ("total", "totals", "grand total", "sum")

_EXTENDED_RESOURCE = re.compile(r"[\w-]+\.[\w.-]+/[\w.-]+")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")  # 1.200, where the decimal mark is a comma
_DECIMAL_POINT = re.compile(r"[0-9]\.(?:[0-9]{1,2}|[0-9]{4,})(?![0-9.])|\b0\.[0-9]")
T = TypeVar("T")


class Column(NamedTuple):
    at: int
    header: str
    unit: str


class CsvTable:
    """`names` has each field's usual headers. `chosen` has the user's HEADER or HEADER:UNIT, which overrides them."""

    def __init__(self, path: Path, text: str, names: Mapping[str, str], chosen: Mapping[str, str]) -> None:
        self.path, self._names = path, {field: aliases.split() for field, aliases in names.items()}
        self._chosen = {GPU if field == "gpu" else field: value for field, value in chosen.items()}
        for field in self._chosen:
            if field not in names and not is_resource(field):
                fields = ", ".join("gpu" if name == GPU else name for name in names)
                raise UserError(f"there is no field {field!r}: use {fields} or a name like example.com/fpga")
        self._text, self._delimiter = text, _DELIMITERS[0]
        self.line = 0
        self._row: list[str] = []
        self._header_line, self.headers = self._find_header()
        self.columns = self._match(self.headers)
        self._check_columns()
        self._points_in_doubt = self._delimiter == ";" and not _DECIMAL_POINT.search(text)
        self._blanks = Counter[str]()  # by header, the amounts and counts that are not given
        self._bare = defaultdict[str, list[float]](list)  # by field, the values of numbers with no unit
        self._short_clocks: dict[str, None] = {}  # the headers of columns with no unit, and a cell like 30:00

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(self._text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(stripped := [cell.strip() for cell in row]):
                    yield reader.line_num, stripped
        except csv.Error as error:
            raise UserError(f"{self.path}: line {reader.line_num}: {error}") from None

    def _find_header(self) -> tuple[int, list[str]]:
        candidates = [
            (len(self._match(row)), -line, len(row), delimiter, row)
            for delimiter in _DELIMITERS
            for line, row in islice(self._rows(delimiter), _HEADER_WITHIN)
        ]
        if not candidates:
            raise UserError(f"{self.path}: is empty")
        _, line, _, self._delimiter, row = max(candidates)
        return -line, row

    def _match(self, headers: Sequence[str]) -> dict[str, Column]:
        plain = [_plain(header) for header in headers]
        columns = {}
        for field, choice in self._chosen.items():
            header, _, unit = (choice, "", "") if _plain(choice) in plain else choice.partition(":")
            if _plain(header) in plain:
                at = plain.index(_plain(header))
                implied = plain[at].rpartition("_")[2]
                columns[field] = Column(at, headers[at], unit or implied * (implied in _units(field)))
        for field, aliases in self._names.items():
            taken = {column.at for column in columns.values()}
            spellings = ((alias, unit) for unit in sorted(_units(field), key=len) for alias in aliases)
            for alias, unit in spellings if field not in self._chosen else ():
                name = f"{alias}_{unit}".rstrip("_")
                if name in plain and (at := plain.index(name)) not in taken:
                    columns[field] = Column(at, headers[at], unit)
                    break
        taken = {column.at for column in columns.values()}
        for at, header in enumerate(headers):
            if at not in taken and is_resource(header.lower()) and header.lower() not in self._chosen:
                columns.setdefault(header.lower(), Column(at, header, ""))
        return columns

    def _check_columns(self) -> None:
        for field, choice in self._chosen.items():
            if field not in self.columns:
                raise self.lacks(f"the column {choice.partition(':')[0]!r}, given for {field}")
        for field, column in self.columns.items():
            if [*map(_plain, self.headers)].count(_plain(column.header)) > 1:
                raise UserError(f"{self.path}: line {self._header_line}: two columns are {column.header!r}")
            if is_resource(field):
                known = cells.amount_suffix(column.unit) is not None
            else:
                known = column.unit in _units(field) or ("%" in column.unit and field in _TIMESTAMPS)
            if not known:
                units = "m, k, M, G, Ki, Mi or Gi" if is_resource(field) else "ms, s, min, h or d for times"
                raise UserError(f"{column.unit!r} is no unit for {field}: use {units}")

    def lacks(self, what: str) -> UserError:
        found = ", ".join(repr(header[:40]) for header in self.headers[:20])
        return UserError(f"{self.path}: cannot find {what}. Line {self._header_line} has: {found}")

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}: line {self.line}: {problem}")

    def __iter__(self) -> Iterator[None]:
        """Makes each row the current one in turn. Totals and repeated headers are left out."""
        width = max((column.at for column in self.columns.values()), default=0) + 1
        for line, row in self._rows(self._delimiter):
            self.line, self._row = line, row
            if self.line <= self._header_line or self._row == self.headers or self._row[0].startswith("#"):
                continue
            if self._row[0].lower().rstrip(":") in _TOTALS:
                continue
            if any("\n" in cell and self._holds_a_row(cell) for cell in self._row):
                raise self.error("ends a quote that takes in the rows above it")
            if len(self._row) < width and sum(map(bool, self._row)) == 1:
                raise self.error(f"{self._row[0][:40]!r} is not a row of the table")
            if any(self._row[len(self.headers) :]):
                raise self.error(f"has {len(self._row)} cells, but the header has {len(self.headers)}")
            yield

    def _holds_a_row(self, cell: str) -> bool:
        return cell.splitlines()[1].count(self._delimiter) == len(self.headers) - 1

    def find(self, *headers: str) -> int | None:
        """Returns the index of the first of these headers that the table has, whether or not it is a field."""
        plain = [*map(_plain, self.headers)]
        return next((plain.index(header) for header in headers if header in plain), None)

    def cell(self, at: int | None) -> str:
        return self._row[at] if at is not None and at < len(self._row) else ""

    def text(self, field: str) -> str:
        column = self.columns.get(field)
        return self.cell(column.at) if column else ""

    def read(self, field: str, parse: Callable[[str, str], T | None]) -> T | None:
        """Parses a field of the current row. `parse` takes the cell and the column's unit."""
        if (column := self.columns.get(field)) is None:
            return None
        text = self.cell(column.at)
        try:
            if self._points_in_doubt and _GROUPED.fullmatch(text):
                raise ValueError("has a point that may mark decimals or thousands: write it without one")
            value = parse(text, column.unit)
        except ValueError as error:
            raise self.error(f"{column.header} {text[:40]!r} {error}") from None
        if value is None and (is_resource(field) or field in ("pods", "count")):
            self._blanks[column.header] += 1
        elif isinstance(value, int | float) and not column.unit:
            if cells.number(text):
                self._bare[field].append(value)
            elif cells.is_short_clock(text):
                self._short_clocks[column.header] = None
        return value

    def check_timestamps(self) -> None:
        """Call this after the last row: only a whole column can show that its numbers are not seconds."""
        doubts, flags = [], []
        for field in _TIMESTAMPS:
            if self._bare[field] and (doubt := cells.other_reading(self._bare[field])):
                header, (meaning, unit) = self.columns[field].header, doubt
                doubts.append(f"{header} may hold {meaning}")
                flags.append(f"--column '{field}={header}:{unit}'")
        if doubts:
            raise UserError(f"{self.path}: {' and '.join(doubts)}: give {' '.join(flags)}, or :s for seconds")

    def amounts(self, parse: Callable[[str, str, str], int | None] = cells.amount) -> dict[str, int]:
        """Returns the current row's resources. `parse` takes the resource, the cell and the column's unit."""
        found = {name: self.read(name, partial(parse, name)) for name in filter(is_resource, self.columns)}
        return {resource: value for resource, value in found.items() if value}

    def others(self) -> dict[str, str]:
        """Returns, by header, the current row's cells in columns that are not a field."""
        return {self.headers[at]: self.cell(at) for at in self._other_columns() if self.cell(at)}

    def summary(self, others_label: str) -> str:
        used = ", ".join(f"{f}={c.header}{f':{c.unit}' * bool(c.unit)}" for f, c in self.columns.items())
        spare = ", ".join(self.headers[at] for at in self._other_columns())
        blanks = ", ".join(f"{header} in {count:,}" for header, count in self._blanks.items())
        tiny = (f for f, values in self._bare.items() if values and cells.is_too_few_bytes(f, max(values)))
        parts = {
            "read": used,
            f"{others_label}:": spare,
            "rows with no value, so 0 or the default:": blanks,
            "30:00 is read as 30 minutes (the unit :h makes it hours) in": ", ".join(self._short_clocks),
            "read as bytes, though all are under 1 MB (give a unit, such as :Mi):": ", ".join(tiny),
        }
        return f"{self.path.name}: " + "; ".join(f"{label} {part}" for label, part in parts.items() if part)

    def _other_columns(self) -> list[int]:
        taken = {column.at for column in self.columns.values()}
        return [at for at, header in enumerate(self.headers) if header and at not in taken]


def is_resource(field: str) -> bool:
    return field in (*RESOURCE_NAMES, "ephemeral-storage") or bool(_EXTENDED_RESOURCE.fullmatch(field))


def _units(field: str) -> Mapping[str, object]:
    return cells.AMOUNT_UNITS if is_resource(field) else cells.TIME_UNITS if field in _TIMES else {"": None}


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")
