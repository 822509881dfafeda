"""The rules and range scaling get the numbers right on their own: the search is off in these tests."""

import numpy as np
import pytest
from half_oracle import rounded_outputs
from harness import convert, make_model, mpconvert, ort_outputs, sqnr_db
from onnx import numpy_helper

LOWEST = float(np.finfo(np.float32).min)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)


def samples_of(scale=1.0, offset=0.0):
    return [{"x": offset + scale * np.random.default_rng(50 + index).normal(size=(6, 20))} for index in range(3)]


def checked(folder, model, samples, *options, dtype="fp16", least_db=45):
    """Converts, and holds the result against the original with independent rounding."""
    result = convert(folder, model, samples, "--dtype", dtype, "--no-search", *options)
    assert min(map(sqnr_db, ort_outputs(model, samples), rounded_outputs(result.model, samples))) > least_db
    return result


def formats(result, *names):
    return [result.node(name)["format"] for name in names]


def overflowing_stream():
    return make_model(
        """g (float[6,20] x) => (float[6,20] y) {
            up = MatMul(x, w1)  act = Relu(up)  down = Gemm(act, w2, b)  stream = Add(down, up)
            normed = LayerNormalization<epsilon=1000000.0>(stream, gain)  y = MatMul(normed, w3) }""",
        w1=900 * normal(1, 20, 20),
        w2=900 * normal(2, 20, 20),
        b=3e5 * normal(3, 20),
        gain=1 + normal(4, 20) / 9,
        w3=normal(5, 20, 20),
    )


def test_an_overflowing_stream_is_scaled_into_its_normalization(tmp_path):
    result = checked(tmp_path, overflowing_stream(), samples_of())
    assert result.report["share"] == 1
    assert result.ops() == ["Cast", "MatMul", "Relu", "Gemm", "Add", "LayerNormalization", "MatMul", "Cast"]


def test_without_scaling_it_falls_back_to_fp32(tmp_path):
    result = checked(tmp_path, overflowing_stream(), samples_of(), "--range-scale", "off")
    assert formats(result, "down", "stream", "y") == ["fp32", "fp32", "fp16"]
    assert "too large for fp16" in result.node("stream")["reason"]


def test_a_fixed_scale_is_used_and_must_be_a_power_of_two(tmp_path):
    result = checked(tmp_path, overflowing_stream(), samples_of(), "--loss-scale", 4096)
    assert "2^-12" in result.node("stream")["reason"]
    assert (
        "power of two" in mpconvert(tmp_path / "model.onnx", "--dtype", "fp16", "--range-scale", 1000, expect=2).stderr
    )


@pytest.mark.parametrize("kept", ["up", "act", "down", "stream", "normed"])
def test_any_node_of_a_scaled_region_may_be_fp32(tmp_path, kept):
    checked(tmp_path, overflowing_stream(), samples_of(), "--keep-fp32", kept)


@pytest.mark.parametrize("scale", [1e-9, 1e7])
def test_inputs_and_outputs_outside_the_range_are_scaled_at_the_edges(tmp_path, scale):
    model = make_model(
        "g (float[6,20] x) => (float[6,20] y) { a = MatMul(x, w)  y = LeakyRelu(a) }", w=normal(1, 20, 20)
    )
    result = checked(tmp_path, model, samples_of(scale))
    assert result.ops() == ["Mul", "Cast", "MatMul", "LeakyRelu", "Cast", "Mul"]


def test_a_gate_and_a_batch_norm_carry_the_scale(tmp_path):
    model = make_model(
        """g (float[6,20] x) => (float[6,20] y) {
            a = MatMul(x, w1)  b = BatchNormalization(a, gain, shift, mean, variance)
            lifted = Add(b, three)  gate = Clip(lifted, zero, six)  gated = Mul(b, gate)  y = MatMul(gated, w2) }""",
        w1=4e4 * normal(1, 20, 20),
        w2=1e-3 * normal(2, 20, 20),
        gain=np.full(20, 3.0),
        shift=normal(3, 20),
        mean=1e4 * normal(4, 20),
        variance=np.full(20, 2.0),
        three=3.0,
        zero=0.0,
        six=6.0,
    )
    result = checked(tmp_path, model, samples_of(), "--opt-level", "O0")
    assert set(formats(result, "a", "b", "gate", "gated", "y")) == {"fp16"}


def test_a_weight_that_is_read_at_two_scales_is_stored_once(tmp_path):
    text = "g (float[6,20] x) => (float[6,40] y) { a = MatMul(x, w1)  b = MatMul(a, tied)  y = MatMul(b, tied) }"
    model = make_model(text, w1=100 * normal(1, 20, 40), tied=300 * normal(2, 40, 40))
    result = checked(tmp_path, model, samples_of())
    assert result.report["share"] == 1
    assert [list(weight.dims) for weight in result.model.graph.initializer].count([40, 40]) == 1


