"""What a Kueue is used for that Sluice does not do."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sluice.admin.survey import listed
from sluice.api import conditions
from sluice.api.base import Obj
from sluice.api.config import load_configuration
from sluice.errors import UserError
from sluice.facts.records import annotations_of
from sluice.integrations.kinds import FRAMEWORKS

_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
_ELASTIC = "kueue.x-k8s.io/elastic-job"
_SUPPORTED = {(resource.api_version, resource.kind) for resource in FRAMEWORKS.values()}


def in_use(objects: Mapping[str, Sequence[Obj]]) -> list[str]:
    """`objects` are Kueue's, by kind."""
    users: dict[str, list[Obj]] = defaultdict(list)
    for kind, found in objects.items():
        for obj in found:
            for feature in _features(kind, obj):
                users[feature].append(obj)
    return [f"{feature}: {listed(found)}" for feature, found in sorted(users.items())]


def _features(kind: str, obj: Obj) -> Iterator[str]:
    spec = obj.get("spec") or {}
    if kind.startswith("MultiKueue") or (
        kind == "AdmissionCheck" and spec.get("controllerName") == _MULTIKUEUE
    ):
        yield f"MultiKueue ({kind})"
    if kind == "ClusterQueue" and spec.get("concurrentAdmissionPolicy"):
        yield "ClusterQueues with concurrentAdmissionPolicy"
    if kind != "Workload" or has_condition(obj, conditions.FINISHED):
        return
    if annotations_of(obj).get(_ELASTIC) == "true":
        yield "Workloads of elastic jobs"
    owners = {(o["apiVersion"], o["kind"]) for o in obj["metadata"].get("ownerReferences") or ()}
    for api_version, owner in sorted(owners - _SUPPORTED):
        yield f"Workloads of a {owner} ({api_version}), which nothing would start or stop"


def has_condition(obj: Obj, kind: str) -> bool:
    return any(
        c["type"] == kind and c["status"] == "True" for c in obj.get("status", {}).get("conditions") or ()
    )


def in_configuration(text: str) -> list[str]:
    """What Sluice would say of Kueue's Configuration."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "config.yaml")
        path.write_text(text, encoding="utf-8")
        try:
            remarks = load_configuration(path)[1]
        except UserError as error:
            remarks = [str(error)]
    return [remark.removeprefix(f"{path}: ") for remark in remarks]
