import pytest

from sluice.api import keys
from sluice.api.resources import PODS
from sluice.api.writes import merge_patch, with_finalizer


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1}}, {}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "d": 3}}, {"a": {"c": None, "d": 3}}),
        ({"a": [1, 2]}, {"a": [1]}, {"a": [1]}),
        ({"a": 1}, {"a": {"b": 0}}, {"a": {"b": 0}}),
        ({"a": 1}, {"a": None}, {"a": None}),
        ({}, {"a": None, "b": False, "c": {}}, {"b": False, "c": {}}),
    ],
)
def test_merge_patch(old, new, patch):
    assert merge_patch(old, new) == patch


def test_only_the_named_finalizer_is_touched():
    obj = {"metadata": {"finalizers": ["other", keys.IN_USE]}}
    assert with_finalizer(PODS, obj, keys.IN_USE, True) == []
    [write] = with_finalizer(PODS, obj, keys.IN_USE, False)
    assert write.patch == {"metadata": {"finalizers": ["other"]}}
