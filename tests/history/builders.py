from sluice.api.history import HistoryQuery, HistoryRecord
from sluice.history.rows import row_of


def record(name, **fields):
    usual = {
        "uid": f"uid-{name}",
        "namespace": "team",
        "workload": name,
        "state": "Pending",
        "submitted": 100,
    }
    return HistoryRecord(**usual | fields)


def row(name, version=1, seen_at=100, **fields):
    return row_of(record(name, **fields), "ended" in fields, version, seen_at)


def stored(database, **query):
    """By Workload."""
    records = map(HistoryRecord.model_validate_json, database.read(HistoryQuery(**query)).records)
    return {each.workload: each for each in records}
