"""Each metric against NumPy, and each kind of output, on pairs of models whose difference is known."""

import numpy as np
import pytest
from comparing import config, validate
from harness import array, make_model, sqnr_db

HEAD = "g (float[N,8] x) => (float[N,8] y) { product = MatMul(x, w) y = Add(product, b) }"
EYE = np.eye(8)


def draw(count=8, shape=(4, 8), seed=0):
    return [{"x": array(x)} for x in np.random.default_rng(seed).normal(size=(count, *shape))]


def stacked(samples):
    return np.concatenate([sample["x"] for sample in samples]).astype(np.float64)


def softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def pair(text, original, converted, **shared):
    return make_model(text, **original, **shared), make_model(text, **converted, **shared)


SHIFT = np.linspace(-0.4, 0.4, 8)
SHIFTED_HEAD = pair(HEAD, {"b": np.zeros(8)}, {"b": SHIFT}, w=EYE)


@pytest.mark.parametrize("length", [5, 16, 37, 70001])
def test_figures_match_numpy(tmp_path, length):
    rng = np.random.default_rng(1)
    error = array(rng.normal(scale=0.01, size=length))
    models = pair(f"g (float[{length}] x) => (float[{length}] y) {{ y = Add(x, b) }}", {"b": 0 * error}, {"b": error})
    samples = draw(3, (length,))
    (output,) = validate(tmp_path, *models, samples, "--min-sqnr", 20)["outputs"]
    expected = stacked(samples)
    actual = expected + np.tile(error, 3)
    assert output["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=1e-3)
    assert output["max_abs_error"] == pytest.approx(np.abs(error).max(), rel=1e-3)
    assert output["cosine"] == pytest.approx(expected @ actual / np.linalg.norm(expected) / np.linalg.norm(actual))


def test_each_limit_passes_and_fails_at_the_measured_figure(tmp_path):
    samples = draw()
    logits = stacked(samples)
    p, q = softmax(logits), softmax(logits + SHIFT)
    labels = logits.argmax(1)
    agreement = np.mean(labels == (logits + SHIFT).argmax(1))
    np.save(tmp_path / "labels.npy", labels)
    figures = {
        "--max-abs-error": (0.4, 1),
        "--max-kl": (np.mean(np.sum(p * np.log(p / q), 1)), 1),
        "--min-agreement": (agreement, -1),
        "--max-accuracy-drop": (100 * (1 - agreement), 1),
    }
    for flag, (figure, looser) in figures.items():
        for factor, expect in ((1 + 0.01 * looser, 0), (1 - 0.01 * looser, 1)):
            options = (flag, figure * factor, "--labels", tmp_path / "labels.npy")
            check = validate(tmp_path, *SHIFTED_HEAD, samples, *options, expect=expect)["checks"][-1]
            assert check["measured"] == pytest.approx(figure, rel=1e-4)


def test_interval_covers_the_true_figure_and_narrows_with_samples(tmp_path):
    widths = []
    for count in (6, 96):
        (output,) = validate(tmp_path, *SHIFTED_HEAD, draw(count), "--min-sqnr", 0)["outputs"]
        low, high = output["sqnr_interval"]
        assert low < 10 * np.log10(7 / np.sum(SHIFT**2)) < high
        widths.append(high - low)
    assert widths[1] < widths[0] / 2


def test_an_offset_common_to_all_logits_is_not_signal(tmp_path):
    models = pair(HEAD, {"b": np.full(8, 1000.0)}, {"b": 1000 + SHIFT}, w=EYE)
    samples = draw()
    (output,) = validate(tmp_path, *models, samples, "--min-sqnr", 25, expect=1)["outputs"]
    centred = stacked(samples) - stacked(samples).mean(1, keepdims=True)
    assert output["sqnr_db"] == pytest.approx(sqnr_db(centred, centred + SHIFT), abs=0.01)


JOINS = {
    "concat": "y = Concat<axis=1>(boxes, scores)",
    "moved": "j = Concat<axis=1>(boxes, scores) t = Transpose(j) s = Shape(j) y = Reshape(t, s)",
    "scaled": "j = Concat<axis=1>(boxes, scores) y = Mul(j, two)",
    "scattered": "j = Concat<axis=1>(boxes, boxes) y = ScatterElements<axis=1>(j, columns, scores)",
}


@pytest.mark.parametrize("join", JOINS)
def test_large_parts_do_not_hide_small_ones(tmp_path, join):
    text = f"g (float[4,8] x) => (float[A,B] y) {{ boxes = Mul(x, size) scores = Mul(x, gain) {JOINS[join]} }}"
    shared = {"size": np.full(8, 640.0), "two": 2.0, "columns": np.tile(np.arange(8), (4, 1))}
    models = pair(text, {"gain": np.full(8, 0.1)}, {"gain": np.full(8, 0.11)}, **shared)
    (output,) = validate(tmp_path, *models, draw(), "--min-sqnr", 25, expect=1)["outputs"]
    assert {part["name"]: round(part["sqnr_db"]) for part in output["parts"]} == {"boxes": 200, "scores": 20}
    assert output["sqnr_db"] == pytest.approx(20, abs=0.01)


def test_a_silent_part_fails_only_on_an_error_that_shows(tmp_path):
    text = "g (float[4,8] x) => (float[4,16] y) { quiet = Mul(x, gain) y = Concat<axis=1>(x, quiet) }"
    for gain, expect in ((1e-7, 0), (1e-2, 1)):
        models = pair(text, {"gain": np.zeros(8)}, {"gain": np.full(8, gain)})
        validate(tmp_path, *models, draw(), "--min-sqnr", 35, expect=expect)


@pytest.mark.parametrize(
    ("mask", "converted_mask", "error", "expect"),
    [
        (-3e38, -3e38, 0, 0),
        (-3e38, -3e38, 0.5, 1),  # the mask must not drown the error
        (-3e38, -np.inf, 0, 1),
        (-np.inf, -np.inf, 0, 0),
        (-np.inf, -65504, 0, 0),
        (-np.inf, 0, 0, 1),
        (np.nan, np.nan, 0, 0),
        (0, np.nan, 0, 1),
    ],
)
def test_masks_and_non_finite_values(tmp_path, mask, converted_mask, error, expect):
    biases = ({"b": [float(mask)] + [0.0] * 7}, {"b": [float(converted_mask)] + [float(error)] * 7})
    models = pair("g (float[4,8] x) => (float[4,8] y) { y = Add(x, b) }", *biases)
    validate(tmp_path, *models, draw(), "--min-sqnr", 35, expect=expect)
    validate(tmp_path, *models, draw(), "--max-abs-error", 0.1, expect=expect)


def test_classes_and_flags_are_equal_or_not(tmp_path):
    text = """g (float[4,8] x) => (int64[4] best, bool[4,8] positive) {
        z = Add(x, b) best = ArgMax<axis=1, keepdims=0>(z) positive = Greater(z, zero) }"""
    samples = draw()
    x = stacked(samples)
    report = validate(tmp_path, *pair(text, {"b": np.zeros(8)}, {"b": SHIFT}, zero=0.0), samples, expect=1)
    matches = [np.mean(x.argmax(1) == (x + SHIFT).argmax(1)), np.mean((x > 0) == (x + SHIFT > 0))]
    assert [output["agreement"] for output in report["outputs"]] == pytest.approx(matches)
    assert report["min_sqnr_db"] == pytest.approx(-20 * np.log10(1 - min(matches)))


def test_rounded_quantities_are_compared_as_numbers(tmp_path):
    text = "g (float[4,8] x) => (int32[4,8] pixels) { z = Mul(x, b) pixels = Cast<to=6>(z) }"
    assert validate(tmp_path, *pair(text, {"b": 1000.0}, {"b": 1001.0}), draw(), "--min-sqnr", 50)["min_sqnr_db"] < 70


def test_selected_rows_are_paired_whatever_their_number(tmp_path):
    text = """g (float[50,8] x) => (float[K,8] kept) {
        score = Gather<axis=1>(x, first) keep = Greater(score, least) kept = Compress<axis=0>(x, keep) }"""
    samples = draw(4, (50, 8))
    models = pair(text, {"least": 0.0}, {"least": 0.1}, first=0)
    (output,) = validate(tmp_path, *models, samples, "--min-agreement", 0.8)["outputs"]
    scores = stacked(samples)[:, 0]
    assert output["agreement"] == pytest.approx(np.sum(scores > 0.1) / np.sum(scores > 0))
    assert output["agreement"] < 1
    assert output["max_abs_error"] == 0
    validate(tmp_path, *models, samples, "--max-abs-error", 1, expect=1)


def test_another_length_that_the_data_does_not_explain_fails(tmp_path):
    text = "g (float[900] x) => (float[K] y) { y = Slice(x, start, end) }"
    models = pair(text, {"end": [900]}, {"end": [899]}, start=[0])
    assert "[899], not [900]" in validate(tmp_path, *models, draw(2, (900,)), "--min-sqnr", 5, expect=1)["reason"]


def test_sequences_are_compared_tensor_by_tensor(tmp_path):
    text = "g (float[4,8] x) => (seq(float[1,8]) rows) { z = Mul(x, b) rows = SplitToSequence(z) }"
    report = validate(tmp_path, *pair(text, {"b": 1.0}, {"b": 1.01}), draw(), "--min-sqnr", 35)
    assert report["min_sqnr_db"] == pytest.approx(40, abs=0.01)


def test_an_output_can_have_limits_of_its_own(tmp_path):
    text = "g (float[4,8] x) => (float[4,8] fine, float[4,8] coarse) { fine = Mul(x, a) coarse = Mul(x, b) }"
    models = pair(text, {"a": 1.0, "b": 1.0}, {"a": 1.001, "b": 1.1})
    validate(tmp_path, *models, draw(), "--min-sqnr", 50, expect=1)
    validate(tmp_path, *models, draw(), *config(tmp_path, min_sqnr=50, budgets={"coarse": {"min_sqnr": 15}}))
    assert "'course'" in validate(
        tmp_path, *models, draw(), *config(tmp_path, budgets={"course": {"min_sqnr": 1}}), expect=2
    )


def test_a_limit_that_fits_no_output_does_not_pass(tmp_path):
    model = make_model("g (float[4,8] x) => (int64[4] best) { best = ArgMax<axis=1, keepdims=0>(x) }")
    assert "could not be checked" in validate(tmp_path, model, model, draw(), "--max-kl", 1, expect=1)["reason"]


def test_figures_depend_on_neither_threads_nor_memory(tmp_path):
    models = pair("g (float[200000] x) => (float[200000] y) { y = Mul(x, b) }", {"b": 1.0}, {"b": 1.01})
    samples = draw(6, (200000,))
    settings = (["--threads", 1], ["--threads", 3], ["--max-memory", "4MB"])
    results = [validate(tmp_path, *models, samples, "--min-sqnr", 5, *options)["outputs"] for options in settings]
    assert results[0] == results[1] == results[2]
