import pytest

from sluice.scheduler.quantity import format_amount


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", 0, "0"),
        ("cpu", 500, "500m"),
        ("cpu", 4250, "4250m"),
        ("cpu", 3000, "3"),
        ("cpu", 10**21, "1E"),
        ("memory", 0, "0"),
        ("memory", 4 * 2**30, "4Gi"),
        ("memory", 1536 * 2**20, "1536Mi"),
        ("memory", 128 * 10**9, "128G"),
        ("memory", 1025, "1025"),
        ("hugepages-2Mi", 2**21, "2Mi"),
        ("example.com/gpu", 1024, "1024"),
    ],
)
def test_amounts_are_exact_quantities(resource, amount, text):
    assert format_amount(resource, amount) == text
