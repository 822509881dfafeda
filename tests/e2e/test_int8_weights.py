"""int8 weights: their axes, storage, biases, and the guard against saturation."""

import json
import subprocess
import sys

import numpy as np
import pytest
from harness import helper_program, make_model, ort_outputs, sqnr_db
from int8_support import Written, dense, deployed_sqnr, draws, kernel, normal, one_matmul, quantize, residual_network

# Spreads the channels over 40 dB, so that scales on another axis would show.
UNEVEN = np.geomspace(0.01, 1, 8)
NO_RESCALING = ("--no-equalize", "--no-smooth-quant")

LAYERS = {
    "conv": ("Conv(x, w)", (1, 4, 6, 6), kernel(1, 8, 4, 3, 3) * UNEVEN[:, None, None, None], 0),
    "grouped conv": ("Conv<group=2>(x, w)", (1, 4, 6), kernel(1, 8, 2, 3) * UNEVEN[:, None, None], 0),
    "same padding": ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', (2, 4, 7, 7), kernel(1, 8, 4, 2, 2), 0),
    "deconvolution": ("ConvTranspose(x, w)", (1, 4, 6), kernel(1, 4, 8, 3) * UNEVEN[:, None], 1),
    "grouped deconvolution": ("ConvTranspose<group=2>(x, w)", (1, 4, 6), kernel(1, 4, 8, 3) * UNEVEN[:, None], 1),
    "gemm": ("Gemm(x, w, b)", (4, 8), dense(1, 8, 8) * UNEVEN, 1),
    "gemm transB": ("Gemm<transB=1, alpha=2.0, beta=0.5>(x, w, b)", (4, 8), dense(1, 8, 8) * UNEVEN[:, None], 0),
    "gemm transA": ("Gemm<transA=1, alpha=-1.0>(x, w, b)", (8, 4), dense(1, 8, 8) * UNEVEN, 1),
    "matmul": ("MatMul(x, w)", (2, 4, 8), dense(1, 8, 8) * UNEVEN, 1),
    "batched matmul": ("MatMul(x, w)", (2, 4, 7), dense(1, 2, 7, 8), None),
    "vector": ("MatMul(x, w)", (4, 8), normal(1, 8), None),
    "weight on the left": ("MatMul(w, x)", (8, 4), dense(1, 8, 8), None),
}


def single_layer(name):
    call, shape, weight, _ = LAYERS[name]
    rank = len(shape) - (name == "vector")
    signature = f"(float{list(shape)} x) => (float[{','.join('?' * rank)}] y)"
    return make_model(f"g {signature} {{ y = {call} }}", w=weight, b=0.1 * normal(2, 1, 8)), draws(*shape)


@pytest.mark.parametrize("name", LAYERS)
def test_scales_follow_the_output_channels(tmp_path, name):
    model, samples = single_layer(name)
    converted = quantize(tmp_path, model, samples, *NO_RESCALING)
    _, scales, _, axis = Written(converted.model).dequantized("y", 0 if name == "weight on the left" else 1)
    assert (axis, scales.size) == (LAYERS[name][3], 1 if axis is None else 8)
    assert deployed_sqnr(model, converted, samples) > 30


def test_a_batched_matmul_has_a_scale_per_column_where_the_runtime_takes_that(tmp_path):
    converted = quantize(tmp_path, *single_layer("batched matmul"), "--target", "openvino")
    assert Written(converted.model).dequantized("y", 1)[3] == 2


def largest_pair_sum(codes):
    """Of uint8 x int8 products, as x86 adds them in 16 bits. `codes` is [outputs, depth], in the kernel's order."""
    pairs = np.pad(codes.astype(int), [(0, 0), (0, codes.shape[1] % 2)]).reshape(len(codes), -1, 2)
    return 255 * max(pairs.clip(min=0).sum(-1).max(), -pairs.clip(max=0).sum(-1).min())


@pytest.mark.parametrize("options", [[], ["--no-optimize-weights"], ["--granularity", "tensor"]])
@pytest.mark.parametrize("inputs", [3, 8])
def test_generic_weights_cannot_saturate(tmp_path, inputs, options):
    model = make_model(
        f"g (float[1,{inputs},6,6] x) => (float[1,16,4,32] y) {{ a = Conv(x, w1)  y = MatMul(a, w2) }}",
        w1=kernel(1, 16, inputs, 3, 3),
        w2=dense(2, 4, 32),
    )
    converted = quantize(tmp_path, model, draws(1, inputs, 6, 6), *options)
    written = Written(converted.model)
    filters, matrix = written.dequantized("a", 1)[0], written.dequantized("y", 1)[0]
    for codes in (filters.transpose(0, 2, 3, 1).reshape(16, -1), matrix.T):
        assert largest_pair_sum(codes) <= 32767
        assert np.abs(codes.astype(int)).max() > 64
    assert 0 < converted.node("a")["saturation_loss_db"] < 4  # halving the range would cost 6


def test_with_vnni_weights_use_the_full_range(tmp_path):
    converted = quantize(tmp_path, *one_matmul(), "--target", "ort-cpu-vnni", "--no-optimize-weights")
    codes = Written(converted.model).dequantized("y", 1)[0]
    assert (np.abs(codes).max(axis=0) == 127).all() and largest_pair_sum(codes.T) > 32767
    assert converted.node("y")["saturation_loss_db"] is None


