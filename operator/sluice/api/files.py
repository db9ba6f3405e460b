"""Reads what users hand in, up to a limit, so that no file can use up the memory."""

import gzip
import zlib
from pathlib import Path

from sluice.api.limits import MIB


def read(path: Path, most: int) -> bytes:
    """Reads at most `most` bytes, and unpacks a file whose name ends in .gz. Raises ValueError."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > most:
        raise ValueError(too_large(most))
    return content


def too_large(most: int) -> str:
    return f"holds more than {most // MIB} MiB of text, which is the limit"
