"""Limits on what users submit. They are far above real use, and keep one object from stalling the operator.

docs/security.md lists them for users.
"""

MOST_PODS = 100_000  # in one Workload

MIB = 2**20
# A gzipped file counts as its unpacked size.
MOST_SETTINGS_BYTES = 4 * MIB  # the Configuration, a queues.yaml, the importer's mapping
MOST_CONFIG_MAP_BYTES = 16 * MIB  # all the gzipped keys of one ConfigMap
MOST_MANIFEST_BYTES = 64 * MIB  # objects in YAML, which is slow to read
MOST_TRACE_BYTES = 512 * MIB  # a trace, a table of nodes, objects in JSON
MOST_TRACE_LINES = 5_000_000
MOST_NODES = 100_000  # that a table stands for
MOST_ALIASED_CHARACTERS = 2_000_000  # that a YAML file's aliases stand for, all together
MOST_YAML_DEPTH = 200  # maps and lists inside each other


def check_pod_count(what: str, count: int) -> None:
    """Raises ValueError."""
    if count > MOST_PODS:
        raise ValueError(f"{what} asks for {count} pods at once, and {MOST_PODS} is the limit")
