"""--weights-dtype int8 and int4."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db
from onnx import TensorProto

LAYERS = """g (float[N, 100] x) => (float[N, 70] y) {
    a = MatMul(x, W) r = Relu(a) y = Gemm <transB = 1> (r, V, B) }"""


def layers():
    random = np.random.default_rng(0)
    return make_model(LAYERS, W=random.normal(size=(100, 96)) / 10, V=random.normal(size=(70, 96)) / 10, B=np.ones(70))


def correlated(count, seed):
    """Inputs near a space of 12 dimensions, as a network's are."""
    basis, random = np.random.default_rng(1).normal(size=(12, 100)), np.random.default_rng(seed)
    return [{"x": random.normal(size=(64, 12)) @ basis + random.normal(size=(64, 100)) / 5} for _ in range(count)]


def quality(model, result, samples):
    return sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples, optimize=False)[0])


def stored_types(result):
    return sorted(tensor.data_type for tensor in result.model.graph.initializer if np.prod(tensor.dims) > 1000)


def ops_in_onnx_runtime(folder):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(folder / "out.onnx", options)
    return [node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node]


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("weights", "stored", "least_db"), [("int8", TensorProto.INT8, 38), ("int4", TensorProto.INT4, 17)]
)
def test_products_fuse_and_stay_close(tmp_path, dtype, weights, stored, least_db):
    result = convert(tmp_path, layers(), [], "--dtype", dtype, "--weights-dtype", weights)
    assert stored_types(result) == [stored, stored]
    assert 0.99 < result.report["share"] < 1  # the bias is not quantized, in fp16 either
    assert quality(layers(), result, correlated(2, 5)) > least_db
    assert ops_in_onnx_runtime(tmp_path).count("MatMulNBits") == 2


def test_scales_beat_those_from_the_extremes(tmp_path):
    weight = np.random.default_rng(0).laplace(size=(128, 64)).astype(np.float32)
    model = make_model("g (float[N, 128] x) => (float[N, 64] y) { y = MatMul(x, W) }", W=weight)
    result = convert(tmp_path, model, [], "--weights-dtype", "int4", "--block-size", "64")
    blocks = weight.reshape(2, 64, 64)
    step = np.ptp(blocks, axis=1, keepdims=True) / 15
    zero = np.rint(-blocks.min(axis=1, keepdims=True) / step)
    plain = (np.clip(np.rint(blocks / step) + zero, 0, 15) - zero) * step
    assert quality(model, result, [{"x": np.eye(128)}]) > sqnr_db(blocks, plain) + 0.2


def test_a_normalizations_gain_says_which_weights_matter(tmp_path):
    random = np.random.default_rng(0)
    weights = {"W": random.normal(size=(64, 64)), "gain": np.where(np.arange(64) % 32 == 5, 30.0, 1.0)}
    text = "g (float[N, 64] x) => (float[N, 64] y) { n = LayerNormalization(x, gain) y = MatMul(n, W) }"
    hidden = text.replace("y = MatMul(n", "m = Neg(n) y = MatMul(m")
    samples = [{"x": random.normal(size=(200, 64))}]
    models = [make_model(each, **weights) for each in (text, hidden)]
    seen, unseen = (quality(each, convert(tmp_path, each, [], "--weights-dtype", "int4"), samples) for each in models)
    assert seen > unseen + 3


def test_samples_improve_int4_on_unseen_inputs_in_any_memory(tmp_path):
    blind = convert(tmp_path / "blind", layers(), [], "--weights-dtype", "int4")
    tuned = convert(tmp_path / "tuned", layers(), correlated(8, 2), "--weights-dtype", "int4")
    assert quality(layers(), tuned, correlated(2, 5)) > quality(layers(), blind, correlated(2, 5)) + 3
    tight = convert(tmp_path / "tight", layers(), correlated(8, 2), "--weights-dtype", "int4", "--max-memory", "100KB")
    assert tight.model.graph == tuned.model.graph


