"""A ClusterQueue's annotations that say what becomes of admitted work which cannot go on."""

from collections.abc import Iterator, Mapping

ON_TIME_LIMIT = "sluice.dev/on-time-limit"
ON_NODE_LOSS = "sluice.dev/on-node-loss"
FAIL, REQUEUE = "Fail", "Requeue"
# The first choice of each is its default.
CHOICES = {ON_TIME_LIMIT: ("Deactivate", FAIL), ON_NODE_LOSS: ("Wait", REQUEUE)}


def policy_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    for key, choices in CHOICES.items():
        if key in annotations and annotations[key] not in choices:
            yield f"metadata.annotations[{key}]: must be {' or '.join(choices)}, not {annotations[key]!r}"
