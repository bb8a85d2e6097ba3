"""Costs are whole nanodollars, which are billionths of a US dollar, so that their sums are exact."""

from decimal import Decimal

_PER_DOLLAR = 10**9
# No real call costs this much. A provider's wild count must not overflow the sums.
_MAX_DOLLARS_A_CALL = 100_000


def nanodollars(usd: Decimal) -> int:
    return round(usd * _PER_DOLLAR)


def dollars(cost: int) -> float:
    return cost / _PER_DOLLAR


def cost_of_call(usd: Decimal) -> int | None:
    return nanodollars(usd) if usd <= _MAX_DOLLARS_A_CALL else None
