"""Statistics, their file, the methods, shards and merging."""

import base64
import json

import numpy as np
import pytest
from entropy_reference import entropy_search
from harness import convert, make_model, mpconvert, save_case

LAYERS = "g (float[N, 16] x) => (float[N, 16] y) { a = MatMul(x, W) r = Relu(a) y = MatMul(r, V) }"


def layers(seed=0):
    random = np.random.default_rng(seed)
    return make_model(LAYERS, W=random.normal(size=(16, 16)), V=random.normal(size=(16, 16)))


def batches(count, seed=1):
    """Of different sizes and scales, so that the histogram's range grows in steps."""
    random = np.random.default_rng(seed)
    return [{"x": random.normal(size=(1 + 90 * index, 16)) * 1.5**index} for index in range(count)]


def calibrate(case, path, *options):
    mpconvert("calibrate", case[0], "--data", case[1], "--stats-only", "--stats", path, *options)
    return path


def observed(folder, model, samples):
    return json.loads(calibrate(save_case(folder, model, samples), folder / "s.json").read_text())["tensors"]


def channel_maxima(channels):
    """Unpacks them as docs/statistics-file.md says."""
    numbers, number, shift = [], 0, 0
    for byte in base64.b64decode(channels["moments"], validate=True):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return np.array(numbers[2::9], np.uint32).view(np.float32)


def test_figures_match_numpy(tmp_path):
    samples = batches(4)
    samples[1]["x"][0, :4] = np.nan, np.inf, -3e38, 0
    values = np.concatenate([sample["x"].ravel() for sample in samples]).astype(np.float32)
    values = values[np.abs(values) < 1e9].astype(np.float64)
    x = observed(tmp_path, layers(), samples)["x"]
    assert (x["min"], x["max"], x["count"]) == (values.min(), values.max(), values.size)
    assert (x["nans"], x["infinities"], x["masks"], x["zeros"]) == (1, 1, 1, 1)
    assert (x["mean"], x["mean_square"]) == pytest.approx((values.mean(), np.mean(values**2)), abs=1e-5)
    assert x["channels"]["axis"] == -1


def test_a_relu_has_the_histogram_of_its_values(tmp_path):
    model = make_model("g (float[N] x, float[N] same) => (float[N] r, float[N] y) { r = Relu(x) y = Neg(same) }")
    x = np.append(np.random.default_rng(0).normal(size=9000), [7, 0, -np.inf])
    tensors = observed(tmp_path, model, [{"x": x, "same": np.maximum(x, 0)}])
    assert tensors["r"] == tensors["same"]


def test_convolutions_get_channels_and_rearranged_values_the_same_figures(tmp_path):
    text = """g (float[1, 3, 9, 9] x) => (float[1, 486] y) { c = Conv(x, W) t = Transpose(c) y = Reshape(t, flat) }"""
    random = np.random.default_rng(0)
    model = make_model(text, W=np.ones((6, 3, 1, 1)) * np.arange(1, 7).reshape(6, 1, 1, 1), flat=[1, -1])
    image = random.normal(size=(1, 3, 9, 9))
    tensors = observed(tmp_path, model, [{"x": image}])
    channels = tensors["c"].pop("channels")
    assert channels["axis"] == 1
    assert channel_maxima(channels) == pytest.approx(image.sum(axis=1).max() * np.arange(1, 7), rel=1e-5)
    assert tensors["y"] == tensors["c"]


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, np.finfo(np.float32).min])
def test_masks_before_a_softmax_set_no_range(tmp_path, mask):
    text = """g (float[4] x, float[4] hidden) => (float[4] y) {
        bias = Mul(hidden, mask) scores = Add(x, bias) y = Softmax(scores) }"""
    sample = {"x": [1.0, -2.0, 40.0, -3.0], "hidden": [0.0, 0.0, 1.0, 1.0]}
    scores = observed(tmp_path, make_model(text, mask=float(mask)), [sample])["scores"]
    assert (scores["min"], scores["max"], scores["masks"]) == (-2, 1, 2)


@pytest.mark.parametrize(("operator", "x"), [("Relu", [1.0, -1e4]), ("Softmax", [9e3, -1e4])])
def test_large_values_that_mask_nothing_do_set_a_range(tmp_path, operator, x):
    model = make_model(f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}")
    assert observed(tmp_path, model, [{"x": x}])["x"]["min"] == -1e4


def test_subgraphs_are_observed_where_they_are_reached(tmp_path):
    text = """g (float[2] x, int64 steps, bool flag) => (float[2] y, float[2] z) {
        y = Loop(steps, flag, x) <body = body (int64 i, bool go, float[2] state) => (bool more, float[2] doubled) {
            more = Identity(go) doubled = Add(state, state) }>
        z = If(flag) <then_branch = a () => (float[2] taken) { taken = Neg(x) },
                      else_branch = b () => (float[2] skipped) { skipped = Abs(x) }> }"""
    tensors = observed(tmp_path, make_model(text), [{"x": [1.0, 2.0], "steps": 3, "flag": True}])
    assert (tensors["doubled"]["min"], tensors["doubled"]["max"], tensors["doubled"]["count"]) == (2, 16, 6)
    assert "taken" in tensors
    assert "skipped" not in tensors


DISTRIBUTIONS = {
    "normal": lambda random, size: random.normal(size=size),
    "laplace": lambda random, size: random.laplace(size=size),
    "relu": lambda random, size: np.maximum(random.normal(size=size), 0),
    "outliers": lambda random, size: random.normal(size=size) * np.where(random.random(size) < 2e-5, 30, 1),
}


