"""fp8 and NVFP4, in the forms that TensorRT builds."""

import json

import numpy as np
import onnx
import pytest
from harness import convert, make_model, mpconvert, ort_outputs, sqnr_db
from int8_support import Written, dense, draws, kernel
from onnx import TensorProto

FP8, FP4 = TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT4E2M1


def perceptron():
    text = "g (float[2,8,64] x) => (float[2,8,32] y) { a = MatMul(x, w) h = Add(a, b) t = Tanh(h) y = MatMul(t, v) }"
    return make_model(text, w=dense(1, 64, 48), b=np.linspace(-1, 1, 48), v=dense(2, 48, 32)), draws(2, 8, 64, count=8)


def stored_types(converted):
    return sorted(tensor.data_type for tensor in converted.model.graph.initializer if np.prod(tensor.dims) > 1000)


def test_fp8_has_nvidias_scales_and_the_error_that_onnx_defines(tmp_path):
    model, samples = perceptron()
    converted = convert(tmp_path, model, samples, "--dtype", "fp8", "--calib-mode", "naive", "--opt-level", "O0")
    written = Written(converted.model)
    assert stored_types(converted) == [FP8, FP8]
    assert written.dequantized("a", 0)[1] == pytest.approx(max(abs(each["x"]).max() for each in samples) / 448)
    assert written.dequantized("a", 1)[1] == pytest.approx(abs(dense(1, 64, 48)).max(axis=0) / 448)
    assert (converted.node("a")["format"], converted.report["share"]) == ("fp8", 1)
    plain = sqnr_db(ort_outputs(model, samples)[0], ort_outputs(converted.model, samples, optimize=False)[0])
    assert converted.report["min_sqnr_db"] == pytest.approx(plain, abs=0.2)
    assert plain > 24


def test_validate_holds_an_fp8_model_to_fp8s_budget(tmp_path):
    convert(tmp_path, *perceptron(), "--dtype", "fp8")
    done = mpconvert("validate", tmp_path / "model.onnx", tmp_path / "out.onnx", "--report", "-")
    report = json.loads(done.stdout)
    assert [check["limit"] for check in report["checks"] if check["metric"] == "min_sqnr_db"] == [15]
    assert report["share"] == 1


@pytest.mark.parametrize("floats", ["fp32", "fp16"])
def test_nvfp4_has_two_levels_of_scales(tmp_path, floats):
    converted = convert(tmp_path, *perceptron(), "--dtype", "nvfp4", "--float-dtype", floats)
    written = Written(converted.model)
    assert stored_types(converted) == [FP4, FP4]
    assert converted.ops().count("TRT_FP4DynamicQuantize") == 2
    for index in (0, 1):
        dequantize = written.producers[written.nodes["a"].input[index]]
        assert onnx.helper.get_node_attr_value(dequantize, "block_size") == 16
        assert written.source(dequantize.name, 1) == "DequantizeLinear"
    assert 13 < converted.report["min_sqnr_db"] < 20


def test_the_search_mixes_nvfp4_with_fp8(tmp_path):
    converted = convert(
        tmp_path, *perceptron(), "--dtype", "nvfp4", "--min-sqnr", "22", "--save-config", tmp_path / "r"
    )
    assert {converted.node(name)["format"] for name in "ay"} == {"fp8"}
    replayed = convert(tmp_path, *perceptron(), "--config", tmp_path / "r")
    assert replayed.model == converted.model


def test_a_convolution_takes_fp8_or_says_why_not(tmp_path):
    text = "g (float[1,3,8,8] x) => (float[1,32,6,6] y) { stem = Conv(x, w) y = Conv(stem, v) }"
    model = make_model(text, w=kernel(1, 32, 3, 3, 3), v=kernel(2, 32, 32, 1, 1))
    converted = convert(tmp_path, model, draws(1, 3, 8, 8), "--dtype", "nvfp4", "--float-dtype", "fp16")
    assert [converted.node(name)["format"] for name in ("stem", "y")] == ["fp16", "fp8"]
    assert "16 channels" in converted.node("stem")["reason"]


@pytest.mark.parametrize(("name", "stored", "least_db"), [("fp8", FP8, 26), ("nvfp4", FP4, 16)])
def test_weights_alone_need_no_data(tmp_path, name, stored, least_db):
    converted = convert(tmp_path, perceptron()[0], [], "--weights-dtype", name)
    assert stored_types(converted) == [stored, stored]
    assert "QuantizeLinear" not in converted.ops()
    assert converted.report["min_sqnr_db"] > least_db
