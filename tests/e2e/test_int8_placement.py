"""Where the Q/DQ pairs go for each target, and what the runtimes make of them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import make_model, mpconvert, ort_outputs, save_case, sqnr_db
from int8_support import (
    Written,
    attention_block,
    dense,
    deployed_sqnr,
    draws,
    kernel,
    normal,
    one_matmul,
    quantize,
    residual_network,
)

# The report's one name for the kernels that differ only in where their ranges and results go.
MATMUL_KERNELS = ("MatMulIntegerToFloat", "QLinearMatMul", "DynamicQuantizeMatMul", "QGemm")
FLOAT_PRODUCTS = {"Conv", "FusedConv", "MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulNBits"}


def optimized_ops(folder):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(folder / "out.onnx", options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "optimized.onnx").graph.node)


def assert_fused_as_reported(folder, converted):
    def family(kernel_name):
        return "MatMulInteger" if kernel_name in MATMUL_KERNELS else kernel_name

    promised = Counter(family(node["fuses_as"]) for node in converted.report["nodes"] if node["fuses_as"])
    found = Counter(map(family, optimized_ops(folder).elements()))
    assert not promised - found
    return promised


@pytest.mark.parametrize("options", [[], ["--quantize-mode", "full"], ["--granularity", "tensor"]])
def test_a_convolutional_network_fuses_whole(tmp_path, options):
    model, samples = residual_network()
    converted = quantize(tmp_path, model, samples, *options)
    promised = assert_fused_as_reported(tmp_path, converted)
    assert promised == {
        "QLinearConv": 4,
        "QLinearAdd": 1,
        "QLinearConcat": 1,
        "QLinearGlobalAveragePool": 1,
        "MatMulInteger": 1,
    }
    ops = optimized_ops(tmp_path)
    assert (ops["QuantizeLinear"], ops["DequantizeLinear"]) == (1, 0)
    assert deployed_sqnr(model, converted, samples) > 30


@pytest.mark.parametrize("batch", ["1", "N"])
@pytest.mark.parametrize("options", [[], ["--calib-mode", "none"], ["--quantize-mode", "full"]])
def test_attention_fuses_whole(tmp_path, batch, options):
    model, samples = attention_block(batch)
    converted = quantize(tmp_path, model, samples, *options)
    assert assert_fused_as_reported(tmp_path, converted)["MatMulInteger"] == 6
    assert not FLOAT_PRODUCTS & set(optimized_ops(tmp_path))
    assert not {"masked", "mask"} & {value["name"] for value in converted.report["values"] if value["dtype"]}
    assert deployed_sqnr(model, converted, samples) > 28


@pytest.mark.parametrize("build", [residual_network, attention_block])
@pytest.mark.parametrize("options", [["--out-type", "int8"], ["--calib-mode", "none"], ["--float-dtype", "fp16"]])
def test_nothing_is_promised_that_does_not_fuse(tmp_path, build, options):
    model, samples = build()
    converted = quantize(tmp_path, model, samples, *options)
    assert_fused_as_reported(tmp_path, converted)
    assert deployed_sqnr(model, converted, samples) > 25


def test_the_runtime_does_not_quantize_a_kept_convolution(tmp_path):
    model, samples = residual_network()
    converted = quantize(tmp_path, model, samples, "--keep-fp32", "spread")
    assert converted.node("spread")["format"] == "fp32"
    assert optimized_ops(tmp_path)["QLinearConv"] == 3


def test_the_report_gives_the_error_as_deployed(tmp_path):
    model, samples = residual_network()
    samples = samples[:11]  # too few to hold any out, so that both figures are of the same samples
    converted = quantize(tmp_path, model, samples)
    assert converted.report["outputs"][0]["sqnr_db"] == pytest.approx(deployed_sqnr(model, converted, samples), abs=1)


def test_cheap_operators_after_the_last_product_are_quantized_only_in_full_mode(tmp_path):
    model = make_model(
        "g (float[1,4,8,8] x) => (float[1,4,8,8] y) { a = Conv(x, w1)  b = Conv(x, w2)  y = Add(a, b) }",
        w1=kernel(1, 4, 4, 1, 1),
        w2=kernel(2, 4, 4, 1, 1),
    )
    assert quantize(tmp_path, model, draws(1, 4, 8, 8)).node("y")["format"] == "fp32"
    assert quantize(tmp_path, model, draws(1, 4, 8, 8), "--quantize-mode", "full").node("y")["fuses_as"] == "QLinearAdd"


def test_an_output_keeps_what_a_later_relu_drops(tmp_path):
    model = make_model(
        """g (float[1,4,8,8] x) => (float[1,8,8,8] a, float[1,4,8,8] y) {
            a = Conv(x, w1)  r = Relu(a)  y = Conv(r, w2)
        }""",
        w1=kernel(1, 8, 4, 1, 1),
        w2=kernel(2, 4, 8, 1, 1),
    )
    samples = draws(1, 4, 8, 8)
    converted = quantize(tmp_path, model, samples)
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(converted.model, samples)[0]) > 30


def test_unlike_parts_of_a_concat_share_no_scale(tmp_path):
    model = make_model(
        """g (float[1,4,8,8] x) => (float[1,8,8,8] y) {
            boxes = Conv(x, w1)  logits = Conv(x, w2)  scores = Sigmoid(logits)  y = Concat<axis=1>(boxes, scores)
        }""",
        w1=300 * kernel(1, 4, 4, 1, 1),
        w2=kernel(2, 4, 4, 1, 1),
    )
    samples = draws(1, 4, 8, 8)
    converted = quantize(tmp_path, model, samples, "--quantize-mode", "full")
    expected, actual = (ort_outputs(m, samples)[0].reshape(-1, 8, 64)[:, 4:] for m in (model, converted.model))
    assert sqnr_db(expected, actual) > 35


def test_what_steers_a_shape_stays_exact(tmp_path):
    model = make_model(
        """g (float[1,4,8,8] x) => (float[1,4,?,?] y) {
            a = Conv(x, w)
            shape = Shape(a)
            real = Cast<to=1>(shape)
            doubled = Mul(real, factors)
            scales = Div(doubled, real)
            y = Resize(a, , scales)
        }""",
        w=kernel(1, 4, 4, 1, 1),
        factors=[1.0, 1.0, 2.0, 2.0],
    )
    converted = quantize(tmp_path, model, draws(1, 4, 8, 8), "--quantize-mode", "full", "--opt-level", "O0")
    assert {value["name"] for value in converted.report["values"] if value["dtype"]} == {"x", "a"}


def test_tensorrt_gets_symmetric_pairs_on_inputs_only(tmp_path):
    model, samples = residual_network()
    converted = quantize(tmp_path, model, samples, "--target", "tensorrt")
    written = Written(converted.model)
    assert not {"QLinearConv", "MatMulInteger", "DynamicQuantizeLinear"} & set(converted.ops())
    for node in written.of_type("QuantizeLinear") + written.of_type("DequantizeLinear"):
        for zero_point in map(written.constants.get, node.input[2:]):
            assert zero_point.dtype == np.int8 and not zero_point.any()
        assert (written.constants[node.input[1]] > 0).all()
    for name in ("stem", "spread", "mixed", "side"):
        assert written.source(name, 0) == "DequantizeLinear" and written.dequantized(name, 1)[3] == 0
        assert written.constants[written.nodes[name].input[2]].dtype == np.float32
        assert "QuantizeLinear" not in written.readers(name)
    assert [written.source("summed", index) for index in (0, 1)] == ["Conv", "DequantizeLinear"]
    assert written.source("y", 0) == "Flatten"  # a matrix-vector product
    assert sqnr_db(*(ort_outputs(m, samples, optimize=False)[0] for m in (model, converted.model))) > 30


def test_tensorrt_leaves_softmax_alone_and_scales_a_deconvolution_on_axis_1(tmp_path):
    model = make_model(
        "g (float[1,4,4,4] x) => (float[1,6,5,5] y) { up = ConvTranspose(x, w)  y = Softmax<axis=1>(up) }",
        w=kernel(1, 4, 6, 2, 2),
    )
    written = Written(quantize(tmp_path, model, draws(1, 4, 4, 4), "--target", "tensorrt").model)
    assert written.dequantized("up", 1)[3] == 1
    assert written.source("y", 0) == "ConvTranspose"


@pytest.mark.parametrize(
    ("options", "cause"), [(["--calib-mode", "none"], "run time"), (["--out-type", "uint8"], "uint8")]
)
def test_tensorrt_refuses_what_it_cannot_load(tmp_path, options, cause):
    path, data = save_case(tmp_path, *one_matmul())
    done = mpconvert(path, "--dtype", "int8", "--data", data, "--target", "tensorrt", *options, expect=2)
    assert cause in done.stderr


def test_openvino_gets_pairs_on_both_inputs_of_a_residual_sum(tmp_path):
    model, samples = residual_network()
    written = Written(quantize(tmp_path, model, samples, "--target", "openvino").model)
    assert [written.source("summed", index) for index in (0, 1)] == ["DequantizeLinear"] * 2
    assert not written.tensors(np.int32)


def test_products_in_branches_are_quantized_and_unreached_ones_stored_small(tmp_path):
    model = make_model(
        """g (float[4,32] x, bool first) => (float[4,32] y) {
            hidden = MatMul(x, w1)
            y = If(first) <
                then_branch = a () => (float[4,32] taken) { taken = MatMul(hidden, w2) },
                else_branch = b () => (float[4,32] unreached) { unreached = MatMul(hidden, w3) }>
        }""",
        **{f"w{index}": dense(index, 32, 32) for index in (1, 2, 3)},
    )
    samples = [{"x": normal(index, 4, 32), "first": True} for index in range(8)]
    converted = quantize(tmp_path, model, samples)
    assert converted.node("taken")["format"] == "int8"
    assert not Written(converted.model).tensors(np.float32, least=1024)
    assert deployed_sqnr(model, converted, [sample | {"first": False} for sample in samples]) > 30


def test_forcing_an_operator_without_an_int8_form_is_reported(tmp_path):
    node = quantize(tmp_path, *attention_block(), "--force", "attention").node("attention")
    assert node["format"] == "fp32" and "no effect" in node["reason"]


@pytest.mark.parametrize(("mode", "expected"), [("smart", "fp32"), ("full", "int8")])
def test_a_negligible_product_of_attention_weights_stays_in_float(tmp_path, mode, expected):
    model = make_model(
        """g (float[2,128] x) => (float[2,128] y) {
            v = MatMul(x, w)  t = Transpose(v)  scores = MatMul(x, t)  weights = Softmax(scores)  y = MatMul(weights, v)
        }""",
        w=dense(1, 128, 128) / 10,
    )
    assert quantize(tmp_path, model, draws(2, 128), "--quantize-mode", mode).node("y")["format"] == expected
