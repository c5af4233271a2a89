#!/usr/bin/env python3
"""Prints each workload's time with the kernels held to AVX2, and its memory, as a Markdown table.

The exit status is 1 if AVX2 takes more than 2.2 times as long as the best instruction set, if a steady step takes a
block from the system, or if the peak resident memory is above 15 MB on tiny or 100 MB on gpt.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from compare import TARGETS

MOST_SLOWDOWN = 2.2
MOST_MEGABYTES = {"tiny": 15, "gpt": 100}


def words_from(*command: str | Path) -> list[str]:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the spool_workloads executable")
    parser.add_argument("--instruction-set", default="AVX2", help="the one to compare with the best")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    program = args.program.resolve()

    passed = True
    print(f"| Workload | µs | µs on {args.instruction_set} | Ratio | Peak resident MB | Blocks from the system |")
    print("|---|--:|--:|--:|--:|--:|")
    for workload in TARGETS:
        timed = (program, workload, args.threads, "0.3")
        rounds = [(words_from(*timed)[1], words_from(*timed, args.instruction_set)[1]) for _ in range(args.rounds)]
        best, held = (min(map(float, times)) for times in zip(*rounds, strict=True))
        resident, blocks = map(int, words_from(program, "--memory", workload, args.threads))
        megabytes = resident / 1e6
        print(f"| {workload} | {best:.1f} | {held:.1f} | {held / best:.2f} | {megabytes:.1f} | {blocks} |", flush=True)
        passed &= held <= MOST_SLOWDOWN * best and blocks == 0 and megabytes <= MOST_MEGABYTES.get(workload, megabytes)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
