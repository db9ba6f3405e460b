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
from sluice.api.resources import CRDS, SECRETS
from sluice.errors import UserError
from sluice.kube.client import Client, list_all
from sluice.translate.records import annotations_of

KEEP = {"helm.sh/resource-policy": "keep"}

_SEPARATOR = re.compile(r"(^---[ \t]*\n(?:# Source: .*\n)?)", re.MULTILINE)


async def release_secrets(client: Client, objects: Iterable[Obj]) -> list[Obj]:
    """Returns the Secrets in which Helm records the releases that the objects belong to."""
    keys = ("meta.helm.sh/release-namespace", "meta.helm.sh/release-name")
    releases = {tuple(annotations_of(obj).get(key, "") for key in keys) for obj in objects}
    secrets = []
    for namespace, name in sorted(filter(all, releases)):
        secrets += await list_all(client, SECRETS, namespace, labelSelector=f"owner=helm,name={name}")
    return secrets


def is_kept(obj: Obj) -> bool:
    return KEEP.items() <= annotations_of(obj).items()


def keeping_crds(secret: Obj) -> Obj | None:
    """Returns the patch that makes the release in this Secret keep its CRDs, or None if it already does."""
    try:
        release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        parts = _SEPARATOR.split(release["manifest"])
        kept = [_with_keep(part) for part in parts]
    except (KeyError, ValueError, OSError, EOFError, yaml.YAMLError) as error:
        raise UserError(f"cannot read Helm's Secret {secret['metadata']['name']}: {error}") from error
    if kept == parts:
        return None
    packed = base64.b64encode(gzip.compress(json.dumps(release | {"manifest": "".join(kept)}).encode()))
    version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
    return {"metadata": version, "data": {"release": base64.b64encode(packed).decode()}}


def _with_keep(document: str) -> str:
    if CRDS.kind not in document:
        return document
    obj = yaml.load(document, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(obj, dict) or obj.get("kind") != CRDS.kind or is_kept(obj):
        return document
    obj["metadata"]["annotations"] = annotations_of(obj) | KEEP
    # JSON is valid YAML, and is far faster to write.
    return json.dumps(obj) + "\n"
