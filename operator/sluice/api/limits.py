"""Limits on what users submit. They are far above real use, and keep one input from stalling the operator.

docs/security.md lists them for users.
"""

import gzip
import zlib
from pathlib import Path

MAX_PODS = 100_000  # In one Workload.

MIB = 2**20
# A gzipped file counts as its unpacked size.
MAX_SETTINGS_BYTES = 4 * MIB  # The Configuration, a queues.yaml, or the importer's mapping.
MAX_CONFIG_MAP_BYTES = 16 * MIB  # All the gzipped keys of one ConfigMap together.
MAX_MANIFEST_BYTES = 64 * MIB  # Objects in YAML, which is slow to read.
MAX_DRY_RUN_BYTES = 8 * MIB  # The work of one namespace that the read API is asked about, as JSON.
MAX_TRACE_BYTES = 512 * MIB  # A trace, a table of nodes, or objects in JSON.
MAX_TRACE_LINES = 5_000_000
MAX_NODES = 100_000  # In the simulator's table of nodes.
MAX_ALIASED_CHARACTERS = 2_000_000  # What all the aliases of a YAML file expand to.
MAX_YAML_DEPTH = 200  # Maps and lists inside each other.


def check_pod_count(what: str, count: int) -> None:
    """Raises ValueError."""
    if count > MAX_PODS:
        raise ValueError(f"{what} asks for {count} pods at once, and {MAX_PODS} is the limit")


def read_file(path: Path, most: int) -> bytes:
    """Reads at most `most` bytes, and unpacks a file whose name ends in .gz. Raises ValueError."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            content = stream.read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > most:
        raise ValueError(too_large_message(most))
    return content


def too_large_message(most: int) -> str:
    return f"holds more than {most // MIB} MiB of text, which is the limit"
