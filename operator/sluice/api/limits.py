"""Limits on what users submit. They are far above real use, and keep one object from stalling the operator.

docs/security.md lists them for users.
"""

MOST_PODS = 100_000  # In one Workload.

MIB = 2**20
# A gzipped file counts as its unpacked size.
MOST_SETTINGS_BYTES = 4 * MIB  # The Configuration, a queues.yaml, or the importer's mapping.
MOST_CONFIG_MAP_BYTES = 16 * MIB  # All the gzipped keys of one ConfigMap together.
MOST_MANIFEST_BYTES = 64 * MIB  # Objects in YAML, which is slow to read.
MOST_TRACE_BYTES = 512 * MIB  # A trace, a table of nodes, or objects in JSON.
MOST_TRACE_LINES = 5_000_000
MOST_NODES = 100_000  # In the simulator's table of nodes.
MOST_ALIASED_CHARACTERS = 2_000_000  # What all the aliases of a YAML file expand to.
MOST_YAML_DEPTH = 200  # Maps and lists inside each other.


def check_pod_count(what: str, count: int) -> None:
    """Raises ValueError."""
    if count > MOST_PODS:
        raise ValueError(f"{what} asks for {count} pods at once, and {MOST_PODS} is the limit")
