import pytest

from sluice.text import abbreviated, counted


@pytest.mark.parametrize(("names", "expected"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_a_long_list_is_cut_and_the_rest_counted(names, expected):
    assert abbreviated(list(names), 2) == expected


def test_only_one_takes_the_singular():
    assert [counted(n, "pod") for n in range(3)] == ["0 pods", "1 pod", "2 pods"]
