"""Whether admissions keep the API server busy, so that what only informs people should wait."""

import math

_MEMORY = 1.0  # seconds over which the writes under way are averaged
_HIGH = 3.0  # writes under way


class Backpressure:
    """Counts writes under way rather than writes a second, so it means the same on a fast API server."""

    def __init__(self) -> None:
        self._under_way, self._average, self._at = 0, 0.0, 0.0

    def add(self, writes: int, now: float) -> None:
        """Negative when they return."""
        self._average, self._at = self._average_at(now), now
        self._under_way += writes

    def high(self, now: float) -> bool:
        return self._average_at(now) >= _HIGH

    def _average_at(self, now: float) -> float:
        # The cap lets a large gang count as load only if it lasts, and be forgotten soon after.
        level = min(self._under_way, 3 * _HIGH)
        return level + (self._average - level) * math.exp((self._at - now) / _MEMORY)
