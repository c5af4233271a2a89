"""What the scripts in this folder share."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

BIN = Path(__file__).resolve().parents[2] / "build/release/bin"


def run(program, *arguments):
    return subprocess.run([BIN / program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def gap(actual, expected):
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    return float(np.abs(actual.astype(float) - expected.astype(float)).max())


def runtime(model):
    """ONNX Runtime on one thread, for a path or for bytes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def sentences(count, length):
    """Inputs for a BERT-style encoder. The last sentence is padded."""
    ids = np.random.default_rng(count).integers(1000, 20000, (count, length))
    mask = np.ones_like(ids)
    mask[-1, -3:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main(description, *functions):
    """Runs the checks that the command line names, each in a folder of its own."""
    checks = {check.__name__: check for check in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(checks)}; all by default")
    for name in parser.parse_args().checks or checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](Path(folder))
