"""ONNX Runtime on Arm: the interpreter's arithmetic against a plain statement of it, and the forms that it takes."""

import math

import numpy as np
import onnx
import pytest
from comparing import validate
from harness import convert, make_model, ort_outputs, sqnr_db
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

ON_ARM = pytest.mark.parametrize("target", ["generic", "ort-arm"])
# Two sums that differ by a rounding now and then. Unrelated roundings of these sums agree to 50 dB at most.
SAME_DB = 70


def draw(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def add_in_fp16(a, b, start=0):
    """a @ b, with one fused multiply-add for each term."""
    sums = np.broadcast_to(start, (*a.shape[:-1], b.shape[-1])).astype(np.float64)
    for term in range(a.shape[-1]):
        sums = np.float16(sums + np.float64(a[..., term, None]) * b[..., term, None, :]).astype(np.float64)
    return sums


def agreement(folder, body, x, expected, *options, opset=21, **weights):
    """The SQNR of the interpreter's result against `expected`, which the original hands through."""
    kind = "float16" if x.dtype == np.float16 else "float"
    head = f"g ({kind}{list(x.shape)} x, float{list(expected.shape)} expected) => (float{list(expected.shape)} y)"
    model = make_model(f"{head} {{ {body} y = Cast<to=1>(z) }}", opset, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    original = make_model(f"{head} {{ y = Identity(expected) }}", opset)
    report = validate(folder, original, model, [{"x": x, "expected": expected}], "--min-sqnr", 1, *options)
    return report["min_sqnr_db"]


@ON_ARM
@pytest.mark.parametrize(("rows", "columns"), [(1, 150), (7, 5), (250, 37)])
def test_a_matmul_rounds_its_sum_after_each_term(tmp_path, target, rows, columns):
    x, w = draw(rows, 600), draw(600, columns, seed=1)
    case = (tmp_path, "z = MatMul(x, w)", x, add_in_fp16(x, w))
    assert agreement(*case, "--target", target, w=w) > SAME_DB
    assert agreement(*case, "--target", "ort-cpu", w=w) < 55


@pytest.mark.parametrize("body", ["z = Gemm(x, w, b)", "p = MatMul(x, w) z = Add(p, b)"])
def test_sums_start_from_the_bias(tmp_path, body):
    x, w, b = draw(4, 512), draw(512, 20, seed=1) / 16, np.full(20, 1000, np.float16)
    expected = add_in_fp16(x, w, b)
    assert sqnr_db(expected, np.float16(add_in_fp16(x, w) + b)) < 60
    assert agreement(tmp_path, body, x, expected, w=w, b=b) > 100


def test_transposed_weights_and_stacks_of_matrices(tmp_path):
    x, w, b = draw(6, 600), draw(40, 600, seed=1), draw(40)
    assert (
        agreement(tmp_path, "z = Gemm<transB=1>(x, w, b)", x, np.float16(add_in_fp16(x, w.T) + b), w=w, b=b) > SAME_DB
    )
    x, w = draw(3, 5, 600), draw(3, 600, 9, seed=1)
    assert agreement(tmp_path, "z = MatMul(x, w)", x, add_in_fp16(x, w), w=w) > SAME_DB


@pytest.mark.parametrize(("channels", "groups", "size"), [(64, 1, 3), (600, 2, 1), (19, 19, 5), (64, 2, 3)])
def test_a_convolution_adds_tap_by_tap_and_channel_by_channel(tmp_path, channels, groups, size):
    filters, pad = channels if groups == channels else 12, size // 2
    x, w, b = draw(2, channels, 5, 6), draw(filters, channels // groups, size, size, seed=1), draw(filters)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), (size, size), (2, 3))
    parts = [
        add_in_fp16(
            taps.transpose(0, 2, 3, 4, 5, 1).reshape(2, 30, -1), own.T.swapaxes(0, 1).reshape(-1, len(own)), start
        )
        for taps, own, start in zip(np.split(windows, groups, 1), np.split(w, groups), np.split(b, groups), strict=True)
    ]
    expected = np.concatenate(parts, -1).swapaxes(1, 2).reshape(2, filters, 5, 6)
    body = f"z = Conv<group={groups}, pads={[pad] * 4}>(x, w, b)"
    assert agreement(tmp_path, body, x, expected, w=w, b=b) > SAME_DB + 5


def test_a_pool_stops_growing_and_a_reduction_does_not(tmp_path):
    x = np.ones((1, 4, 64, 64), np.float16)
    assert agreement(tmp_path, "z = GlobalAveragePool(x)", x, np.full((1, 4, 1, 1), 2048 / 4096)) > 100
    assert agreement(tmp_path, "z = ReduceMean(x, axes)", x, np.ones((1, 4, 1, 1)), axes=[2, 3]) > 100


def test_erf_is_off_by_a_few_thousandths(tmp_path):
    x = draw(1, 2000)
    case = (tmp_path, "z = Erf(x)", x, np.vectorize(math.erf)(x.astype(np.float64)))
    assert 50 < agreement(*case) < 60
    assert agreement(*case, "--target", "ort-cpu") > 70


def rounded_by_rows(x):
    low, high = np.minimum(x.min(1, keepdims=True), 0), np.maximum(x.max(1, keepdims=True), 0)
    factor = 255 / (high - low)
    zero = np.rint(-low * factor)
    return np.clip(np.rint(x * factor), -zero, 255 - zero) / factor


def rounded_in_blocks(x):
    blocks = x.reshape(len(x), -1, 32)
    scales = np.abs(blocks).max(-1, keepdims=True) / 127
    return (np.rint(blocks / scales) * scales).reshape(x.shape)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
def test_kleidiai_rounds_whole_rows_unless_there_are_zero_points(tmp_path, is_packed, has_zero_points):
    x, scales = draw(5, 128, dtype=np.float32), 2 + draw(8, 4, dtype=np.float32) / 4
    x[:, 3] = 40
    codes = np.random.default_rng(1).integers(0, 16, (8, 4, 32), np.uint8)
    truncated = (scales.view(np.uint32) & 0xFFFF0000).view(np.float32)
    rounded, used = (rounded_in_blocks(x), scales) if has_zero_points else (rounded_by_rows(x), truncated)
    expected = rounded @ ((codes - 8.0) * used[..., None]).reshape(8, 128).T
    operands = "q, s, zeros" if has_zero_points else "q, s"
    if is_packed:
        body = f"z = com.microsoft.MatMulNBits<K=128, N=8, bits=4, block_size=32, accuracy_level=4>(x, {operands})"
        weights = {"q": codes[..., ::2] | codes[..., 1::2] << 4, "s": scales, "zeros": np.full((8, 2), 0x88, np.uint8)}
    else:
        body = f"w = DequantizeLinear<axis=0, block_size=32>({operands}) z = MatMul(x, w)"
        int4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
        weights = {"q": (codes.reshape(8, 128).T - 8.0).astype(int4), "s": scales.T, "zeros": np.zeros((4, 8), int4)}
    assert agreement(tmp_path, body, x, expected, **weights) > 100


def test_older_releases_round_whole_rows_despite_zero_points(tmp_path):
    x, codes = draw(5, 32, dtype=np.float32), np.full((8, 1, 16), 0x99, np.uint8)
    body = "z = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32, accuracy_level=4>(x, q, s, zeros)"
    weights = {"q": codes, "s": np.ones((8, 1), np.float32), "zeros": np.full((8, 1), 0x88, np.uint8)}
    expected = rounded_by_rows(x) @ np.ones((32, 8), np.float32)
    assert agreement(tmp_path, body, x, expected, "--runtime-version", "1.28", **weights) > 100


def long_sum(dtype=np.float32):
    kind = "float16" if dtype == np.float16 else "float"
    model = make_model(
        f"g ({kind}[8,4096] x) => ({kind}[8,16] y) {{ y = MatMul(x, w) }}", w=draw(4096, 16, dtype=dtype)
    )
    return model, [{"x": draw(8, 4096, dtype=dtype, seed=seed)} for seed in range(1, 13)]


@pytest.mark.parametrize(("target", "expected"), [("generic", "fp32"), ("ort-arm", "fp32"), ("ort-cpu", "fp16")])
def test_a_sum_that_would_miss_the_budget_on_arm_is_widened(tmp_path, target, expected):
    result = convert(tmp_path, *long_sum(), "--dtype", "fp16", "--target", target, "--min-sqnr", 55)
    assert result.node("y")["format"] == expected
    assert result.model.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_what_the_original_loses_on_arm_is_no_error_of_its_conversion(tmp_path):
    model, samples = long_sum(np.float16)
    assert validate(tmp_path, model, model, samples)["min_sqnr_db"] == 200


def pooled(pool, opset, size=8):
    text = f"""g (float[1,4,{size},{size}] x) => (float[1,4,H,W] y) {{
        a = Conv(x, w) {pool} y = Conv(p, v) }}"""
    model = make_model(text, opset, w=draw(8, 4, 1, 1, dtype=float), v=draw(4, 8, 1, 1, dtype=float))
    return model, [{"x": 1 + draw(1, 4, size, size, dtype=float, seed=seed)} for seed in range(8)]


def type_of(model, value):
    infos = onnx.shape_inference.infer_shapes(model).graph.value_info
    return next(info.type.tensor_type.elem_type for info in infos if info.name == value)


@ON_ARM
@pytest.mark.parametrize(
    ("pool", "opset", "options", "written_opset", "is_fp16"),
    [
        ("p = MaxPool<kernel_shape=[2,2]>(a)", 11, [], 12, True),
        ("p = MaxPool<kernel_shape=[2,2]>(a)", 11, ["--max-opset", 11], 11, False),
        ("m, i = MaxPool<kernel_shape=[2,2]>(a) p = MaxUnpool<kernel_shape=[2,2]>(m, i)", 13, [], 13, False),
        ("p = AveragePool<kernel_shape=[2,2]>(a)", 18, [], 18, True),
        ("p = AveragePool<kernel_shape=[2,2]>(a)", 19, ["--mode", "pure"], 19, False),
    ],
)
def test_no_pool_is_written_that_arm_refuses(tmp_path, target, pool, opset, options, written_opset, is_fp16):
    model = convert(tmp_path, *pooled(pool, opset), "--dtype", "fp16", "--target", target, *options).model
    node = next(node for node in model.graph.node if node.op_type.endswith("Pool"))
    assert model.opset_import[0].version == written_opset
    assert (type_of(model, node.input[0]) == onnx.TensorProto.FLOAT16) == is_fp16


@pytest.mark.parametrize(("size", "expected"), [(8, "fp16"), (16, "fp32")])
def test_a_long_pool_stays_in_fp32(tmp_path, size, expected):
    result = convert(tmp_path, *pooled("p = GlobalAveragePool(a)", 17, size), "--dtype", "fp16")
    assert result.node("p")["format"] == expected


@pytest.mark.parametrize(("target", "inputs"), [("generic", 4), ("ort-arm", 4), ("ort-cpu", 3)])
def test_four_bits_have_zero_points_wherever_arm_may_run_them(tmp_path, target, inputs):
    model, samples = long_sum()
    result = convert(tmp_path, model, samples, "--weights-dtype", "int4", "--contrib-ops", "on", "--target", target)
    (layer,) = (node for node in result.model.graph.node if node.op_type == "MatMulNBits")
    assert len(layer.input) == inputs
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 19


def test_packed_layers_take_fp32_on_arm(tmp_path):
    options = ["--dtype", "fp16", "--weights-dtype", "int4", "--contrib-ops", "on", "--target", "ort-arm"]
    model = convert(tmp_path, *long_sum(), *options).model
    (layer,) = (node for node in model.graph.node if node.op_type == "MatMulNBits")
    assert type_of(model, layer.input[0]) == onnx.TensorProto.FLOAT


FOR_SPEED = ["--dtype", "int8", "--target", "ort-arm", "--objective", "speed", "--min-sqnr", 15]


def convolutions(channels):
    """Two 1x1 convolutions of so many channels."""
    shape = [1, channels, 16, 16]
    weights = {name: draw(channels, channels, 1, 1, dtype=float, seed=seed) for seed, name in enumerate("wv")}
    text = f"g (float{shape} x) => (float{shape} y) {{ a = Conv(x, w) b = Relu(a) c = Conv(b, v) y = Relu(c) }}"
    return make_model(text, **weights), [{"x": draw(*shape, dtype=float, seed=seed)} for seed in range(8)]


@pytest.mark.parametrize(("channels", "expected", "least", "most"), [(256, "int8", 2, 3), (4, "fp32", 0.99, 1.01)])
def test_speed_is_estimated_with_no_runtime(tmp_path, channels, expected, least, most):
    result = convert(tmp_path, *convolutions(channels), *FOR_SPEED)
    assert result.node("a")["format"] == expected
    assert least < result.report["search"]["estimated_speedup"] < most
    assert "estimated from the target's instructions" in result.done.stdout + result.done.stderr


def test_another_cpu_checks_the_model_and_its_times_count_for_nothing(tmp_path):
    alone = convert(tmp_path, *convolutions(64), *FOR_SPEED)
    checked = convert(tmp_path, *convolutions(64), *FOR_SPEED, "--runtime", "bundled")
    assert checked.model.graph == alone.model.graph
    assert checked.report["search"]["estimated_speedup"] == alone.report["search"]["estimated_speedup"]
    assert checked.report["runtime"]["speedup"] is None
    assert checked.report["runtime"]["min_sqnr_db"] > 15


def test_an_estimate_meets_no_least_speedup(tmp_path):
    result = convert(tmp_path, *convolutions(64), *FOR_SPEED, "--runtime", "bundled", "--min-speedup", 1.01, expect=1)
    assert "only an Arm CPU can time" in result.done.stdout + result.done.stderr


def test_chains_of_reshapes_take_one_kernel_or_none(tmp_path):
    text = """g (float[1,4,32] x) => (float[4,32] y) {
        a = Squeeze(x, first) b = Unsqueeze(a, first) c = MatMul(b, w) d = Transpose<perm=[1,0,2]>(c)
        e = Squeeze(d, second) f = Transpose(e) y = Gemm<transA=1>(f, w) }"""
    model = make_model(text, w=draw(32, 32, dtype=float), first=[0], second=[1])
    samples = [{"x": draw(1, 4, 32, dtype=float, seed=seed)} for seed in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16", "--target", "ort-arm")
    assert [op for op in result.ops() if op != "Cast"] == ["MatMul", "Reshape", "Transpose", "Gemm"]
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 55
