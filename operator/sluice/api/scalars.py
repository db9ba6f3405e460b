"""Counts and flags in labels, annotations and parameters, where every value is text."""

LARGEST_INT32 = 2**31 - 1


def parse_count(text: str, most: int = LARGEST_INT32) -> int | None:
    """None unless it is a whole number from 0 to `most`. `int` alone would take signs, spaces and any script."""
    if not (text.isascii() and text.isdigit()) or len(digits := text.lstrip("0")) > len(str(most)):
        return None
    return count if (count := int(digits or "0")) <= most else None


def parse_flag(text: str) -> bool | None:
    """None unless it is true or false, in any case."""
    return {"true": True, "false": False}.get(text.lower())
