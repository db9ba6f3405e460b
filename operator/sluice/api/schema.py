"""Annotations that say what the API server enforces on a field.

They shape the CRDs and never the parsing: whatever is already stored, under Kueue's CRDs too, must parse.
"""

from typing import Annotated, Any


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

_DNS_WORD = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"  # The same, with its length bounded.
SUBDOMAIN = rf"{_DNS_WORD}(\.{_DNS_WORD})*"
_LABEL_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = f"({SUBDOMAIN}/)?{_LABEL_WORD}"
LABEL_VALUE = f"({_LABEL_WORD})?"
_QUANTITY = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?"

Name = Annotated[str, Schema(maxLength=253, pattern=f"^{SUBDOMAIN}$")]
DnsLabel = Annotated[str, Schema(maxLength=63, pattern=f"^{_DNS_WORD}$")]
LabelKey = Annotated[str, Schema(maxLength=317, pattern=f"^{LABEL_KEY}$")]
LabelValue = Annotated[str, Schema(maxLength=63, pattern=f"^{LABEL_VALUE}$")]
Timestamp = Annotated[str, Schema(format="date-time")]
Count = Annotated[int, Schema(minimum=0)]
Positive = Annotated[int, Schema(minimum=1)]
Int64 = Annotated[int, Schema(format="int64")]
Quantity = Annotated[str | int, Schema(pattern=f"^{_QUANTITY}$")]

# The server prices a rule by the longest string that a field could hold, and before 1.33 a quantity has no
# such bound. So these look at its ends only: the pattern is what refuses, and they explain the usual slips.
# `type(self) == int` is priced as unbounded too, hence `in`.
NonNegativeQuantity = Annotated[
    Quantity,
    ValidationRule("type(self) in [int] ? self >= 0 : !self.startsWith('-')", "must not be negative"),
    ValidationRule(
        "type(self) in [int] || !(self.endsWith('B') || self.endsWith('b') || self.endsWith('K')"
        " || self.endsWith('g') || self.endsWith('gi') || self.endsWith('mi'))",
        "is not a quantity: the suffixes are m, k, M, G, T, P, E, Ki, Mi, Gi, Ti, Pi and Ei, as in 4Gi",
    ),
]
