from fractions import Fraction

import pytest

from sluice.api.quantity import parse_amount, parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0", 0),
        (7, 7),
        (0.1, Fraction(1, 10)),
        (1e-7, Fraction(1, 10**7)),
        ("+1.", 1),
        ("-.5", Fraction(-1, 2)),
        (" 2 ", 2),
        ("100n", Fraction(1, 10**7)),
        ("3u", Fraction(3, 10**6)),
        ("1500m", Fraction(3, 2)),
        ("2k", 2000),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Fraction(6, 5)),
        ("1.5Gi", 3 * 2**29),
        ("1Ei", 2**60),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_quantities_are_exact(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "value",
    [
        *("", "4GB", "1K", "1ki", "1 Gi", "Gi", "1e", "1e1.5", "1_000", "1/2", "\u0661", "1e999999999999"),
        *(None, True, float("nan"), float("inf"), [1], {}),
    ],
)
def test_anything_else_is_refused_by_name(value):
    with pytest.raises(ValueError) as refusal:
        parse_amount("memory", value)
    assert repr(value) in str(refusal.value)


@pytest.mark.parametrize(
    ("resource", "value", "amount"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", "1n", 1),
        ("cpu", 0.07, 70),
        ("memory", "1100m", 2),
        ("memory", "1Ki", 1024),
    ],
)
def test_amounts_round_up(resource, value, amount):
    assert parse_amount(resource, value) == amount


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e400", 10**100), ("-1e999", -(10**100)), ("9" * 500, 10**100)],
    ids=["exponent", "negative", "digits"],
)
def test_a_quantity_is_capped_where_floats_can_still_hold_it(text, value):
    assert parse_quantity(text) == value
