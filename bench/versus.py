#!/usr/bin/env python3
"""Times a sweep on Spool against its peers, turn about, and checks that all compute the same.

The fastest peer counts in each case. With no sweep named, it runs all, each in the settings that have a target.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from peers import HERE, built, installed


class Sweep(NamedTuple):
    program: str
    peers: list[str]
    seconds: float = 0.05
    compiled_peers: tuple[str, ...] = ()  # Those of the build that goes through `compile`, if there is one.


SWEEPS = {
    "ops": Sweep("spool_op_sweep", ["mkl"]),
    "models": Sweep("spool_model_sweep", ["mkl"], 0.3, ("jax", "inductor")),
    "derivatives": Sweep("spool_derivatives", ["torch", "jax"], 0.05, ("torch", "jax")),
    "signals": Sweep("spool_signals", ["mkl"]),
    "scalars": Sweep("spool_scalars", ["stan", "adept"], 0.05, ("stan", "adept")),
}
TARGETS = [
    "ops --mean 2.2 --least 0.9",
    "ops --threads 2 --mean 2.0 --least 0.8",
    "ops --dtype f64 --scale 0.77 --mean 2.2 --least 0.8",
    "models --mean 3.3 --least 1.3",
    "models --threads 2 --mean 3.0 --least 1.1",
    "models --dtype f64 --scale 0.77 --mean 3.0 --least 1.1",
    "signals --mean 2.0 --least 1.0",
    "signals --dtype f64 --scale 0.77 --mean 2.0 --least 1.0",
    "models --compiled --mean 3.8 --least 1.25",
    "models --compiled --peer plain --threads 2 --least 0.95",
    "models --compiled --peer plain --dtype f64 --scale 0.77 --least 0.95",
    "derivatives --compiled --mean 1.8 --least 1.0",
    "derivatives --peer torch --least 2.5",
    "scalars --dtype f64 --mean 2.3 --least 1.0",
    "scalars --dtype f64 --scale 9 --mean 2.0 --least 0.85",
    "scalars --compiled --dtype f64 --mean 6 --least 1.5",
]

Timings = dict[str, tuple[float, float]]  # For each case, microseconds and a checksum.


def command_for(programs: Path, sweep: str, peer: str) -> list[Path | str]:
    if peer == "plain":
        return [programs / SWEEPS[sweep].program]
    if peer in ("torch", "jax", "inductor"):
        return [installed("python") / "bin/python", "-B", HERE / f"{sweep}.py", peer]
    return [built(HERE / f"{sweep}.cpp", peer)]


def measure(program: list[Path | str], args: argparse.Namespace, best: Timings) -> None:
    # Without these, glibc returns libtorch's large blocks to the system, and page faults flatter Spool.
    keep_memory = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
    environment = os.environ | keep_memory | {"OMP_NUM_THREADS": str(args.threads)}
    seconds = args.seconds or SWEEPS[args.sweep].seconds
    command = [*program, str(args.threads), str(seconds), str(args.scale), args.dtype, *args.cases]
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    for name, time, checksum in map(str.split, printed.splitlines()):
        best[name] = min(best.get(name, (math.inf, 0)), (float(time), float(checksum)))


def holds(args: argparse.Namespace) -> bool:
    sweep = SWEEPS[args.sweep]
    programs = args.programs.resolve()
    usual = sweep.compiled_peers if args.compiled else sweep.peers
    peers = [command_for(programs, args.sweep, peer) for peer in args.peer or usual]
    ours: Timings = {}
    theirs: Timings = {}
    for _ in range(args.rounds):
        measure([programs / (sweep.program + ("_compiled" if args.compiled else ""))], args, ours)
        for peer in peers:
            measure(peer, args, theirs)
    if not theirs:
        sys.exit(f"{args.sweep} has no case called {' or '.join(args.cases)}")

    ratios = {name: theirs[name][0] / ours[name][0] for name in theirs}
    differ = [name for name in theirs if not math.isclose(ours[name][1], theirs[name][1], rel_tol=1e-3)]
    print(f"{'case':22} {'spool us':>10} {'peer us':>12} {'ratio':>7}")
    for name, ratio in ratios.items():
        remark = f"checksums differ: {ours[name][1]} and {theirs[name][1]}" if name in differ else ""
        print(f"{name:22} {ours[name][0]:10.1f} {theirs[name][0]:12.1f} {ratio:7.2f} {remark}")
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    met = mean >= args.mean and ratios[worst] >= args.least and not differ
    print(f"mean {mean:.2f}x, worst {worst} {ratios[worst]:.2f}x, {len(differ)} differ{'' if met else ' (short)'}")
    return bool(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of Spool's executables")
    parser.add_argument("sweep", nargs="?", choices=SWEEPS)
    parser.add_argument("cases", nargs="*", help="all by default")
    parser.add_argument("--peer", action="append", help="only this one of the sweep's peers, or Spool's plain build")
    parser.add_argument("--compiled", action="store_true", help="time the build that goes through `compile`")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, help="for each case in each round")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--dtype", choices=["f32", "f64"], default="f32")
    parser.add_argument("--least", type=float, default=0, help="fail if a ratio is below this")
    parser.add_argument("--mean", type=float, default=0, help="fail if the ratios' geometric mean is below this")
    args = parser.parse_intermixed_args()
    if args.sweep:
        sweep = SWEEPS[args.sweep]
        if args.compiled and not sweep.compiled_peers:
            parser.error(f"{args.sweep} has no compiled build")
        known = {*sweep.peers, *sweep.compiled_peers, "plain"}
        if unknown := set(args.peer or []) - known:
            parser.error(f"{args.sweep} has no peer called {unknown.pop()}; there are {sorted(known)}")
        return 0 if holds(args) else 1
    passed = True
    for target in TARGETS:
        print(f"\n# {target}", flush=True)
        passed &= holds(parser.parse_intermixed_args([*sys.argv[1:], *target.split()]))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
