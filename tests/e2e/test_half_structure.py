"""16-bit conversion keeps a model valid and whole, whatever its structure."""

import numpy as np
import onnx
import pytest
from half_oracle import rounded_outputs, value_types
from harness import FASHION, convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db
from onnx import TensorProto, helper

LEAST_DB = {"fp16": 50, "bf16": 30}
ELEMENT_TYPE = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
both_types = pytest.mark.parametrize("dtype", ["fp16", "bf16"])


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)


SAMPLES = [{"x": normal(100 + index, 3, 24)} for index in range(3)]


def two_layers():
    text = "g (float[3,24] x) => (float[3,24] y) { a = MatMul(x, w1)  b = Relu(a)  y = Gemm(b, w2, c) }"
    return make_model(text, w1=normal(1, 24, 24), w2=normal(2, 24, 24), c=normal(3, 24))


def interface(model):
    return [value.SerializeToString() for value in (*model.graph.input, *model.graph.output)]


def weight_types(model):
    return {tensor.name: tensor.data_type for tensor in model.graph.initializer}


@both_types
def test_two_casts_suffice_and_the_report_matches_true_rounding(tmp_path, dtype):
    model = two_layers()
    result = convert(tmp_path, model, SAMPLES, "--dtype", dtype, "--target", "cuda")  # which sums in fp32
    assert result.ops() == ["Cast", "MatMul", "Relu", "Gemm", "Cast"]
    assert weight_types(result.model) == dict.fromkeys(["w1", "w2", "c"], ELEMENT_TYPE[dtype])
    assert interface(result.model) == interface(model)
    assert result.model.opset_import[0].version == 17
    measured = sqnr_db(ort_outputs(model, SAMPLES)[0], rounded_outputs(result.model, SAMPLES)[0])
    assert measured > LEAST_DB[dtype]
    assert result.report["min_sqnr_db"] == pytest.approx(measured, abs=1)
    assert result.report["share"] == 1


@both_types
def test_converting_twice_changes_nothing(tmp_path, dtype):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    mpconvert(FASHION / "model.onnx", "--dtype", dtype, "--keep-fp32-op", "Gemm", "-o", first)
    mpconvert(first, "--dtype", dtype, "-o", second)
    assert first.read_bytes() == second.read_bytes()


@both_types
def test_an_unmarked_16_bit_model_gains_no_casts(tmp_path, dtype):
    first = convert(tmp_path / "first", two_layers(), SAMPLES, "--dtype", dtype)
    del first.model.metadata_props[:]
    assert convert(tmp_path / "second", first.model, SAMPLES, "--dtype", dtype).ops() == first.ops()


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_an_fp16_model_converts_to_other_types(tmp_path, dtype):
    first = convert(tmp_path / "first", two_layers(), SAMPLES, "--dtype", "fp16")
    second = convert(tmp_path / "second", first.model, SAMPLES, "--dtype", dtype)
    assert TensorProto.FLOAT16 not in value_types(second.model).values()


def test_bf16_convolutions_raise_the_opset_unless_forbidden(tmp_path):
    text = "g (float[1,2,5,5] x) => (float[1,4,3,3] y) { a = Conv(x, w)  y = Clip<min=0.0, max=6.0>(a) }"
    model, samples = make_model(text, opset=9, w=normal(1, 4, 2, 3, 3)), [{"x": normal(2, 1, 2, 5, 5)}]
    raised = convert(tmp_path / "raised", model, samples, "--dtype", "bf16")
    assert (raised.model.opset_import[0].version, raised.model.ir_version, raised.report["share"]) == (22, 10, 1)
    capped = convert(tmp_path / "capped", model, samples, "--dtype", "bf16", "--max-opset", 17)
    assert capped.model.opset_import[0].version <= 17
    assert "needs opset 22" in capped.node("a")["reason"]
    assert convert(tmp_path / "fp16", model, samples, "--dtype", "fp16").model.opset_import[0].version == 9


