"""Costs are whole nanodollars, which are billionths of a US dollar, so that their sums are exact."""

from decimal import Decimal

_PER_DOLLAR = 10**9
# No real call costs this much. A provider's wild count must not overflow the sums.
_MAX_DOLLARS_A_CALL = 100_000


def nanodollars(usd: Decimal) -> int:
    return round(usd * _PER_DOLLAR)


def dollars(cost: int) -> float:
    return cost / _PER_DOLLAR


def text(cost: int) -> str:
    """Such as `$2.50` or `$0.00125`."""
    whole, fraction = divmod(cost, _PER_DOLLAR)
    return f"${whole:,}.{f'{fraction:09}'.rstrip('0'):0<2}"


def cost_of_call(usd: Decimal) -> int | None:
    return nanodollars(usd) if usd <= _MAX_DOLLARS_A_CALL else None
