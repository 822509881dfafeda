"""What exporters and the ONNX format allow beyond plain fp32 graphs."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from harness import TOOL, convert, make_model, mpconvert, ort_outputs, ort_session, sqnr_db
from onnx import helper, numpy_helper, parser

RANDOM = np.random.default_rng(0)
MICROSOFT = helper.make_opsetid("com.microsoft", 1)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def dense(*shape):
    return normal(*shape) / np.float32(np.sqrt(shape[0]))


def with_imports(model, *imports):
    model.opset_import.extend(imports)
    return model


def worst_sqnr(model, result, samples):
    pairs = zip(ort_outputs(model, samples, optimize=False), ort_outputs(result.model, samples), strict=True)
    return min(sqnr_db(*pair) for pair in pairs)


def shrinkage(model, result):
    return result.model.ByteSize() / model.ByteSize()


EINSUMS = [
    ("bsd,dhk->bshk", [(2, 3, 4), (4, 5, 6)]),
    ("bthk,bshk->bhst", [(2, 3, 4, 5), (2, 6, 4, 5)]),
    ("bshk,hkd->bsd", [(2, 3, 4, 5), (4, 5, 6)]),
    ("...d, dhk -> ...hk", [(2, 3, 4), (4, 5, 6)]),
    ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 6)]),
    ("ba,ac", [(2, 3), (3, 4)]),
    ("i,i->", [(5,), (5,)]),
    ("ij,j->i", [(3, 4), (4,)]),
    ("bxyc,bcuv->bvuyx", [(2, 3, 4, 5), (2, 5, 2, 3)]),
    ("ijz,jk->ki", [(2, 3, 4), (3, 5)]),
    ("bi,ijk,bj->bk", [(2, 3), (3, 4, 5), (2, 4)]),
]


@pytest.mark.parametrize("is_static", [True, False])
def test_einsum_becomes_matrix_products(tmp_path, is_static):
    nodes, sample, outputs = [], {}, []
    for index, (equation, shapes) in enumerate(EINSUMS):
        operands = {f"x{index}_{i}": normal(*shape) for i, shape in enumerate(shapes)}
        nodes.append(f'y{index} = Einsum<equation="{equation}">({", ".join(operands)})')
        outputs.append((f"y{index}", np.einsum(equation, *operands.values())))
        sample |= operands

    def declare(items):
        sizes = ((name, [str(size) if is_static else "?" for size in value.shape]) for name, value in items)
        return ", ".join(f"float[{','.join(dims)}] {name}" if dims else f"float {name}" for name, dims in sizes)

    model = make_model(f"g ({declare(sample.items())}) => ({declare(outputs)}) {{ {' '.join(nodes)} }}")
    result = convert(tmp_path, model, [sample], "--dtype", "fp32", "--weights-dtype", "int8")
    assert "Einsum" not in result.ops()
    assert worst_sqnr(model, result, [sample]) > 100


def test_weights_of_an_einsum_are_quantized_and_diagonals_stay(tmp_path):
    text = """g (float[1,S,64] x, float[3,3] m) => (float[1,S,64] y, float[3] d) {
        h = Einsum<equation="dhk,bsd->bshk">(w, x)
        y = Einsum<equation="bshk,hkd->bsd">(h, v)
        d = Einsum<equation="ii,ij->j">(m, m) }"""
    model = make_model(text, w=dense(64, 4, 16), v=dense(64, 64).reshape(4, 16, 64))
    samples = [{"x": normal(1, 8, 64), "m": normal(3, 3)} for _ in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--min-share", "0.9")
    assert result.ops().count("Einsum") == 1
    assert shrinkage(model, result) < 0.4 and worst_sqnr(model, result, samples) > 25


def optimized_encoder():
    text = """g (int32[1,S] ids, int32[1,S] mask) => (float[1,S,64] y) {
        x, ends = com.microsoft.EmbedLayerNormalization(ids, , words, positions, , gain, shift, mask)
        a = com.microsoft.Attention<num_heads=4>(x, w, b, ends)
        p = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(a, v)
        h = com.microsoft.BiasGelu(p, shift)
        y = com.microsoft.SkipLayerNormalization(h, x, gain, shift) }"""
    tables = {"words": normal(300, 64), "positions": normal(64, 64), "gain": np.ones(64), "shift": normal(64) / 10}
    model = make_model(text, opset=12, w=dense(64, 192), b=normal(192) / 10, v=dense(64, 64), **tables)
    mask = np.int32([[1] * 6 + [0] * 2])
    samples = [{"ids": RANDOM.integers(0, 300, (1, 8), np.int32), "mask": mask} for _ in range(8)]
    return with_imports(model, MICROSOFT), samples


@pytest.mark.parametrize(
    ("options", "size", "sqnr"),
    [("--dtype fp16", 0.55, 50), ("--dtype int8", 0.35, 25), ("--weights-dtype int4", 0.3, 15)],
)
def test_weights_inside_fused_operators_are_reduced(tmp_path, options, size, sqnr):
    model, samples = optimized_encoder()
    result = convert(tmp_path, model, samples, *options.split(), "--min-sqnr", sqnr, check=False)
    assert ("Attention" in result.ops()) == ("fp16" in options)
    assert shrinkage(model, result) < size and worst_sqnr(model, result, samples) > sqnr


def test_fused_products_and_caches_are_written_out_exactly(tmp_path):
    text = """g (float[1,4,5,5] image, float[2,3,8] x, float[2,2,2,4,4] past, float[3,4] m)
            => (float[1,4,5,5] c, float[2,3,8] a, float[2,2,2,7,4] present, float[3,4] e) {
        c = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 1.0]>(image, k, kb, image)
        a, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , past)
        e = com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(m, v, kb) }"""
    weights = {"k": normal(4, 4, 1, 1), "kb": normal(4), "w": normal(8, 24), "b": normal(24), "v": normal(4, 4)}
    model = with_imports(make_model(text, **weights), MICROSOFT)
    samples = [{"image": normal(1, 4, 5, 5), "x": normal(2, 3, 8), "past": normal(2, 2, 2, 4, 4), "m": normal(3, 4)}]
    result = convert(tmp_path, model, samples, "--dtype", "fp32", "--weights-dtype", "int8")
    assert not {"FusedConv", "FusedGemm", "Attention"} & set(result.ops())
    assert worst_sqnr(model, result, samples) > 100


@pytest.mark.parametrize(
    "recipe",
    [
        "norm = ReduceL2<axes=[0]>(v)  unit = Div(v, norm)  w = Mul(unit, gain)",
        "update = MatMul(down, up)  w = Add(v, update)",
        "w = Cast<to=1>(narrow)",
    ],
)
def test_computed_weights_are_stored_as_codes(tmp_path, recipe):
    weights = {"v": dense(128, 128), "gain": normal(128), "down": dense(128, 4), "up": dense(4, 128)}
    weights["narrow"] = weights["v"].astype(np.float16)
    used = {name: value for name, value in weights.items() if name in re.findall(r"\w+", recipe)}
    model = make_model(f"g (float[N,128] x) => (float[N,128] y) {{ {recipe}  y = MatMul(x, w) }}", **used)
    samples = [{"x": normal(4, 128)} for _ in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "int8")
    assert result.model.ByteSize() < 1.2 * 128 * 128 and worst_sqnr(model, result, samples) > 30


@pytest.mark.parametrize(
    "norm",
    [
        "n = InstanceNormalization<epsilon=1e-9>(bands, ones, zeros)",
        """rows = Reshape(bands, pairs)  flat = InstanceNormalization<epsilon=1e-9>(rows, ones16, zeros16)
           shape = Shape(bands)  n = Reshape(flat, shape)""",
        """mean = ReduceMean<axes=[2]>(bands)  d = Sub(bands, mean)  squares = Mul(d, d)
           variance = ReduceMean<axes=[2]>(squares)  guarded = Add(variance, tiny)  s = Sqrt(guarded)  n = Div(d, s)""",
    ],
)
def test_the_first_plan_spares_quiet_filters_before_a_normalization(tmp_path, norm):
    text = f"g (float[1,1,T] x) => (float[1,32,F] y) {{ bands = Conv(x, w)  {norm}  a = Relu(n)  y = Conv(a, v) }}"
    weights = {"w": normal(32, 1, 10) * np.logspace(-2.5, 0, 32)[:, None, None], "v": normal(32, 32, 3), "tiny": 1e-9}
    weights |= {"ones": np.ones(32), "zeros": np.zeros(32), "ones16": np.ones(16), "zeros16": np.zeros(16)}
    model = make_model(text, pairs=[0, 16, -1], **weights)
    samples = [{"x": normal(1, 1, 500)} for _ in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--no-search", "--min-share", "0.9")
    assert worst_sqnr(model, result, samples) > 30


def test_a_written_out_gelu_spends_no_codes_on_its_flat_tail(tmp_path):
    text = """g (float[1,16,200] x) => (float[1,16,200] y) {
        h = Conv(x, w, b)  d = Div(h, root)  e = Erf(d)  gate = Add(e, one)  m = Mul(h, gate)  a = Mul(m, half)
        y = Conv(a, v) }"""
    constants = {"root": np.sqrt(2), "one": 1.0, "half": 0.5, "b": np.float32([-500] + [0] * 15)}
    model = make_model(text, w=dense(16, 16, 1), v=dense(16, 16, 1), **constants)
    samples = [{"x": normal(1, 16, 200)} for _ in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--no-search", "--min-share", "0.99")
    assert worst_sqnr(model, result, samples) > 28


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_trained_scales_are_kept_and_codes_stored(tmp_path, domain):
    text = """g (float[N,64] x) => (float[N,64] y) {
        xq = QuantizeLinear(x, step, zero)  xd = DequantizeLinear(xq, step, zero)
        wq = QuantizeLinear<axis=1>(w, steps, zeros)  wd = DequantizeLinear<axis=1>(wq, steps, zeros)
        y = MatMul(xd, wd) }"""
    w = dense(64, 64)
    steps = np.abs(w).max(0) / 50
    text = re.sub(r"\w+izeLinear", domain + r"\g<0>", text)
    model = make_model(text, w=w, steps=steps, zeros=np.zeros(64, np.int8), step=0.03, zero=np.int8(0))
    model = with_imports(model, MICROSOFT)
    samples = [{"x": normal(4, 64)} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--min-share", "0.99")
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.model.graph.initializer}
    assert np.array_equal(stored["wq"], np.round(w / steps)) and np.array_equal(stored["steps"], steps)
    assert shrinkage(model, result) < 0.35


def test_fp64_products_are_reduced_and_other_fp64_stays(tmp_path):
    text = """g (double[N,64] x, double[N] time) => (double[N,64] y, double[N] phase) {
        h = MatMul(x, w)  y = Tanh(h)  phase = Mul(time, time) }"""
    model = make_model(text)
    model.graph.initializer.append(numpy_helper.from_array(dense(64, 64).astype(np.float64), "w"))
    result = convert(tmp_path, model, [], "--dtype", "fp16")
    feed = {"x": RANDOM.normal(size=(4, 64)), "time": RANDOM.normal(size=4)}
    y, phase = ort_session(result.model).run(None, feed)
    assert np.array_equal(phase, feed["time"] ** 2) and sqnr_db(ort_session(model).run(None, feed)[0], y) > 50
    assert result.report["verdict"] == "pass" and shrinkage(model, result) < 0.3


@pytest.mark.parametrize("options", ["--dtype fp16", "--dtype int8", "--weights-dtype int4"])
def test_sparse_weights_do_not_grow(tmp_path, options):
    model = make_model("g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }")
    kept = np.sort(RANDOM.choice(256 * 256, 700, replace=False))
    parts = numpy_helper.from_array(normal(700), "w"), numpy_helper.from_array(kept, "indices")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [256, 256]))
    samples = [{"x": normal(4, 256)} for _ in range(8)]
    result = convert(tmp_path, model, samples, *options.split())
    assert shrinkage(model, result) < 1.2 and worst_sqnr(model, result, samples) > 25


def test_inputs_with_defaults_can_be_fed_or_left_out(tmp_path):
    text = "g (float[N,64] x, float[64] shift) => (float[N,64] y) { h = MatMul(x, w)  y = Add(h, shift) }"
    model = make_model(text, w=dense(64, 64), shift=normal(64))
    result = convert(tmp_path, model, [], "--dtype", "fp16")
    assert shrinkage(model, result) < 0.6
    for feed in ({"x": normal(2, 64)}, {"x": normal(2, 64), "shift": normal(64)}):
        assert worst_sqnr(model, result, [feed]) > 50


def test_functions_pass_on_attributes_and_their_defaults(tmp_path):
    text = "g (float[N,64] x) => (float[N,64] y) { h = local.Layer<slope=0.3>(x, w)  y = local.Layer(h, w) }"
    model = with_imports(make_model(text, opset=18, w=dense(64, 64)), helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [
        "Leak <factor: float = 0.9> (x) => (y) { y = LeakyRelu<alpha: float = @factor>(x) }",
        "Layer <slope: float = 0.5> (x, w) => (y) { p = MatMul(x, w)  y = local.Leak<factor: float = @slope>(p) }",
    ]
    model.functions.extend(parser.parse_function(header + function) for function in functions)
    result = convert(tmp_path, model, [], "--dtype", "fp16", "--min-share", "0.99")
    x, w = normal(2, 64), numpy_helper.to_array(model.graph.initializer[0])
    h = np.maximum(x @ w, 0.3 * x @ w) @ w
    assert sqnr_db(np.maximum(h, 0.5 * h).ravel(), ort_outputs(result.model, [{"x": x}])[0]) > 50


def test_the_newest_opset_and_file_format_convert(tmp_path):
    model = make_model("g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  y = Celu(h) }", w=dense(64, 64))
    model.ir_version, model.opset_import[0].version = 14, 28
    result = convert(tmp_path, model, [], "--dtype", "fp16", check=False)
    assert result.report["verdict"] == "pass" and "ir_version" not in str(result.report["warnings"])


def test_a_long_vector_takes_no_memory_unless_it_is_run(tmp_path):
    onnx.save(make_model("g (float[20000000] x) => (float[20000000] y) { y = Add(x, x) }"), tmp_path / "m.onnx")
    # A child inherits its parent's peak, so a small Python stands between.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [TOOL, tmp_path / "m.onnx", "--dtype", "fp16", "--no-validate", "--quiet"]
    assert int(subprocess.check_output([sys.executable, "-c", measure, *command])) < 1_000_000


def test_operators_that_the_interpreter_lacks_run_in_onnx_runtime(tmp_path):
    text = """g (float[N,64] x, int64[N] label) => (float[N,64] y, float[N,2] scores) {
        row = ai.onnx.ml.LabelEncoder<keys_int64s=[7, 9], values_int64s=[1, 2], default_int64=0>(label)
        shift = Gather(table, row)
        h = MatMul(x, w)
        p = Add(h, shift)
        y = MatMul(p, w)
        scores = com.microsoft.CDist<metric="euclidean">(h, centres) }"""
    weights = {"w": dense(64, 64), "table": normal(3, 64), "centres": normal(2, 64)}
    model = with_imports(make_model(text, **weights), MICROSOFT, helper.make_opsetid("ai.onnx.ml", 2))
    samples = [{"x": normal(4, 64), "label": RANDOM.integers(6, 10, 4)} for _ in range(16)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--runtime", "auto", "--min-share", "0.99")
    assert result.report["verdict"] == "pass" and "DynamicQuantizeLinear" not in result.ops()
    assert worst_sqnr(model, result, samples) > 25


def test_data_that_cannot_be_used_is_not_dropped_in_silence(tmp_path):
    text = "g (float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  y = vendor.Mystery(h) }"
    model = with_imports(make_model(text, w=dense(64, 64)), helper.make_opsetid("vendor", 1))
    result = convert(tmp_path, model, [{"x": normal(4, 64)}], "--dtype", "fp16", "--runtime", "auto")
    assert any("--data was not used" in warning for warning in result.report["warnings"])
    assert "can't run it either" in result.done.stdout


def test_string_inputs_and_a_classifier_with_named_classes(tmp_path):
    words = [f"class {index}" for index in range(64)]
    names, numbers = json.dumps(words), list(range(64))
    text = f"""g (string[N] word) => (string[N] label, float scores) {{
        row = ai.onnx.ml.LabelEncoder<keys_strings={names}, values_int64s={numbers}, default_int64=0>(word)
        x = Gather(table, row)
        h = MatMul(x, w)
        best = ArgMax<axis=1, keepdims=0>(h)
        label = ai.onnx.ml.LabelEncoder<keys_int64s={numbers}, values_strings={names}, default_string="?">(best)
        scores = ai.onnx.ml.ZipMap<classlabels_strings={names}>(h) }}"""
    model = make_model(text, table=np.eye(64) + dense(64, 64) / 2, w=np.eye(64) + dense(64, 64) / 2)
    score = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(onnx.TensorProto.STRING, score))
    model.graph.output[1].type.CopyFrom(maps)
    model = with_imports(model, helper.make_opsetid("ai.onnx.ml", 2))
    samples = [{"word": RANDOM.choice(words, 4)} for _ in range(8)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16", "--runtime", "auto")
    assert result.report["verdict"] == "pass" and shrinkage(model, result) < 0.6
    # Both outputs are judged: other weights change the labels and the scores.
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(dense(64, 64), "w"))
    onnx.save(model, tmp_path / "other.onnx")
    for ignored in ("label", "scores"):
        paths = tmp_path / "model.onnx", tmp_path / "other.onnx", "--data", tmp_path / "data"
        mpconvert("validate", *paths, "--runtime", "auto", "--ignore-output", ignored, expect=1)
