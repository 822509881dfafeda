"""--target qnn, --out-type uint16 and --fix-shapes."""

import numpy as np
import pytest
from harness import convert, make_model, mpconvert, save_case
from int8_support import Written, deployed_sqnr, draws, kernel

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