def test_the_search_keeps_sensitive_layers_at_eight_bits(tmp_path):
    text = (
        """g (float[N, 100] x) => (float[N, 64] y) { loud = MatMul(x, W) faint = MatMul(x, V) y = Add(loud, faint) }"""
    )
    random = np.random.default_rng(0)
    model = make_model(text, W=random.normal(size=(100, 64)), V=random.normal(size=(100, 64)) / 100)
    samples = [{"x": random.normal(size=(32, 100))} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--weights-dtype", "int4", "--min-sqnr", "35")
    assert (result.node("loud")["weights_dtype"], result.node("faint")["weights_dtype"]) == ("int8", "int4")
    assert stored_types(result) == [TensorProto.INT8, TensorProto.INT4]
    assert quality(model, result, samples) > 35


def test_a_tied_table_is_looked_up_before_it_is_dequantized(tmp_path):
    text = (
        """g (int64[1, N] ids) => (float[1, N, 300] y) { e = Gather(T, ids) head = Transpose(T) y = MatMul(e, head) }"""
    )
    model = make_model(text, T=np.random.default_rng(0).normal(size=(300, 80)))
    samples = [{"ids": np.arange(start, start + 50)[None]} for start in (0, -50)]
    result = convert(tmp_path, model, samples, "--weights-dtype", "int4")
    assert result.ops() == ["Gather", "Cast", "Gather", "Mul", "Transpose", "DequantizeLinear", "MatMul"]
    assert stored_types(result) == [TensorProto.INT8]
    assert "MatMulNBits" in ops_in_onnx_runtime(tmp_path)
    assert quality(model, result, samples) > 35


def test_convolutions_cells_and_shared_weights(tmp_path):
    text = """g (float[1, 16, 9] x) => (float[9, 1, 1, 16] y) {
        a = Conv <pads = [2, 2]> (x, K) b = Conv <pads = [2, 2]> (a, K) t = Transpose <perm = [2, 0, 1]> (b)
        y = LSTM <hidden_size = 16> (t, W, R) }"""
    random = np.random.default_rng(0)
    shapes = {"K": (16, 16, 5), "W": (1, 64, 16), "R": (1, 64, 16)}
    model = make_model(text, **{name: random.normal(size=shape) / 8 for name, shape in shapes.items()})
    samples = [{"x": random.normal(size=(1, 16, 9))}]
    result = convert(tmp_path, model, samples, "--weights-dtype", "int8")
    assert stored_types(result) == [TensorProto.INT8] * 3
    assert quality(model, result, samples) > 35


def test_weights_in_branches_and_behind_casts(tmp_path):
    text = """g (float[N, 100] x, bool flag) => (float[N, 64] y) {
        wide = Cast <to = 1> (H) a = MatMul(x, wide)
        y = If(flag) <then_branch = t () => (float[N, 64] p) { p = MatMul(a, W) },
                      else_branch = e () => (float[N, 64] q) { b = MatMul(a, W) q = MatMul(b, W) }> }"""
    random = np.random.default_rng(0)
    model = make_model(text, H=random.normal(size=(100, 64)).astype(np.float16), W=random.normal(size=(64, 64)))
    samples = [sample | {"flag": index == 0} for index, sample in enumerate(correlated(2, 2))]
    result = convert(tmp_path, model, samples, "--weights-dtype", "int4")
    assert stored_types(result) == [TensorProto.INT4] * 2  # the branches share one
    assert result.ops().count("DequantizeLinear") == 4
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 15


def test_what_must_stay_float_does(tmp_path):
    kept = convert(tmp_path / "kept", layers(), [], "--weights-dtype", "int4", "--keep-fp32", "a")
    assert stored_types(kept) == [TensorProto.FLOAT, TensorProto.INT4]
    old = convert(tmp_path / "old", layers(), [], "--weights-dtype", "int4", "--max-opset", "17")
    assert stored_types(old) == [TensorProto.FLOAT] * 2
    table = np.where(np.eye(40), 0, -np.inf)
    model = make_model("g (int64[N] ids) => (float[N, 40] y) { y = Gather(T, ids) }", T=table)
    assert convert(tmp_path / "mask", model, [], "--weights-dtype", "int8").ops() == ["Gather"]


def test_the_report_includes_the_fused_kernels_rounding_and_the_search_avoids_it(tmp_path):
    random = np.random.default_rng(0)
    weight = random.normal(size=(64, 64))
    weight[::32] = 0
    model = make_model("g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, W) }", W=weight)
    samples = [{"x": random.normal(size=(16, 64)) * np.where(np.arange(64) % 32, 1, 50)} for _ in range(4)]
    for options, least_db, most_db in [(["--no-search"], 15, 28), (["--min-sqnr", "35"], 35, 60)]:
        result = convert(tmp_path, model, samples, "--weights-dtype", "int8", *options, expect=None)
        deployed = sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0])
        assert least_db < deployed < most_db
        assert result.report["min_sqnr_db"] == pytest.approx(deployed, abs=0.5)
        assert stored_types(result) == [TensorProto.INT8]


