import pytest

from sluice.text import abbreviated


@pytest.mark.parametrize(("names", "expected"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_a_long_list_is_cut_and_the_rest_counted(names, expected):
    assert abbreviated(list(names), 2) == expected
