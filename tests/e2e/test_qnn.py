"""--target qnn, --out-type uint16 and --fix-shapes."""

import numpy as np
import onnx
import pytest
from harness import convert, make_model, mpconvert, save_case
from int8_support import Written, dense, deployed_sqnr, draws, kernel, normal

TEXT = """g (float[N,4,H,8] x) => (float[N,8,H,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(a) c = Conv(r, v) t = Tanh(c) m = Mul(t, half) s = Add(m, r)
    y = Sigmoid(s) }"""


def network():
    return make_model(TEXT, w=kernel(1, 8, 4, 3, 3), b=np.linspace(-1, 1, 8), v=kernel(2, 8, 8, 1, 1), half=0.5)


def test_every_operator_lies_between_pairs(tmp_path):
    samples = draws(1, 4, 8, 8)
    converted = convert(tmp_path, network(), samples, "--dtype", "int8", "--target", "qnn", "--out-type", "uint16")
    written = Written(converted.model)
    for name in "arctmsy":
        assert {written.source(name, index) for index in range(len(written.nodes[name].input))} == {"DequantizeLinear"}
        assert written.readers(name) == ["QuantizeLinear"]
    assert [written.dequantized("a", index)[0].dtype for index in (1, 2)] == [np.int8, np.int32]
    assert written.dequantized("m", 0)[1:3] == (1 / 32768, 32768)
    assert written.dequantized("m", 0)[2].dtype == np.uint16
    assert [dim.dim_value for dim in converted.model.graph.input[0].type.tensor_type.shape.dim] == [1, 4, 8, 8]
    assert deployed_sqnr(network(), converted, samples) > 50


def test_the_search_raises_layers_to_16_bits(tmp_path):
    samples = draws(1, 4, 8, 8, count=11)
    options = ["--dtype", "int8", "--target", "qnn"]
    first = convert(tmp_path, network(), samples, *options)
    assert {node["format"] for node in first.report["nodes"]} == {"int8"}
    raised = convert(tmp_path, network(), samples, *options, "--min-sqnr", first.report["min_sqnr_db"] + 3)
    assert "uint16" in {node["format"] for node in raised.report["nodes"]} <= {"int8", "uint16"}
    assert raised.report["min_sqnr_db"] == pytest.approx(deployed_sqnr(network(), raised, samples), abs=1)


def test_shapes_are_fixed_from_flags(tmp_path):
    converted = convert(tmp_path, network(), [], "--dtype", "fp16", "--fix-shapes", "--dim", "N=2", "--dim", "H=5")
    for value, expected in [(converted.model.graph.input[0], 4), (converted.model.graph.output[0], 8)]:
        assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [2, expected, 5, 8]


def test_open_or_varying_shapes_are_refused(tmp_path):
    model, data = save_case(tmp_path, network(), draws(1, 4, 8, 8, count=1) + draws(1, 4, 6, 8, count=1))
    assert "--dim" in mpconvert(model, "--dtype", "fp16", "--fix-shapes", "--dim", "N=1", expect=2).stderr
    assert "001.npz" in mpconvert(model, "--dtype", "int8", "--target", "qnn", "--data", data, expect=2).stderr


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ([], False),
        (["--keep-fp32", "s"], True),
        (["--out-type=uint16"], True),
        (["--out-type=uint16", "--force=s"], False),
    ],
)
def test_a_cell_is_unrolled_unless_accuracy_comes_first(tmp_path, options, stays):
    text = """g (float[1,2,16] x) => (float[2,1,1,16] y) {
        t = Transpose<perm=[1,0,2]>(x) s = LSTM<hidden_size=16>(t, w, r) y = Tanh(s) }"""
    model, samples = make_model(text, w=kernel(1, 64, 16)[None], r=kernel(2, 64, 16)[None]), draws(1, 2, 16)
    converted = convert(tmp_path, model, samples, "--dtype", "int8", "--target", "qnn", *options)
    assert ("LSTM" in converted.ops(), converted.node("t")["format"] == "fp32") == (stays, stays)
    assert deployed_sqnr(model, converted, samples) > 25


def test_each_multiplier_is_one_that_the_npu_holds(tmp_path):
    weights = kernel(1, 8, 4, 3, 3)
    weights[5] *= 1e-12
    model = make_model("g (float[1,4,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w, b) }", w=weights, b=np.zeros(8))
    converted = convert(tmp_path, model, draws(1, 4, 8, 8), "--dtype", "int8", "--target", "qnn", "--out-type=uint16")
    written = Written(converted.model)
    input_scale, weight_scales, bias_scales = (written.dequantized("y", index)[1] for index in range(3))
    result_scale = next(value["scale"] for value in converted.report["values"] if value["name"] == "y")
    multipliers = np.float64(input_scale) * weight_scales / result_scale
    digits = np.frexp(multipliers)[0] * 2**11
    assert digits == pytest.approx(np.rint(digits), abs=0.02) and multipliers.min() >= 0.99 * 2**-20
    assert bias_scales == pytest.approx(input_scale * weight_scales, rel=1e-6, abs=0)


def test_the_second_of_two_activations_has_8_bits(tmp_path):
    model = make_model("g (float[1,8,32] x) => (float[1,8,8] y) { t = Transpose<perm=[0,2,1]>(z) y = MatMul(x, t) }")
    model.graph.input.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [1, 8, 32]))
    samples = [{"x": normal(seed, 1, 8, 32), "z": normal(seed + 50, 1, 8, 32)} for seed in range(12)]
    converted = convert(tmp_path, model, samples, "--dtype", "int8", "--target", "qnn", "--out-type=uint16")
    assert 35 < converted.report["min_sqnr_db"] < 45 < 65 < deployed_sqnr(model, converted, samples)


def test_a_16_bit_range_holds_louder_inputs(tmp_path):
    model = make_model("g (float[1,4,8,8] x) => (float[1,8,6,6] y) { y = Conv(x, w) }", w=kernel(1, 8, 4, 3, 3))
    samples = draws(1, 4, 8, 8)
    converted = convert(tmp_path, model, samples, "--dtype", "int8", "--target", "qnn", "--out-type=uint16")
    assert deployed_sqnr(model, converted, [{"x": 3 * sample["x"]} for sample in samples]) > 38


@pytest.mark.parametrize("level", ["O0", "O1"])
def test_a_branch_for_other_shapes_goes(tmp_path, level):
    text = """g (float[1,T] x, bool long) => (float[1,4] y) { y = If(long) <
        then_branch = one () => (float[1,4] a) { a = MatMul(x, w) },
        else_branch = two () => (float[1,4] b) { b = MatMul(x, v) }> }"""
    model = make_model(text, w=dense(1, 16, 4), v=dense(2, 8, 4))
    samples = [{**sample, "long": np.array(False)} for sample in draws(1, 8)]
    converted = convert(tmp_path, model, samples, "--dtype", "fp16", "--fix-shapes", "--opt-level", level)
    assert "If" not in converted.ops() and "now always takes its else_branch" in converted.done.stderr
    assert deployed_sqnr(model, converted, samples) > 50
