"""DeviceTaintRules, with which administrators take devices out of service."""

from dataclasses import replace
from typing import NamedTuple

from sluice.api.base import Obj
from sluice.scheduler.nodes.cache import NodeCache
from sluice.scheduler.nodes.dra.index import Device, DeviceSlice
from sluice.scheduler.selectors import TaintInfo
from sluice.translate.devices import device_taints


class TaintRule(NamedTuple):
    selector: tuple[str | None, ...]  # the parts of a DeviceId; None matches any
    taint: TaintInfo

    def covers(self, device: Device) -> bool:
        return all(wanted in (None, part) for wanted, part in zip(self.selector, device.id, strict=True))


def taint_rule(obj: Obj) -> TaintRule | None:
    """None for one that keeps nobody from any device. An empty selector covers all, and a missing one none."""
    selector, taints = obj["spec"].get("deviceSelector"), device_taints([obj["spec"]["taint"]])
    if selector is None or not taints:
        return None
    return TaintRule(tuple(selector.get(part) for part in ("driver", "pool", "device")), taints[0])


class TaintedSlices:
    """Gives the model each slice with the taints of the rules beside its driver's. None is a deletion."""

    def __init__(self, model: NodeCache) -> None:
        self._model = model
        self._slices: dict[str, DeviceSlice] = {}
        self._rules: dict[str, TaintRule] = {}

    def set_slice(self, name: str, published: DeviceSlice | None) -> None:
        if published is None:
            self._slices.pop(name, None)
        else:
            self._slices[name] = published
        self._model.set_slice(name, published and self._tainted(published))

    def set_rule(self, name: str, rule: TaintRule | None) -> None:
        before = self._rules.pop(name, None)
        if rule:
            self._rules[name] = rule
        changed = [each for each in (before, rule) if each and before != rule]
        for key, published in self._slices.items():
            if any(_concerns(each, published) for each in changed):
                self._model.set_slice(key, self._tainted(published))

    def _tainted(self, published: DeviceSlice) -> DeviceSlice:
        if not (rules := [rule for rule in self._rules.values() if _concerns(rule, published)]):
            return published
        devices = tuple(
            replace(device, taints=(*device.taints, *(rule.taint for rule in rules if rule.covers(device))))
            for device in published.devices
        )
        return published._replace(devices=devices)


def _concerns(rule: TaintRule, published: DeviceSlice) -> bool:
    driver, pool, _ = rule.selector
    return driver in (None, published.driver) and pool in (None, published.pool)