def test_tensorrt_gets_no_zero_points(tmp_path):
    result = convert(tmp_path, layers(), [], "--weights-dtype", "int4", "--target", "tensorrt")
    assert [len(node.input) for node in result.model.graph.node if node.op_type == "DequantizeLinear"] == [2, 2]


def test_blocks_that_onnx_runtime_miscomputes_are_refused(tmp_path):
    model, _ = save_case(tmp_path, layers())
    assert "256" in mpconvert(model, "--weights-dtype", "int4", "--block-size", "512", expect=2).stderr


# A weight of 96 by 64, and what reads it.
READERS = {
    "scaled": "s = Mul(W, gain) y = MatMul(x, s)",
    "added": "s = Add(gain, W) y = MatMul(x, s)",
    "joined": "row = Unsqueeze(gain, zero) s = Concat<axis=0>(W, row) t = Slice(s, one, end) y = MatMul(x, t)",
    "last": "column = Transpose(x) s = Sub(column, W) y = ReduceMax<axes=[0]>(s)",
    "shared": "a = MatMul(x, W) s = Mul(W, gain) b = MatMul(x, s) y = Add(a, b)",
}


def read_by(reader, weight=None):
    random = np.random.default_rng(0)
    text = f"g (float[1,96] x, float[64] gain) => (float[1,64] y) {{ {READERS[reader]} }}"
    weights = {"W": random.normal(size=(96, 64)) if weight is None else weight, "zero": [0], "one": [1], "end": [97]}
    samples = [{"x": random.normal(size=(1, 96)), "gain": 1 + random.normal(size=64) / 4} for _ in range(32)]
    return make_model(text, **{name: value for name, value in weights.items() if name in text}), samples


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("options", ["--dtype int8", "--dtype fp16 --weights-dtype int8", "--weights-dtype int4"])
def test_a_large_weight_is_stored_in_8_bits_whatever_reads_it(tmp_path, reader, options):
    model, samples = read_by(reader)
    result = convert(tmp_path, model, samples, *options.split())
    assert TensorProto.INT8 in stored_types(result)
    assert not {TensorProto.FLOAT, TensorProto.FLOAT16} & set(stored_types(result))
    assert quality(model, result, samples) > (18 if reader == "shared" else 30)


def test_the_search_promotes_a_weight_of_any_reader(tmp_path):
    model, samples = read_by("scaled")
    result = convert(tmp_path, model, samples, "--weights-dtype", "int8", "--min-sqnr", 55)
    assert stored_types(result) == [TensorProto.FLOAT16]
    assert quality(model, result, samples) > 55


@pytest.mark.parametrize(
    "weight", [np.arange(96 * 64).reshape(96, 64) / 2, -1e4 * np.tri(96, 64)], ids=["grid", "mask"]
)
def test_grids_and_masks_stay_exact(tmp_path, weight):
    result = convert(tmp_path, *read_by("last", weight), "--weights-dtype", "int8")
    assert stored_types(result) == [TensorProto.FLOAT]
