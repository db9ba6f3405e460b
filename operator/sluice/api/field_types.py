"""The strings and numbers that many kinds share, each with what the API server enforces on it."""

from typing import Annotated

from sluice.api.schema import DNS_WORD, LABEL_KEY, LABEL_VALUE, SUBDOMAIN, Schema, ValidationRule

_QUANTITY = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?"
Name = Annotated[str, Schema(maxLength=253, pattern=f"^{SUBDOMAIN}$")]
DnsLabel = Annotated[str, Schema(maxLength=63, pattern=f"^{DNS_WORD}$")]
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
