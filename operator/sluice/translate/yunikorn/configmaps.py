"""YuniKorn's two ConfigMaps, of which the second overrides the first key by key."""

import base64
import gzip
import hashlib
import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from sluice.api import files
from sluice.api.base import Obj
from sluice.api.limits import MOST_CONFIG_MAP_BYTES
from sluice.translate.records import annotations_of

DEFAULTS, CONFIGS = NAMES = "yunikorn-defaults", "yunikorn-configs"
HOT_REFRESH, _POLICY_GROUP = "service.enableConfigHotRefresh", "service.policyGroup"
# The digest of what `sluice queues save` wrote, which takes effect although hot refresh is off.
SAVED = "sluice.dev/saved"


@dataclass(frozen=True, slots=True)
class YuniKornSettings:
    key: str  # the one that holds the queues
    text: str  # empty if neither map has them
    source: Obj | None  # the ConfigMap that they come from
    hot_refresh: bool
    unused: tuple[str, ...]  # keys without effect

    @property
    def saved(self) -> bool:
        return annotations_of(self.source or {}).get(SAVED) == digest(self.text)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def settings_of(maps: Sequence[Obj]) -> YuniKornSettings:
    """Other ConfigMaps are passed over. Raises ValueError."""
    ours = sorted(
        (m for m in maps if m["metadata"]["name"] in NAMES), key=lambda m: m["metadata"]["name"] == CONFIGS
    )
    values = {key: (text, each) for each in ours for key, text in entries(each).items()}
    hot_refresh = values.pop(HOT_REFRESH, ("true", None))[0].strip().lower() not in ("false", "f", "0")
    key = f"{values.pop(_POLICY_GROUP, ('', None))[0].strip() or 'queues'}.yaml"
    text, source = values.pop(key, ("", None))
    return YuniKornSettings(key, text, source, hot_refresh, tuple(sorted(values)))


def entries(config_map: Obj) -> dict[str, str]:
    """A key of binaryData that ends in .gz stands for the key without that. Raises ValueError."""
    found: dict[str, str] = dict(config_map.get("data") or {})
    room = MOST_CONFIG_MAP_BYTES
    for key, encoded in (config_map.get("binaryData") or {}).items():
        if key.endswith(".gz"):
            where = f"{key} in {config_map['metadata']['name']}"
            try:
                with gzip.open(io.BytesIO(base64.b64decode(encoded))) as stream:
                    content = stream.read(room + 1)
                if (room := room - len(content)) >= 0:
                    found[key.removesuffix(".gz")] = content.decode()
            except (OSError, EOFError, ValueError, zlib.error) as error:
                raise ValueError(f"{where} is not gzipped text: {error}") from None
            if room < 0:
                raise ValueError(f"with {where}, the ConfigMap {files.too_large(MOST_CONFIG_MAP_BYTES)}")
    return found


def compressed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def saving(maps: Sequence[Obj], text: str) -> tuple[Obj, Obj]:
    """The ConfigMap that a new file goes to, and the patch. Raises ValueError."""
    target = next((each for each in maps if each["metadata"]["name"] == CONFIGS), None)
    if target is None:
        raise ValueError(f"the ConfigMap {CONFIGS} was not found")
    settings = settings_of(maps)
    if settings.hot_refresh:
        raise ValueError(
            f"hot refresh is enabled: edit the ConfigMap {CONFIGS}, or set {HOT_REFRESH} to false in it"
        )
    packed = f"{settings.key}.gz"
    part = "binaryData" if packed in (target.get("binaryData") or {}) else "data"
    content = {packed: compressed(text)} if part == "binaryData" else {settings.key: text}
    return target, {"metadata": {"annotations": {SAVED: digest(text)}}, part: content}
