"""Reads Kubernetes objects from files, and checks them as the API server and the webhook would."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import yaml

from sluice.api import limits, yaml_file
from sluice.api.base import KUEUE_V1BETA2, Obj
from sluice.api.config import Configuration
from sluice.api.conversion import convert
from sluice.api.frameworks import values_at
from sluice.api.limits import MAX_MANIFEST_BYTES, MAX_TRACE_BYTES
from sluice.api.quantity import quantity_problems
from sluice.api.resources import KUEUE_GROUP
from sluice.api.validation import problems
from sluice.config_file import parse_configuration
from sluice.errors import UserError, as_user_error
from sluice.tools.cluster_copy import FILE_KINDS
from sluice.translate.yunikorn import quotas
from sluice.translate.yunikorn.tree import QueueTree

SUFFIXES = (".yaml", ".yml", ".json")


def documents(path: Path) -> list[Any]:
    """Returns the documents of a file, or of the manifests in a directory, with Lists unpacked."""
    if path.is_dir():
        paths = sorted(file for file in path.iterdir() if file.suffix.lower() in SUFFIXES)
        return [document for file in paths for document in documents(file)]
    with as_user_error(path):
        return list(_unpacked(_parsed(path)))


def _parsed(path: Path) -> list[Any]:
    try:
        # JSON is tried first, since a snapshot is large and the YAML parser is slow.
        return [orjson.loads(limits.read_file(path, MAX_TRACE_BYTES).removeprefix(codecs.BOM_UTF8))]
    except orjson.JSONDecodeError:
        return yaml_file.parse(yaml_file.text(path, MAX_MANIFEST_BYTES))


def _unpacked(found: list[Any]) -> Iterator[Any]:
    for each in found:
        if isinstance(each, dict) and isinstance(each.get("items"), list):
            yield from each["items"]
            if "configuration" in each:  # a snapshot's
                yield each["configuration"]
        else:
            yield each


def objects(path: Path, found: list[Any]) -> list[Obj]:
    """Returns the objects of the kinds that bear on admission, checked and in their storage version."""
    checked = []
    for number, obj in enumerate(found, 1):
        if not (isinstance(obj, dict) and isinstance(obj.get("kind"), str)):
            raise UserError(f"{path}: document {number} is not a Kubernetes object: it has no kind")
        if obj["kind"] not in FILE_KINDS:
            continue
        metadata = obj.get("metadata")
        if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
            raise UserError(f"{path}: document {number}, a {obj['kind']}, has no metadata.name")
        try:
            checked.append(_checked(obj))
        except (ValueError, orjson.JSONEncodeError) as error:
            raise UserError(f"{path}: {obj['kind']} {metadata['name']}: {error}") from None
    return checked


def configuration(path: Path, found: list[Obj]) -> Configuration | None:
    """Returns the Configuration among documents that have passed `objects`. Of several, the last counts."""
    given = (obj for obj in reversed(found) if obj["kind"] == "Configuration")
    document = next((obj for obj in given if KUEUE_GROUP in str(obj.get("apiVersion", KUEUE_GROUP))), None)
    return parse_configuration(yaml.safe_dump(document), str(path))[0] if document else None


def title(obj: Obj) -> str:
    """Returns a name that tells a checked object from any other."""
    metadata = obj["metadata"]
    namespace = f"{metadata['namespace']}/" if FILE_KINDS[obj["kind"]].namespaced else ""
    return f"{obj['kind']} {namespace}{metadata['name']}"


def of_yunikorn(tree: QueueTree, *, node_fit: bool) -> list[Obj]:
    _, *queues = quotas.to_kueue_objects(tree)
    for queue in queues:
        for quota in values_at(queue, "spec.resourceGroups.*.flavors.*.resources.*"):
            # A queue that a placement rule creates can be guaranteed more than its max, which is invalid here.
            if quota.get("borrowingLimit", "").startswith("-"):
                quota["borrowingLimit"] = "0"
    return [quotas.live_flavor(node_fit), *queues]


def _checked(obj: Obj) -> Obj:
    resource = FILE_KINDS[obj["kind"]]
    if resource.group == KUEUE_GROUP:
        obj = convert(obj | {"apiVersion": str(obj.get("apiVersion", KUEUE_V1BETA2))}, KUEUE_V1BETA2)
    if resource.namespaced:
        obj["metadata"].setdefault("namespace", "default")
    found = [] if obj["kind"] == "Workload" else problems(obj)
    if obj["kind"] == "Node":
        status = obj["status"] = obj.get("status") or {}
        amounts = isinstance(status, dict) and (status.get("allocatable") or status.get("capacity"))
        if not isinstance(amounts, dict):
            raise ValueError("has no status.allocatable")
        status["allocatable"] = {"pods": "110"} | amounts
        labels = obj["metadata"].get("labels") or {}
        if not (isinstance(labels, dict) and all(isinstance(value, str) for value in labels.values())):
            found.append("metadata.labels: must be a map of strings: put numbers, true and false in quotes")
        for name, value in amounts.items():
            found += quantity_problems(value, f"status.allocatable[{name}]")
    if found:
        raise ValueError("; ".join(found))
    return obj
