"""Tells a misspelt cohort name from a sibling's, such as team-1 beside team-2."""

import re
import string
from collections.abc import Iterator

_TYPED = string.ascii_lowercase + "-."  # A changed digit is taken to be meant.
_SHORTEST_WORD = 3  # letters. Shorter ones tell siblings apart, as in team-a or h100
# Words that differ in one letter on purpose: cpu and gpu, or poola and poolb.
_SIBLINGS = re.compile(r"(.pu) (.pu)|(.*)[a-d] \3[a-d]")


def one_letter_from(name: str) -> Iterator[str]:
    """Yields what one added, dropped, changed or swapped letter makes of the name.

    Looking these up takes the same time however many cohorts there are.
    """
    for at in range(len(name) + 1):
        head, tail = name[:at], name[at:]
        yield from (head + letter + tail for letter in _TYPED)
        if tail and tail[0] in _TYPED:
            yield head + tail[1:]
            yield from (head + letter + tail[1:] for letter in _TYPED if letter != tail[0])
            if tail[1:2] not in ("", tail[0]):
                yield head + tail[1] + tail[0] + tail[2:]


def are_siblings(name: str, other: str) -> bool:
    """Whether two names that are one letter apart seem to differ on purpose."""
    words, others = re.findall("[a-z]+", name), re.findall("[a-z]+", other)
    if len(words) != len(others):
        # Either a hyphen is misplaced, or a word of one letter is added, as in v100 and v100s.
        return "".join(words) != "".join(others) and len(name) != len(other)
    return any(
        max(len(word), len(twin)) < _SHORTEST_WORD or _SIBLINGS.fullmatch(f"{word} {twin}")
        for word, twin in zip(words, others, strict=True)
        if word != twin
    )
