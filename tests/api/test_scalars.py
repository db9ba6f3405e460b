import pytest

from sluice.api.scalars import parse_count, parse_flag


@pytest.mark.parametrize(
    ("text", "count"), [("0", 0), ("007", 7), ("2147483647", 2**31 - 1), ("0" * 5000 + "1", 1)], ids=range(4)
)
def test_a_count(text, count):
    assert parse_count(text) == count


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-1",
        "+1",
        " 1",
        "1\n",
        "1.0",
        "1_0",
        "\u0663",
        "\u00b2",
        "2147483648",
        "0" * 10 + "9" * 11,
        "9" * 5000,
    ],
    ids=range(12),
)
def test_what_is_no_count(text):
    assert parse_count(text) is None


def test_a_count_can_have_another_bound():
    assert [parse_count(text, most=9) for text in ("9", "10")] == [9, None]


def test_a_flag():
    assert [parse_flag(text) for text in ("true", "False", "", "1")] == [True, False, None, None]
