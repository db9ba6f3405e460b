import pytest

from sluice.scheduler.nodes.dra import Device, DeviceId
from sluice.translate.device_selectors import CelSelector, device_attributes

WIRE = {
    "attributes": {
        "cache": {"string": "A100"},
        "cores": {"int": 108},
        "api": {"version": "1.10.0-rc.2"},
        "pci.io/root": {"string": "a,b)"},
    },
    "capacity": {"memory": {"value": "80Gi"}},
}


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        ('device.driver == "x.io"', True),
        ("device.attributes['x.io'].cores > 200", False),
        ('device.attributes["x.io"].cache.lowerAscii().matches("^a1")', True),
        ('device.attributes["pci.io"].root.startsWith("a")', True),
        ('has(device.attributes["absent.io"].cache)', False),
        ('"cache" in device.attributes["x.io"]', True),
        ('size(device.attributes["x.io"]) == 3', True),
        ('device.attributes["x.io"].exists(name, name.startsWith("co"))', True),
        ('device.capacity["x.io"].memory == quantity("81920Mi")', True),
        ('device.capacity["x.io"].memory.compareTo(quantity("90G")) >= 0', False),
        ('device.capacity["x.io"].memory.sub(quantity("80Gi")).add(3).asInteger() == 3', True),
        ('device.attributes["x.io"].api.isGreaterThan(semver("1.9.0"))', True),
        ('device.attributes["x.io"].api.isLessThan(semver("1.10.0"))', True),
        ('device.attributes["x.io"].api.isLessThan(semver("1.10.0-rc.10"))', True),
        ('device.attributes["x.io"].api.minor() == 10', True),
        (
            'cel.bind(a, device.attributes, cel.bind(p, a["pci.io"], p.root == "a,b)" && "x.io" in a))',
            True,
        ),
        ('device.driver == "other" && device.attributes["x.io"].absent', False),
        ('device.attributes["x.io"].absent', None),
        ('device.attributes["x.io"].cores', None),
        ("unknown(device)", None),
        ("1 +", None),
    ],
)
def test_selectors(expression, verdict):
    assert (
        CelSelector(expression)(Device(DeviceId("x.io", "pool", "d"), device_attributes("x.io", WIRE)))
        is verdict
    )
