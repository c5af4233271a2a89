"""Compares outputs and times with ONNX Runtime on well-known models, on one thread. Run `./run build` first.

Needs numpy, safetensors, onnx, onnxruntime and huggingface_hub.
"""

import timeit

import numpy as np
import safetensors.numpy
from common import gap, main, run, runtime, sentences
from huggingface_hub import hf_hub_download

import onnx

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


def mobilenet(folder):
    """The convolutions of MobileNetV2, with random weights."""
    random = np.random.default_rng(0)
    nodes, constants = [], {"low": np.float32(0), "high": np.float32(6)}

    def node(kind, *inputs, **attributes):
        nodes.append(onnx.helper.make_node(kind, inputs, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, inputs, outputs, size=1, stride=1, groups=1, clips=True):
        weight, bias, shape = f"weight{len(nodes)}", f"bias{len(nodes)}", (outputs, inputs // groups, size, size)
        constants[weight] = np.float32(random.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        constants[bias] = np.float32(random.normal(0, 0.1, outputs))
        y = node("Conv", x, weight, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        return node("Clip", y, "low", "high") if clips else y

    x, width = conv("image", 3, 32, 3, 2), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = width if outputs == 16 else 6 * width
            y = x if wide == width else conv(x, width, wide)
            y = conv(conv(y, wide, wide, 3, 1 if block else stride, wide), wide, outputs, clips=False)
            x, width = node("Add", x, y) if block else y, outputs
    scores = conv(node("GlobalAveragePool", conv(x, width, 1280)), 1280, 1000, clips=False)

    def floats(name, shape):
        return [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]

    image = np.float32(random.normal(0, 1, (1, 3, 224, 224)))
    weights = [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "net", floats("image", image.shape), floats(scores, [1, 1000, 1, 1]), weights)
    file = folder / "mobilenet.onnx"
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), file)
    compare(folder, "MobileNetV2", file, {"image": image}, 20, 1e-4)


if __name__ == "__main__":
    main(__doc__, minilm, quantized, piper, mobilenet)
