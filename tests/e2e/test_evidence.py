"""No pass without evidence: what the samples leave untried fails a stated budget, or makes the proof weak."""

import json

import numpy as np
import pytest
from comparing import validate
from harness import convert, make_model, mpconvert, save_case
from small_models import perceptron, perceptron_samples, save_perceptron, snapshot

RNG = np.random.default_rng(0)
W, V = RNG.normal(size=(32, 10)), RNG.normal(size=(32, 4))
SAMPLES = [{"x": RNG.normal(size=(1, 32))} for _ in range(40)]
HEADS = (
    "g (float[1,32] x) => (float[1,10] p, float[1,4] boxes) { a = MatMul(x, w) p = Softmax(a) boxes = MatMul(x, v) }"
)
CLASSIFIER = "g (float[1,32] x) => (float[1,10] logits) { logits = MatMul(x, w) }"


def reasons(result):
    return "; ".join(result.report["proof_reasons"])


def test_an_output_that_no_limit_fits_gets_the_default_unless_it_is_ignored(tmp_path):
    (tmp_path / "b.json").write_text('{"budgets": {"p": {"min_sqnr": 20}}}')
    case = (tmp_path, make_model(HEADS, w=W, v=V), make_model(HEADS, w=W, v=0 * V), SAMPLES)
    assert "'boxes'" in validate(*case, "--config", tmp_path / "b.json", expect=1)["reason"]
    report = validate(*case, "--config", tmp_path / "b.json", "--ignore-output", "box*")
    assert [output["standing"] for output in report["outputs"]] == ["judged", "ignored"]
    assert "names the output 'bax'" in validate(*case, "--ignore-output", "bax", expect=2)


@pytest.mark.parametrize(("shift", "words"), [(1, "count from 1"), (100, "its classes are 0 to 9"), (None, "chance")])
def test_labels_that_do_not_fit_the_model_fail(tmp_path, shift, words):
    right = np.array([(sample["x"] @ W).argmax() for sample in SAMPLES])
    np.save(tmp_path / "labels.npy", (right + 5) % 10 if shift is None else right + shift)
    model, options = make_model(CLASSIFIER, w=W), ("--labels", tmp_path / "labels.npy", "--max-accuracy-drop", 1)
    assert words in validate(tmp_path, model, model, SAMPLES, *options, expect=1)["reason"]


@pytest.mark.parametrize("filler", [np.nan, np.inf])
def test_samples_that_are_not_finite_meet_no_stated_budget(tmp_path, filler):
    samples, model = [{"x": np.full((1, 32), filler)}] * 12, make_model(CLASSIFIER, w=W)
    assert "could not be checked" in validate(tmp_path, model, model, samples, "--min-sqnr", 30, expect=1)["reason"]


def test_an_output_that_is_always_zero_behind_reduced_nodes_is_no_evidence(tmp_path):
    text = "g (float[1,32] x) => (float[1,10] y) { a = MatMul(x, w) b = Sub(a, far) y = Relu(b) }"
    case = (tmp_path, make_model(text, w=W, far=1000.0), SAMPLES, "--dtype", "fp16")
    assert "zero on every sample" in convert(*case, "--min-sqnr", 30, expect=1).report["reason"]
    assert "zero on every sample" in convert(*case, expect=1).report["reason"]


def test_loud_samples_do_not_hide_ruined_quiet_ones(tmp_path):
    text = "g (float[1,32] x) => (float[1,4] y) { a = Mul(x, x) b = Add(a, offset) y = Slice(b, zero, four, one) }"
    original, noisy = (make_model(text, offset=offset, zero=[0], four=[4], one=[1]) for offset in (0.0, 1e-3))

    def with_quiet(count):
        return [{"x": np.full((1, 32), (0.01 if index < count else 1) * (1 + index / 1000))} for index in range(20)]

    report = validate(tmp_path, original, noisy, with_quiet(16), "--min-sqnr", 30, expect=1)
    assert report["min_sqnr_db"] > 30
    assert "median sample" in report["reason"]
    assert "a tenth of the samples" in str(validate(tmp_path, original, noisy, with_quiet(3), "--min-sqnr", 30))


