"""Where Qualcomm's NPU departs from ONNX, its simulator gives what the report says."""

import numpy as np
import pytest
from backends import run_in
from harness import array, convert, make_model, ort_outputs, sqnr_db
from int8_support import draws, kernel, normal


def pruned_filter():
    weights, bias = kernel(1, 24, 1, 3, 3), normal(2, 24)
    weights[5], bias[5] = weights[5] * 1e-12, 0
    text = "g (float[1,24,16,16] x) => (float[1,24,14,14] y) { y = Conv<group=24>(x, w, b) }"
    return make_model(text, w=weights, b=bias), draws(1, 24, 16, 16)


def exact_weights():
    """Only the arithmetic errs."""
    weights = np.sign(kernel(1, 24, 1, 3, 3))
    text = "g (float[1,24,16,16] x) => (float[1,24,14,14] y) { y = Conv<group=24>(x, w) }"
    return make_model(text, w=weights), draws(1, 24, 16, 16)


def two_activations():
    text = "g (float[1,32,64] x) => (float[1,32,32] y) { r = Reshape(x, shape) y = MatMul(x, r) }"
    return make_model(text, shape=[1, 64, 32]), draws(1, 32, 64)


def sum_of_squares():
    text = "g (float[1,256] x) => (float[1,256] y) { p = Mul(x, x) s = ReduceSum<keepdims=0>(p, one) y = Mul(x, s) }"
    return make_model(text, one=[1]), draws(1, 256)


@pytest.mark.parametrize("out_type", ["uint8", "uint16"])
@pytest.mark.parametrize("build", [pruned_filter, exact_weights, two_activations, sum_of_squares])
def test_the_report_holds_in_the_simulator(tmp_path, build, out_type):
    model, samples = build()
    report = convert(tmp_path, model, samples, "--dtype", "int8", "--target", "qnn", "--out-type", out_type).report
    outputs = run_in("qnn", tmp_path / "out.onnx", {"x": array(samples[0]["x"])})
    assert sqnr_db(ort_outputs(model, samples[:1])[0], outputs[0].ravel()) > min(report["min_sqnr_db"], 65) - 4
