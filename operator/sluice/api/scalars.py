"""Counts and flags in labels, annotations and parameters, where every value is text."""

LARGEST_INT32 = 2**31 - 1


def parse_count(text: str, most: int = LARGEST_INT32) -> int | None:
    """Returns a whole number from 0 to `most`, or None. `int` alone would accept signs, spaces and any script."""
    if not (text.isascii() and text.isdigit()) or len(digits := text.lstrip("0")) > len(str(most)):
        return None
    return count if (count := int(digits or "0")) <= most else None


def parse_flag(text: str) -> bool | None:
    """Returns the value of "true" or "false", in any case, or None."""
    return {"true": True, "false": False}.get(text.lower())
