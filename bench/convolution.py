#!/usr/bin/env python3
"""Times Spool's convolutions beside libtorch's, turn about, and prints libtorch's time over Spool's.

libtorch's time is the best of two builds (MKL, OpenBLAS) and two layouts. The first run installs the builds with
micromamba. The exit status is 1 if a ratio is below 0.8, or if the two sides compute different results.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from peers import HERE, LIBTORCH_BUILDS, built

LAYOUTS = ["contiguous", "channels_last"]
LEAST_RATIO = 0.8


class Timing(NamedTuple):
    """Microseconds for one shape."""

    forward: float
    backward: float
    checksum: float


def measure(program: Path, variant: str, args: argparse.Namespace) -> dict[str, Timing]:
    command = [str(program), str(args.threads), str(args.seconds), args.dtype, variant]
    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = (line.split("\t") for line in printed.splitlines())
    return {name: Timing(*map(float, figures)) for name, *figures in rows}


def best(runs: list[dict[str, Timing]], name: str) -> Timing:
    timings = [run[name] for run in runs]
    return Timing(min(t.forward for t in timings), min(t.backward for t in timings), timings[0].checksum)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the spool_convolution_sweep executable")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dtype", choices=["f32", "f64"], default="f32")
    parser.add_argument("--instruction-set", default="", help="holds Spool's kernels to one, such as AVX2")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each shape in each run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    peers = [built(HERE / "sweeps/convolution_libtorch.cpp", name) for name in LIBTORCH_BUILDS]

    ours: list[dict[str, Timing]] = []
    theirs: list[dict[str, Timing]] = []
    for _, peer, layout in itertools.product(range(args.rounds), peers, LAYOUTS):
        ours.append(measure(args.program.resolve(), args.instruction_set, args))
        theirs.append(measure(peer, layout, args))

    passed = True
    print(f"{'shape':26}", *(f"{way + ' us':>12} {'libtorch':>9} {'ratio':>6}" for way in ("forward", "backward")))
    for name in ours[0]:
        mine, other = best(ours, name), best(theirs, name)
        pairs = [(mine.forward, other.forward), (mine.backward, other.backward)]
        same = math.isclose(mine.checksum, other.checksum, rel_tol=1e-4)
        fast = all(b / a >= LEAST_RATIO for a, b in pairs)
        verdict = "results differ" if not same else "" if fast else "short"
        print(f"{name:26}", *(f"{a:12.0f} {b:9.0f} {b / a:6.2f}" for a, b in pairs), verdict)
        passed &= same and fast
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
