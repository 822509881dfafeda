"""The accuracy passes: each buys something where it should, and rescaling channels changes no result."""

import numpy as np
import pytest
from harness import make_model, ort_outputs
from int8_support import Written, dense, deployed_sqnr, draws, kernel, normal, quantize

UNEVEN = np.geomspace(0.01, 1, 8)


def with_and_without(folder, model, samples, option, *common):
    """The SQNR with the pass and without, on samples that calibration did not see."""
    return [
        deployed_sqnr(model, quantize(folder, model, samples[4:], *common, *options, expect=None), samples[:4])
        for options in ([], [option])
    ]


def between_convolutions(body, inputs=8, **constants):
    """`body` makes b from a, whose channels are uneven."""
    return make_model(
        f"g (float[1,4,8,8] x) => (float[1,4,?,?] y) {{ a = Conv(x, w1, b1)  {body}  y = Conv(b, w2) }}",
        w1=kernel(1, 8, 4, 1, 1) * UNEVEN[:, None, None, None],
        b1=0.3 * UNEVEN,
        w2=kernel(2, 4, inputs, 1, 1),
        **constants,
    )


def test_equalization_rescues_the_small_channels_before_a_depthwise_convolution(tmp_path):
    model = between_convolutions(
        "r = Relu(a)  b = Conv<group=8>(r, w)", w=kernel(3, 8, 1, 3, 3) / UNEVEN[:, None, None, None]
    )
    for granularity in ("channel", "tensor"):
        after, before = with_and_without(
            tmp_path, model, draws(1, 4, 8, 8), "--no-equalize", "--granularity", granularity
        )
        assert after > max(before + 12, 28)


def test_equalization_does_not_raise_a_channel_that_seldom_fired(tmp_path):
    model = make_model(
        "g (float[1,8,16,16] x) => (float[1,1,16,16] y) { a = Conv(x, w1)  b = Relu(a)  y = ConvTranspose(b, w2) }",
        w1=np.eye(8).reshape(8, 8, 1, 1),
        w2=np.array([20.0, 1, 1, 1, 1, 1, 1, 1]).reshape(8, 1, 1, 1),
    )
    samples = draws(1, 8, 16, 16)
    for sample in samples[4:]:
        sample["x"][0, 0] = -1
    samples[4]["x"][0, 0, 0, 0] = 0.1
    converted = quantize(tmp_path, model, samples[4:], "--no-smooth-quant", expect=None)
    assert deployed_sqnr(model, converted, samples[:4]) > 20


# Whether the channels can be followed from one convolution to the other, and the model.
PATHS = {
    "pools": (True, "p = MaxPool<kernel_shape=[2,2]>(a)  q = PRelu(p, slope)  b = GlobalAveragePool(q)", 8),
    "resize and pad": (True, "r = Resize(a, , scales)  b = Pad(r, pads)", 8),
    "residual": (True, "r = Relu(a)  c = Conv(r, w3)  b = Add(c, a)", 8),
    "constants": (True, "r = Relu(a)  m = Mul(r, half)  b = Sub(half, m)", 8),
    "grouped": (True, "r = Relu(a)  c = Conv<group=2>(r, w4)  s = Relu(c)  b = ConvTranspose<group=2>(s, w5)", 8),
    "shuffle": (True, "r = Reshape(a, pairs)  t = Transpose<perm=[0,2,1,3,4]>(r)  b = Reshape(t, planes)", 8),
    "split": (True, "l, h = Split<axis=1>(a)  r = Relu(l)  b = Concat<axis=1>(h, r)", 8),
    "slice": (True, "b = Slice(a, one, nine, one, two)", 4),
    "gather": (True, "r = Reshape(a, pairs)  b = Gather<axis=1>(r, last)", 4),
    "joined in space": (True, "c = Conv(a, w3)  b = Concat<axis=2>(a, c)", 8),
    "padded with a value": (False, "b = Pad(a, pads, half)", 8),
    "clipped": (False, "b = Clip(a, , half)", 8),
    "channels folded into space": (False, "t = Transpose<perm=[0,2,1,3]>(a)  b = Relu(t)", 8),
    "joined with the input": (False, "b = Concat<axis=1>(a, x)", 12),
}


