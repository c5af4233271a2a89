"""Compares Spool with the real Python packages. Run `./run build` first.

Needs numpy, torch, safetensors, onnx and onnxruntime; `resnet`, `image_folder` and `minilm` need huggingface_hub,
`resnet` timm, `image_folder` Pillow, and `quantum` qiskit.
"""

import gzip
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from common import gap, main, run, runtime, sentences

import onnx


def weights(folder):
    nn = torch.nn
    cnn = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4)
    )
    lstm = nn.Sequential(nn.LSTM(5, 7, num_layers=2, bidirectional=True))
    models = {"cnn": (cnn, torch.randn(6, 3, 8, 8)), "lstm": (lstm, torch.randn(9, 2, 5))}
    for name, (net, x) in models.items():
        net(x)  # Moves the running statistics.
        np.save(folder / f"{name}.input.npy", x.numpy())
        safetensors.torch.save_file(net.state_dict(), folder / f"{name}.torch.safetensors")
    run("spool_interop", "weights", folder)
    for name, (net, x) in models.items():
        for moment, source in [("before", "torch"), ("after", "spool")]:
            net.load_state_dict(safetensors.torch.load_file(folder / f"{name}.{source}.safetensors"))
            output = net.eval()(x)
            expected = (output[0] if name == "lstm" else output).detach().numpy()
            error = gap(np.load(folder / f"{name}.{moment}.npy"), expected)
            print(f"{name} with weights from {source}: {error:.1e}")
            assert error < 1e-5
        for suffix, dtype in [("bf16", torch.bfloat16), ("f16", torch.float16)]:
            for key, value in safetensors.torch.load_file(folder / f"{name}.{suffix}.safetensors").items():
                full = net.state_dict()[key]
                assert torch.equal(value, full.to(dtype) if full.is_floating_point() else full), key


def resnet(folder):
    import timm
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    net = timm.create_model("resnet18").eval()
    net.load_state_dict(safetensors.torch.load_file(file))
    images = torch.randn(4, 3, 224, 224)
    np.save(folder / "images.npy", images.numpy())
    run("resnet18", file, "--images", folder / "images.npy", "--logits", folder / "logits.npy")
    error = gap(np.load(folder / "logits.npy"), net(images).detach().numpy())
    print(f"ResNet-18 logits: {error:.1e}\n{run('resnet18', file)}", end="")
    assert error < 1e-3


def image_folder(folder):
    """Fine-tunes ResNet-18 on pictures of clothes, which Pillow has saved in many sizes and modes."""
    from huggingface_hub import hf_hub_download
    from PIL import Image

    data = Path("/usr/share/datasets/fashion-mnist")
    pixels = np.frombuffer(gzip.decompress((data / "t10k-images-idx3-ubyte.gz").read_bytes()), "u1", offset=16)
    labels = gzip.decompress((data / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    forms = [("RGB", "jpg"), ("L", "JPEG"), ("P", "png"), ("RGBA", "PNG"), ("L", "png")]
    for i, picture in enumerate(pixels.reshape(-1, 28, 28)[:1500]):
        mode, ending = forms[i % len(forms)]
        path = folder / "clothes" / f"kind {labels[i]}" / f"{i}.{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).resize((56 + i % 40, 56 + i % 40 + i % 7)).convert(mode).save(path)
        path.with_name("Thumbs.db").touch()
    file = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    tuned = folder / "tuned.safetensors"
    printed = run("resnet18", file, "--folder", folder / "clothes", "--size", "64", "--stages", "1", "--out", tuned)
    print(printed, end="")
    assert float(printed.split("accuracy")[-1].split()[0]) > 0.75
    assert safetensors.safe_open(tuned, "np").metadata()["class 9"] == "kind 9"


def minilm(folder):
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    inputs = sentences(3, 12)
    safetensors.numpy.save_file(inputs, folder / "inputs.safetensors")
    run("spool_interop", "encoder", folder, file)
    onnx.checker.check_model(folder / "tuned.onnx", full_check=True)
    tuned = runtime(folder / "tuned.onnx")
    before = gap(np.load(folder / "before.npy"), runtime(file).run(None, inputs)[0])
    after = gap(np.load(folder / "after.npy"), tuned.run(None, inputs)[0])
    losses = np.load(folder / "losses.npy")
    print(f"MiniLM: {before:.1e} as imported, {after:.1e} after training and export; losses {losses}")
    assert before < 1e-4 and after < 1e-4 and (np.diff(losses) < 0).all()
    assert tuned.run(None, sentences(5, 40))[0].shape == (5, 40, 384)


def quantum(folder):
    from qiskit import qasm2
    from qiskit.quantum_info import Pauli, Statevector

    printed = run("quantum", "--out", folder)
    ours = [float(word) for word in printed.split("expectations")[1].split()]
    state = Statevector(qasm2.load(folder / "circuit.qasm").remove_final_measurements(inplace=False))
    theirs = [state.expectation_value(Pauli("Z"), [qubit]).real for qubit in range(state.num_qubits)]
    error = gap(np.array(ours), np.array(theirs))
    print(f"Qiskit's expectations: {error:.1e}")
    assert error < 1e-9


if __name__ == "__main__":
    torch.manual_seed(0)
    main(__doc__, weights, resnet, image_folder, minilm, quantum)
