"""Usage totals as a table, for a person to read."""

from rich.text import Text

from agentengine.client import UsageGroup
from agentengine_cli.output.tables import cell, dollars, say_table
from agentengine_cli.output.terminal import note

_FIELDS = {"user": "user_id", "model": "model", "app": "app", "day": "day"}
_COUNTS = {
    "CALLS": "calls",
    "INPUT": "input_tokens",
    "CACHED": "cached_tokens",
    "CACHE WRITE": "cache_write_tokens",
    "OUTPUT": "output_tokens",
    "REASONING": "reasoning_tokens",
    "TOKENS": "total_tokens",
}
# These are parts of the input or the output. They are shown only if some call had any.
_PARTS = ("REASONING", "CACHE WRITE", "CACHED")


def say_usage(names: list[str], groups: list[UsageGroup], total: UsageGroup, *, is_whole: bool) -> None:
    """`names` are what the calls are grouped by. `is_whole` says that there is no other page."""
    counts = {
        heading: field for heading, field in _COUNTS.items() if heading not in _PARTS or getattr(total, field)
    }

    def row(group: UsageGroup, labels: list[str], style: str = "") -> dict[str, Text]:
        texts = {name.upper(): label for name, label in zip(names, labels, strict=False)}
        texts |= {heading: f"{getattr(group, field):,}" for heading, field in counts.items()}
        return {heading: cell(text, style) for heading, text in (texts | {"COST": _cost(group)}).items()}

    rows = [row(each, [str(getattr(each, _FIELDS[name]) or "-") for name in names]) for each in groups]
    if names:
        rows.append(row(total, ["Total" if is_whole else "All pages", *[""] * len(names)], "bold"))
    optional = [heading for heading in (*_PARTS, "INPUT", "OUTPUT", "CALLS") if heading in counts]
    longest = max(
        (name.upper() for name in names), key=lambda n: max(r[n].cell_len for r in rows), default=""
    )
    say_table(rows, optional=optional, text=longest, right=[*counts, "COST"])
    if total.unpriced_calls:
        note(
            f"No price is known for {total.unpriced_calls:,} of {total.calls:,} calls. "
            "To price later calls, list their model under `prices` in policies.yaml."
        )


def _cost(group: UsageGroup) -> str:
    if group.cost_usd is None and group.priced_cost_usd:
        return f"at least {dollars(group.priced_cost_usd)}"
    return dollars(group.cost_usd)
