"""What ONNX's own operator tests leave out: old opsets, empty tensors, scalars, and sizes that use threads and SIMD."""

import re
from itertools import product

import numpy as np
import pytest
from harness import ROOT, make_model, mpconvert, ort_outputs, save_case
from onnx import TensorProto, defs
from onnx.reference import ReferenceEvaluator
from operator_cases import Case, build, check_against_ort, drawn, ints, real, run_tool

BIG, INT_MAX = (3, 37, 41, 29), 2**63 - 1


def old_opsets():
    x, image = real(2, 3, 4), real(1, 2, 5, 7)
    yield Case("Slice", 9, x, starts=[1, -3], ends=[9, -1], axes=[0, 2])
    yield Case("Slice", 9, x, starts=[1], ends=[2])
    yield Case("Split", 9, x, axis=2, split=[1, 3], outputs=2)
    yield Case("Split", 11, x, axis=-1, outputs=2)
    yield Case("Squeeze", 11, real(1, 3, 1), axes=[-1])
    yield Case("Squeeze", 9, real(1, 3, 1))
    yield Case("Unsqueeze", 11, x, axes=[-1, 0])
    yield Case("Dropout", 9, x, ratio=0.3)
    yield Case("TopK", 9, x, k=2, axis=1, outputs=2)
    yield Case("TopK", 10, x, [3], outputs=2)
    yield Case("Scatter", 9, x, ints(0, 3, 2, 1, 4), real(2, 1, 4), axis=1)
    yield Case("OneHot", 9, [[0, 2], [5, 1]], 3, [0.5, 2.0], axis=1)
    yield Case("Hardmax", 11, x)
    yield Case("Upsample", 7, image, scales=[1.0, 1.0, 2.0, 1.5])
    yield Case("RoiAlign", 10, image, [[0.5, 1, 6, 4], [-2, 2, 2.2, 9]], [0, 0], output_height=2, output_width=3)
    yield Case("DFT", 17, real(2, 12, 3, 2))
    for mode in ("constant", "edge", "reflect"):
        yield Case("Pad", 10, x, pads=[0, 2, 1, 1, 0, 3], mode=mode, value=1.5)
    for mode in ("nearest", "linear"):
        yield Case("Upsample", 9, image, [1, 1, 2.5, 3], mode=mode)
        yield Case("Resize", 10, image, [1, 1, 0.6, 1.7], mode=mode)
    for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
        yield Case("Reduce" + op, 11, x, axes=[0, -1], keepdims=0)
    for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare"):
        yield Case("Reduce" + op, 11, ints(-5, 5, 3, 4, dtype=np.int32), axes=[1])


def empty_tensors_and_scalars():
    empty, scalar = real(2, 0, 3), real()
    for x in (empty, scalar):
        yield from (Case(op, 18, x) for op in ("Identity", "Shape", "Size", "ReduceSum", "ReduceMax", "ReduceProd"))
        yield Case("Unsqueeze", 18, x, [0])
        yield Case("Expand", 18, x, [2, 1, 1, 3])
        yield Case("Flatten", 18, x, axis=0)
        yield Case("QuantizeLinear", 18, x, 0.1, np.int8(3))
    yield Case("Reshape", 18, scalar, [1, -1])
    yield Case("Reshape", 18, real(1, 1), ints(0, 1, 0))
    yield Case("Reshape", 18, empty, [0, 5], allowzero=1)
    yield Case("ConstantOfShape", 18, ints(0, 1, 0))
    yield Case("ConstantOfShape", 18, [2, 0])
    yield Case("Concat", 18, empty, real(2, 4, 3), empty, axis=1)
    yield Case("Concat", 18, empty, empty, axis=2)
    yield Case("Split", 18, real(4, 2), [0, 4, 0], outputs=3)
    yield Case("Slice", 18, empty, [0], [1], [2])
    yield Case("Slice", 18, real(4), [3], [1])
    yield Case("Gather", 18, real(4), -1)
    yield Case("Gather", 18, real(4, 2), ints(0, 1, 3, 0))
    yield Case("Gather", 18, empty, [1, 0, 1])
    yield Case("GatherElements", 18, real(2, 3), ints(0, 1, 0, 3))
    yield Case("GatherND", 18, real(2, 3), ints(0, 1, 0, 1))
    yield Case("ScatterND", 18, real(2, 3), ints(0, 1, 0, 1), real(0, 3))
    yield Case("Tile", 18, real(2, 3), [0, 2])
    yield Case("Pad", 18, empty, [0, 1, 0, 0, 1, 0], 2.0)
    yield Case("ReduceSum", 18, empty, [1])
    yield Case("ReduceSum", 18, empty, [2])
    yield Case("CumSum", 18, empty, 1)
    yield Case("Trilu", 18, empty)
    yield Case("TopK", 18, real(3), [0], outputs=2)
    yield Case("NonZero", 18, np.zeros((2, 3), np.float32))
    yield Case("Compress", 18, real(3), [False, False])
    yield Case("Range", 18, 5, 1, 2)
    yield Case("Resize", 18, real(0, 2, 3, 3), None, [1, 1, 2.0, 2])
    yield Case("NonMaxSuppression", 18, real(1, 0, 4), real(1, 2, 0), [5])
    yield Case("Einsum", 18, scalar, real(3), equation=",i->i")


