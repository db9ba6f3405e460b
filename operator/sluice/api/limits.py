"""Limits on what users submit. They are far above real use, and keep one object from stalling the operator."""

MOST_PODS = 100_000  # in one Workload


def check_pod_count(what: str, count: int) -> None:
    """Raises ValueError."""
    if count > MOST_PODS:
        raise ValueError(f"{what} asks for {count} pods at once, and {MOST_PODS} is the limit")
