"""The `sequence_number` of a response's events.

No event is stored, and deltas are cut differently each time that they are read. So a number is not a count.
Its high bits are a position in the output, to which each character adds one, and so does each other event.
Its low bits are a checksum of the output up to there, which shows whether a client's text still stands.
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
    # A delta must end at this position, since the client already has the text before it.
    cut_at: int = 0
    # Whether each character is a delta, for a client that has some of the text and does not say how much.
    by_character: bool = False
    position: int = -1
    checksum: int = 0

    def next(self, content: str = "") -> int:
        """The number of an event that is not a delta."""
        return self._advance(1, content)

    def deltas(self, text: str) -> Iterator[tuple[str, int]]:
        """The text in pieces, each with its number."""
        cut = self.cut_at - self.position
        cuts = range(1, len(text)) if self.by_character else [cut] * (0 < cut < len(text))
        for start, end in pairwise([0, *cuts, len(text)] if text else []):
            yield text[start:end], self._advance(end - start, text[start:end])

    def _advance(self, length: int, content: str) -> int:
        self.position += length
        self.checksum = zlib.crc32(content.encode(), self.checksum)
        return self.position << _CHECKSUM_BITS | self.checksum % (1 << _CHECKSUM_BITS)
