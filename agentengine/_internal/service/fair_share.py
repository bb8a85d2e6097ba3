"""A limit that users or turns share, so that none of them can take all of it."""

from collections import Counter


class FairShare:
    """Counts how much of a limit each holder uses, and reserves the last tenth for holders that use none.

    The holder "" stands for everyone who has no name, and may use the reserve too. While nothing is in use,
    any amount fits.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.total = limit, 0
        self._reserved = -(-limit // 10) if limit > 2 else 0
        self._held: Counter[str] = Counter()

    def held_by(self, holder: str) -> int:
        return self._held[holder]

    def largest_other(self, holder: str) -> int:
        """Return the largest amount that any other holder uses."""
        return max((amount for each, amount in self._held.items() if each != holder), default=0)

    def fits(self, holder: str, amount: int = 1) -> bool:
        reserved = self._reserved if holder and self._held[holder] else 0
        return not self.total or self.total + amount <= self.limit - reserved

    def add(self, holder: str, amount: int) -> None:
        self.total += amount
        self._held[holder] += amount
        if not self._held[holder]:
            del self._held[holder]
