"""Which orphans an engine takes over now, so that a turn which kills its engines is found, and found alone.

Any turn of a lost engine may be the cause. Those that are lost again and again with nothing new recorded run
in ever smaller groups. The others record something and are cleared, until the cause is lost by itself.
"""

from collections.abc import Iterable

from engine_svc.store.ownership import ActiveExecution

# An execution that is lost once more than this fails.
MAX_TAKEOVERS = 5
# How many orphans are taken in one sweep, so that the other engines get their share.
_AT_ONCE = 250
# By a turn's count of takeovers, how much of the engine's room for suspects it takes.
_WEIGHTS = {3: 1 / 64, 4: 1 / 8, MAX_TAKEOVERS: 1}


def count_after(owner: str, takeovers: int) -> int:
    """An execution with no owner was handed over in good order, which does not count."""
    return takeovers + bool(owner)


def choose(orphans: Iterable[ActiveExecution], running: Iterable[int]) -> list[ActiveExecution]:
    """`running` has the count of takeovers of each turn that this engine has."""
    used = sum(_WEIGHTS.get(count, 0) for count in running)
    chosen = []
    for orphan in sorted(orphans, key=lambda each: -each.takeovers):
        weight = _WEIGHTS.get(count_after(orphan.owner, orphan.takeovers), 0)
        # One that does not fit counts too, so that the lesser suspects behind it cannot keep it out.
        used += weight
        if not weight or used <= 1:
            chosen.append(orphan)
    return chosen[:_AT_ONCE]
