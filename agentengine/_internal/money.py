"""Converts costs, which are whole nanodollars (billionths of a US dollar) so that their sums are exact."""

from decimal import Decimal

_NANODOLLARS_PER_DOLLAR = 10**9
# No real call costs this much. The limit stops a provider's absurd token count from overflowing the sums.
_MAX_DOLLARS_PER_CALL = 100_000


def nanodollars(usd: Decimal) -> int:
    return round(usd * _NANODOLLARS_PER_DOLLAR)


def dollars(cost: int) -> float:
    return cost / _NANODOLLARS_PER_DOLLAR


def text(cost: int) -> str:
    """Format nanodollars as dollars, such as `$2.50` or `$0.00125`."""
    whole, fraction = divmod(cost, _NANODOLLARS_PER_DOLLAR)
    return f"${whole:,}.{f'{fraction:09}'.rstrip('0'):0<2}"


def cost_of_call(usd: Decimal) -> int | None:
    """Return one call's cost in nanodollars, or None if it is too large to be real."""
    return nanodollars(usd) if usd <= _MAX_DOLLARS_PER_CALL else None