def movement():
    for dtype in (np.uint8, np.float16, np.float32, np.int64):
        x = ints(0, 100, *BIG, dtype=dtype)
        yield Case("Slice", 19, x, [1, -2, 28], [INT_MAX, -INT_MAX, 2], [1, 2, 3], [1, -1, -3])
        yield Case("Concat", 19, x, x[..., :2], x, axis=-1)
        yield Case("Expand", 19, x[:, :1, :, :1], BIG)
        yield from (Case("Gather", 19, x, ints(-3, 3, 5, 7), axis=axis) for axis in (1, 3))
    x = real(*BIG)
    yield Case("Split", 19, x, axis=1, num_outputs=3, outputs=3)
    yield Case("Tile", 19, x, [1, 2, 1, 2])
    yield Case("GatherElements", 19, x, ints(-41, 41, 2, 30, 50, 20), axis=2)
    yield Case("GatherND", 19, x, ints(0, 37, 3, 9, 2), batch_dims=1)
    yield Case("ScatterND", 19, x, ints(0, 3, 3, 3), real(3, 29), reduction="add")
    yield Case("ReverseSequence", 19, x, [37, 1, 20], batch_axis=0, time_axis=1)
    yield from (Case("Pad", 19, x, [0, -2, 3, 4, 0, 1, -5, 6], mode=mode) for mode in ("constant", "edge", "reflect"))
    yield Case("Pad", 19, x, [3, 4, 5, 6], None, [-1, 1], mode="wrap")


def reductions():
    x = real(*BIG)
    for op, axes in product(("Sum", "Mean", "Max", "L2", "LogSumExp"), ([0], [3], [1, 2], [0, 2], [0, 1, 2, 3])):
        yield Case("Reduce" + op, 18, np.abs(x), axes)
    ties = ints(0, 9, *BIG, dtype=np.float32) - 4
    yield from (Case("ArgMin", 18, ties, axis=axis, select_last_index=last) for axis, last in product((1, 3), (0, 1)))
    yield from (Case("TopK", 18, ties, [7], axis=2, largest=largest, outputs=2) for largest in (0, 1))
    yield Case("CumSum", 18, x, 2, reverse=1, exclusive=1)
    yield Case("Unique", 18, ints(0, 2, 2, 30, 2), axis=1, sorted=0, outputs=4)
    yield Case("NonMaxSuppression", 18, real(2, 200, 4), real(2, 3, 200), [30], [0.3], [0.1])
    yield Case("Det", 18, real(3, 5, 5))
    for length, one_sided in product((1, 16, 60, 97), (0, 1)):
        yield Case("DFT", 20, real(2, 70, 1), length, onesided=one_sided)
    yield Case("STFT", 18, real(2, 500, 1), 40, real(100))
    yield Case("Einsum", 18, real(2, 3, 4, 5), real(2, 6, 3, 5), equation="bhqd,bkhd->bhqk")
    yield Case("Einsum", 18, real(3, 4), real(4, 5), real(5, 5, 2), equation="ij,jk,kkl")
    yield Case("Einsum", 18, real(2, 1, 3, 4), real(1, 5, 4), equation="...ij,...j->i...")


