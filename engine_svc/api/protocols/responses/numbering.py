"""Computes the `sequence_number` of a response's events.

No event is stored, and the text is split into different deltas each time that it is read, so a number cannot
be a count of events. Its high bits are a position in the output, to which each character adds one, as does
each event that is not a delta. Its low bits are a checksum of the output up to that position, which shows
whether a client's text is still valid.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_CHECKSUM_BITS = 16


def position_of(number: int) -> int:
    return number >> _CHECKSUM_BITS


@dataclass
class Numbering:
    """Gives out the sequence numbers for one reading of a response."""

    # A delta must end at this position, since the client already has the text before it.
    cut_at: int = 0
    # Whether each character is a delta, for a client that has some of the text and does not say how much.
    by_character: bool = False
    position: int = -1
    checksum: int = 0

    def next(self, content: str = "") -> int:
        """Return the number of the next event that is not a delta. `content` goes into the checksum."""
        return self._advance(1, content)

    def deltas(self, text: str) -> Iterator[tuple[str, int]]:
        """Split the text into deltas, and yield each with its number."""
        cut = self.cut_at - self.position
        cuts = range(1, len(text)) if self.by_character else [cut] * (0 < cut < len(text))
        for start, end in pairwise([0, *cuts, len(text)] if text else []):
            yield text[start:end], self._advance(end - start, text[start:end])

    def _advance(self, length: int, content: str) -> int:
        self.position += length
        self.checksum = zlib.crc32(content.encode(), self.checksum)
        return self.position << _CHECKSUM_BITS | self.checksum % (1 << _CHECKSUM_BITS)