@pytest.mark.parametrize("size", [0, 1e-9])
def test_a_bias_survives_vanishing_weights(tmp_path, size):
    weight = kernel(1, 8, 4, 3, 3)
    weight[::2] *= size
    model = make_model("g (float[1,4,6,6] x) => (float[1,8,4,4] y) { y = Conv(x, w, b) }", w=weight, b=normal(2, 8))
    converted = quantize(tmp_path, model, draws(1, 4, 6, 6))
    written = Written(converted.model)
    codes, scales, _, _ = written.dequantized("y", 2)
    assert (written.dequantized("y", 1)[1] > 0).all()
    np.testing.assert_allclose((codes * scales)[::2], normal(2, 8)[::2], atol=1e-4)


def test_weights_that_are_not_finite_stay_in_float(tmp_path):
    weight = dense(1, 8, 8)
    weight[0, 0] = np.inf
    model = make_model("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=weight)
    assert "not all finite" in quantize(tmp_path, model, draws(4, 8), expect=None).node("y")["reason"]


@pytest.mark.parametrize("head", ["y = Gemm<transB=1>(active, table)", "t = Transpose(table)  y = MatMul(active, t)"])
def test_a_tied_embedding_is_stored_once(tmp_path, head):
    model = make_model(
        f"g (int64[12] ids) => (float[12,96] y) {{ rows = Gather(table, ids)  active = Tanh(rows)  {head} }}",
        table=normal(1, 96, 32),
    )
    samples = [{"ids": np.random.default_rng(seed).integers(0, 96, 12)} for seed in range(8)]
    converted = quantize(tmp_path, model, samples)
    written = Written(converted.model)
    assert [array.dtype for array in written.constants.values() if array.size == 96 * 32] == [np.int8]
    assert written.nodes["rows"].input[0] in written.constants  # the table is never expanded whole
    assert deployed_sqnr(model, converted, samples) > 30


def test_recurrent_weights_are_stored_in_int8(tmp_path):
    model = make_model(
        "g (float[6,2,16] x) => (float[6,1,2,16] y) { y = LSTM<hidden_size=16>(x, w, r) }",
        w=normal(1, 1, 64, 16, fan_in=16),
        r=normal(2, 1, 64, 16, fan_in=16),
    )
    converted = quantize(tmp_path, model, draws(6, 2, 16))
    assert [array.shape for array in Written(converted.model).tensors(np.int8)] == [(1, 64, 16)] * 2
    assert converted.node("y")["weights_dtype"] == "int8"
    assert deployed_sqnr(model, converted, draws(6, 2, 16)) > 35


def test_existing_integers_are_kept(tmp_path):
    codes = np.random.default_rng(1).integers(-60, 60, (8, 8)).astype(np.int8)
    model = make_model(
        """g (float[4,8] x) => (float[4,8] y) {
            q = QuantizeLinear(x, step, middle)  restored = DequantizeLinear(q, step, middle)
            w1 = DequantizeLinear(codes, step)  first = MatMul(restored, w1)  active = Tanh(first)
            y = MatMul(active, w2)
        }""",
        codes=codes,
        step=0.03,
        middle=np.uint8(128),
        w2=dense(2, 8, 8),
    )
    converted = quantize(tmp_path, model, draws(4, 8))
    np.testing.assert_array_equal(Written(converted.model).dequantized("first", 1)[0], codes)
    assert converted.ops().count("QuantizeLinear") == 2 and converted.report["share"] == 1


@pytest.mark.parametrize(("most", "quantized"), [(9, False), (11, True)])
def test_an_old_opset_limits_what_is_written(tmp_path, most, quantized):
    model = make_model("g (float[8,8] x) => (float[8,8] y) { y = MatMul(x, w) }", opset=9, w=dense(1, 8, 8))
    converted = quantize(tmp_path, model, draws(8, 8), "--max-opset", most)
    assert converted.model.opset_import[0].version == most
    if quantized:
        assert Written(converted.model).dequantized("y", 1)[1].size == 1
    else:
        assert "opset 10" in converted.node("y")["reason"]


def test_recurrent_weights_that_are_rearranged_at_run_time_are_stored_in_int8(tmp_path):
    model = make_model(
        """g (float[6,2,16] x) => (float[6,1,2,16] y) {
            a, b = Split(table)  swapped = Concat<axis=0>(b, a)  w = Unsqueeze(swapped, front)
            y = LSTM<hidden_size=16>(x, w, w)
        }""",
        table=normal(1, 64, 16, fan_in=16),
        front=[0],
    )
    converted = quantize(tmp_path, model, draws(6, 2, 16), "--opt-level", "O0")
    assert [array.shape for array in Written(converted.model).tensors(np.int8)] == [(64, 16)]
    assert deployed_sqnr(model, converted, draws(6, 2, 16)) > 35


RUN_ON_BRIGHT_PICTURE = """
import sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
x = np.full((1, 3, 16, 16), 4, np.float32)
for path in sys.argv[1:]:
    print(ort.InferenceSession(path, options).run(None, {"x": x})[0].ravel().tolist())
"""


def test_generic_gives_exact_sums_on_a_cpu_without_vnni(tmp_path):
    model, samples = residual_network()
    bright = [{"x": np.full((1, 3, 16, 16), 4.0)}]
    defined = {}
    for target in ("generic", "ort-cpu-vnni"):
        converted = quantize(tmp_path / target, model, samples + bright, "--target", target)
        defined[target] = ort_outputs(converted.model, bright, optimize=False)[0]
    paths = [tmp_path / target / "out.onnx" for target in defined]
    # Valgrind's virtual CPU ends at AVX2.
    command = [helper_program("valgrind"), "--tool=none", sys.executable, "-c", RUN_ON_BRIGHT_PICTURE, *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    guarded, unguarded = (sqnr_db(exact, json.loads(line)) for exact, line in zip(defined.values(), lines, strict=True))
    assert guarded > 45 and unguarded < 35