@both_types
@pytest.mark.parametrize("kept", [None, "inner", "chosen", "last", "next"])
def test_control_flow_is_sound_whichever_node_stays_fp32(tmp_path, dtype, kept):
    model = make_model(
        """g (float[3,24] x, bool flag) => (float[3,24] last, float[2,3,24] trail) {
            h = MatMul(x, w1)
            chosen = If(flag) <then_branch = t () => (float[3,24] inner) { inner = MatMul(h, w2) },
                               else_branch = e () => (float[3,24] same) { same = Identity(h) }>
            last, trail = Loop(two, , chosen) <body = b (int64 i, bool go, float[3,24] s)
                    => (bool on, float[3,24] next, float[3,24] seen) {
                on = Identity(go)  next = MatMul(s, w2)  seen = Add(s, x) }>
        }""",
        w1=normal(1, 24, 24),
        w2=normal(2, 24, 24),
        two=2,
    )
    samples = [sample | {"flag": index % 2 == 0} for index, sample in enumerate(SAMPLES)]
    result = convert(tmp_path, model, samples, "--dtype", dtype, *(["--keep-fp32", kept] if kept else []))
    assert result.node("h")["format"] == dtype
    assert kept or result.report["share"] == 1
    if dtype == "fp16":
        for expected, actual in zip(ort_outputs(model, samples), ort_outputs(result.model, samples), strict=True):
            assert sqnr_db(expected, actual) > 50


@pytest.mark.parametrize(("options", "expected"), [([], "fp16"), (["--keep-fp32", "piece"], "fp32")])
def test_a_sequence_has_one_type(tmp_path, options, expected):
    model = make_model(
        """g (float[3,24] x) => (float[1,24] y) {
            h = MatMul(x, w)  rows = SplitToSequence(h)  piece = SequenceAt(rows, one)  y = MatMul(piece, w) }""",
        w=normal(1, 24, 24),
        one=1,
    )
    result = convert(tmp_path, model, SAMPLES, "--dtype", "fp16", *options)
    assert [result.node(name)["format"] for name in ("rows", "piece", "y")] == [expected, expected, "fp16"]


def test_a_weight_with_readers_of_both_types_is_stored_once(tmp_path):
    model = make_model(
        "g (float[3,24] x) => (float[3,24] y) { a = MatMul(x, w)  y = MatMul(a, w) }", w=normal(1, 24, 24)
    )
    result = convert(tmp_path, model, SAMPLES, "--dtype", "fp16", "--keep-fp32", "y")
    assert weight_types(result.model) == {"w": TensorProto.FLOAT}
    assert result.report["share"] == 0.5


@both_types
def test_outputs_that_are_inputs_weights_or_read_again(tmp_path, dtype):
    text = """g (float[3,24] x) => (float[3,24] a, float[3,24] y, float[3,24] x, float[24] c) {
        a = MatMul(x, w)  y = Gemm(a, w, c) }"""
    model = make_model(text, w=normal(1, 24, 24), c=normal(2, 24))
    result = convert(tmp_path, model, SAMPLES, "--dtype", dtype)
    assert interface(result.model) == interface(model)
    expected, actual = ort_outputs(model, SAMPLES), rounded_outputs(result.model, SAMPLES)
    assert min(map(sqnr_db, expected[:2], actual[:2])) > LEAST_DB[dtype]
    assert all(map(np.array_equal, expected[2:], actual[2:]))


def test_unknown_operators_stay_fp32_and_nothing_is_lost(tmp_path):
    text = """g (float[batch,24] x) => (float[batch,24] y) {
        a = MatMul(x, w)  b = acme.Twist<turns=[1,2], label="left">(a)  y = MatMul(b, w) }"""
    model = make_model(text, w=normal(1, 24, 24))
    model.opset_import.append(helper.make_opsetid("acme", 3))
    model.doc_string, model.graph.doc_string, model.graph.node[0].doc_string = "model", "graph", "node"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_metadata_props(model, {"author": "someone"})
    helper.set_metadata_props(model.graph.node[0], {"layer": "first"})
    result = convert(tmp_path, model, [], "--dtype", "fp16")
    nodes = {node.name: node for node in result.model.graph.node}
    assert result.report["verdict"] == "not_validated"
    assert "Twist" in result.done.stdout
    assert [result.node(name)["format"] for name in "aby"] == ["fp16", "fp32", "fp16"]
    assert sorted(nodes["b"].attribute, key=str) == sorted(model.graph.node[1].attribute, key=str)
    assert (result.model.doc_string, result.model.graph.doc_string, nodes["a"].doc_string) == ("model", "graph", "node")
    assert nodes["a"].metadata_props == model.graph.node[0].metadata_props
    assert model.metadata_props[0] in result.model.metadata_props
    assert interface(result.model) == interface(model)


