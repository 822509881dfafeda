"""How activations are quantized: types, ranges fixed or found at run time, and 16-bit surroundings."""

import json

import numpy as np
import pytest
from harness import make_model, mpconvert, save_case
from int8_support import Written, dense, deployed_sqnr, draws, kernel, one_matmul, quantize, residual_network
from onnx import TensorProto

NAIVE = ("--calib-mode", "naive", "--opt-level", "O0")


def extremes(samples):
    return min(sample["x"].min() for sample in samples), max(sample["x"].max() for sample in samples)


def test_int8_is_symmetric(tmp_path):
    model, samples = one_matmul()
    _, scale, zero, _ = Written(quantize(tmp_path, model, samples, *NAIVE, "--out-type", "int8").model).dequantized(
        "y", 0
    )
    assert zero.dtype == np.int8 and zero == 0
    assert scale == pytest.approx(np.abs(extremes(samples)).max() / 127)


@pytest.mark.parametrize("out_type", ["uint8", "auto"])
def test_uint8_is_affine(tmp_path, out_type):
    model, samples = one_matmul()
    samples = samples[:11]  # so that none is held out
    _, scale, zero, _ = Written(quantize(tmp_path, model, samples, *NAIVE, "--out-type", out_type).model).dequantized(
        "y", 0
    )
    low, high = extremes(samples)
    assert scale == pytest.approx((high - low) / 255)
    assert zero.dtype == np.uint8 and zero == round(-low / float(scale))


@pytest.mark.parametrize("options", [[], ["--out-type", "int8"], ["--float-dtype", "fp16"]])
@pytest.mark.parametrize("with_data", [False, True])
def test_ranges_found_at_run_time_follow_any_input(tmp_path, with_data, options):
    model, samples = one_matmul()
    converted = quantize(tmp_path, model, samples * with_data, *["--calib-mode", "none"] * with_data, *options)
    assert converted.report["share"] == 1
    for factor in (0.01, 100):
        assert deployed_sqnr(model, converted, [{"x": factor * samples[0]["x"]}]) > 30
    assert deployed_sqnr(model, converted, [{"x": np.zeros((8, 64))}]) == np.inf


@pytest.mark.parametrize(("name", "code"), [("fp16", TensorProto.FLOAT16), ("bf16", TensorProto.BFLOAT16)])
def test_quantizers_take_16_bit_values_directly(tmp_path, name, code):
    converted = quantize(tmp_path, *residual_network(), "--float-dtype", name, "--target", "tensorrt")
    written = Written(converted.model)
    types = {tensor.name: tensor.data_type for tensor in converted.model.graph.initializer}
    inner = [node for node in written.of_type("QuantizeLinear") if node not in converted.model.graph.node[:2]]
    assert len(inner) == 3
    assert all(types[node.input[1]] == code and written.source(node.name, 0) != "Cast" for node in inner)
    assert converted.report["min_sqnr_db"] > 25


def test_a_model_in_fp16_is_quantized(tmp_path):
    model = make_model(
        "g (float16[8,64] x) => (float16[8,32] y) { y = MatMul(x, w) }", w=dense(1, 64, 32).astype(np.float16)
    )
    samples = [{"x": sample["x"].astype(np.float16)} for sample in draws(8, 64)]
    converted = quantize(tmp_path, model, samples)
    assert sorted(converted.ops()) == ["Cast", "DequantizeLinear", "DequantizeLinear", "MatMul", "QuantizeLinear"]
    assert deployed_sqnr(model, converted, samples) > 30


@pytest.mark.parametrize("with_data", [False, True])
def test_the_configuration_sets_a_range(tmp_path, with_data):
    model, samples = one_matmul()
    (tmp_path / "config.json").write_text(json.dumps({"min_calib_range": {"x": -5.1}, "max_calib_range": {"x": 20.4}}))
    converted = quantize(tmp_path, model, samples * with_data, "--config", tmp_path / "config.json")
    _, scale, zero, _ = Written(converted.model).dequantized("y", 0)
    assert (scale, zero) == (pytest.approx(0.1), 51)


@pytest.mark.parametrize(
    ("option", "cause"), [("--min-calib-range=nothing=1", "'nothing'"), ("--min-calib-range=x=100", "empty")]
)
def test_a_bad_range_is_refused(tmp_path, option, cause):
    path, data = save_case(tmp_path, *one_matmul())
    assert cause in mpconvert(path, "--dtype", "int8", "--data", data, option, expect=2).stderr


def test_no_codes_are_spent_where_an_activation_is_flat(tmp_path):
    model = make_model(
        "g (float[1,4,8,8] x) => (float[1,8,8,8] y) { a = Conv(x, w, b)  y = HardSwish(a) }",
        w=4 * kernel(1, 8, 4, 1, 1),
        b=np.array([-200.0] + [0] * 7),
    )
    converted = quantize(tmp_path, model, draws(1, 4, 8, 8))
    _, scale, zero, _ = Written(converted.model).dequantized("y", 0)
    assert -float(zero) * scale == pytest.approx(-3, abs=scale)
    assert deployed_sqnr(model, converted, draws(1, 4, 8, 8)) > 33


def test_few_samples_leave_room_for_new_ones(tmp_path):
    model = make_model(
        "g (float[4,32] x) => (float[4,16] y) { a = MatMul(x, w1)  r = Relu(a)  y = MatMul(r, w2) }",
        w1=dense(1, 32, 32),
        w2=dense(2, 32, 16),
    )
    samples = draws(4, 32, count=200)
    assert deployed_sqnr(model, quantize(tmp_path, model, samples[:8]), samples[8:]) > 27