def images():
    x = real(2, 3, 19, 23)
    transforms = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    for transform, sizes in product(transforms, ([2, 3, 38, 46], [2, 3, 7, 50], [2, 3, 1, 9])):
        given = {"coordinate_transformation_mode": transform}
        yield from (Case("Resize", 19, x, None, None, sizes, mode=mode, **given) for mode in ("linear", "cubic"))
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            yield Case("Resize", 19, x, None, None, sizes, nearest_mode=rounding, **given)
    yield from (
        Case("Resize", 19, x, None, None, [2, 3, 6, 40], mode=mode, antialias=1) for mode in ("linear", "cubic")
    )
    yield Case("Resize", 19, real(*BIG), None, [1, 1, 2, 1.5], mode="linear")
    for mode, padding, aligned in product(
        ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        yield Case("GridSample", 19, x, real(2, 5, 6, 2), mode=mode, padding_mode=padding, align_corners=aligned)
    yield Case("MaxRoiPool", 19, x, [[0, 1, 2, 30.0, 20], [1, 8, 8, 9, 60]], pooled_shape=[3, 2], spatial_scale=0.5)
    yield Case(
        "MaxUnpool", 19, real(1, 1, 2, 2), [[[[0, 7], [11, 24]]]], [1, 1, 5, 5], kernel_shape=[2, 2], strides=[2, 2]
    )
    yield Case("Col2Im", 19, real(2, 12, 12), [6, 7], [2, 3], strides=[2, 1], pads=[1, 0, 0, 1], dilations=[1, 2])


def recurrent():
    for (op, gates), direction, batch in product(
        (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("reverse", "bidirectional"), (1, 3)
    ):
        count, hidden = 1 + (direction == "bidirectional"), 19
        weights = [
            real(count, gates * hidden, 5) / 3,
            real(count, gates * hidden, hidden) / 5,
            real(count, 2 * gates * hidden),
        ]
        state, lengths = real(count, batch, hidden), np.int32([4, 6, 1][:batch])
        inputs = [
            real(6, batch, 5),
            *weights,
            lengths,
            state,
            *([state / 2, real(count, 3 * hidden)] if gates == 4 else []),
        ]
        given = {"direction": direction, "hidden_size": hidden, "outputs": 2 + (gates == 4)}
        yield Case(op, 11, *inputs, **given)
        yield Case(op, 11, *inputs[:3], clip=0.7, **given)
        if op == "GRU":
            yield Case(op, 11, *inputs, linear_before_reset=1, **given)
            names, alphas = ["HardSigmoid", "LeakyRelu"] * count, [0.3, 0.1] * count
            yield Case(
                op, 11, *inputs, activations=names, activation_alpha=alphas, activation_beta=[0.4] * count, **given
            )
        if op == "LSTM":
            yield Case(op, 11, *inputs, input_forget=1, **given)


def quantization():
    x = real(*BIG) * 9
    for dtype in (np.int8, np.uint8, np.int16, np.uint16):
        codes = ints(0, 256, *BIG, dtype=dtype)
        layouts = [((), {}), ((37,), {"axis": 1}), ((29,), {"axis": -1})]
        layouts += [((3, 3, 41, 29), {"axis": 1, "block_size": 16}), ((3, 37, 41, 2), {"axis": 3, "block_size": 20})]
        for shape, given in layouts:
            scale, zero = np.abs(real(*shape)) / 8 + np.float32(0.01), ints(0, 99, *shape, dtype=dtype)
            yield Case("QuantizeLinear", 21, x, scale, zero, **given)
            yield Case("DequantizeLinear", 21, codes, scale, zero, **given)
    yield Case("QuantizeLinear", 21, np.arange(-300, 300) / 2, 1.0, np.int8(1))
    yield Case("DequantizeLinear", 21, ints(-(2**30), 2**30, 50, dtype=np.int32), np.abs(real(50)), axis=0)
    yield from (Case("DynamicQuantizeLinear", 21, values, outputs=3) for values in (x, np.abs(x), 0 * x))
    # ONNX Runtime is exact on every host where both operands are unsigned.
    image, filters = ints(0, 256, 2, 80, 9, 8, dtype=np.uint8), ints(0, 256, 6, 40, 3, 3, dtype=np.uint8)
    zero, window = np.uint8(7), {"group": 2, "pads": [1, 0, 1, 2], "strides": [1, 2]}
    yield Case("ConvInteger", 21, image, filters, zero, zero, **window)
    scales, bias = 2.0 ** ints(-12, -9, 6), ints(-9999, 9999, 6, dtype=np.int32)
    yield Case(
        "QLinearConv",
        21,
        image,
        2**-4,
        zero,
        filters,
        scales,
        np.full(6, 128, np.uint8),
        1.0,
        np.uint8(100),
        bias,
        **window,
    )
    a, b = ints(0, 256, 2, 5, 700, dtype=np.uint8), ints(0, 256, 700, 6, dtype=np.uint8)
    yield Case("MatMulInteger", 21, a, b, zero, ints(0, 256, 6, dtype=np.uint8))
    yield Case("QLinearMatMul", 21, a, 2**-4, zero, b, scales, np.full(6, 128, np.uint8), 1.0, np.uint8(100))


CASES = drawn([old_opsets, empty_tensors_and_scalars, movement, reductions, images, recurrent, quantization])


@pytest.mark.parametrize("group", CASES)
def test_agrees_with_onnx_runtime(tmp_path, group):
    check_against_ort(tmp_path, CASES[group])


@pytest.mark.parametrize("isa", ["ALL", "AVX2", "SSE41"])
def test_integer_products_never_saturate_or_round(tmp_path, isa):
    a, b = ints(250, 256, 3, 3001, dtype=np.uint8), ints(120, 128, 3001, 4, dtype=np.int8)
    wide = ints(250, 256, 1, 2, 1501, dtype=np.uint8)
    cases = [Case("MatMulInteger", 13, a, b), Case("ConvInteger", 13, wide, wide)]
    found = run_tool(tmp_path, *build(cases), env={"ONEDNN_MAX_CPU_ISA": isa})
    assert np.array_equal(found["n0_out0"], a.astype(np.int64) @ b)
    assert found["n1_out0"].item() == np.sum(wide.astype(np.int64) ** 2)


def test_reductions_pass_nan_on(tmp_path):
    x = real(40, 40)
    x[17, 5] = np.nan
    found = run_tool(
        tmp_path, *build([Case(op, 18, x, [axis]) for op in ("ReduceMax", "ReduceMin") for axis in (0, 1)])
    )
    assert [np.isnan(value).sum() for value in found.values()] == [1] * 4


def check_against_reference(folder, model, feed):
    found = run_tool(folder, model, feed)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feed)
    for output, values in zip(model.graph.output, expected, strict=True):
        assert np.array_equal(found[output.name], values, equal_nan=True)


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"])
def test_every_fp16_value_rounds_to_a_minifloat_as_onnx_defines(tmp_path, name):
    to = getattr(TensorProto, name)
    model = make_model(
        f"""g (float[?] x) => (float[?] saturated, float[?] overflowed) {{
          a = Cast<to = {to}>(x)
          b = Cast<to = {to}, saturate = 0>(x)
          saturated = Cast<to = 1>(a)
          overflowed = Cast<to = 1>(b)
        }}""",
        opset=24,
    )
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    check_against_reference(tmp_path, model, {"x": x[~np.isnan(x)]})


@pytest.mark.parametrize(
    ("floats", "codes"), list(product(("FLOAT", "FLOAT16", "BFLOAT16"), ("INT8", "UINT4", "INT2")))
)
def test_blocked_quantization_in_each_type_is_as_onnx_defines(tmp_path, floats, codes):
    floats, codes = getattr(TensorProto, floats), getattr(TensorProto, codes)
    model = make_model(
        f"""g (float[301, 45] x, float[301, 3] s, int8[301, 3] z) => (float[301, 45] y) {{
          values = Cast<to = {floats}>(x)
          scale = Cast<to = {floats}>(s)
          zero = Cast<to = {codes}>(z)
          q = QuantizeLinear<block_size = 16>(values, scale, zero)
          back = DequantizeLinear<block_size = 16>(q, scale, zero)
          y = Cast<to = 1>(back)
        }}""",
        opset=25,
    )
    feed = {
        "x": real(301, 45),
        "s": np.abs(real(301, 3)) / 4 + np.float32(0.01),
        "z": ints(0, 2, 301, 3, dtype=np.int8),
    }
    check_against_reference(tmp_path, model, feed)


def test_a_query_that_sees_no_key_gives_zeros(tmp_path):
    query, key, value = real(1, 1, 2, 4), real(1, 1, 3, 4), real(1, 1, 3, 4)
    mask = [[False, False, False], [False, True, False]]
    found = run_tool(tmp_path, *build([Case("Attention", 23, query, key, value, mask)]))["n0_out0"]
    assert np.allclose(found[0, 0], [np.zeros(4), value[0, 0, 1]])


def test_a_running_sum_stalls_in_a_native_accumulator(tmp_path):
    model, feed = build([Case("CumSum", 17, np.ones(3000, np.float16), 0)])
    totals = [run_tool(tmp_path, model, feed, "--accumulate", kind)["n0_out0"][-1] for kind in ("fp32", "native")]
    assert totals == [3000, 2048]


def test_sequences_and_optionals(tmp_path):
    model = make_model(
        """g (float[5, 2] x, float[2] offset) => (float[?, 2] joined, float[?, ?] stacked, int64 length, bool has) {
          parts = SplitToSequence(x, two)
          last = SequenceAt(parts, minus_one)
          more = SequenceInsert(parts, last, zero)
          fewer = SequenceErase(more)
          mapped = SequenceMap(fewer) <body = b (float[?, 2] part) => (float[?, 2] out) { out = Add(part, offset) }>
          joined = ConcatFromSequence<axis = 0>(mapped)
          rows = SplitToSequence<keepdims = 0>(x)
          maybe = Optional(rows)
          has = OptionalHasElement(maybe)
          surely = OptionalGetElement(maybe)
          stacked = ConcatFromSequence<axis = -1, new_axis = 1>(surely)
          length = SequenceLength(fewer)
        }""",
        two=2,
        minus_one=-1,
        zero=0,
    )
    feed = {"x": real(5, 2), "offset": real(2)}
    found = run_tool(tmp_path, model, feed)
    for output, expected in zip(model.graph.output, ort_outputs(model, [feed]), strict=True):
        assert np.array_equal(found[output.name].ravel(), expected)


def test_random_draws_follow_their_distributions_and_repeat(tmp_path):
    like = np.full(20000, 0.2)
    cases = [
        Case("RandomNormalLike", 17, like, mean=3.0, scale=2.0),
        Case("RandomUniform", 17, shape=[20000], low=1.0, high=4.0),
        Case("Bernoulli", 17, like),
        Case("Multinomial", 17, np.log([[0.25, 1e-30, 0.75]]), sample_size=20000),
    ]
    first, second = (run_tool(tmp_path / name, *build(cases)) for name in "ab")
    moments = [(3, 2), (2.5, 0.866), (0.2, 0.4), (1.5, 0.866)]
    for index, expected in enumerate(moments):
        draws = first[f"n{index}_out0"]
        assert np.allclose([draws.mean(), draws.std()], expected, rtol=0.04)
        assert np.array_equal(draws, second[f"n{index}_out0"])


X, HUGE = real(2, 3), 2**62
BAD_CASES = [
    (Case("Gather", 18, X, [2]), "index 2 is out of range"),
    (Case("GatherElements", 18, X, [[0, 0, 0, 0]]), "exceed"),
    (Case("GatherND", 18, X, [[0, -4]]), "index -4"),
    (Case("ScatterND", 18, X, [[0]], real(1, 4)), "updates"),
    (Case("ScatterElements", 18, X, [[HUGE]], [[1.0]]), "out of range"),
    (Case("Reshape", 18, X, [-1, -1]), "negative"),
    (Case("Expand", 18, X, [HUGE, 1, 1]), "exceeds"),
    (Case("Tile", 18, X, [HUGE, 4]), "exceeds"),
    (Case("Pad", 18, X, [INT_MAX, 0, INT_MAX, 0]), "out of range"),
    (Case("Pad", 18, X, [-3, 0, 0, 0]), "negative"),
    (Case("Slice", 18, X, [0], [1], [0], [0]), "step is 0"),
    (Case("Split", 18, X, [-1, 3], outputs=2), "positions"),
    (Case("Concat", 18, X, real(3, 2), axis=0), "can't join"),
    (Case("Range", 18, -HUGE, HUGE, 1), "too long"),
    (Case("TopK", 18, X, [4], outputs=2), "k is 4"),
    (Case("ReduceSum", 18, X, [2]), "axis 2"),
    (Case("Resize", 18, X, None, [1.0, np.nan]), "scale"),
    (Case("RoiAlign", 18, real(1, 1, 2, 2), real(1, 4), [1]), "no image 1"),
    (Case("GRU", 18, real(2, 1, 3), real(1, 6, 4), real(1, 6, 2), hidden_size=2), "W must"),
    (Case("DequantizeLinear", 18, np.int8(X), [1.0, 2.0]), "scale"),
    (Case("Einsum", 18, X, X, equation="ij,jk->ik"), "[3]"),
    (Case("Dropout", 18, X, 0.5, True), "training_mode"),
]


@pytest.mark.parametrize(("case", "message"), BAD_CASES, ids=[case.op for case, _ in BAD_CASES])
def test_bad_indices_and_shapes_are_errors(tmp_path, case, message):
    model, feed = build([case])
    path, data = save_case(tmp_path, model, [feed])
    assert message in mpconvert("run", path, "--data", data, "-o", tmp_path / "out", expect=2).stderr


def test_the_manual_accounts_for_every_onnx_operator():
    sections = (part.split("\n", 1) for part in (ROOT / "docs" / "operators.md").read_text().split("\n## "))
    listed = {heading: set(re.findall(r"`(\w+)`", text)) for heading, text in sections}
    schemas = [schema for schema in defs.get_all_schemas() if not schema.domain]
    others = [schema for schema in schemas if schema.name not in listed["Built in"]]
    with_body = {schema.name for schema in others if schema.has_function or schema.has_context_dependent_function}
    assert listed["Through function bodies"] == with_body
    assert listed["Left to ONNX Runtime"] == {schema.name for schema in others} - with_body
