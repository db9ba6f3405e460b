"""Converts objects between v1beta1 and v1beta2.

Each direction first translates, which loses whatever only the source version can say. What a translation back would
get wrong is saved in an annotation, called the notes here. The way back applies a note only if it still agrees with
the object, so an edit in between always wins.

Server-side apply converts fragments of objects, so any field may be missing or null.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from sluice.api.base import KUEUE_V1BETA1, KUEUE_V1BETA2, Obj
from sluice.api.topology_assignment import TopologyAssignment, decode, encode
from sluice.api.v1beta1 import RETRY_DELAY_MINUTES

# Each annotation holds, on an object of the other version, the fields that its own version had.
NOTES = {KUEUE_V1BETA1: "sluice.dev/v1beta1-fields", KUEUE_V1BETA2: "sluice.dev/v1beta2-fields"}
# The server refuses an object whose annotations exceed 256 KiB, and that would fail every list it is in.
_ANNOTATION_BYTES = 256 * 1024

_PRIORITY_SOURCES = {
    "kueue.x-k8s.io/workloadpriorityclass": {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass"},
    "scheduling.k8s.io/priorityclass": {"group": "scheduling.k8s.io", "kind": "PriorityClass"},
}
_TOPOLOGY_ASSIGNMENTS = "status.admission.podSetAssignments.topologyAssignment"


@dataclass(frozen=True)
class _Version:
    """One version of a kind."""

    # Rewrites the other version into this one, in place.
    convert_from_other: Callable[[Obj], None]
    # Fields that the other version lacks.
    exclusive: tuple[str, ...] = ()
    # Fields that the other version says differently. Those joined by "+" only make sense together.
    differing: tuple[str, ...] = ()

    @property
    def lossy(self) -> tuple[str, ...]:
        return self.exclusive + self.differing

    @cached_property
    def lossy_pattern(self) -> re.Pattern[bytes]:
        """Matches the JSON of any object that has one of those fields, or notes."""
        names = [key for field in self.lossy for key in field.rpartition(".")[2].split("+")]
        # With its quotes, a name does not match in the JSON of an annotation, where they are escaped.
        return re.compile("|".join(re.escape(f'"{name}"') for name in [*names, *NOTES.values()]).encode())


def convert(obj: Obj, api_version: str) -> Obj:
    """Returns a copy of the object in that version. Raises ValueError if its kind has no such version."""
    source = obj.get("apiVersion", "")
    if source.partition("/")[0] != api_version.partition("/")[0]:
        raise ValueError(f"cannot convert {source} to {api_version}: the groups differ")
    versions = _KINDS.get(obj.get("kind", ""))
    if versions is None or source == api_version:
        return _copy(obj) | {"apiVersion": api_version}
    if {source, api_version} != versions.keys():
        raise ValueError(f"cannot convert {source} to {api_version}: only v1beta1 and v1beta2 are served")
    current, target, text = versions[source], versions[api_version], orjson.dumps(obj)
    if b"null" in text:
        obj = _without_nulls(obj)
    elif source == KUEUE_V1BETA2 and not current.lossy_pattern.search(text):
        # The API server asks for this after every write, for its cache. Most objects have nothing to lose.
        converted: Obj = orjson.loads(text)
        target.convert_from_other(converted)
        return converted | {"apiVersion": api_version}
    converted = _translate(obj, current, target) | {"apiVersion": api_version}
    notes = _take_annotation(converted, NOTES[api_version])
    _take_annotation(converted, NOTES[source])
    round_trip = _translate(converted, target, current)
    for label, fields in _read_notes(notes).items():
        candidate = _copy(converted)
        restored = _restore(candidate, target, label, fields)
        if restored and _translates_to(round_trip, candidate, target, current):
            converted = candidate
    _write_notes(converted, NOTES[source], _lost_fields(obj, round_trip, current))
    return converted


def _copy(obj: Obj) -> Obj:
    """This is ten times quicker than deepcopy."""
    copied: Obj = orjson.loads(orjson.dumps(obj))
    return copied


def _without_nulls(value: Any) -> Any:
    """The API server drops nulls too, except from the opaque pod templates."""
    if isinstance(value, dict):
        return {k: v if k == "template" else _without_nulls(v) for k, v in value.items() if v is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _translate(obj: Obj, source: _Version, target: _Version) -> Obj:
    obj = _copy(obj)
    for _, parent, keys in _locate(obj, source.exclusive):
        parent.pop(keys[0], None)
    target.convert_from_other(obj)
    return obj


def _translates_to(round_trip: Obj, candidate: Obj, version: _Version, other: _Version) -> bool:
    """Whether the candidate still translates to `round_trip`. Anyone can edit a note, so it may be nonsense."""
    try:
        return _translate(candidate, version, other) == round_trip
    except (ValueError, TypeError, AttributeError, KeyError):
        return False


def _maps_at(obj: Obj, path: str) -> list[tuple[str, Obj]]:
    """Returns the maps at a dotted path, each with a label. The path may pass through lists of named items."""
    found = [("", obj)]
    for step in path.split("."):
        parents, found = found, []
        for label, parent in parents:
            child = parent.get(step)
            if isinstance(child, dict):
                found.append((f"{label}{step}.", child))
            elif isinstance(child, list):
                found.extend((f"{label}{step}[{item.get('name')}].", item) for item in child)
    return found


def _locate(obj: Obj, fields: tuple[str, ...]) -> Iterator[tuple[str, Obj, list[str]]]:
    for field in fields:
        path, _, keys = field.rpartition(".")
        for label, parent in _maps_at(obj, path):
            yield label + keys, parent, keys.split("+")


def _lost_fields(original: Obj, returned: Obj, version: _Version) -> dict[str, Obj]:
    def values(obj: Obj) -> dict[str, Obj]:
        places = _locate(obj, version.lossy)
        return {label: {key: parent[key] for key in keys if key in parent} for label, parent, keys in places}

    kept = values(returned)
    return {label: fields for label, fields in values(original).items() if fields != kept.get(label)}


def _restore(obj: Obj, version: _Version, label: str, fields: Obj) -> bool:
    for place, parent, keys in _locate(obj, version.lossy):
        if place == label:
            for key in keys:
                parent.pop(key, None)
            parent.update({key: fields[key] for key in keys if key in fields})
            return True
    return False


def _take_annotation(obj: Obj, key: str) -> str:
    annotations = obj.get("metadata", {}).get("annotations") or {}
    if key not in annotations:
        return ""
    if len(annotations) == 1:
        del obj["metadata"]["annotations"]
    return str(annotations.pop(key))


def _read_notes(text: str) -> dict[str, Obj]:
    try:
        notes = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return {k: v for k, v in notes.items() if isinstance(v, dict)} if isinstance(notes, dict) else {}


def _write_notes(obj: Obj, key: str, notes: dict[str, Obj]) -> None:
    """Drops the largest notes if they do not all fit. Only the layout of a huge placement grows that big."""
    annotations = obj.get("metadata", {}).get("annotations") or {}
    room = _ANNOTATION_BYTES - len(key) - sum(len(f"{k}{v}".encode()) for k, v in annotations.items())
    while notes:
        text = json.dumps(notes, sort_keys=True, separators=(",", ":"))
        if len(text) <= room:
            obj.setdefault("metadata", {})["annotations"] = annotations | {key: text}
            return
        del notes[max(notes, key=lambda label: len(str(notes[label])))]


def _rename(obj: Obj, section: str, old: str, new: str) -> None:
    if old in obj.get(section, {}):
        obj[section][new] = obj[section].pop(old)


def _cluster_queue_to_v1beta2(obj: Obj) -> None:
    _rename(obj, "spec", "cohort", "cohortName")
    spec = obj.get("spec", {})
    rules = spec.pop("admissionChecksStrategy", {}).get("admissionChecks", [])
    # A check in both lists applies to every flavor: skipping a check is worse than running it.
    by_name = {rule.get("name"): rule for rule in rules}
    by_name |= {name: {"name": name} for name in spec.pop("admissionChecks", [])}
    if by_name:
        spec["admissionChecksStrategy"] = {"admissionChecks": list(by_name.values())}
    fungibility = spec.get("flavorFungibility", {})
    for field, synonym in (("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")):
        if fungibility.get(field) == synonym:
            fungibility[field] = "MayStopSearch"


def _workload_to_v1beta2(obj: Obj) -> None:
    _rename(obj, "status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds")
    spec = obj.get("spec", {})
    name, source = spec.pop("priorityClassName", ""), spec.pop("priorityClassSource", "")
    if name and source in _PRIORITY_SOURCES:
        spec["priorityClassRef"] = _PRIORITY_SOURCES[source] | {"name": name}
    for _, assignment in _maps_at(obj, _TOPOLOGY_ASSIGNMENTS):
        if "domains" in assignment:
            listed = assignment.pop("domains")
            domains = [(tuple(domain.get("values", ())), domain.get("count", 0)) for domain in listed]
            levels = assignment.get("levels") or (domains[0][0] if domains else [])
            assignment["slices"] = encode(levels, domains).wire()["slices"]


def _workload_to_v1beta1(obj: Obj) -> None:
    _rename(obj, "status", "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")
    for _, spec in _maps_at(obj, "spec"):
        reference = spec.pop("priorityClassRef", {})
        sources = (source for source, of in _PRIORITY_SOURCES.items() if of["kind"] == reference.get("kind"))
        spec["priorityClassSource"] = next(sources, "")
        if "name" in reference:
            spec["priorityClassName"] = reference["name"]
    for _, assignment in _maps_at(obj, _TOPOLOGY_ASSIGNMENTS):
        if "slices" in assignment:
            try:
                domains = decode(TopologyAssignment.model_validate(assignment))
            except ValueError:
                # One malformed Workload must not fail the whole list. A note keeps its slices.
                domains = []
            assignment["domains"] = [{"values": list(values), "count": count} for values, count in domains]
            del assignment["slices"]


def _admission_check_to_v1beta1(obj: Obj) -> None:
    for _, spec in _maps_at(obj, "spec"):
        spec["retryDelayMinutes"] = RETRY_DELAY_MINUTES


def _multikueue_cluster_to_v1beta1(obj: Obj) -> None:
    for _, spec in _maps_at(obj, "spec"):
        spec.update(spec.pop("clusterSource", {}))


def _multikueue_cluster_to_v1beta2(obj: Obj) -> None:
    for _, spec in _maps_at(obj, "spec"):
        # Kueue's v1beta1 has an empty kubeConfig beside a clusterProfileRef.
        if spec.get("kubeConfig", {}).get("location") == "":
            del spec["kubeConfig"]
        obj["spec"] = {"clusterSource": spec}


_KINDS = {
    "MultiKueueCluster": {
        KUEUE_V1BETA1: _Version(_multikueue_cluster_to_v1beta1),
        KUEUE_V1BETA2: _Version(_multikueue_cluster_to_v1beta2),
    },
    "ClusterQueue": {
        KUEUE_V1BETA1: _Version(
            lambda obj: _rename(obj, "spec", "cohortName", "cohort"),
            exclusive=("status.pendingWorkloadsStatus", "status.fairSharing.admissionFairSharingStatus"),
            differing=(
                "spec.admissionChecks+admissionChecksStrategy",
                "spec.flavorFungibility.whenCanBorrow",
                "spec.flavorFungibility.whenCanPreempt",
            ),
        ),
        KUEUE_V1BETA2: _Version(_cluster_queue_to_v1beta2, exclusive=("spec.concurrentAdmissionPolicy",)),
    },
    "LocalQueue": {
        KUEUE_V1BETA1: _Version(
            lambda obj: _rename(obj, "status", "flavorsUsage", "flavorUsage"), exclusive=("status.flavors",)
        ),
        KUEUE_V1BETA2: _Version(lambda obj: _rename(obj, "status", "flavorUsage", "flavorsUsage")),
    },
    "Workload": {
        KUEUE_V1BETA1: _Version(
            _workload_to_v1beta1, differing=("spec.priorityClassName+priorityClassSource",)
        ),
        KUEUE_V1BETA2: _Version(
            _workload_to_v1beta2,
            exclusive=(
                "spec.preemptionGates",
                "status.preemptionGates",
                "spec.podSets.topologyRequest.podsetSliceRequiredTopologyConstraints",
            ),
            differing=("spec.priorityClassRef", f"{_TOPOLOGY_ASSIGNMENTS}.slices"),
        ),
    },
    "AdmissionCheck": {
        KUEUE_V1BETA1: _Version(_admission_check_to_v1beta1, exclusive=("spec.retryDelayMinutes",)),
        KUEUE_V1BETA2: _Version(lambda obj: None),
    },
}