@pytest.mark.parametrize("name", PATHS)
def test_rescaling_keeps_the_function(tmp_path, name):
    followed, body, inputs = PATHS[name]
    constants = {
        "slope": normal(3, 8, 1, 1),
        "scales": [1.0, 1.0, 2.0, 2.0],
        "pads": [0, 0, 1, 1] * 2,
        "w3": kernel(4, 8, 8, 1, 1) * UNEVEN[:, None, None, None],
        "w4": kernel(5, 8, 4, 1, 1) * UNEVEN[:, None, None, None],
        "w5": kernel(6, 8, 4, 1, 1) / UNEVEN[:, None, None, None],
        "half": 0.005,
        "pairs": [1, 2, 4, 8, 8],
        "planes": [1, 8, 8, 8],
        "one": [1],
        "two": [2],
        "nine": [9],
        "last": -1,
    }
    model, samples = between_convolutions(body, inputs, **constants), draws(1, 4, 8, 8)
    converted = quantize(tmp_path, model, samples, "--keep-fp32", "*", "--no-smooth-quant")
    assert any("Channels were rescaled" in note for note in converted.report["notes"]) == followed
    assert deployed_sqnr(model, converted, samples) > 100


@pytest.mark.parametrize("read_twice", [False, True])
def test_smooth_quant_tames_outlier_channels(tmp_path, read_twice):
    gain = np.where(np.arange(32) % 16 == 0, 60.0, 1.0)
    model = make_model(
        f"""g (float[16,32] x) => (float[16,32] y{", float[16,32] normed" * read_twice}) {{
            normed = LayerNormalization(x, gain, offset)  y = MatMul(normed, w)
        }}""",
        gain=gain,
        offset=0.1 * gain,
        w=dense(1, 32, 32) / gain[:, None],
    )
    samples = draws(16, 32)
    after, before = with_and_without(tmp_path, model, samples, "--no-smooth-quant")
    assert after > before + 12
    # It is folded into the normalization unless something else needs that as it was.
    assert len(Written(quantize(tmp_path, model, samples).model).of_type("Mul")) == read_twice


def loud_tokens(count=16):
    """One token of each sample is far louder than the others, each time in other channels."""
    samples = draws(32, 64, count=count)
    for sample in samples:
        sample["x"][0] *= 200
    return samples


ROW_PRODUCTS = {
    "after a Relu": "a = Relu(x)  y = MatMul(a, w)",
    "signed": "y = MatMul(x, w)",
    "a Gemm with a bias": "a = Relu(x)  y = Gemm<alpha=0.5, transB=1>(a, w, b)",
    "two readers": "a = Relu(x)  p = MatMul(a, w)  q = Gemm(a, w, b)  y = Add(p, q)",
    "one after another": "a = Relu(x)  p = MatMul(a, w)  y = MatMul(p, w)",
}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("name", ROW_PRODUCTS)
def test_a_loud_token_does_not_drown_the_others(tmp_path, name, opset):
    text = f"g (float[32,64] x) => (float[32,64] y) {{ {ROW_PRODUCTS[name]} }}"
    model, samples = make_model(text, opset=opset, w=dense(1, 64, 64), b=normal(2, 64)), loud_tokens()
    samples[0]["x"][0] *= 10  # beyond all that calibration sees
    samples[1]["x"][5] = 0

    def worst_row_db(*options):
        converted = quantize(tmp_path, model, samples[4:], *options, expect=None)
        assert converted.report["share"] == 1
        expected, actual = (ort_outputs(each, samples[:4])[0].reshape(-1, 64) for each in (model, converted.model))
        return -10 * np.log10(np.max(np.sum((expected - actual) ** 2, 1) / (np.sum(expected**2, 1) + 1e-3)))

    assert worst_row_db() > 28
    assert worst_row_db("--no-scale-rows") < 10


@pytest.mark.parametrize(
    "options",
    [["--target", "tensorrt"], ["--calib-mode", "naive"], ["--keep-fp32-op", "MatMul"], ["--opt-level", "O0"]],
)
def test_rows_are_not_scaled_where_fixed_ranges_or_floats_were_asked_for(tmp_path, options):
    model = make_model("g (float[32,64] x) => (float[32,64] y) { y = MatMul(x, w) }", w=dense(1, 64, 64))
    assert not Written(quantize(tmp_path, model, loud_tokens(), *options, expect=None).model).of_type("ReduceMax")


def test_even_rows_are_not_scaled(tmp_path):
    model = make_model("g (float[32,64] x) => (float[32,64] y) { a = Relu(x)  y = MatMul(a, w) }", w=dense(1, 64, 64))
    assert not Written(quantize(tmp_path, model, draws(32, 64)).model).of_type("ReduceMax")


