"""Small models of each kind, in each format of each target, in that target's own runtime."""

import numpy as np
import pytest
from backends import run_in
from harness import array, convert, make_model, ort_outputs, sqnr_db
from int8_support import dense, draws, kernel, normal


def convolutions():
    text = """g (float[N,4,8,8] x) => (float[N,32,4,4] y) {
        a = Conv<group=4, pads=[1,1,1,1]>(x, w, b) r = Relu(a) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv(p, v) s = Add(c, p) t = Mul(s, third) y = Div(t, two) }"""
    weights = {"w": kernel(1, 32, 1, 3, 3), "b": normal(2, 32) / 4, "v": kernel(3, 32, 32, 1, 1)}
    return make_model(text, third=1 / 3, two=2.0, **weights), draws(1, 4, 8, 8)


def tokens():
    """A table, and sums that blocks of 32 do not divide."""
    text = """g (int32[1,6] x) => (float[1,6,64] y) {
        e = Gather(table, x) n = LayerNormalization(e, gain, bias) h = MatMul(n, w) t = Tanh(h) y = MatMul(t, v) }"""
    model = make_model(
        text, table=normal(1, 40, 144), gain=np.ones(144), bias=np.zeros(144), w=dense(2, 144, 80), v=dense(3, 80, 64)
    )
    return model, [{"x": np.random.default_rng(seed).integers(0, 40, (1, 6), np.int32)} for seed in range(12)]


def even_blocks():
    """A table whose zero points are whole bytes."""
    text = "g (int32[1,6] x) => (float[1,6,64] y) { e = Gather(table, x) y = MatMul(e, w) }"
    return make_model(text, table=normal(1, 40, 128), w=dense(2, 128, 64)), tokens()[1]


def cell():
    text = """g (float[3,2,32] x) => (float[3,1,2,32] y) {
        h = MatMul(x, v) y = GRU<hidden_size=32, linear_before_reset=1>(h, w, r) }"""
    weights = {"v": dense(1, 32, 32), "w": normal(2, 1, 96, 32, fan_in=32), "r": normal(3, 1, 96, 32, fan_in=32)}
    return make_model(text, **weights), draws(3, 2, 32)


PACKED = "--dtype fp16 --weights-dtype int4 --contrib-ops on"
INT4, BESIDE_FP16 = "--dtype fp16 --weights-dtype int4", "--float-dtype fp16"
# The options, and the least SQNR in a runtime that computes.
FORMATS = {
    "tensorrt": {
        **dict.fromkeys(["--dtype fp16", "--dtype bf16", INT4, "--weights-dtype int8", "--weights-dtype nvfp4"]),
        "--dtype fp16 --weights-dtype fp8": None,
        **dict.fromkeys(f"--dtype {name} {BESIDE_FP16}" for name in ("int8", "fp8", "nvfp4")),
    },
    "cuda": dict.fromkeys(
        [
            "--dtype fp16",
            "--dtype bf16",
            INT4,
            PACKED,
            "--dtype bf16 --weights-dtype int8",
            f"--dtype int8 {BESIDE_FP16}",
        ]
    ),
    "openvino": {"--dtype fp16": 45, "--dtype int8": 25, "--dtype fp8": 18, INT4: 15, "--weights-dtype nvfp4": 13},
    "qnn": {"--dtype int8": 20, "--dtype int8 --out-type uint16 --force y": 30},
    "webgpu": {"--dtype fp16": 40, INT4: 15, PACKED: 15, "--weights-dtype int8": 33},
}


CASES = [
    (target, options, build)
    for target, formats in FORMATS.items()
    for options in formats
    for build in (convolutions, tokens, cell)
    if (target, build) != ("cuda", cell)  # cuDNN's cells can't be set up without a GPU
] + [(target, PACKED, even_blocks) for target in ("cuda", "webgpu")]


@pytest.mark.parametrize(("target", "options", "build"), CASES)
def test_the_target_takes_it(tmp_path, target, options, build):
    model, samples = build()
    converted = convert(tmp_path, model, samples, "--target", target, "--no-search", *options.split(), expect=None)
    assert converted.report["weight_share"] > 0.1
    outputs = run_in(target, tmp_path / "out.onnx", {"x": array(samples[0]["x"])})
    if least_db := FORMATS[target][options]:
        assert sqnr_db(ort_outputs(model, samples[:1])[0], outputs[0].ravel()) > least_db
