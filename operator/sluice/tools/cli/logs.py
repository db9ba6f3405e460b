"""Formats log lines as text for people, or as JSON for collectors."""

import enum
import json
import logging
from datetime import UTC, datetime


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Messages quote users' text, which must not start a line of its own or control the terminal.
        message = record.message
        if not message.isprintable():
            message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        return f"{_time(record)} {record.levelname:<7} {message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _time(record: logging.LogRecord) -> str:
    created = datetime.fromtimestamp(record.created, UTC)
    return created.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """uvloop reports a fatal error if a TLS connection was closed while data for it was still being read."""
    error = record.exc_info and record.exc_info[1]
    closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return not (closed and str(record.msg).startswith("Fatal error on SSL protocol"))


def configure(style: LogFormat, *, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if style is LogFormat.JSON else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    logging.getLogger("sluice").setLevel(logging.DEBUG if verbose else logging.INFO)
