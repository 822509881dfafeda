"""--runtime-version, the opset that is written, and the forms that every provider takes."""

import json
import re
import sys

import numpy as np
import onnxruntime as ort
import pytest
from harness import TOOL, convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db
from int8_support import dense, draws, kernel, normal

PACKED = ["--weights-dtype", "int4", "--contrib-ops", "on"]


def tied(width=128):
    text = """g (int64[N,T] x) => (float[N,T,64] y) {
        e = Gather(table, x) m = ReduceMean<axes=[-1]>(e) c = Sub(e, m) h = MatMul(c, w) a, b = Split<axis=-1>(h)
        s = Add(a, b) t = Transpose(table) y = MatMul(s, t) }"""
    samples = [{"x": np.random.default_rng(seed).integers(-64, 64, (2, 5))} for seed in range(4)]
    return make_model(text, 14, table=normal(1, 64, width), w=dense(2, width, 2 * width)), samples


def convolution():
    text = "g (float[N,32,4,4] x) => (float[N,72] y) { a = Conv(x, k) f = Flatten(a) y = Gemm(f, w, b) }"
    return make_model(text, 14, k=kernel(1, 32, 32, 3, 3), w=dense(2, 128, 72), b=normal(3, 72)), draws(1, 32, 4, 4)


def written(converted):
    return converted.model.opset_import[0].version, converted.report["converted"]["oldest_runtime"]


def test_packed_weights_leave_the_opset_and_state_what_cuda_assumes_otherwise(tmp_path):
    model, samples = tied()
    converted = convert(tmp_path, model, samples, *PACKED)
    assert (written(converted), converted.model.ir_version) == ((14, "1.23"), model.ir_version)
    assert "loads in ONNX Runtime 1.23 and later, for GatherBlockQuantized" in converted.done.stdout
    table = next(node for node in converted.model.graph.node if node.op_type == "GatherBlockQuantized")
    assert len(table.input) == 4 and "quantize_axis" in [attribute.name for attribute in table.attribute]


def test_no_zero_points_end_in_half_a_byte(tmp_path):
    assert "GatherBlockQuantized" not in convert(tmp_path, *tied(96), *PACKED).ops()
    assert "GatherBlockQuantized" in convert(tmp_path, *tied(96), *PACKED, "--target", "ort-cpu").ops()


@pytest.mark.parametrize(("compute", "oldest"), [("fp32", "1.17"), ("fp16", "1.20")])
def test_standard_operators_unpack_the_same_table_for_an_older_release(tmp_path, compute, oldest):
    model, samples = tied()
    new = convert(tmp_path / "new", model, samples, *PACKED, "--dtype", compute)
    old = convert(tmp_path / "old", model, samples, *PACKED, "--dtype", compute, "--runtime-version", "1.21")
    assert "GatherBlockQuantized" not in old.ops() and written(old) == (14, oldest)
    assert old.report["converted"]["bytes"] < new.report["converted"]["bytes"] + 600
    assert sqnr_db(ort_outputs(new.model, samples)[0], ort_outputs(old.model, samples)[0]) > 40


@pytest.mark.parametrize(
    ("options", "release", "expected", "packed"),
    [
        ("--weights-dtype int4", "1.19", (21, "1.19"), False),
        ("--weights-dtype int4", "1.18", (14, "1.17"), True),
        ("--weights-dtype int4 --dtype fp16", "1.17", (14, "1.17"), True),
        ("--weights-dtype int8 --contrib-ops on", "1.22", (14, "1.16"), False),
        ("--weights-dtype int8 --contrib-ops on", "1.23", (14, "1.22"), True),
        ("--dtype int8 --float-dtype fp16", "1.21", (19, "1.21"), False),
        ("--dtype int8 --float-dtype fp16", "1.20", (14, "1.16"), False),
        ("--dtype int8 --target qnn --no-search", "1.32", (14, "1.16"), False),
        ("--dtype bf16 --target cuda", "1.24", (22, "1.24"), False),
        ("--dtype bf16 --target cuda", "1.23", (14, "1.16"), False),
    ],
)
def test_a_release_gets_the_forms_that_it_has(tmp_path, options, release, expected, packed):
    converted = convert(tmp_path, *convolution(), *options.split(), "--runtime-version", release)
    assert written(converted) == expected and converted.report["weight_share"] > 0.9
    layers = [node for node in converted.model.graph.node if node.op_type == "MatMulNBits"]
    assert len(layers) == packed and not any(node.input[5:] for node in layers)


def test_no_operator_is_raised_out_of_its_kernel(tmp_path):
    text = "g (float[1,4,4,4] x) => (float[1,4,1,1] y) { a = Conv(x, k) y = GlobalLpPool(a) }"
    converted = convert(tmp_path, make_model(text, k=kernel(1, 4, 4, 1, 1)), [], "--dtype", "bf16")
    assert written(converted)[0] == 17


def test_the_ir_version_is_lowered_and_the_opset_is_not(tmp_path):
    model, samples = convolution()
    model.ir_version = 10
    assert written(convert(tmp_path, model, samples, "--dtype", "fp16"))[1] == "1.18"
    assert convert(tmp_path, model, samples, "--dtype", "fp16", "--runtime-version", "1.17.3").model.ir_version == 9
    model.opset_import[0].version = 21
    path, _ = save_case(tmp_path, model)
    refusal = mpconvert(path, "--dtype", "fp16", "--runtime-version", "1.17", expect=2)
    assert "needs ONNX Runtime 1.18 for its opset 21" in refusal.stderr


@pytest.mark.parametrize("text", ["1", "1.2", "latest", "1.21x", "1.-3"])
def test_a_release_that_is_none_is_refused(text):
    assert "expected a release" in mpconvert("m.onnx", "--dtype", "fp16", f"--runtime-version={text}", expect=2).stderr


@pytest.mark.parametrize("more", [[], ["--no-validate"]])
@pytest.mark.parametrize("flag", ["--runtime", "--runner"])
def test_a_named_runtime_implies_its_release_and_the_recipe_keeps_it(tmp_path, flag, more):
    library = TOOL.parent / "ort/libonnxruntime.so"
    named = [flag, library] if flag == "--runtime" else [flag, sys.executable, "--runtime", "auto"]
    recipe = tmp_path / "recipe.json"
    convert(tmp_path, *convolution(), "--dtype", "fp16", *named, "--save-config", recipe, *more)
    assert json.loads(recipe.read_text())["runtime_version"] == re.match(r"\d+\.\d+", ort.__version__)[0]


def test_a_recipe_replays_its_release(tmp_path):
    recipe = tmp_path / "recipe.json"
    convert(tmp_path, *tied(), *PACKED, "--runtime-version", "1.20", "--save-config", recipe)
    mpconvert("--config", recipe, "-o", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


def test_attention_stays_in_16_bits_for_cuda_or_is_warned_of(tmp_path):
    text = """g (float[1,4,32] x) => (float[1,4,32] y) { q = MatMul(x, w)
        a, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, "", "", "", "", last, total)
        y = MatMul(a, u) }"""
    model = make_model(text, w=dense(1, 32, 64), u=dense(2, 32, 32), last=np.int32([3]), total=np.int32(4))
    model.opset_import.add(domain="com.microsoft", version=1)
    options = [model, draws(1, 4, 32), "--target", "cuda"]
    strict = convert(tmp_path, *options, "--dtype", "fp16", "--min-sqnr", 90, expect=1)
    assert strict.node("a")["format"] == "fp16"
    assert "no fp32 GroupQueryAttention" in convert(tmp_path, *options, "--weights-dtype", "int8").done.stderr
