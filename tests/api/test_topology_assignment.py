import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sluice.api.topology_assignment import TopologyAssignment, decode, encode
from tests.api.builders import edit

LEVELS = ["rack", "host"]
DOMAINS = [(("r1", "node-10.eu"), 2), (("r1", "node-2.eu"), 1)]
ENCODED = {
    "levels": LEVELS,
    "slices": [
        {
            "domainCount": 2,
            "valuesPerLevel": [
                {"universal": "r1"},
                {"individual": {"prefix": "node-", "suffix": ".eu", "roots": ["10", "2"]}},
            ],
            "podCounts": {"individual": [2, 1]},
        }
    ],
}


def test_shared_parts_are_stored_once():
    assert encode(LEVELS, DOMAINS).wire() == ENCODED


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.tuples(*[st.text("ab", max_size=4)] * 2), st.integers(1, 2)), max_size=5))
def test_domains_come_back_in_order(domains):
    assert decode(TopologyAssignment.model_validate(encode(LEVELS, domains).wire())) == domains


def test_a_long_list_is_split_at_the_schemas_limit():
    domains = [((f"n{index}",), 1) for index in range(100_001)]
    assignment = encode(["host"], domains)
    assert [part.domain_count for part in assignment.slices] == [100_000, 1]
    assert decode(assignment) == domains


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("levels", ["host"], "one entry for each level"),
        ("slices.0.domainCount", 3, "roots needs domainCount"),
        ("slices.0.domainCount", 2**31 - 1, "more than"),
        ("slices.0.valuesPerLevel.0", {}, "either universal or individual"),
        ("slices.0.podCounts.individual", [1], "podCounts"),
        ("slices.0.podCounts.universal", 1, "podCounts"),
    ],
)
def test_parts_that_disagree_are_refused(path, value, cause):
    with pytest.raises(ValueError, match=cause):
        decode(TopologyAssignment.model_validate(edit(ENCODED, path, value)))