def test_scaled_rows_work_among_fp16_values(tmp_path):
    model = make_model("g (float[32,64] x) => (float[32,64] y) { a = Relu(x)  y = MatMul(a, w) }", w=dense(1, 64, 64))
    samples = [{"x": 500 * sample["x"]} for sample in loud_tokens()]
    converted = quantize(tmp_path, model, samples, "--float-dtype", "fp16")
    assert Written(converted.model).of_type("ReduceMax")
    assert converted.report["min_sqnr_db"] > 30


def test_bias_correction_removes_the_mean_error(tmp_path):
    model = make_model("g (float[64,64] x) => (float[64,16] y) { y = Gemm(x, w) }", w=dense(1, 64, 16))
    samples = [{"x": 10 + sample["x"]} for sample in draws(64, 64)]

    def mean_error(*options):
        converted = quantize(tmp_path, model, samples, "--no-optimize-weights", "--calib-mode", "naive", *options)
        error = ort_outputs(converted.model, samples)[0] - ort_outputs(model, samples)[0]
        return np.abs(error.reshape(-1, 16).mean(axis=0)).max()

    assert mean_error() < mean_error("--no-bias-correction") / 8


def test_fitted_rounding_uses_the_correlation_of_the_inputs(tmp_path):
    model = make_model("g (float[1,8,16,16] x) => (float[1,8,?,?] y) { y = Conv(x, w) }", w=kernel(1, 8, 8, 3, 3))
    samples = [{"x": np.kron(sample["x"], np.ones((8, 8)))} for sample in draws(1, 8, 2, 2, count=24)]

    def weight_error(*options):
        written = Written(quantize(tmp_path, model, samples[4:], "--no-smooth-quant", *options).model)
        codes, scales, _, _ = written.dequantized("y", 1)
        rest = codes * scales[:, None, None, None] - kernel(1, 8, 8, 3, 3)
        probe = make_model("g (float[1,8,16,16] x) => (float[1,8,?,?] y) { y = Conv(x, w) }", w=rest)
        return np.mean(ort_outputs(probe, samples[:4])[0] ** 2)

    assert weight_error() < weight_error("--no-optimize-weights") / 2


def test_the_same_input_gives_the_same_bytes(tmp_path):
    model = between_convolutions("b = Relu(a)")
    first, second = (quantize(tmp_path, model, draws(1, 4, 8, 8)).model.SerializeToString() for _ in range(2))
    assert first == second


def merged(first, second, **weights):
    """One layer in each branch of an If, on the same weights. `first` and `second` make its input."""
    branch = "{0} () => (float[16,32] {0}_y) {{ {1} {0}_y = MatMul({0}_in, w) }}"
    text = f"""g (float[16,32] x, bool c) => (float[16,32] y) {{
        y = If(c) <then_branch = {branch.format("a", first)}, else_branch = {branch.format("b", second)}> }}"""
    return make_model(text, **weights), [each | {"c": np.array(n % 2 == 0)} for n, each in enumerate(draws(16, 32))]


NORMED, SPIKED = "@_in = LayerNormalization(x, gain)", "@_s = Mul(x, gain) @_in = Abs(@_s)"


@pytest.mark.parametrize(("first", "second"), [(NORMED, NORMED), (SPIKED, SPIKED), (NORMED, SPIKED)])
def test_the_branches_of_a_merged_decoder_are_smoothed_alike(tmp_path, first, second):
    gain = np.where(np.arange(32) % 16 == 0, 60.0, 1.0)
    weights = {"gain": gain, "w": dense(1, 32, 32) / gain[:, None]}
    model, samples = merged(first.replace("@", "a"), second.replace("@", "b"), **weights)
    after, before = with_and_without(tmp_path, model, samples, "--no-smooth-quant")
    assert after > before + 10
    unrounded = quantize(tmp_path, model, samples, "--keep-fp32", "*")
    assert deployed_sqnr(model, unrounded, samples) > 100
    assert sum(list(tensor.dims) == [32, 32] for tensor in unrounded.model.graph.initializer) == 1


def test_the_branches_of_a_merged_decoder_are_fitted_together(tmp_path):
    model, samples = merged("a_in = Tanh(x)", "b_in = Sin(x)", w=dense(1, 32, 32))
    assert "Rounded 1 weight by GPTQ on the samples." in quantize(tmp_path, model, samples).report["notes"]
