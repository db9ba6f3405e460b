import pytest

from sluice.api.queue_annotations import read_timing
from sluice.api.scalars import format_span, parse_span
from sluice.api.validation import problems
from sluice.scheduler.types import Ageing, Timing


def annotations(**values):
    return {f"sluice.dev/{name.replace('_', '-')}": value for name, value in values.items()}


@pytest.mark.parametrize(("text", "seconds"), [("45s", 45), ("1h30m", 5400), ("2d", 172800), ("0s", 0)])
def test_spans_are_read_and_written(text, seconds):
    assert (parse_span(text), format_span(seconds)) == (seconds, text)


def test_every_annotation_is_read():
    given = annotations(backfill="True", default_run_time="3600", max_run_time="1d", min_run_time="5m")
    given |= annotations(ageing_interval="10m", ageing_step="5", ageing_cap="50")
    assert read_timing(given) == (Timing(True, 3600, 86400, 300, Ageing(600, 5, 50)), [])


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"backfill": "yes"}, "backfill]: must be true or false, not 'yes'"),
        ({"order": "wfp"}, "order]: must be FIFO or WFP, not 'wfp'"),
        ({"victim_order": "Cheapest"}, "victim-order]: must be LatestAdmitted or LeastLostWork, not"),
        ({"max_run_time": "1 week"}, "max-run-time]: '1 week' is not a duration"),
        ({"max_run_time": "0"}, "max-run-time]: must be from 1 to"),
        ({"min_run_time": "-5m"}, "min-run-time]: '-5m' is not a duration"),
        (
            {"default_run_time": "2h", "max_run_time": "1h"},
            "default-run-time]: 7200 s is more than the 3600 s",
        ),
        ({"ageing_interval": "1m"}, "ageing-cap]: is missing"),
        ({"ageing_interval": "1m", "ageing_cap": "1.5"}, "ageing-cap]: must be a whole number"),
    ],
)
def test_a_bad_annotation_makes_the_queue_invalid(given, problem):
    (found,) = problems(
        {"kind": "ClusterQueue", "metadata": {"name": "q", "annotations": annotations(**given)}}
    )
    assert found.startswith(f"metadata.annotations[sluice.dev/{problem}")
