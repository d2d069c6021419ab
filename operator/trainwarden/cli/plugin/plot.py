"""A line chart in characters: Braille dots on a Unicode terminal, and asterisks anywhere else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from trainwarden.cli.plugin.terminal import DIM, number

_ROWS = 6
_MAX_COLUMNS = 64
_LOG_SPAN = 100  # values that differ by more than this factor get a log scale
_BRAILLE_BLANK = 0x2800
_BRAILLE_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row, then column


@dataclass(frozen=True)
class Plot:
    points: Sequence[tuple[float, float]]  # finite, and at least one
    x_name: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        xs, ys = zip(*self.points, strict=True)
        logarithmic = min(ys) > 0 and max(ys) > _LOG_SPAN * min(ys)
        labels = [number(max(ys)), *[""] * (_ROWS - 2), number(min(ys))]
        margin = max(map(len, labels))
        columns = max(8, min(_MAX_COLUMNS, options.max_width - margin - 2))
        braille = console.is_terminal and not options.ascii_only
        heights = [math.log(y) for y in ys] if logarithmic else ys
        for label, row in zip(labels, _draw(xs, heights, columns, braille=braille), strict=True):
            yield Text.assemble((f"{label:>{margin}} {'│' if braille else '|'}", DIM), (row, "cyan"))
        first, last = f"{self.x_name} {min(xs):.0f}", f"{max(xs):.0f}"
        middle = ("(log scale)" if logarithmic else "").center(max(1, columns - len(first) - len(last)))
        yield Text(f"{'':{margin + 2}}{first}{middle}{last}", DIM)


def _draw(xs: Sequence[float], ys: Sequence[float], columns: int, *, braille: bool) -> list[str]:
    across, down = (2, 4) if braille else (1, 1)
    corners = list(zip(_scale(xs, columns * across), _scale([-y for y in ys], _ROWS * down), strict=True))
    cells = [[0] * columns for _ in range(_ROWS)]
    for (x0, y0), (x1, y1) in pairwise([corners[0], *corners]):
        length = max(1, abs(x1 - x0), abs(y1 - y0))
        for along in range(length + 1):
            x, y = round(x0 + (x1 - x0) * along / length), round(y0 + (y1 - y0) * along / length)
            cells[y // down][x // across] |= _BRAILLE_BITS[y % down][x % across]
    return [
        "".join((chr(_BRAILLE_BLANK + bits) if braille else "*") if bits else " " for bits in row)
        for row in cells
    ]


def _scale(values: Sequence[float], count: int) -> list[int]:
    # Halved, since the difference of two finite floats can overflow.
    low, span = min(values) / 2, max(values) / 2 - min(values) / 2
    return [round((value / 2 - low) / span * (count - 1)) if span else count // 2 for value in values]
