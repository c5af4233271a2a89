#!/usr/bin/env python3
"""Times a training step on a sparse table of 1,000,000 x 32 against PyTorch's SparseAdam, on one thread.

The sides take turns on the same numbers, and must reach the same losses.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from peers import installed

ROWS, COLUMNS, BATCH, BATCHES = 1_000_000, 32, 1024, 1024
SECONDS = 1.0
TARGET = 5


def drawn_ids() -> list[int]:
    """Those of `Numbers::below` in harness.hpp."""
    state, ids = 1, []
    for _ in range(BATCHES * BATCH):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        ids.append((state >> 40) * ROWS >> 24)
    return ids


def run_pytorch() -> None:
    """Prints the line that harness.hpp prints for `embedding` in workloads.cpp."""
    import torch  # type: ignore[import-not-found, unused-ignore]

    torch.set_num_threads(1)
    weight = (torch.arange(ROWS * COLUMNS) % 101 / 101).reshape(ROWS, COLUMNS)
    table = torch.nn.Embedding.from_pretrained(weight, freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.1)
    batches = torch.tensor(drawn_ids()).reshape(BATCHES, BATCH).unbind()
    seconds: list[float] = []
    losses: list[float] = []
    while sum(seconds[10:]) < SECONDS:
        start = time.perf_counter()
        loss = table(batches[len(losses) % BATCHES]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print("embedding", statistics.median(seconds[10:]) * 1e6, losses[0], losses[9])


def measure(command: list[str]) -> list[float]:
    """Returns microseconds a step, the first loss and the tenth."""
    # Without these, glibc returns PyTorch's blocks to the system, and page faults flatter Spool.
    keep_memory = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
    environment = os.environ | keep_memory | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(word) for word in printed.split()[1:]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the spool_workloads executable")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pytorch-only", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pytorch_only:
        run_pytorch()
        return 0

    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(measure([str(args.program.resolve()), "embedding", "1", str(SECONDS)]))
        theirs.append(
            measure([str(installed("python") / "bin/python"), "-B", __file__, str(args.program), "--pytorch-only"])
        )
        print(f"Spool {ours[-1][0]:.1f} us, PyTorch {theirs[-1][0]:.1f} us", flush=True)
    mine, peer = min(ours), min(theirs)
    if not all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(mine[1:], peer[1:], strict=True)):
        sys.exit(f"embedding.py: the losses differ: {mine[1:]} and {peer[1:]}")
    print(f"best of each: {mine[0]:.1f} us and {peer[0]:.1f} us, {peer[0] / mine[0]:.2f}x; the target is {TARGET}x")
    return 0 if peer[0] / mine[0] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
