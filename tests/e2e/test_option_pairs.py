"""Every pair of the main options is refused with a reason, or writes a valid model that agrees with its report."""

import itertools
import json
import random

import numpy as np
import onnx
import pytest
from harness import make_model, mpconvert, save_case
from int8_support import Written, dense, kernel, normal

CHOICES = {
    "--dtype": [None, "fp32", "fp16", "bf16", "int8", "fp8", "nvfp4"],
    "--weights-dtype": [None, "fp32", "fp16", "bf16", "int8", "int4", "fp8", "nvfp4"],
    "--float-dtype": [None, "fp16", "bf16"],
    "--out-type": [None, "int8", "uint16"],
    "--target": [None, "ort-cpu", "ort-cpu-vnni", "ort-arm", "tensorrt", "openvino", "cuda", "qnn", "webgpu"],
    "--force": [None, "mixed"],
    "--keep-fp32": [None, "y"],
    "--data": [None, "data"],
}
STORED = {"fp32": 1, "int8": 3, "fp16": 10, "bf16": 16, "fp8": 17, "int4": 22, "nvfp4": 23}
CODES = {"int8": {2, 3}, "uint16": {4}, "fp8": {17}, "nvfp4": {23}}


def covering_cases():
    """A case for each pair of values. The other options are drawn, mostly so that they don't refuse it."""
    draw, cases, covered = random.Random(0), [], set()
    for first, second in itertools.combinations(CHOICES, 2):
        for pair in itertools.product(CHOICES[first], CHOICES[second]):
            if ((first, pair[0]), (second, pair[1])) in covered:
                continue
            case = {flag: draw.choice(values) for flag, values in CHOICES.items()}
            case |= {"--out-type": None, "--data": "data"} if draw.random() < 0.7 else {}
            case |= {first: pair[0], second: pair[1]}
            if case["--dtype"] in CODES and "--weights-dtype" not in (first, second):
                case["--weights-dtype"] = None
            covered |= set(itertools.combinations(case.items(), 2))
            cases.append([word for flag, value in case.items() if value for word in (flag, value)])
    return cases


def types_behind(written, types, name):
    """The element types along a value's first inputs, back to a constant or a node that is no conversion."""
    found = [types[name]]
    while name in written.producers and written.producers[name].op_type in {
        *("Cast", "Mul", "Transpose", "Reshape", "Sum", "DequantizeLinear")
    }:
        name = written.producers[name].input[0]
        found.append(types.get(name))
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    text = """g (float[1,32,4,4] x) => (float[1,16,32] y) {
        filtered = Conv(x, k) flat = Reshape(filtered, shape) rows = Tanh(flat) mixed = MatMul(rows, w)
        active = Softsign(mixed) y = MatMul(active, v) }"""
    model = make_model(text, k=kernel(1, 32, 32, 1, 1), shape=[1, 16, 32], w=dense(2, 32, 64), v=dense(3, 64, 32))
    folder = tmp_path_factory.mktemp("pairs")
    save_case(folder, model, [{"x": normal(seed, 1, 32, 4, 4)} for seed in range(4)])
    return folder


@pytest.mark.parametrize("options", covering_cases(), ids=" ".join)
def test_pair(folder, options):
    done = mpconvert("model.onnx", "-o", "out.onnx", "--opt-level", "O0", *options, cwd=folder, expect=None)
    if done.returncode == 2:
        assert "error" in done.stderr and "--" in done.stderr
        return
    assert done.returncode == 0, done.stderr + done.stdout
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    model = onnx.load(folder / "out.onnx")
    report = json.loads((folder / "out.report.json").read_text())
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.input, *graph.output]}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    written = Written(model)
    assert all(node["reason"] for node in report["nodes"])
    for node in (node for node in report["nodes"] if node["op_type"] in ("Conv", "MatMul")):
        rows, weights = written.nodes[node["name"]].input[:2]
        expected = node["weights_dtype"] or node["format"]
        assert types_behind(written, types, weights)[-1] == STORED[expected]
        if node["format"] == "nvfp4":
            assert written.source(written.producers[rows].name, 0) == "TRT_FP4DynamicQuantize"
        elif node["format"] in CODES:
            assert CODES[node["format"]] & set(types_behind(written, types, rows))
        else:
            assert types[weights] == STORED[node["format"]]
        if node["name"] == "y" and "--keep-fp32" in options:
            assert (node["format"], expected) == ("fp32", "fp32")
    assert np.isfinite(report["share"])
