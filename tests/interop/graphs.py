"""Runs small graphs in both Spool and ONNX Runtime. `tests/interop/run` installs what this needs, and calls it."""

import itertools
import subprocess

import numpy as np
import safetensors.numpy
from common import BIN, main, run, runtime

import onnx
from onnx import helper, numpy_helper


def exports(folder):
    """Every layer and every form, at its lowest opset and at the highest."""
    run("spool_interop", "exports", folder)
    failures = []
    files = sorted(folder.glob("*.onnx"))
    for path in files:
        tensors = safetensors.numpy.load_file(folder / f"{path.name.split('.')[0]}.safetensors")
        try:
            onnx.checker.check_model(path, full_check=True)
            model = runtime(path)
            for rows in (1, 6):
                outputs = model.run(None, {x.name: tensors[f"{rows}.{x.name}"] for x in model.get_inputs()})
                for i, output in enumerate(outputs):
                    expected = tensors[f"{rows}.output{i}"]
                    np.testing.assert_allclose(output, expected, 1e-4, 1e-4, strict=True, err_msg=f"output {i}")
        except Exception as error:
            failures.append(f"{path.name}: {error}")
    print(*failures, f"{len(files) - len(failures)} of {len(files)} exports agree with ONNX Runtime", sep="\n")
    assert files and not failures


def save_case(folder, model, inputs):
    """In the layout of ONNX's backend tests, with ONNX Runtime's outputs."""
    (folder / "data").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    outputs = runtime(folder / "model.onnx").run(None, inputs)
    for role, values in (("input", inputs.values()), ("output", outputs)):
        for i, value in enumerate(values):
            onnx.save_tensor(numpy_helper.from_array(value), folder / "data" / f"{role}_{i}.pb")


def nearest_resizes(transform, rounding):
    """One graph that resizes a ramp of each length by several scales, and to several sizes."""
    targets = [np.float32([scale]) for scale in (0.3, 0.7, 1.1, 1.5, 2.3, 41)] + [np.int64([n]) for n in (1, 9, 46)]
    if transform == "align_corners":  # With a scale, ONNX Runtime departs from the standard.
        targets = targets[-3:]
    nodes, constants, inputs = [], [], {}
    for length in (10, 14, 20, 33):
        inputs[f"x{length}"] = np.arange(length, dtype=np.float32)
        for target in targets:
            name = f"{length}_{len(nodes)}"
            constants.append(numpy_helper.from_array(target, f"to{name}"))
            absent = [""] * (1 if target.dtype == np.float32 else 2)
            modes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
            nodes.append(helper.make_node("Resize", [f"x{length}", *absent, f"to{name}"], [f"y{name}"], **modes))

    def declared(names):
        return [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]) for name in names]

    graph = helper.make_graph(nodes, "resizes", declared(inputs), declared(n.output[0] for n in nodes), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9), inputs


def imports(folder):
    """What the node suite leaves out: which side of a boundary a nearest `Resize` takes."""
    transforms = ("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners")
    for modes in itertools.product(transforms, ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")):
        save_case(folder / "_".join(modes), *nearest_resizes(*modes))
    subprocess.run([BIN / "spool_onnx_conformance", folder], check=True)


if __name__ == "__main__":
    main(__doc__, exports, imports)
