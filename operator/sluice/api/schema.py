"""Annotations that say what the API server enforces on a field.

They shape the CRDs and never the parsing: whatever is already stored, under Kueue's CRDs too, must parse.
"""

from typing import Any


class Schema:
    """OpenAPI keywords for the annotated type."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords


class ValidationRule:
    """A CEL rule for the annotated type. `field` points the refusal at a child."""

    def __init__(self, rule: str, message: str, *, field: str = "") -> None:
        self.validation = {"rule": rule, "message": message} | ({"fieldPath": f".{field}"} if field else {})


def _extension(name: str, value: Any) -> Schema:
    return Schema(**{f"x-kubernetes-{name}": value})


def keyed(*keys: str, **keywords: Any) -> Schema:
    """Marks a list as a map by these keys, so that each item has its own owner under server-side apply."""
    return Schema(**{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}, **keywords)


# Marks a field that the server demands, although the model has a default for it.
REQUIRED = Schema()
SET = _extension("list-type", "set")
ATOMIC = _extension("map-type", "atomic")
IMMUTABLE = ValidationRule("self == oldSelf", "cannot be changed; delete the object and create it again")

DNS_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"  # The same, with its length bounded.
SUBDOMAIN = rf"{DNS_WORD}(\.{DNS_WORD})*"
_LABEL_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = f"({SUBDOMAIN}/)?{_LABEL_WORD}"
LABEL_VALUE = f"({_LABEL_WORD})?"
# A bare number is refused: it would be seconds elsewhere, but its author may mean hours.
DURATION = "^" + "".join(f"([0-9]{{1,12}}([.][0-9]+)?{unit})?" for unit in "dhms") + "$"
