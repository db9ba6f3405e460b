"""Reads and edits Helm's record of a release.

`helm uninstall` deletes what that record lists, unless the record itself says to keep it. An annotation on the
live object is not enough.
"""

import base64
import gzip
import json
import re
from collections.abc import Iterable

import yaml

from sluice.api.base import Obj
from sluice.api.resources import CRDS
from sluice.errors import UserError
from sluice.translate.records import annotations_of

KEEP = {"helm.sh/resource-policy": "keep"}

_SEPARATOR = re.compile(r"(^---[ \t]*\n(?:# Source: .*\n)?)", re.MULTILINE)


def releases_of(objects: Iterable[Obj]) -> set[tuple[str, str]]:
    """Returns the namespace and name of each Helm release that the objects belong to."""
    name, namespace = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
    annotations = map(annotations_of, objects)
    return {(each[namespace], each[name]) for each in annotations if name in each and namespace in each}


def keeping_crds(secret: Obj) -> Obj | None:
    """Returns the patch that makes the release in this Secret keep its CRDs, or None if it already does."""
    try:
        release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        parts = _SEPARATOR.split(release["manifest"])
        kept = [_kept(part) for part in parts]
    except (KeyError, ValueError, OSError, EOFError, yaml.YAMLError) as error:
        raise UserError(f"cannot read Helm's Secret {secret['metadata']['name']}: {error}") from error
    if kept == parts:
        return None
    packed = base64.b64encode(gzip.compress(json.dumps(release | {"manifest": "".join(kept)}).encode()))
    version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
    return {"metadata": version, "data": {"release": base64.b64encode(packed).decode()}}


def _kept(document: str) -> str:
    if CRDS.kind not in document:
        return document
    obj = yaml.load(document, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(obj, dict) or obj.get("kind") != CRDS.kind:
        return document
    annotations = obj["metadata"].get("annotations") or {}
    if KEEP.items() <= annotations.items():
        return document
    obj["metadata"]["annotations"] = annotations | KEEP
    # JSON is valid YAML, and is far faster to write.
    return json.dumps(obj) + "\n"
