"""`make picture`: draws the healing in the demo's narration, read from standard input, for the README."""

import re
import sys
from xml.sax.saxutils import escape

from dev import REPO

_CHAPTER = re.compile(r"^3\. .*?(?=^4\. )", re.MULTILINE | re.DOTALL)
_COLOURS = {"operator |": "#e3b341", "worker ": "#79c0ff", "$ ": "#7ee787"}
_PLAIN = "#e6edf3"
_LINE_HEIGHT, _CHARACTER_WIDTH, _MARGIN = 18, 7.9, 16


def draw(lines: list[str]) -> str:
    rows, colour = [], _PLAIN
    for number, line in enumerate(lines, 1):
        if not line.startswith(" " * 7):  # else it continues the line above
            colour = next((each for mark, each in _COLOURS.items() if mark in line[:18]), _PLAIN)
        text = escape(line).replace(" ", "\N{NO-BREAK SPACE}")
        rows.append(
            f'<text x="{_MARGIN}" y="{_MARGIN // 2 + number * _LINE_HEIGHT}" fill="{colour}">{text}</text>'
        )
    width = round(max(map(len, lines)) * _CHARACTER_WIDTH) + 2 * _MARGIN
    height = len(lines) * _LINE_HEIGHT + 2 * _MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>', *rows, "</svg>\n"])


if __name__ == "__main__":
    print(narration := sys.stdin.read())
    if not (chapter := _CHAPTER.search(narration)):
        sys.exit("the demo did not get through its third chapter")
    (REPO / "docs/demo.svg").write_text(draw(chapter[0].strip().splitlines()))
