"""Where a pod set is placed: a list of domains, which v1beta2 stores by column to keep it small."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from sluice.api.base import Model, optional
from sluice.api.field_types import Positive
from sluice.api.schema import Schema

# A label value for each level, and the number of pods there.
Domain = tuple[tuple[str, ...], int]

_MAX_DOMAINS_PER_SLICE = 100_000
# More than an object has room to name. Without a bound, one domainCount could ask for gigabytes.
_MAX_DOMAINS = 500_000
_PER_DOMAIN = Schema(minItems=1, maxItems=_MAX_DOMAINS_PER_SLICE)
_Text = Annotated[str, Schema(maxLength=63)]
Levels = Annotated[list[Annotated[str, Schema(maxLength=317)]], Schema(minItems=1, maxItems=16)]


class TopologyAssignmentSliceLevelIndividualValues(Model):
    prefix: _Text | None = optional("What every value starts with.")
    suffix: _Text | None = optional("What every value ends with.")
    roots: Annotated[list[_Text], _PER_DOMAIN] = Field(description="The rest of each domain's value.")


class TopologyAssignmentSliceLevelValues(Model):
    universal: _Text | None = optional("The value, if all the domains share it.")
    individual: TopologyAssignmentSliceLevelIndividualValues | None = optional(
        "Each domain's value, if they differ."
    )


class TopologyAssignmentSlicePodCounts(Model):
    universal: Positive | None = optional("The count, if all the domains share it.")
    individual: Annotated[list[Positive], _PER_DOMAIN] | None = optional(
        "Each domain's count, if they differ."
    )


class TopologyAssignmentSlice(Model):
    domain_count: Positive = Field(description="How many domains this slice holds.")
    values_per_level: Annotated[list[TopologyAssignmentSliceLevelValues], Schema(minItems=1, maxItems=16)] = (
        Field(description="The domains' label values, one entry for each level.")
    )
    pod_counts: TopologyAssignmentSlicePodCounts = Field(description="How many pods go to each domain.")


class TopologyAssignment(Model):
    levels: Levels = Field(description="The node labels that identify a domain, widest first.")
    slices: Annotated[list[TopologyAssignmentSlice], Schema(maxItems=1000)] = Field(
        description="The domains in rank order, in runs."
    )


def encode(levels: Sequence[str], domains: Sequence[Domain]) -> TopologyAssignment:
    """Keeps the order of the domains, which is the order of the pods' ranks."""
    if any(len(values) != len(levels) for values, _ in domains):
        raise ValueError(f"every domain needs one value for each of the {len(levels)} levels")
    starts = range(0, len(domains), _MAX_DOMAINS_PER_SLICE)
    slices = [_encode_slice(domains[start : start + _MAX_DOMAINS_PER_SLICE]) for start in starts]
    return TopologyAssignment(levels=list(levels), slices=slices)


def _encode_slice(domains: Sequence[Domain]) -> TopologyAssignmentSlice:
    counts = [count for _, count in domains]
    columns = zip(*(values for values, _ in domains), strict=True)
    return TopologyAssignmentSlice(
        domain_count=len(domains),
        values_per_level=[_encode_level(column) for column in columns],
        pod_counts=TopologyAssignmentSlicePodCounts(universal=counts[0])
        if len(set(counts)) == 1
        else TopologyAssignmentSlicePodCounts(individual=counts),
    )


def _encode_level(values: Sequence[str]) -> TopologyAssignmentSliceLevelValues:
    if len(set(values)) == 1:
        return TopologyAssignmentSliceLevelValues(universal=values[0])
    prefix = _shared_start(values)
    tails = [value.removeprefix(prefix) for value in values]
    suffix = _shared_start([tail[::-1] for tail in tails])[::-1]
    individual = TopologyAssignmentSliceLevelIndividualValues(
        prefix=prefix or None, suffix=suffix or None, roots=[tail.removesuffix(suffix) for tail in tails]
    )
    return TopologyAssignmentSliceLevelValues(individual=individual)


def _shared_start(texts: Sequence[str]) -> str:
    first, last = min(texts), max(texts)
    return next((first[:index] for index, char in enumerate(first) if char != last[index]), first)


def decode(assignment: TopologyAssignment) -> list[Domain]:
    """Returns the domains in order. Raises ValueError if the parts of a slice disagree."""
    domains: list[Domain] = []
    for part in assignment.slices:
        if len(part.values_per_level) != len(assignment.levels):
            raise ValueError("valuesPerLevel needs one entry for each level")
        if len(domains) + part.domain_count > _MAX_DOMAINS:
            raise ValueError(f"there are more than {_MAX_DOMAINS} domains")
        individual = (level.individual for level in part.values_per_level if level.individual)
        if any(len(values.roots) != part.domain_count for values in individual):
            raise ValueError("roots needs domainCount entries")
        columns = [_decode_level(level, part.domain_count) for level in part.values_per_level]
        counts = _decode_counts(part.pod_counts, part.domain_count)
        domains.extend(zip(zip(*columns, strict=True), counts, strict=True))
    return domains


def _decode_level(level: TopologyAssignmentSliceLevelValues, size: int) -> list[str]:
    if level.universal is not None and level.individual is None:
        return [level.universal] * size
    if level.universal is None and (each := level.individual) is not None:
        return [f"{each.prefix or ''}{root}{each.suffix or ''}" for root in each.roots]
    raise ValueError("each entry of valuesPerLevel needs either universal or individual")


def _decode_counts(counts: TopologyAssignmentSlicePodCounts, size: int) -> list[int]:
    if counts.universal is not None and counts.individual is None:
        return [counts.universal] * size
    if counts.universal is None and counts.individual is not None and len(counts.individual) == size:
        return counts.individual
    raise ValueError("podCounts needs either universal, or individual with domainCount entries")
