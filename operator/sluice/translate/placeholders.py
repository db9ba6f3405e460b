"""Tells placeholder pods from others. Posing as one gains nothing: Sluice deletes those that it does not need."""

from sluice.api.base import Obj
from sluice.api.provisioning import PLACEHOLDER_CLASS, PLACEHOLDER_FOR, PLACEHOLDER_REQUEST, PLACEHOLDER_SET
from sluice.api.scalars import parse_count
from sluice.translate.records import annotations_of, labels_of


def stands_in_for(pod: Obj) -> str:
    """The name of the request, if the pod is a placeholder."""
    labels = labels_of(pod)
    marked = PLACEHOLDER_FOR in labels and parse_count(labels.get(PLACEHOLDER_SET, "")) is not None
    genuine = marked and pod["spec"].get("priorityClassName") == PLACEHOLDER_CLASS
    return annotations_of(pod).get(PLACEHOLDER_REQUEST, "") if genuine else ""
