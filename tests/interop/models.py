"""Compares outputs and times with ONNX Runtime on published models, on one thread. Run `./run build` first.

Needs numpy, safetensors, onnxruntime and huggingface_hub.
"""

import timeit

import numpy as np
import safetensors.numpy
from common import gap, main, run, runtime, sentences
from huggingface_hub import hf_hub_download

ROUNDS = 5


def compare(folder, name, file, inputs, runs, tolerance):
    """The two take turns, and each one's least time counts."""
    safetensors.numpy.save_file(inputs, folder / "inputs.safetensors")
    session = runtime(file)
    expected = session.run(None, inputs)[0]
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(float(run("spool_interop", "time", folder, file, str(runs))))
        theirs += timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=runs)
    error = gap(safetensors.numpy.load_file(folder / "outputs.safetensors")[session.get_outputs()[0].name], expected)
    print(f"{name}: Spool {min(ours) * 1e3:.1f} ms, ONNX Runtime {min(theirs) * 1e3:.1f} ms;", end=" ")
    print(f"{expected.shape} values of up to {np.abs(expected).max():.2g} differ by at most {error:.1e}")
    assert error < tolerance


def minilm(folder):
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    compare(folder, "MiniLM", file, sentences(1, 128), 20, 1e-4)


def quantized(folder):
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    compare(folder, "Quantized MiniLM", file, sentences(1, 128), 20, 0.5)


def piper(folder):
    file = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.random.default_rng(0).integers(14, 60, (1, 60))
    noiseless = np.float32([0, 1, 0])
    inputs = {"input": phonemes, "input_lengths": np.int64([60]), "scales": noiseless}
    compare(folder, "Piper", file, inputs, 3, 1e-3)


if __name__ == "__main__":
    main(__doc__, minilm, quantized, piper)
