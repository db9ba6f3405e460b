"""Policy rules that keep a sweep a sweep, and any other Job from becoming one. See jobs/sweeps.py."""

from sluice.api import cel, keys
from sluice.api.cel import Rule
from sluice.jobs import sweeps


def _in_template(obj: str, part: str, key: str) -> str:
    return f"{obj}.spec.template.?metadata.?{part}[?'{key}']"


def is_sweep(obj: str) -> str:
    """Says in CEL what `sweeps.is_sweep` does."""
    parent = _in_template(obj, "annotations", keys.SUSPENDING_PARENT)
    labelled = (f"{_in_template(obj, 'labels', key)}.hasValue()" for key in (keys.QUEUE, keys.MANAGED))
    return f"({parent}.orValue('') == '{sweeps.PARENT}' && {' && '.join(labelled)})"


def rules() -> list[Rule]:
    """These bind administrators too, since no such edit would do what it seems to."""
    key, was_sweep = keys.INDEPENDENT_PODS, is_sweep("oldObject")
    asks, asked = (f"({cel.annotation(obj, key)}.lowerAscii() == 'true')" for obj in ("object", "oldObject"))
    was_queued = cel.has_label("oldObject", keys.QUEUE)
    same = [cel.same_label(label) for label in sweeps.QUEUE_LABELS]
    same += [
        " == ".join(_in_template(obj, "labels", label) for obj in ("object", "oldObject"))
        for label in sweeps.QUEUE_LABELS
    ]
    return [
        (
            f"{is_sweep('object')} == {was_sweep} && ({was_queued} ? {asks} == {asked} : !{asks})",
            f"{key} takes effect only when a Job is created in a queue, and cannot change: create another Job",
        ),
        (
            f"!{was_sweep} || !{was_queued} || {' && '.join(same)}",
            f"a sweep's pods inherit these labels, so they cannot change: {', '.join(sweeps.QUEUE_LABELS)}",
        ),
    ]