def test_a_branch_that_folding_decides_is_inlined(tmp_path):
    model = make_model(
        """g (float[3,24] x) => (float[3,24] y) {
            n = Size(x)  empty = Equal(n, zero)
            y = If(empty) <then_branch = t () => (float[3,24] same) { same = Identity(x) },
                           else_branch = e () => (float[3,24] product) { product = MatMul(x, w) }> }""",
        w=normal(1, 24, 24),
        zero=0,
    )
    assert convert(tmp_path, model, SAMPLES, "--dtype", "fp16").ops() == ["Cast", "MatMul", "Cast"]


def test_stale_inner_shapes_are_dropped(tmp_path):
    model = two_layers()
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [1, 7]))
    assert convert(tmp_path, model, SAMPLES, "--dtype", "fp16").report["verdict"] == "pass"


@pytest.mark.parametrize(
    ("options", "stored", "computed"),
    [
        (["--dtype", "bf16", "--weights-dtype", "fp32"], TensorProto.FLOAT, TensorProto.BFLOAT16),
        (["--dtype", "fp32", "--weights-dtype", "fp16"], TensorProto.FLOAT16, TensorProto.FLOAT),
        (["--dtype", "bf16", "--target", "ort-cpu"], TensorProto.BFLOAT16, TensorProto.FLOAT),
    ],
)
def test_weights_stored_in_another_type(tmp_path, options, stored, computed):
    result = convert(tmp_path, two_layers(), SAMPLES, *options)
    assert (weight_types(result.model)["w1"], value_types(result.model)["a"]) == (stored, computed)
    assert result.report["share"] > 0.95
    if computed == TensorProto.FLOAT:
        assert sqnr_db(ort_outputs(two_layers(), SAMPLES)[0], ort_outputs(result.model, SAMPLES)[0]) > 35


def test_converted_inputs_and_outputs_need_no_casts(tmp_path):
    result = convert(tmp_path, two_layers(), SAMPLES, "--dtype", "fp16", "--io-dtype", "convert")
    assert result.ops() == ["MatMul", "Relu", "Gemm"]
    assert result.report["verdict"] == "pass"


def test_bf16_inputs_raise_the_opset_even_if_no_node_converts(tmp_path):
    model = make_model("g (float[3,24] x) => (float[3,24] y) { y = Celu(x) }", opset=12)
    options = ["--dtype", "bf16", "--io-dtype", "convert"]
    assert convert(tmp_path, model, SAMPLES, *options).ops() == ["Cast", "Celu", "Cast"]
    assert "need opset 13" in mpconvert(tmp_path / "model.onnx", *options, "--max-opset", 12, expect=2).stderr


def test_a_name_beats_an_operator_type_and_a_stray_pattern_is_refused(tmp_path):
    result = convert(tmp_path, two_layers(), SAMPLES, "--dtype", "fp16", "--keep-fp32", "*", "--force", "y")
    assert [result.node(name)["format"] for name in "aby"] == ["fp32", "fp32", "fp16"]
    done = mpconvert(tmp_path / "model.onnx", "--dtype", "fp16", "--keep-fp32", "nothing*", expect=2)
    assert "'nothing*' matches no node" in done.stderr


@pytest.mark.parametrize("layout", ["one", "many"])
def test_external_data_is_read_and_written(tmp_path, layout):
    path, data = save_case(tmp_path, two_layers(), SAMPLES)
    onnx.save(two_layers(), path, save_as_external_data=True, location="model.fp16.onnx.data", size_threshold=0)
    before = (tmp_path / "model.fp16.onnx.data").read_bytes()
    for extra in (["--keep-fp32", "a"], []):
        mpconvert(path, "--dtype", "fp16", "--data", data, "--external-data", layout, *extra)
    assert (tmp_path / "model.fp16.onnx.data").read_bytes() == before
    assert len(list(tmp_path.glob("model.fp16.onnx.*.data"))) == (1 if layout == "one" else 2)
    written = onnx.load(tmp_path / "model.fp16.onnx")
    assert sqnr_db(ort_outputs(two_layers(), SAMPLES)[0], ort_outputs(written, SAMPLES)[0]) > 50
