import pytest

from sluice.api.queue_annotations import ALLOWED_PRIORITY_CLASSES, MAX_PER_USER
from sluice.api.user_annotations import max_per_user, priority_classes, user_problems


@pytest.mark.parametrize("text", ["nvidia.com/gpu=16,cpu=0.5", " cpu = 500m, nvidia.com/gpu=16,\n"])
def test_limits_are_read_as_people_type_them(text):
    assert max_per_user({MAX_PER_USER: text}) == (("cpu", 500), ("nvidia.com/gpu", 16))


def test_classes_are_read_as_people_type_them():
    assert priority_classes({ALLOWED_PRIORITY_CLASSES: "low, normal,\n"}) == ["low", "normal"]
    assert priority_classes({}) is None


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        (MAX_PER_USER, " ", "names no resource"),
        (MAX_PER_USER, "16", "'16' is not RESOURCE=QUANTITY"),
        (MAX_PER_USER, "cpu: 2", "'cpu: 2' is not RESOURCE=QUANTITY"),
        (MAX_PER_USER, "cpu=1,5", "'5' is not RESOURCE=QUANTITY"),
        (MAX_PER_USER, "cpu=lots", "lots"),
        (MAX_PER_USER, "cpu=2;memory=1Gi", "2;memory=1Gi"),
        (MAX_PER_USER, "cpu=-1", "must not be negative"),
        (MAX_PER_USER, "my gpu=1", "my gpu"),
        (MAX_PER_USER, "cpu=1,cpu=2", "cpu is given twice"),
        (ALLOWED_PRIORITY_CLASSES, "", "names no class"),
        (ALLOWED_PRIORITY_CLASSES, "low normal", "'low normal' is not the name of a class"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(key, text, cause):
    [problem] = user_problems({key: text})
    assert key in problem
    assert cause in problem
