"""`mpconvert validate` on conversions that other tools would write."""

import numpy as np
import pytest
from comparing import validate
from harness import array, make_model, sqnr_db

RNG = np.random.default_rng(0)
SAMPLES = [{"x": RNG.normal(size=(4, 32))} for _ in range(12)]
W = RNG.normal(size=(32, 32)) / 32**0.5
NORM = """hidden = MatMul(x, w1) squared = Mul(hidden, hidden) mean = ReduceMean<axes=[1]>(squared)
    rms = Sqrt(mean) unit = Div(hidden, rms) y = MatMul(unit, w2)"""
ORIGINAL = make_model(f"g (float[4,32] x) => (float[4,32] y) {{ {NORM} }}", w1=W, w2=W.T)


def all_in_fp16(keep_io_types=True):
    weights = {"w1": W.astype(np.float16), "w2": W.T.astype(np.float16)}
    if not keep_io_types:
        return make_model(f"g (float16[4,32] x) => (float16[4,32] y) {{ {NORM} }}", **weights)
    body = NORM.replace("(x,", "(narrow,").replace("y =", "last =")
    return make_model(
        f"g (float[4,32] x) => (float[4,32] y) {{ narrow = Cast<to=10>(x) {body} y = Cast<to=1>(last) }}", **weights
    )


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_sound_conversion_passes_the_default_of_its_type(tmp_path, keep_io_types):
    report = validate(tmp_path, ORIGINAL, all_in_fp16(keep_io_types), SAMPLES)
    assert report["budget"]["all"] == {"min_sqnr": 35}
    assert 55 < report["min_sqnr_db"] < 75
    assert report["share"] == 1
    assert [layer["node"] for layer in report["layers"]] == ["hidden", "squared", "mean", "rms", "unit", "y"]


def test_an_overflow_that_leaves_outputs_finite_is_traced_to_its_layer_and_sample(tmp_path):
    samples = [*SAMPLES[:5], {"x": 400 * SAMPLES[5]["x"]}, *SAMPLES[6:]]
    report = validate(tmp_path, ORIGINAL, all_in_fp16(), samples, expect=1)
    assert report["outputs"][0]["non_finite"] == 0
    assert "first goes wrong at Mul node 'squared'" in report["reason"]


def test_a_poor_layer_that_the_network_recovers_from_is_not_blamed(tmp_path):
    text = """g (float[4,32] x) => (float[4,32] y) {
        masked = Add(x, mask) weights = Softmax(masked) scaled = Mul(weights, gain) y = MatMul(scaled, w) }"""
    hidden = np.arange(32) < 8
    original = make_model(text, mask=np.where(hidden, -1e9, 0), gain=1.0, w=W)
    converted = make_model(text, mask=np.where(hidden, -np.inf, 0), gain=1.5, w=W)
    assert "at Mul node 'scaled'" in validate(tmp_path, original, converted, SAMPLES, expect=1)["reason"]


def test_a_model_with_other_inputs_is_refused(tmp_path):
    model, other = (make_model(f"g (float[4,32] {name}) => (float[4,32] y) {{ y = Relu({name}) }}") for name in "xz")
    assert "its inputs are 'z', not 'x'" in validate(tmp_path, model, other, SAMPLES, expect=2)


def saturated_sums(rows, weights):
    """[M, K] x [K, N], with neighbours along K added in 16 bits."""
    products = rows.astype(np.int64)[:, :, None] * weights.astype(np.int64)
    return np.clip(products[:, 0::2] + products[:, 1::2], -32768, 32767).sum(1)


FORMS = {
    "qdq": "a = DequantizeLinear(q, one, zero) b = DequantizeLinear(codes, one) y = MatMul(a, b)",
    "integer": "sums = MatMulInteger(q, codes, zero) y = Cast<to=1>(sums)",
}


@pytest.mark.parametrize("form", FORMS)
def test_saturation_without_vnni_is_simulated_and_can_fail_the_budget(tmp_path, form):
    rng = np.random.default_rng(1)
    codes = rng.integers(-127, 128, size=(32, 8)).astype(np.int8)
    rows = rng.integers(0, 256, size=(16, 32))
    head = "g (float[16,32] x) => (float[16,8] y)"
    original = make_model(head + "{ product = MatMul(x, w) y = Abs(product) }", w=codes.astype(np.float32))
    body = FORMS[form].replace("y =", "product =")
    converted = make_model(
        f"{head} {{ q = QuantizeLinear(x, one, zero) {body} y = Abs(product) }}", codes=codes, one=1.0, zero=np.uint8(0)
    )
    samples = [{"x": rows.astype(np.float32)}]
    report = validate(tmp_path, original, converted, samples, "--min-sqnr", 30, expect=1)
    assert report["min_sqnr_db"] == pytest.approx(
        sqnr_db(abs(rows @ codes), abs(saturated_sums(rows, codes))), abs=1e-3
    )
    assert "without VNNI" in report["reason"]
    assert sum("saturates" in node["reason"] for node in report["nodes"]) == 1
    assert validate(tmp_path, original, converted, samples, "--min-sqnr", 5)["warnings"]
    assert not validate(tmp_path, original, converted, samples, "--min-sqnr", 30, "--target", "ort-cpu-vnni")[
        "warnings"
    ]


def test_a_convolution_saturates_over_its_padded_patches(tmp_path):
    rng = np.random.default_rng(2)
    codes = rng.integers(-127, 128, size=(4, 2, 3, 3)).astype(np.int8)
    pixels = rng.integers(0, 256, size=(1, 2, 7, 7))
    head, geometry = "g (float[1,2,7,7] x) => (float[1,4,4,4] y)", "<pads=[1,1,1,1], strides=[2,2]>"
    original = make_model(f"{head} {{ y = Conv{geometry}(x, w) }}", w=codes.astype(np.float32))
    converted = make_model(
        f"""{head} {{ q = QuantizeLinear(x, one, middle) a = DequantizeLinear(q, one, middle)
            b = DequantizeLinear(codes, one) y = Conv{geometry}(a, b) }}""",
        codes=codes,
        one=1.0,
        middle=np.uint8(128),
    )
    samples = [{"x": array(pixels - 128.0)}]
    report = validate(tmp_path, original, converted, samples, "--min-sqnr", 60, "--target", "openvino", expect=1)
    padded = np.pad(pixels[0], ((0, 0), (1, 1), (1, 1)), constant_values=128)
    rows = np.array(
        [padded[:, y : y + 3, x : x + 3].transpose(1, 2, 0).ravel() for y in (0, 2, 4, 6) for x in (0, 2, 4, 6)]
    )
    weights = codes.transpose(2, 3, 1, 0).reshape(18, 4)
    exact = (rows - 128) @ weights
    lost = saturated_sums(rows, weights) - rows @ weights
    assert report["min_sqnr_db"] == pytest.approx(sqnr_db(exact, exact + lost), abs=1e-3)
