"""--opt-level O1, alone as --dtype fp32: the function stays, the nodes go."""

import numpy as np
import pytest
from harness import convert, make_model, ort_outputs

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def simplified(folder, model, **sample):
    """Also checks the outputs in ONNX Runtime, and that simplifying again changes nothing."""
    sample = sample or {"x": normal(*(dim.dim_value or 2 for dim in model.graph.input[0].type.tensor_type.shape.dim))}
    result = convert(folder, model, [sample], "--dtype", "fp32")
    assert [value.name for value in result.model.graph.output] == [value.name for value in model.graph.output]
    before, after = ort_outputs(model, [sample], optimize=False), ort_outputs(result.model, [sample], optimize=False)
    for expected, actual in zip(before, after, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    again = convert(folder / "again", result.model, [], "--dtype", "fp32", "--no-validate")
    assert again.model.graph.node == result.model.graph.node
    return result


def batch_norm(channels):
    return {"g": normal(channels), "b": normal(channels), "m": normal(channels), "v": normal(channels) ** 2 + 0.1}


@pytest.mark.parametrize(
    ("product", "shape", "weight", "bias"),
    [
        ("Conv <group = 2> (x, W, B)", "1, 4, 5, 5", (6, 2, 3, 3), (6,)),
        ("Conv (x, W)", "1, 4, 5", (6, 4, 3), (6,)),
        ("ConvTranspose <group = 2> (x, W, B)", "1, 4, 5, 5", (4, 3, 2, 2), (6,)),
        ("Gemm <alpha = 0.5, beta = 2.0> (x, W, B)", "3, 4", (4, 6), (1, 6)),
        ("Gemm <transB = 1> (x, W, B)", "3, 4", (6, 4), ()),
    ],
)
def test_batch_norm_folds(tmp_path, product, shape, weight, bias):
    unknown = ", ".join("?" * len(weight))
    text = f"g (float[{shape}] x) => (float[{unknown}] y) {{ c = {product} y = BatchNormalization(c, g, b, m, v) }}"
    result = simplified(tmp_path, make_model(text, W=normal(*weight), B=normal(*bias), **batch_norm(6)))
    assert [node.name for node in result.model.graph.node] == ["c"]


def test_only_per_channel_arithmetic_folds(tmp_path):
    text = """g (float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {
        c = Conv(x, W) d = Mul(channel, c) e = Sub(channel, d) f = Div(e, two) y = Add(f, column) }"""
    model = make_model(text, W=normal(4, 4, 1, 1), channel=normal(4, 1, 1), two=2.0, column=normal(4))
    assert simplified(tmp_path, model).ops() == ["Conv", "Add"]


def test_shared_weights_and_read_results_block_folding(tmp_path):
    text = """g (float[1, 4, 4] x) => (float[1, 4, 4] y, float[1, 4, 4] z, float[1, 4, 4] e) {
        c = Conv(x, W) d = BatchNormalization(c, g, b, m, v) y = Conv(d, W)
        e = Conv(x, V) z = BatchNormalization(e, g, b, m, v) }"""
    model = make_model(text, W=normal(4, 4, 1), V=normal(4, 4, 1), **batch_norm(4))
    assert simplified(tmp_path, model).ops().count("BatchNormalization") == 2


def test_pass_through_and_dead_nodes_go_but_outputs_stay(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y, float[2, 3] copy, float[2, 3] twin) {
        a = Identity(x) b, mask = Dropout(a) c = Cast <to = 1> (b) unused = Exp(c) d = Relu(c)
        y = Identity(d) twin = Identity(d) copy = Dropout(x) }"""
    assert simplified(tmp_path, make_model(text)).ops() == ["Relu", "Identity", "Identity"]


def test_shape_arithmetic_folds_where_dimensions_are_known(tmp_path):
    text = """g (float[N, 3, 4] x) => (float[N, 12] y) {
        s = Shape(x) h = Gather(s, one) w = Gather(s, two) area = Mul(h, w)
        target = Concat <axis = 0> (rest, area) y = Reshape(x, target) }"""
    assert simplified(tmp_path, make_model(text, one=[1], two=[2], rest=[-1])).ops() == ["Reshape"]


def test_large_weights_fold_only_if_the_file_does_not_grow(tmp_path):
    text = """g (float[2, 200] x) => (float[2, 200] y) {
        t = Transpose(W) a = MatMul(x, t)
        top, bottom = Split(V) b = MatMul(a, top) c = MatMul(b, bottom)
        tied = Transpose(T) d = MatMul(c, T) e = MatMul(d, tied)
        ones = ConstantOfShape <value = float[1] {0.01}> (square) y = MatMul(e, ones) }"""
    weights = {name: normal(rows, 200) / 14 for name, rows in {"W": 200, "V": 400, "T": 200}.items()}
    model = make_model(text, square=[200, 200], **weights)
    result = simplified(tmp_path, model)
    assert [op for op in result.ops() if op != "MatMul"] == ["Transpose", "ConstantOfShape"]
    assert result.model.ByteSize() < model.ByteSize() + 1000


def test_stored_forms_of_weights_stay(tmp_path):
    text = """g (float[2, 2] x) => (float[2, 2] y) {
        w = Cast <to = 1> (half) a = MatMul(x, w) v = DequantizeLinear(codes, scale) y = MatMul(a, v) }"""
    model = make_model(text, half=normal(2, 2).astype(np.float16), codes=np.eye(2, dtype=np.int8), scale=0.5)
    assert simplified(tmp_path, model).ops() == ["Cast", "MatMul", "DequantizeLinear", "MatMul"]


def test_random_nodes_are_no_constants(tmp_path):
    model = make_model("g (float[2] x) => (float[2] y) { r = RandomNormal <shape = [2]> () y = Add(x, r) }")
    assert convert(tmp_path, model, [], "--dtype", "fp32").ops() == ["RandomNormal", "Add"]


def test_subgraphs_are_simplified(tmp_path):
    text = """g (float[1, 4, 4] x, bool flag) => (float[1, 4, 4] y) {
        outer = Conv(x, V)
        y = If(flag) <
            then_branch = a () => (float[1, 4, 4] p) {
                w = Neg(W) c = Conv(x, w) n = BatchNormalization(c, g, b, m, v) p = Identity(n) },
            else_branch = b () => (float[1, 4, 4] q) { q = BatchNormalization(outer, g, b, m, v) } > }"""
    model = make_model(text, W=normal(4, 4, 1), V=normal(4, 4, 1), **batch_norm(4))
    result = simplified(tmp_path, model, x=normal(1, 4, 4), flag=True)
    assert sorted(result.ops()) == ["BatchNormalization", "Conv", "Conv", "If"]


CENTRE = "mean = ReduceMean(x, last) d = Sub(x, mean)"
ROOT = "variance = ReduceMean(square, last) padded = Add(variance, eps) root = Sqrt(padded)"
LAYER_NORM = f"{CENTRE} square = Pow(d, two) {ROOT} n = Div(d, root)"
RMS_NORM = f"square = Mul(x, x) {ROOT} inverse = Reciprocal(root) n = Mul(x, inverse)"
ERF = "a = Div(x, sqrt2) e = Erf(a) s = Add(e, one)"
TANH = "cube = Pow(x, three) k = Mul(cube, small) a = Add(x, k) b = Mul(slope, a) t = Tanh(b) s = Add(one, t)"


def pattern_model(body, opset):
    numbers = {"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "eps": 1e-5, "sqrt2": 2**0.5, "small": 0.044715}
    numbers |= {"slope": 0.7978846, "last": [-1], "gain": normal(8), "bias": normal(8), "rows": normal(3, 1)}
    used = {name: value for name, value in numbers.items() if f"{name})" in body or f"({name}," in body}
    return make_model(f"g (float[N, 3, 8] x) => (float[N, 3, 8] y) {{ {body} }}", opset, **used)


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        (f"{LAYER_NORM} m = Mul(n, gain) y = Add(m, bias)", 18, ["LayerNormalization"]),
        (f"{LAYER_NORM} m = Mul(n, rows) y = Add(m, bias)", 18, ["LayerNormalization", "Mul", "Add"]),
        (f"{LAYER_NORM} m = Mul(gain, n) y = Add(m, rows)", 18, ["LayerNormalization", "Add"]),
        (f"{CENTRE} square = Mul(d, d) {ROOT} e = Sub(x, mean) y = Div(e, root)", 18, ["LayerNormalization"]),
        (f"{RMS_NORM} y = Mul(gain, n)", 23, ["RMSNormalization"]),
        (f"{ERF} p = Mul(x, s) y = Mul(p, half)", 20, ["Gelu"]),
        (f"{ERF} h = Mul(half, s) y = Mul(x, h)", 20, ["Gelu"]),
        (f"{TANH} h = Mul(x, half) y = Mul(h, s)", 20, ["Gelu"]),
    ],
)
def test_written_out_patterns_fuse(tmp_path, body, opset, expected):
    assert simplified(tmp_path, pattern_model(body, opset)).ops() == expected


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (f"{RMS_NORM} y = Mul(gain, n)", 22),
        (f"{ERF} p = Mul(x, s) y = Mul(p, half)", 19),
        (f"{LAYER_NORM} y = Add(n, root)", 18),
        (f"{ERF.replace('sqrt2', 'two')} p = Mul(x, s) y = Mul(p, half)", 20),
        (f"{ERF} r = Relu(x) p = Mul(r, s) y = Mul(p, half)", 20),
    ],
)
def test_near_misses_and_old_opsets_stay(tmp_path, body, opset):
    model = pattern_model(body, opset)
    assert simplified(tmp_path, model).ops() == [node.op_type for node in model.graph.node]


def test_o0_leaves_the_graph(tmp_path):
    model = make_model("g (float[2] x) => (float[2] y) { a = Identity(x) y = Relu(a) }")
    result = convert(tmp_path, model, [], "--dtype", "fp32", "--opt-level", "O0")
    assert result.ops() == ["Identity", "Relu"]