def test_a_branch_that_no_sample_takes_is_named(tmp_path):
    model = make_model(
        """g (float[1,32] x, bool f) => (float[1,10] y) { y = If(f) <
            then_branch = t () => (float[1,10] a) { a = MatMul(x, w) },
            else_branch = e () => (float[1,10] b) { b = MatMul(x, v) }> }""",
        w=W,
        v=-W,
    )
    result = convert(tmp_path, model, [sample | {"f": True} for sample in SAMPLES], "--dtype", "fp16")
    assert "else_branch" in reasons(result)
    assert "else_branch" in str(result.report["warnings"])
    both = [sample | {"f": index % 2 == 0} for index, sample in enumerate(SAMPLES)]
    assert "branch" not in reasons(convert(tmp_path, model, both, "--dtype", "fp16"))


def test_a_run_that_reduced_nothing_says_so(tmp_path):
    result = convert(tmp_path, perceptron(), perceptron_samples(), "--dtype", "fp16", "--keep-fp32", "*")
    assert "NOTHING was converted" in str(result.report["warnings"])


def test_the_proof_is_strong_only_with_all_of_its_grounds(tmp_path):
    def run(count, *options, expect=0):
        folder = tmp_path / str(count)
        return convert(folder, perceptron(), perceptron_samples(count), "--dtype", "fp16", *options, expect=expect)

    strong = run(32, "--runtime", "auto", "--require-proof")
    assert (strong.report["proof"], strong.report["proof_reasons"]) == ("strong", [])
    assert "proof    strong" in strong.done.stdout
    assert "not checked in a runtime" in run(32, "--require-proof", expect=1).report["reason"]
    assert reasons(run(12, "--runtime", "auto")) == "too few samples: 3, of 8 needed"
    assert reasons(run(11, "--runtime", "auto")) == "the conversion saw the samples"
    assert reasons(run(0, "--runtime", "auto")) == "the samples are synthetic"
    assert "no real budget" in reasons(run(32, "--runtime", "auto", "--min-sqnr", 0))


@pytest.mark.parametrize("flag", ["--report", "--html", "--save-config", "-o"])
@pytest.mark.parametrize("victim", ["data/000.npz", "recipe.json", "labels.npy"])
def test_no_output_overwrites_an_input(tmp_path, flag, victim):
    save_perceptron(tmp_path)
    np.save(tmp_path / "labels.npy", np.zeros(32, np.int64))
    (tmp_path / "recipe.json").write_text(json.dumps({"dtype": "fp16", "data": "data", "labels": "labels.npy"}))
    before = snapshot(tmp_path)
    done = mpconvert("model.onnx", "--config", "recipe.json", flag, victim, cwd=tmp_path, expect=2)
    assert "would overwrite" in done.stderr
    assert snapshot(tmp_path) == before


def test_the_summary_leads_with_the_main_outputs_and_gives_embeddings_no_agreement(tmp_path):
    caches = [f"present_{index}" for index in range(5)]
    nodes = " ".join(f"{name} = MatMul(x, w)" for name in caches)
    outputs = ", ".join(f"float[1,10] {name}" for name in [*caches, "embedding"])
    text = f"g (float[1,32] x) => ({outputs}) {{ {nodes} all = Sum({', '.join(caches)}) embedding = MatMul(all, u) }}"
    path, data = save_case(tmp_path, make_model(text, w=W, u=np.eye(10)), SAMPLES)
    lines = mpconvert(path, "--dtype", "fp16", "--data", data).stdout.splitlines()
    first = next(line for line in lines if line.startswith("  output"))
    assert "embedding:" in first
    assert "agreement" not in first


def test_validate_does_not_blame_a_layer_that_was_only_rescaled(tmp_path):
    text = """g (float[1,32] x) => (float[1,4] y) {
        first = MatMul(x, w) active = Relu(first) second = MatMul(active, v) y = Tanh(second) }"""
    last, gains = V[:10] / 20, 2.0 ** RNG.uniform(-3, 3, size=10)
    converted = make_model(text, w=W * gains, v=(last + 0.02 * RNG.normal(size=last.shape)) / gains[:, None])
    samples = [{"x": np.abs(sample["x"]) + W.sum(1) / 10} for sample in SAMPLES]
    report = validate(tmp_path, make_model(text, w=W, v=last), converted, samples, "--min-sqnr", 40, expect=1)
    assert "at MatMul node 'second'" in report["reason"]
