"""The part of memory that each database does in its own way: finding a word in any of its forms."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engine_svc.store.database import Statement

# A shelf holds what is searched together: one user's private memories, or all that the project shares.
# Each is a number of 13 digits.
FIRST_SHELF = 2**40
ORG_SHELF = 2**41


class TextIndex(ABC):
    """Indexes `memories.words`. The statements join the write that changes the rows."""

    @abstractmethod
    def remove(self, slot: str, shelves: Sequence[int]) -> list["Statement"]:
        """Before the memory in this slot, if there is one, is overwritten. It is on one of these shelves."""

    @abstractmethod
    def add(self, slot: str, shelves: Sequence[int]) -> list["Statement"]:
        """After the memory in this slot is written."""

    @abstractmethod
    def purge(self, shelves: Sequence[int]) -> list["Statement"]:
        """After memories on these shelves are deleted: leaves no word of theirs, or of what they replaced."""

    @abstractmethod
    def matches(self, shelf: int, words: Sequence[str], condition: str) -> tuple[str, Mapping[str, object]]:
        """A query for (index in `words`, memory's id, its `size`), on the shelf's rows that qualify.

        Its cost must not grow with what other shelves hold.
        """
