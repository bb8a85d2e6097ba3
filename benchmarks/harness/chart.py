"""Draws the comparison as an SVG: a bar for each median, and a line for its range."""

import statistics
from collections.abc import Iterator, Mapping

_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW = 420, 135, 215, 22
_TEXT = 'font-family="sans-serif" font-size="13" fill="#1c1e26"'


def _panel(title: str, rounds: Mapping[str, list[float]]) -> Iterator[str]:
    scale = _BAR_WIDTH / max(max(values) for values in rounds.values())
    yield f'<text y="16" font-weight="600">{title}</text>'
    for row, (name, values) in enumerate(rounds.items()):
        y, median = 28 + row * _ROW, statistics.median(values)
        low, high = (_LABEL_WIDTH + scale * value for value in (min(values), max(values)))
        colour = "#4f52d9" if name.startswith("Ours") else "#b4b8c5"
        yield f'<text y="{y + 12}">{name}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{scale * median:.1f}" height="16" fill="{colour}"/>'
        yield f'<path d="M{low:.1f} {y + 8}H{high:.1f}" stroke="#1c1e26"/>'
        yield f'<text x="{high + 6:.1f}" y="{y + 12}">{median:.0f}</text>'


def bars(panels: Mapping[str, Mapping[str, list[float]]]) -> str:
    """Return the SVG, with two panels in each row. A panel maps each system to its value in each round."""
    height = 44 + _ROW * max(map(len, panels.values()))
    size = f'width="{2 * _PANEL_WIDTH}" height="{height * ((len(panels) + 1) // 2) + 16}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {_TEXT}>',
        f'<rect {size} fill="#fff"/>',
    ]
    for index, panel in enumerate(panels.items()):
        x, y = 16 + index % 2 * _PANEL_WIDTH, 12 + index // 2 * height
        lines += [f'<g transform="translate({x} {y})">', *_panel(*panel), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