def gradient_graph():
    return make_model(
        """g (float[6,20] x) => (float[6,20] out, float[20,20] grad_w1) {
            pre = MatMul(x, w1)  hidden = Tanh(pre)  out = MatMul(hidden, w2)
            residual = Sub(out, x)  grad_out = Mul(residual, loss_weight)
            grad_hidden = Gemm<transB=1>(grad_out, w2)
            squared = Mul(hidden, hidden)  slope = Sub(one, squared)  grad_pre = Mul(grad_hidden, slope)
            grad_w1 = Gemm<transA=1>(x, grad_pre) }""",
        w1=normal(1, 20, 20),
        w2=normal(2, 20, 20),
        loss_weight=2e-9,
        one=1.0,
    )


def test_loss_scaling_saves_gradients_that_vanish_in_plain_fp16(tmp_path):
    options = ["--dtype", "fp16", "--mode", "pure", "--range-scale", "off"]
    plain = convert(tmp_path / "plain", gradient_graph(), samples_of(), *options, expect=1)
    assert not rounded_outputs(plain.model, samples_of())[1].any()
    assert checked(tmp_path / "dynamic", gradient_graph(), samples_of()).report["share"] == 1
    fixed = checked(
        tmp_path / "fixed", gradient_graph(), samples_of(), "--gradient-output", "grad_w1", "--gradient-scale", 2**24
    )
    assert "2^24" in fixed.node("grad_w1")["reason"]


def test_clipping_clamps_values_as_they_enter(tmp_path):
    model = make_model("g (float[6,20] x) => (float[6,20] y) { a = MatMul(x, w)  y = Tanh(a) }", w=np.eye(20))
    samples = samples_of()
    samples[0]["x"][0, 0] = 1e8
    result = checked(tmp_path, model, samples, "--range-scale", "off", "--clip-threshold", 1000, "--force", "a")
    assert result.ops()[:3] == ["Clip", "Cast", "MatMul"]


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_masks_still_mask_even_when_added_twice_or_to_a_whole_row(tmp_path, dtype):
    model = make_model(
        """g (float[6,20] x, float[6,6] hidden) => (float[6,20] y) {
            scores = Gemm<transB=1, alpha=0.05>(x, x)  penalty = Mul(hidden, lowest)
            padded = Add(scores, penalty)  masked = Add(padded, causal)  p = Softmax(masked)  y = MatMul(p, x) }""",
        lowest=LOWEST / 2,
        causal=np.triu(np.full((6, 6), LOWEST / 2), 1),
    )
    hidden = np.zeros((6, 6))
    hidden[:, 4:] = 1
    samples = [sample | {"hidden": hidden} for sample in samples_of()]
    result = checked(tmp_path, model, samples, dtype=dtype, least_db=35)
    assert formats(result, "scores", "masked", "p", "y") == [dtype] * 4
    assert all(np.isfinite(numpy_helper.to_array(w).astype(np.float32)).all() for w in result.model.graph.initializer)
    assert np.isfinite(rounded_outputs(result.model, [samples[0] | {"hidden": np.ones((6, 6))}])[0]).all()
    assert any("mask constant" in note for note in result.report["notes"])


def test_a_mask_that_arrives_as_an_input_costs_no_product(tmp_path):
    model = make_model(
        """g (float[6,20] x, float[1,6] mask) => (float[6,20] y) {
            scores = Gemm<transB=1, alpha=0.05>(x, x)  masked = Add(scores, mask)
            p = Softmax(masked)  y = MatMul(p, x) }"""
    )
    result = checked(tmp_path, model, [sample | {"mask": [[0, 0, 0, 0, LOWEST, LOWEST]]} for sample in samples_of()])
    assert formats(result, "scores", "masked", "y") == ["fp16", "fp32", "fp16"]


RULES = {
    "squares into a sum": "s = Mul(h, h)  kept = ReduceSum(s, last)  r = Sqrt(kept)  z = Div(h, r)",
    "squared for a variance": "m = ReduceMean<axes=[1]>(h)  kept = Mul(m, m)  z = Sub(h, kept)",
    "Exp into a reduction": "e = Exp(h)  kept = ReduceSum(e, last)  z = Div(e, kept)",
    "epsilon": "m = Abs(h)  kept = Add(m, tiny)  z = Log(kept)",
    "squares into": "s = Mul(h, h)  kept = MatMul(s, w)  z = Log(kept)",
    "a long sum": "kept = CumSum(h, axis)  z = Tanh(kept)",
    "shapes, indices or positions": "n = Shape<start=1>(x)  f = Cast<to=1>(n)"
    "  kept = Mul(f, large)  s = Sin(kept)  z = Mul(h, s)",
    "indices, coordinates": "kept = Mul(x, large)  f = Floor(kept)  g = Div(f, large)  z = Add(h, g)",
}


