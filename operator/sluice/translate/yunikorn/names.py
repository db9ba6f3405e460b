"""Kubernetes names for things that YuniKorn names more freely."""

import hashlib
import re

from sluice.api.schema import SUBDOMAIN


def object_name(text: str) -> str:
    """The text itself where that is a valid name. Different texts get different names."""
    return text if len(text) <= 253 and re.fullmatch(SUBDOMAIN, text) else _mangled(text)


def dns_label(text: str) -> str:
    return text if len(text) <= 63 and "." not in text and re.fullmatch(SUBDOMAIN, text) else _mangled(text)


def _mangled(text: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", text.lower())[:52].strip("-")
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:10]}".lstrip("-")