def entropy_choice(tmp_path, name, largest=None):
    """The index of mpconvert's threshold among the reference's candidates, and the reference's divergences."""
    values = DISTRIBUTIONS[name](np.random.default_rng(0), (8, 8192, 16))
    values = (values * (largest / np.abs(values).max() if largest else 1)).astype(np.float32)
    model = make_model("g (float[N, 16] x) => (float[N, 16] y) { y = MatMul(x, W) }", W=np.eye(16))
    out_type, levels = ("uint8", 511) if name == "relu" else ("int8", 255)
    options = ["--dtype", "int8", "--calib-mode", "entropy", "--out-type", out_type, "--target", "ort-cpu-vnni"]
    result = convert(tmp_path, model, [{"x": part} for part in values], *options, "--opt-level", "O0", "--no-validate")
    chosen = next(entry for entry in result.report["values"] if entry["name"] == "x")
    thresholds, divergences = entropy_search(values.ravel(), levels)
    return np.abs(thresholds - chosen["range"][1]).argmin(), divergences


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_entropy_agrees_with_numpy_within_two_bins(tmp_path, name):
    """With this extreme, the edges of the 8001 bins are edges of the stored ones, so both see the same counts."""
    chosen, divergences = entropy_choice(tmp_path, name, largest=8001 / 1024)
    assert abs(chosen - divergences.argmin()) <= 2


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_entropy_on_resampled_bins_differs_only_in_a_near_tie(tmp_path, name):
    chosen, divergences = entropy_choice(tmp_path, name)
    assert abs(chosen - divergences.argmin()) <= 2 or divergences[chosen] < 1.01 * divergences.min()


def test_shards_merge_to_the_single_run_in_any_order(tmp_path):
    case = save_case(tmp_path, layers(), batches(7))
    whole = calibrate(case, tmp_path / "whole.json").read_bytes()
    shards = [calibrate(case, tmp_path / f"{index}.json", "--shard", f"{index}/3") for index in range(3)]
    for order in ([0, 1, 2], [2, 0, 1]):
        mpconvert("merge", *(shards[index] for index in order), "-o", tmp_path / "merged.json")
        assert (tmp_path / "merged.json").read_bytes() == whole


def test_more_shards_than_samples(tmp_path):
    case = save_case(tmp_path, layers(), batches(2))
    shards = [calibrate(case, tmp_path / f"{index}.json", "--shard", f"{index}/3") for index in range(3)]
    mpconvert("merge", *shards, "-o", tmp_path / "merged.json")
    assert (tmp_path / "merged.json").read_bytes() == calibrate(case, tmp_path / "whole.json").read_bytes()


def test_missing_repeated_and_foreign_shards_are_refused(tmp_path):
    case = save_case(tmp_path, layers(), batches(4))
    first = calibrate(case, tmp_path / "first.json", "--shard", "0/2")

    def second(name, model, samples, *options):
        return calibrate(save_case(tmp_path / name, model, samples), tmp_path / name / "s.json", *options)

    for others, cause in [
        ([], "1/2 is missing"),
        ([first], "0/2 is repeated"),
        ([second("model", layers(5), batches(4), "--shard", "1/2")], "another model"),
        ([second("fewer", layers(), batches(3), "--shard", "1/2")], "other data"),
        ([second("renamed", layers(), batches(4, seed=9), "--shard", "1/2")], "other data"),
        ([second("graph", layers(), batches(4), "--shard", "1/2", "--opt-level", "O0")], "other data or options"),
        ([second("count", layers(), batches(4), "--shard", "1/3")], "3 shards"),
    ]:
        assert cause in mpconvert("merge", first, *others, "-o", tmp_path / "merged.json", expect=2).stderr
    assert not (tmp_path / "merged.json").exists()


@pytest.mark.parametrize("method", ["auto", "entropy", "percentile", "mse"])
def test_a_statistics_file_gives_the_ranges_that_the_data_did(tmp_path, method):
    case = save_case(tmp_path, layers(), batches(3))
    stats = calibrate(case, tmp_path / "s.json")
    options = ["--dtype", "int8", "--calib-mode", method, "--no-validate", "--no-equalize", "--no-smooth-quant"]
    from_data = convert(tmp_path / "a", layers(), batches(3), *options).report["values"]
    from_file = convert(tmp_path / "b", layers(), [], *options, "--stats", stats).report["values"]
    assert [entry["range"] for entry in from_file] == [entry["range"] for entry in from_data] != []


def test_foreign_partial_and_damaged_files_are_refused(tmp_path):
    case = save_case(tmp_path, layers(), batches(3))
    text = calibrate(case, tmp_path / "s.json").read_text()
    for content, cause in [
        (calibrate(save_case(tmp_path / "other", layers(5), batches(3)), tmp_path / "o.json").read_text(), "model"),
        (calibrate(case, tmp_path / "part.json", "--shard", "0/2").read_text(), "merge"),
        (calibrate(case, tmp_path / "plain.json", "--opt-level", "O0").read_text(), "--opt-level O0"),
        (text[: len(text) // 2], "cut off"),
        ("[1, 2]", "not a statistics file"),
        (text.replace('"schema_version":1', '"schema_version":2'), "schema version"),
        (text.replace('"counts":"', '"counts":"////', 1), "damaged"),
        (text.replace('"exponent":', '"exponent":99', 1), "damaged"),
        (text.replace('"nans":0', '"nans":"none"', 1), "damaged"),
    ]:
        (tmp_path / "bad.json").write_text(content)
        assert cause in mpconvert(case[0], "--dtype", "int8", "--stats", tmp_path / "bad.json", expect=2).stderr
    assert not (tmp_path / "model.int8.onnx").exists()