@pytest.mark.parametrize("reason", RULES)
def test_rules_that_need_no_data(tmp_path, reason):
    text = f"g (float[n,m] x) => (float[n,20] y) {{ h = MatMul(x, w)  {RULES[reason]}  y = MatMul(z, w) }}"
    constants = {"last": [-1], "axis": 1, "tiny": 1e-12, "large": 1001.0}
    model = make_model(text, w=normal(1, 20, 20), **{name: c for name, c in constants.items() if name in RULES[reason]})
    result = convert(tmp_path, model, [], "--dtype", "fp16", "--no-validate")
    assert formats(result, "h", "kept", "y") == ["fp16", "fp32", "fp16"]
    assert reason in result.node("kept")["reason"]
    assert (
        convert(tmp_path, model, [], "--dtype", "fp16", "--no-validate", "--mode", "pure").node("kept")["format"]
        == "fp16"
    )


def test_native_accumulation_lets_sums_run_in_16_bits(tmp_path):
    text = "g (float[6,20] x) => (float[6,1] y) { h = MatMul(x, w)  p = Abs(h)  y = ReduceSum(p, last) }"
    model = make_model(text, w=normal(1, 20, 600), last=[-1])
    wide = convert(tmp_path, model, samples_of(), "--dtype", "fp16")
    native = convert(tmp_path, model, samples_of(), "--dtype", "fp16", "--accumulate", "native", "--no-search")
    assert (wide.node("y")["format"], native.node("y")["format"]) == ("fp32", "fp16")
    assert native.report["min_sqnr_db"] < wide.report["min_sqnr_db"] - 6


def test_a_value_in_range_but_too_coarse_stays_fp32(tmp_path):
    text = "g (float[6,20] x) => (float[6,20] y) { centred = Sub(x, offset)  y = MatMul(centred, w) }"
    result = checked(tmp_path, make_model(text, offset=3000.0, w=normal(1, 20, 20)), samples_of(offset=3000))
    assert formats(result, "centred", "y") == ["fp32", "fp16"]


def test_large_angles_stay_fp32(tmp_path):
    text = "g (float[6,20] x) => (float[6,20] y) { phase = Mul(x, turns)  wave = Sin(phase)  y = MatMul(wave, w) }"
    result = checked(tmp_path, make_model(text, turns=500.0, w=normal(1, 20, 20)), samples_of())
    assert formats(result, "phase", "wave", "y") == ["fp32", "fp32", "fp16"]


def test_a_large_constant_is_never_clamped_silently(tmp_path):
    text = "g (float[6,20] x) => (float[6,20] y) { h = MatMul(x, w)  y = Add(h, far) }"
    result = convert(
        tmp_path, make_model(text, w=normal(1, 20, 20), far=np.full(20, 1e6)), [], "--dtype", "fp16", "--no-validate"
    )
    assert "'far' reaches 1e+06" in result.node("y")["reason"]


def test_cheap_nodes_form_no_island(tmp_path):
    text = "g (float[6,20] x) => (float[6,20] y) { a = MatMul(x, w)  b = Relu(a)  c = Tanh(b)  y = MatMul(c, w) }"
    result = checked(tmp_path, make_model(text, w=normal(1, 20, 20)), samples_of(), "--keep-fp32-op", "MatMul")
    assert "Cast" not in result.ops()


def test_webgpu_is_judged_with_each_term_and_running_sum_rounded(tmp_path):
    random = np.random.default_rng(0)
    weight, rows = (random.normal(size=shape).astype(np.float16) for shape in [(300, 21), (7, 300)])
    model = make_model("g (float[7,300] x) => (float[7,21] y) { y = MatMul(x, w) }", w=weight.astype(np.float32))
    sums = np.zeros((7, 21), np.float16)
    for index in range(300):
        sums += rows[:, index, None] * weight[index]
    converted = convert(tmp_path, model, [{"x": rows.astype(np.float32)}], "--dtype", "fp16", "--target", "webgpu")
    exact = rows.astype(np.float64) @ weight.astype(np.float64)
    assert converted.report["outputs"][0]["max_abs_error"] == pytest.approx(abs(exact - sums).max(), rel=1e-4)


def test_webgpu_rounds_the_terms_of_a_depthwise_convolution_too(tmp_path):
    random = np.random.default_rng(0)
    weight, signal = (random.normal(size=shape).astype(np.float16) for shape in [(19, 1, 9), (1, 19, 30)])
    text = "g (float[1,19,30] x) => (float[1,19,22] y) { y = Conv<group=19>(x, w) }"
    windows = np.lib.stride_tricks.sliding_window_view(signal[0], 9, axis=1)
    sums = np.zeros((19, 22), np.float16)
    for tap in range(9):
        sums += windows[..., tap] * weight[..., tap]
    model, samples = make_model(text, w=weight.astype(np.float32)), [{"x": signal.astype(np.float32)}]
    converted = convert(tmp_path, model, samples, "--dtype", "fp16", "--target", "webgpu")
    exact = (windows.astype(np.float64) * weight).sum(axis=-1)
    assert converted.report["min_sqnr_db"] == pytest.approx(sqnr_db(exact, sums), abs=0.01)
