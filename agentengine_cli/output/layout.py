"""Lays out tables and labelled text to fit the terminal, and formats times and costs.

Every cell is a `Text`, so that rich never reads its content as markup.
"""

import datetime
import math
import os
import shutil
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from agentengine_cli.output.terminal import escape_controls, one_line

GAP = "  "

# The width of a pipe, where a cell is truncated only by its own limit.
_PIPE_WIDTH = 10_000
_MAX_CELL_LENGTH = 200
_MIN_TEXT_WIDTH = 18

_COLOURS = {
    "green": ("completed", "approved", "answered"),
    "yellow": ("suspended", "waiting", "held", "unknown"),
    "cyan": ("queued", "pending", "running"),
    "red": ("error", "failed", "blocked", "rejected"),
}
_STYLES = {status: colour for colour, statuses in _COLOURS.items() for status in statuses}


def screen_width() -> int:
    return (
        shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    )


def print_lines(lines: Sequence[Text]) -> None:
    for line in lines:
        line.rstrip()
    Console(soft_wrap=True).print(Text("\n").join(lines))


def cell(text: str, style: str = "", limit: int = _MAX_CELL_LENGTH) -> Text:
    """Return the text as one escaped line of at most `limit` characters."""
    return Text(one_line(text[:limit]).replace("\t", "\\t") + "…" * (len(text) > limit), style)


def status_cell(status: str) -> Text:
    return cell(status, _STYLES.get(status, "dim"))


def fit_to_width(text: Text, width: int) -> Text:
    text = text.copy()
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def format_duration(span: datetime.timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    if seconds < 1:
        return f"{int(seconds * 1000)}ms"
    return f"{seconds:.1f}s" if seconds < 60 else _in_whole_units(seconds)


def format_cost(cost: float | None) -> str:
    """Format dollars with cents or, below a dollar, three significant digits, so that none shows as zero."""
    if cost is None:
        return "unknown"
    places = 2 - math.floor(math.log10(cost)) if 0 < cost < 1 else 2
    whole, fraction = f"{cost:,.{places}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def format_time(time: datetime.datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def format_age(time: datetime.datetime) -> str:
    return _in_whole_units(max((datetime.datetime.now(datetime.UTC) - time).total_seconds(), 0))


def _in_whole_units(seconds: float) -> str:
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{int(seconds // n)}{unit}" for unit, n in units if seconds >= 2 * n), f"{int(seconds)}s")


def print_table(
    rows: Sequence[dict[str, Text]],
    *,
    optional: Sequence[str] = (),
    text: str = "",
    right: Sequence[str] = (),
) -> None:
    """Print rows that map headings to cells. The columns in `right` are aligned to the right.

    If the screen is too narrow, the `optional` columns are dropped in that order, and the `text` column is
    truncated. No other column is truncated, so that ids can be copied.
    """
    widths = {name: max(len(name), *(row[name].cell_len for row in rows)) for name in rows[0]}

    def excess() -> int:
        return sum(widths.values()) + len(GAP) * (len(widths) - 1) - screen_width()

    shrinkable = max(widths.get(text, 0) - _MIN_TEXT_WIDTH, 0)
    for name in optional:
        if excess() > shrinkable:
            del widths[name]
    if text:
        widths[text] -= max(min(excess(), shrinkable), 0)

    def aligned(row: dict[str, Text], name: str) -> Text:
        indent = " " * (widths[name] - row[name].cell_len) if name in right else ""
        return fit_to_width(Text.assemble(indent, row[name]), widths[name])

    header = {name: Text(name, "bold") for name in widths}
    print_lines([Text(GAP).join(aligned(row, name) for name in widths) for row in (header, *rows)])


def labelled_lines(label: str, text: str, style: str = "") -> list[Text]:
    """Return the text, wrapped in a column beside its label.

    Every line is indented, so that a user's or a model's text cannot imitate the command's own output.
    """
    lines = wrap_lines(text, screen_width() - 9, style)
    return [Text.assemble((f"{'' if n else label:9}", "bold"), line) for n, line in enumerate(lines)]


def wrap_lines(text: str, width: int, style: str = "") -> list[Text]:
    return list(Text(escape_controls(text).rstrip("\n"), style).wrap(Console(), max(width, 20)))
