#!/usr/bin/env python3
"""Draws docs/speed.svg from what `./run bench` prints: `./run bench | tee results.txt; bench/chart.py results.txt`."""

import argparse
import math
import re
import statistics
from pathlib import Path

# For each row, the heading of its section in the results, its title and its peers.
ROWS = [
    ("# workloads", "Training steps", "libtorch"),
    ("# models --mean", "More training steps", "libtorch"),
    ("# models --compiled --mean", "The same, compiled", "JAX or torch.compile"),
    ("# ops --mean", "Single ops", "libtorch"),
    ("# derivatives --peer torch", "Jacobians and vmap", "torch.func"),
    ("# derivatives --compiled", "The same, compiled", "JAX or torch.func"),
    ("# scalars --dtype", "Plain C++", "Stan Math or Adept"),
    ("# scalars --compiled", "The same, compiled", "Stan Math or Adept"),
]
TICKS = [0.5, 1, 2, 5, 10, 20, 50, 100, 200]
WIDTH, LEFT, RIGHT, TOP, ROW = 760, 190, 690, 64, 48


def ratios_under(heading: str, results: str) -> list[float]:
    section = results[results.index(heading) :].split("\n#")[0]
    return [float(ratio) for ratio in re.findall(r"^\w+ +[\d.]+ +[\d.]+ +([\d.]+)", section, re.MULTILINE)]


def position(ratio: float) -> float:
    return LEFT + (RIGHT - LEFT) * math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{words}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" fill="{color}"/>'


def draw(results: str) -> str:
    bottom = TOP + ROW * len(ROWS)
    height = bottom + 48
    parts = [box(0, 0, WIDTH, height, "#fff")]
    parts.append(text(LEFT, 24, "How many times faster Spool is, on one thread", ' font-size="16"'))
    parts.append(text(LEFT, 44, "Each dot is a case, and each bar their geometric mean.", ' fill="#555"'))
    for tick in TICKS:
        parts.append(box(position(tick) - 1, TOP - 6, 1, bottom - TOP + 6, "#555" if tick == 1 else "#e2e2e2"))
        parts.append(text(position(tick), bottom + 16, f"{tick}x", ' text-anchor="middle"'))
    parts.append(text(LEFT, bottom + 36, "The peer's time over Spool's, on a logarithmic axis", ' fill="#555"'))
    for i, (heading, title, peer) in enumerate(ROWS):
        middle = TOP + ROW * (i + 0.5)
        ratios = sorted(ratios_under(heading, results))
        parts.append(text(16, middle - 2, title, ' font-size="14"'))
        parts.append(text(16, middle + 14, f"against {peer}", ' fill="#555"'))
        for k, ratio in enumerate(ratios):
            y = middle + (k * 2 % 5 - 2) * 5  # Neighbours lie on different lines.
            parts.append(f'<circle cx="{position(ratio):.0f}" cy="{y:.0f}" r="3.5" fill="#1f5fa8" opacity="0.55"/>')
        mean = statistics.geometric_mean(ratios)
        parts.append(box(position(mean) - 1, middle - 17, 3, 34, "#c2410c"))
        parts.append(text(WIDTH - 12, middle + 5, f"{mean:.1f}x", ' text-anchor="end" font-size="14" fill="#c2410c"'))
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    chart = draw(parser.parse_args().results.read_text(encoding="utf-8"))
    (Path(__file__).resolve().parent.parent / "docs/speed.svg").write_text(chart, encoding="utf-8")
