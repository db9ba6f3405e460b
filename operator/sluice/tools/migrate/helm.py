"""Helm's record of a release.

`helm uninstall` deletes what that record lists, unless the record itself says to keep it. An annotation on the
live object is not enough.
"""

import base64
import gzip
import json
import re

import yaml

from sluice.api.base import Obj
from sluice.api.resources import CRDS
from sluice.errors import UserError

KEEP = {"helm.sh/resource-policy": "keep"}

_SEPARATOR = re.compile(r"(^---[ \t]*\n(?:# Source: .*\n)?)", re.MULTILINE)


def keeping_crds(secret: Obj) -> Obj | None:
    """The patch that makes the release in this Secret keep its CRDs. None if it does already."""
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
    return json.dumps(obj) + "\n"  # JSON is YAML, and is written far faster
