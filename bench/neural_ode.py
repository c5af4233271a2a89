#!/usr/bin/env python3
"""Times the gradient of a small neural ODE against compiled Diffrax on one core, turn about.

Both take Dormand-Prince steps at the same tolerances, and must agree on the loss and on its gradient. It also measures
the peak memory of 100,000 steps. The first run installs the peer from PyPI.
"""

import argparse
import importlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from peers import CACHE

PEER = CACHE / "diffrax"
NAMES = ["w1", "b1", "w2", "b2", "w3", "b3"]


class Case(NamedTuple):
    batch: int
    state: int
    width: int
    dtype: str
    rtol: float
    atol: float


class Timing(NamedTuple):
    microseconds: float
    calls: float
    loss: float
    gradient: float


CASES = {
    "one_f32": Case(1, 2, 32, "float32", 1e-5, 1e-7),
    "one_f64": Case(1, 2, 32, "float64", 1e-7, 1e-9),
    "wide_f32": Case(1, 8, 64, "float32", 1e-5, 1e-7),
    "batch_f32": Case(32, 2, 64, "float32", 1e-5, 1e-7),
    "batch_f64": Case(32, 2, 64, "float64", 1e-7, 1e-9),
}


def arrays_for(case: Case) -> dict[str, Any]:
    """A network with two hidden layers, its start, and 20 times up to 10."""
    numpy = importlib.import_module("numpy")
    random = numpy.random.default_rng(1)
    arrays = {"start": random.normal(size=(case.batch, case.state)), "times": numpy.linspace(0, 10, 20)}
    for layer, shape in enumerate([(case.width, case.state), (case.width, case.width), (case.state, case.width)], 1):
        arrays[f"w{layer}"] = random.normal(size=shape) * 1.5 / math.sqrt(shape[1])
        arrays[f"b{layer}"] = random.normal(size=shape[0]) * 0.1
    return {name: values.astype(case.dtype) for name, values in arrays.items()}


def compiled_peer(case: Case, checkpoints: int | None) -> Callable[[float], Timing]:
    jax, diffrax = map(importlib.import_module, ["jax", "diffrax"])
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    arrays = {name: jax.numpy.asarray(values) for name, values in arrays_for(case).items()}

    def field(_: Any, y: Any, w: Any) -> Any:
        return jax.numpy.tanh(jax.numpy.tanh(y @ w[0].T + w[1]) @ w[2].T + w[3]) @ w[4].T + w[5]

    def loss(weights: Any, start: Any, times: Any) -> Any:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Dopri5(),
            times[0],
            times[-1],
            None,
            start,
            weights,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=case.rtol, atol=case.atol),
            adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints),
        )
        return (solution.ys**2).mean(), solution.stats["num_steps"]

    inputs = [arrays[name] for name in NAMES], arrays["start"], arrays["times"]
    gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))
    (value, steps), parts = gradient(*inputs)
    length = math.sqrt(sum(float((part**2).sum()) for part in parts))

    def timed(budget: float) -> Timing:
        seconds: list[float] = []
        while sum(seconds) < budget or len(seconds) < 3:
            start = time.perf_counter()
            jax.block_until_ready(gradient(*inputs))
            seconds.append(time.perf_counter() - start)
        return Timing(statistics.median(seconds) * 1e6, 6 * int(steps) + 1, float(value), length)

    return timed


def numbers_from(*command: object) -> list[float]:
    return [float(word) for word in subprocess.check_output([str(part) for part in command], text=True).split()]


def holds(name: str, file: Path, args: argparse.Namespace) -> bool:
    case = CASES[name]
    importlib.import_module("numpy").savez(file, **arrays_for(case))
    # The faster counts: Diffrax's default, or a checkpoint for each step, so that it repeats none.
    peers = [compiled_peer(case, checkpoints) for checkpoints in (None, 256)]
    own_runs, peer_runs = [], []
    for _ in range(args.rounds):
        own_runs.append(Timing(*numbers_from(args.program, file, case.rtol, case.atol, args.seconds)))
        peer_runs += [peer(args.seconds) for peer in peers]
    ours, theirs = min(own_runs), min(peer_runs)
    ratio = theirs.microseconds / ours.microseconds
    agree = all(math.isclose(a, b, rel_tol=300 * case.rtol) for a, b in zip(ours[2:], theirs[2:], strict=True))
    print(
        f"{name:10} {ours.microseconds:9.0f} {ours.calls:6.0f} {theirs.microseconds:11.0f} {theirs.calls:6.0f} "
        f"{ratio:6.2f} {'' if agree else f'differ: {ours[2:]} and {theirs[2:]}'}"
    )
    return agree and bool(ratio >= args.least)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the executable spool_neural_ode")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case in each round")
    parser.add_argument("--least", type=float, default=2, help="fail if a ratio is below this")
    args = parser.parse_intermixed_args()
    if Path(sys.prefix) != PEER:
        if not any(PEER.glob("lib/*/site-packages/diffrax")):
            subprocess.run([sys.executable, "-m", "venv", PEER], check=True)
            subprocess.run([PEER / "bin/pip", "install", "--quiet", "diffrax==0.7.2"], check=True)
        return subprocess.run([PEER / "bin/python", "-B", *sys.argv]).returncode

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"{'case':10} {'spool us':>9} {'calls':>6} {'diffrax us':>11} {'calls':>6} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as folder:
        results = [holds(name, Path(folder, f"{name}.npz"), args) for name in args.cases]
        [megabytes] = numbers_from(args.program, Path(folder, f"{args.cases[0]}.npz"), 100_000)
    print(f"100,000 steps of {args.cases[0]} and their gradient peak at {megabytes:.0f} MB")
    return 0 if all(results) and megabytes < 100 else 1


if __name__ == "__main__":
    sys.exit(main())
