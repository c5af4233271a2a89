#!/usr/bin/env python3
"""Draws docs/speed.svg from the first table of docs/speed.md, so that the two cannot disagree."""

import itertools
import math
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
SERIES = {"Ratio, 1 thread": "#1f5fa8", "Ratio, 2 threads": "#8fb8e4"}
TICKS = [1, 2, 5, 10, 20, 50]
WIDTH, LEFT, RIGHT, TOP = 720, 80, 660, 64
ROW, BAR = 38, 14


def first_table(page: str) -> list[dict[str, str]]:
    lines = itertools.dropwhile(lambda line: not line.startswith("|"), page.splitlines())
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    header, _, *rows = ([cell.strip(" *") for cell in line.strip("|").split("|")] for line in table)
    return [dict(zip(header, row, strict=True)) for row in rows]


def position(ratio: float) -> float:
    return LEFT + (RIGHT - LEFT) * math.log(ratio) / math.log(TICKS[-1])


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{words}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{color}"/>'


def draw(rows: list[dict[str, str]]) -> str:
    bottom = TOP + ROW * len(rows)
    height = bottom + 48
    parts = [box(0, 0, WIDTH, height, "#fff")]
    parts.append(text(LEFT, 24, "How many times faster than libtorch a training step is", ' font-size="16"'))
    for tick in TICKS:
        parts.append(box(position(tick) - 1, TOP - 6, 1, bottom - TOP + 6, "#555" if tick == 1 else "#e2e2e2"))
        parts.append(text(position(tick), bottom + 16, f"{tick}x", ' text-anchor="middle"'))
    parts.append(text(LEFT, bottom + 36, "libtorch's time over Spool's, on a logarithmic axis", ' fill="#555"'))
    for i, row in enumerate(rows):
        parts.append(text(LEFT - 10, TOP + ROW * i + BAR + 4, row["Workload"], ' text-anchor="end" font-size="14"'))
    for k, (column, color) in enumerate(SERIES.items()):
        parts.append(box(LEFT + 100 * k, 36, 12, 12, color))
        parts.append(text(LEFT + 100 * k + 17, 46, column.removeprefix("Ratio, ")))
        for i, row in enumerate(rows):
            y = TOP + ROW * i + (BAR + 1) * k
            start, end = sorted((LEFT, position(float(row[column]))))
            parts += [box(start, y, end - start, BAR, color), text(end + 5, y + BAR - 3, row[column])]
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    table = first_table((DOCS / "speed.md").read_text(encoding="utf-8"))
    (DOCS / "speed.svg").write_text(draw(table), encoding="utf-8")
