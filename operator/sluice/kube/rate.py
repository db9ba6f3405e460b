"""A limit on a rate, with room for a burst."""


class TokenBucket:
    """Limits a rate, and allows a burst."""

    def __init__(self, rate: float, burst: int) -> None:
        self._rate, self._burst = rate, burst
        self._full_at = float("-inf")

    def spare(self, now: float) -> int:
        """Returns the number of tokens that could be used at once."""
        return max(0, int(self._burst - max(0.0, self._full_at - now) * self._rate + 1e-6))

    def reserve(self, now: float) -> float:
        """Takes a token, and returns the seconds until it may be used."""
        self._full_at = max(self._full_at, now) + 1 / self._rate
        return max(0.0, self._full_at - now - self._burst / self._rate)

    def take(self, now: float) -> bool:
        """Takes a token only if one can be used at once."""
        if spare := self.spare(now):
            self.reserve(now)
        return bool(spare)
