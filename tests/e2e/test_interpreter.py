"""What the interpreter adds to its kernels: layouts, fusion, rounding, control flow, settings and errors."""

import json

import numpy as np
import pytest
from harness import make_model, mpconvert, ort_session, save_case, sqnr_db
from onnx import helper
from operator_cases import agree, run_tool


def real(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def check_against_ort(folder, model, feed, *options, env=None):
    actual = run_tool(folder, model, feed, *options, env=env)
    results = ort_session(model, optimize=False).run(None, feed)
    for output, expected in zip(model.graph.output, results, strict=True):
        assert agree(expected, actual[output.name]), output.name


def failure(folder, model, feed):
    path, data = save_case(folder, model, [feed])
    return mpconvert("run", path, "--data", data, "-o", folder / "out", expect=2).stderr


def trace(folder, model, feed, *options):
    path, data = save_case(folder, model, [feed])
    return mpconvert("run", path, "--data", data, "-o", folder / "out", *options, env={"MPCONVERT_TRACE": "ON"}).stderr


def keep_bits(values, bits):
    fraction, exponent = np.frexp(values.astype(np.float64))
    return np.ldexp(np.round(fraction * 2**bits), exponent - bits)


IMAGE_READERS = """g (float[2,3,7,9] x, float[2,6,7,9] other) => (
    float[?,?,?,?] mixed, float[?,?,?,?] joined, float[?,?,?,?] second, float[?,?,?,?] cut, float[?,?,?,?] padded,
    float[?,?,?,?] larger, float[?,?] means, float[?,?,?,?] peaks, float[?,?,?,?] turned, int64[4] shape,
    float[?,?,?,?,?] deeper, float[?,?,?,?] coded, float[?,?,?,?] normal, float[?,?,?,?] chosen) {
    image = Conv<pads=[1,1,1,1]>(x, w)
    by_row = Mul(image, row)
    by_channel = Add(channel, by_row)
    mixed = Sub(other, by_channel)
    joined = Concat<axis=-3>(other, image, mixed)
    first, second = Split<axis=1, num_outputs=2>(image)
    cut = Slice(image, starts, ends)
    padded = Pad<mode="reflect">(image, pads)
    larger = Resize<mode="linear">(image, , scales)
    means = ReduceMean<keepdims=0>(image, axes)
    peaks = ReduceMax(image, axes)
    turned = Transpose<perm=[2,0,3,1]>(image)
    shape = Shape(image)
    deeper = Add(image, five_axes)
    codes = QuantizeLinear<axis=1>(image, steps)
    coded = DequantizeLinear<axis=1>(codes, steps)
    shifted = BatchNormalization(image, steps, steps, steps, steps)
    normal = Relu(shifted)
    mask = Less(row, image)
    chosen = Where(mask, image, channel)
}"""


@pytest.mark.parametrize("options", [[], ["--kernels", "reference"], ["--max-memory", "1KB"], ["--threads", "3"]])
def test_readers_of_a_channels_last_image_see_it_as_the_graph_does(tmp_path, options):
    weights = {"w": real(6, 3, 3, 3), "row": real(9), "channel": real(6, 1, 1), "five_axes": real(2, 1, 1, 7, 1)}
    lists = {"starts": [0, 1, 2], "ends": [1, 4, 6], "pads": [0, 0, 1, 2, 0, 0, 3, 0], "axes": [1, 3]}
    steps = np.arange(1, 7, dtype=np.float32) / 8
    model = make_model(IMAGE_READERS, 18, scales=[1.0, 1, 2, 3], steps=steps, **weights, **lists)
    check_against_ort(tmp_path, model, {"x": real(2, 3, 7, 9), "other": real(2, 6, 7, 9)}, *options)


def test_a_value_is_not_overwritten_while_something_still_reads_it(tmp_path):
    model = make_model("""g (float[4,8] x) => (float[4,8] y, float[8,4] z, float[4,8] a) {
        a = Neg(x)
        b = Softmax(a)
        view = Reshape(b, shape)
        c = Exp(b)
        d = Softmax(b)
        z = Relu(view)
        y = Add(c, d)
    }""", shape=[8, 4])  # fmt: skip
    check_against_ort(tmp_path, model, {"x": real(4, 8)})


IMAGE_STEPS = [
    "Conv<pads=[1,1,1,1]>({a}, kernel)",
    "Conv({a}, point, terms)",
    "BatchNormalization({a}, terms, terms, terms, terms)",
    "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "Transpose<perm=[0,3,1,2]>({a})",
    "Softmax<axis=1>({a})",
    "Identity({a})",
    "Relu({a})",
    "Relu({a})",
    "Tanh({a})",
    "Mul({a}, terms)",
    "Add({a}, {b})",
    "Add({a}, {b})",
    "Max({a}, {b})",
    "Mean({a}, {b}, {a})",
]


@pytest.mark.parametrize("seed", range(12))
def test_fusion_and_buffer_reuse_keep_the_meaning_of_random_graphs(tmp_path, seed):
    random, lines = np.random.default_rng(seed), []
    for index in range(1, 61):
        a, b = (f"v{max(index - random.geometric(0.7), 0)}" for _ in range(2))
        lines.append(f"v{index} = " + random.choice(IMAGE_STEPS).format(a=a, b=b))
    outputs = ", ".join(f"float[1,6,6,6] v{index}" for index in range(10, 61, 10))
    model = make_model(
        f"g (float[1,6,6,6] v0) => ({outputs}) {{ {' '.join(lines)} }}",
        kernel=real(6, 6, 3, 3) / 8,
        point=real(6, 6, 1, 1) / 3,
        terms=np.linspace(0.3, 1, 6, dtype=np.float32),
    )
    check_against_ort(tmp_path, model, {"v0": real(1, 6, 6, 6)})


@pytest.mark.parametrize(("code", "bits"), [(10, 11), (16, 8)])
@pytest.mark.parametrize("kernels", ["fast", "reference"])
def test_every_16_bit_node_is_rounded_fused_or_not(tmp_path, code, bits, kernels):
    model = make_model(f"""g (float[50,41] x, float[41] s) => (float[41,50] y) {{
        a = Cast<to={code}>(x)
        b = Cast<to={code}>(s)
        c = Mul(a, b)
        d = Add(c, a)
        e = Transpose(d)
        f = Mul(e, e)
        y = Cast<to=1>(f)
    }}""")
    x, s = np.abs(real(50, 41)) + 1, np.abs(real(41)) + 1
    a, b = keep_bits(x, bits), keep_bits(s, bits)
    expected = keep_bits(keep_bits(keep_bits(a * b, bits) + a, bits).T ** 2, bits)
    np.testing.assert_array_equal(run_tool(tmp_path, model, {"x": x, "s": s}, "--kernels", kernels)["y"], expected)


def test_softmax_in_fp64_is_not_computed_in_fp32(tmp_path):
    model = make_model("g (double[3] x) => (double[3] y) { y = Softmax(x) }")
    x = np.array([0.1, 0.1 + 1e-10, -3])
    path, data = save_case(tmp_path, model)
    np.savez(data / "0.npz", x=x)
    mpconvert("run", path, "--data", data, "-o", tmp_path / "out")
    np.testing.assert_allclose(np.load(tmp_path / "out" / "000.npz")["y"], np.exp(x) / np.exp(x).sum(), rtol=1e-14)


def test_an_fp16_overflow_is_not_hidden_by_the_next_node(tmp_path):
    model = make_model(
        "g (float16[1,2] x) => (float16[1,1] y) { big = MatMul(x, w)  y = Div(big, ten) }",
        w=np.full((2, 1), 300, np.float16),
        ten=np.float16(10),
    )
    assert np.isposinf(run_tool(tmp_path, model, {"x": np.full((1, 2), 300, np.float16)})["y"]).all()


POST_OPS = """g (float[2,20,9,30] x, float[A,B,C,D] other) => (float[2,20,9,30] y) {{
    c = Conv<pads=[{0},{0},{0},{0}], group={1}>(x, w)
    n = BatchNormalization(c, terms, terms, terms, terms)
    s = Add(other, n)
    r = Relu(s)
    y = Clip(r, , six)
}}"""


def post_op_model(pad, group):
    w = real(20, 20 // group, 2 * pad + 1, 2 * pad + 1)
    return make_model(POST_OPS.format(pad, group), w=w, terms=np.abs(real(20)) + 0.1, six=6.0)


@pytest.mark.parametrize("instructions", ["ALL", "AVX2", "SSE41"])
@pytest.mark.parametrize(("pad", "group"), [(0, 1), (1, 1), (1, 20), (1, 2)])
def test_post_ops_take_any_operand_and_keep_nans(tmp_path, instructions, pad, group):
    model, x = post_op_model(pad, group), real(2, 20, 9, 30)
    with_nan = x.copy()
    with_nan[1, 19, 8, 29] = np.nan
    others = [real(2, 20, 9, 30), real(1, 20, 1, 1), real(1, 1, 1, 1), real(1, 20, 9, 30), real(2, 1, 1, 30)]
    samples = [{"x": x, "other": other} for other in others] + [{"x": with_nan, "other": others[0]}]
    path, data = save_case(tmp_path, model, samples)
    mpconvert("run", path, "--data", data, "-o", tmp_path / "out", env={"ONEDNN_MAX_CPU_ISA": instructions})
    session = ort_session(model, optimize=False)
    for index, sample in enumerate(samples):
        assert agree(session.run(None, sample)[0], np.load(tmp_path / "out" / f"{index:03}.npz")["y"]), index


def test_post_ops_are_fused_but_keep_a_nan_that_another_thread_meets(tmp_path):
    model, feed = post_op_model(1, 1), {"x": real(2, 20, 9, 30), "other": real(2, 20, 9, 30)}
    assert "fused Conv+BatchNormalization+Add+Relu+Clip" in trace(tmp_path, model, feed)
    feed["other"][1, 19, 8, 29] = np.nan
    assert np.isnan(run_tool(tmp_path, model, feed, "--threads", "2")["y"]).sum() == 1


@pytest.mark.parametrize("zero", [np.uint8(131), np.int8(0)])
def test_a_fused_quantization_pair_gives_the_same_bits(tmp_path, zero):
    text = "g (float[?] x) => (float[?] y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    model = make_model(text, s=0.25, z=zero)
    feed = {"x": np.r_[np.arange(-40, 40, 0.125), np.nan, np.inf, -np.inf, -0.01].astype(np.float32)}
    fused, plain = (run_tool(tmp_path / kind, model, feed, "--kernels", kind)["y"] for kind in ("fast", "reference"))
    assert fused.tobytes() == plain.tobytes()
    assert "fused QuantizeLinear+DequantizeLinear" in trace(tmp_path, model, feed)


def test_computed_weights_of_one_shape_are_kept_apart(tmp_path):
    codes = (real(128, 128) * 30).astype(np.int8)
    model = make_model("""g (float[2,128] x) => (float[2,128] a, float[2,128] b, float[2,128] c, float[2,128] d) {
        small = DequantizeLinear(codes, one)
        large = DequantizeLinear(codes, two)
        turned = Transpose(small)
        a = MatMul(x, small)
        b = MatMul(x, large)
        c = MatMul(x, turned)
        d = Gemm<transB=1>(x, large)
    }""", codes=codes, one=1.0, two=2.0)  # fmt: skip
    check_against_ort(tmp_path, model, {"x": real(2, 128)})


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_of_a_large_table_are_read_alone(tmp_path, dtype):
    table, rows = real(9000, 256).astype(dtype), np.array([[0, -1], [77, 8998]])
    text = "g (int64[2,2] i) => (float[2,2,256] y) { wide = Cast<to=1>(table)  y = Gather(wide, i) }"
    np.testing.assert_array_equal(run_tool(tmp_path, make_model(text, table=table), {"i": rows})["y"], table[rows])


PRODUCTS = """g ({0}[1,64,3] x) => ({0}[1,5,3] by_conv, {0}[1,5,3] by_matmul, {0}[1,3] total) {{
    by_conv = Conv(x, kernel)
    by_matmul = MatMul(matrix, x)
    total = ReduceSum<keepdims=0>(x, axes)
}}"""


@pytest.mark.parametrize(("mode", "bits"), [("FP32", 24), ("TF32", 11), ("BF32", 8)])
def test_the_math_mode_rounds_the_inputs_of_products_alone(tmp_path, mode, bits):
    x, w = real(1, 64, 3), real(5, 64)
    model = make_model(PRODUCTS.format("float"), kernel=w[..., None], matrix=w, axes=[1])
    actual = run_tool(tmp_path, model, {"x": x}, env={"MPCONVERT_FP32_MATH_MODE": mode})
    for name in ("by_conv", "by_matmul"):
        np.testing.assert_allclose(actual[name], keep_bits(w, bits) @ keep_bits(x, bits), atol=2e-5)
    np.testing.assert_allclose(actual["total"], x.sum(1), atol=2e-5)


@pytest.mark.parametrize(("accumulate", "expected"), [("fp32", 32768 + 32), ("native", 32768)])
def test_a_native_accumulator_loses_small_terms(tmp_path, accumulate, expected):
    x, w = np.full((1, 64, 3), 0.5, np.float16), np.ones((5, 64), np.float16)
    x[:, 0] = 32768
    model = make_model(PRODUCTS.format("float16"), kernel=w[..., None], matrix=w, axes=[1])
    for name, values in run_tool(tmp_path, model, {"x": x}, "--accumulate", accumulate).items():
        assert (values == expected).all(), name


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_nested_control_flow_reads_outer_values(tmp_path, trips):
    model = make_model("""g (float[3] x, int64 n) => (float[3] y, float[?,3] all) {
        outer = Tanh(x)
        y, all = Loop(n, , outer) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] next, float[3] each) {
            on = Identity(go)
            early = Less(i, two)
            each = If(early) <
                then_branch = t () => (float[3] grown) { raised = Exp(s)  grown = Mul(raised, outer) },
                else_branch = e () => (float[3] same) { same = Neg(outer) }>
            next = Add(s, each)
        }>
    }""", two=np.int64(2))  # fmt: skip
    check_against_ort(tmp_path, model, {"x": real(3), "n": np.array(trips)})


def test_scan_follows_its_axes_and_directions(tmp_path):
    model = make_model("""g (float[2] first, float[2,5] x) => (float[2] last, float[2,5] all) {
        last, all = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], body = b (float[2] s, float[2] item) => (float[2] next, float[2] each) {
            next = Add(s, item)
            each = Mul(next, first)
        }>
    }""")
    check_against_ort(tmp_path, model, {"first": real(2), "x": real(2, 5)})


def test_an_endless_loop_is_an_error(tmp_path):
    model = make_model("""g (float[1] x) => (float[1] y) {
        y = Loop(many, , x) <body = b (int64 i, bool go, float[1] s) => (bool go, float[1] next) { next = Neg(s) }>
    }""", many=np.int64(2**62))  # fmt: skip
    assert "limit of 1000000 iterations" in failure(tmp_path, model, {"x": real(1)})


def test_an_error_inside_a_fused_chain_names_its_node_and_shapes(tmp_path):
    model = make_model("g (float[A] a, float[B] b) => (float[?] y) { n = Neg(a)  sum = Add(n, b)  y = Relu(sum) }")
    assert "Add node 'sum' on (fp32[3], fp32[4])" in failure(tmp_path, model, {"a": real(3), "b": real(4)})


def test_integer_division_by_zero_is_an_error(tmp_path):
    model = make_model("g (int64[1] a) => (int64[1] y) { y = Div(a, a) }")
    assert "division by zero" in failure(tmp_path, model, {"a": np.array([0])})


def test_all_that_cannot_run_is_listed_at_once(tmp_path):
    model = make_model("""g (float[1,2] x) => (float[1,2] y) {
        a = vendor.Mystery(x)
        b = vendor.Mystery(a)
        c = LpNormalization<p=3>(x)
        y = Add(b, c)
    }""")
    model.opset_import.append(helper.make_opsetid("vendor", 1))
    message = failure(tmp_path, model, {"x": real(1, 2)})
    assert "vendor.Mystery: not implemented, and --runtime none was given (node 'a' and 1 more)" in message
    assert "LpNormalization: p=3, and --runtime none was given (node 'c')" in message


def test_the_trace_and_profile_name_nodes_shapes_and_kernels(tmp_path):
    text = "g (float[2,8] x) => (float[2,4] y) { p = MatMul(x, w)  s = Neg(p)  y = Exp(s) }"
    model = make_model(text, w=real(8, 4))
    model.graph.node[0].name = 'say "\x1b'
    profile = tmp_path / "profile.json"
    lines = trace(tmp_path, model, {"x": real(2, 8)}, "--kernels", "reference", "--profile", profile)
    assert "(fp32[2, 8], fp32[8, 4]) -> (fp32[2, 4]) ref" in lines and "\x1b" not in lines
    events = json.loads(profile.read_text())["traceEvents"]
    assert [event["cat"] for event in events] == ["MatMul", "Neg", "Exp"]
    assert events[0]["name"].startswith('say "') and events[0]["args"]["outputs"] == "fp32[2, 4]"


@pytest.mark.parametrize("zero", [np.uint8(3), np.uint8(255), np.int8(0), np.int8(-128)])
@pytest.mark.parametrize("product", ["MatMul(a, b)", "Gemm(a, b, bias)", "Gemm<transB=1>(a, b, bias)"])
def test_products_of_codes_never_saturate(tmp_path, zero, product):
    random = np.random.default_rng(0)
    codes, scales = random.choice(np.int8([-128, 127]), (160, 160)), random.uniform(0.5, 2, 160).astype(np.float32)
    model = make_model(
        f"""g (float[5,160] x) => (float[5,160] y) {{ q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis={int("transB" not in product)}>(codes, scales)  y = {product} }}""",
        **{"s": np.float32(0.25), "z": zero, "codes": codes, "scales": scales, "bias": scales * 100},
    )
    limits = np.iinfo(zero.dtype)
    x = (random.choice([limits.min, limits.max], (5, 160)) - int(zero)) / 4
    expected = x @ (codes.T if "transB" in product else codes) * scales + scales * 100 * ("bias" in product)
    path, data = save_case(tmp_path, model, [{"x": x}])
    for instructions in ("ALL", "AVX2"):
        mpconvert("run", path, "--data", data, "-o", tmp_path / instructions, env={"ONEDNN_MAX_CPU_ISA": instructions})
        assert sqnr_db(expected, np.load(tmp_path / instructions / "000.npz")["y"]) > 110
