"""The verdict covers the sizes that open axes take in use, and says which those are."""

import json

import numpy as np
import onnx
import pytest
from comparing import validate
from half_oracle import rounded_outputs
from harness import convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db
from open_graphs import random_open_model

RNG = np.random.default_rng(0)
W, V = RNG.normal(size=(2, 32, 32)) / np.sqrt(32)
TABLE = RNG.normal(size=(100, 32))
PLAIN = "g (float[B,T,32] x) => (float[B,T,32] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }"


def sequences(count=16, length=16, seed=1):
    rng = np.random.default_rng(seed)
    return [{"x": rng.normal(size=(1, length, 32))} for _ in range(count)]


def axes(report):
    return {axis["name"]: (*axis["covered"], axis["limited_by"]) for axis in report["domain"]["axes"]}


def ends(report):
    return {end["name"]: end for end in report["domain"]["ends"]}


def wrong_unless(header, condition, **weights):
    """Two models of which the second is wrong where the scalar `ok`, which `condition` computes, is false."""
    text = f"g ({header}) => (float[?,?] y) {{ f = Cast<to=1>(x)  flat = Flatten(f)  y = %s }}"
    faulty = text.replace("y = %s", f"{condition}  gain = Cast<to=1>(ok)  y = Mul(flat, gain)")
    return make_model(text % "Identity(flat)"), make_model(faulty, **weights)


def test_the_default_is_a_quarter_to_eight_times(tmp_path):
    result = convert(tmp_path, make_model(PLAIN, w=W, v=V), sequences(), "--dtype", "int8", "--runtime", "bundled")
    assert axes(result.report) == {"B": (1, 8, None), "T": (4, 128, None)}
    assert set(ends(result.report)) == {"B=8", "T=4", "T=128"}
    assert "domain   B 1..8, T 4..128, one at a time" in result.done.stdout
    assert (result.report["samples"]["calibration"], result.report["samples"]["validation"]) == (12, 4)
    for end in ends(result.report).values():
        assert end["speedup_interval"][0] <= end["speedup"] <= end["speedup_interval"][1]


def test_a_stated_range_holds_beside_data_and_is_replayed(tmp_path):
    options = ["--dtype", "int8", "--dim", "T=2..300", "--dim", "B=3", "--save-config", tmp_path / "recipe.json"]
    result = convert(tmp_path, make_model(PLAIN, w=W, v=V), sequences(), *options)
    assert axes(result.report) == {"B": (1, 3, None), "T": (2, 300, None)}
    mpconvert("--config", tmp_path / "recipe.json", "-o", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


def test_synthetic_samples_are_stretched_only_on_request(tmp_path):
    result = convert(tmp_path, make_model(PLAIN, w=W, v=V), [], "--dtype", "fp16", "--dim", "T=40..90")
    assert axes(result.report) == {"B": (1, 1, None), "T": (40, 90, None)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dim", "S=1..4"], "--dim names 'S', but the model's inputs have 'B', 'T'"),
        (["--dim", "T=9..4"], "smaller size first"),
        (["--dim", "T=4.."], "whole number"),
        (["--dim", "T=4..9", "--fix-shapes"], "give one size"),
    ],
)
def test_a_wrong_range_is_refused(tmp_path, options, message):
    path, data = save_case(tmp_path, make_model(PLAIN, w=W, v=V), sequences(2))
    assert message in mpconvert(path, "--dtype", "int8", "--data", data, *options, expect=2).stderr


def test_a_range_beyond_the_compute_budget_makes_the_proof_weak(tmp_path):
    options = ["--dtype", "fp16", "--dim", "T=1..1000000000000", "--total-time", 3]
    report = convert(tmp_path, make_model(PLAIN, w=W, v=V), sequences(), *options).report
    assert axes(report)["T"][1:] == (16, "compute_budget")
    assert any("--dim asks for 1..1000000000000" in reason for reason in report["proof_reasons"])


def test_the_domain_ends_where_the_model_does(tmp_path):
    """A table of 77 positions, and a kernel of 9."""
    text = """g (int64[1,T] ids, int64[1,T] position_ids) => (float[1,32,?] y) {
        words = Gather(table, ids)  places = Gather(positions, position_ids)  both = Add(words, places)
        across = Transpose<perm=[0,2,1]>(both)  y = Conv(across, k) }"""
    model = make_model(text, table=TABLE, positions=TABLE[:77], k=RNG.normal(size=(32, 32, 9)))
    samples = [{"ids": RNG.integers(0, 100, (1, 20))} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16")
    assert axes(result.report) == {"T": (9, 77, "model")}


def test_a_fixed_inner_shape_fixes_the_axis(tmp_path):
    text = "g (float[B,T,32] x) => (float[16,32] y) { r = Reshape(x, shape)  y = MatMul(r, w) }"
    result = convert(tmp_path, make_model(text, shape=np.array([16, 32]), w=W), sequences(4), "--dtype", "fp16")
    assert axes(result.report) == {"B": (1, 1, "model"), "T": (16, 16, "model")}


def test_a_picture_grows_by_its_area_in_the_models_strides(tmp_path):
    text = """g (float[1,3,H,W] x) => (float[1,3,H,W] y) { small = Conv<strides=[16,16]>(x, k)
        large = ConvTranspose<strides=[16,16]>(small, k)  y = Add(x, large) }"""
    model = make_model(text, k=RNG.normal(size=(8, 3, 16, 16)) / 30)
    samples = [{"x": RNG.normal(size=(1, 3, 48, 80))} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16")
    assert axes(result.report) == {"H": (32, 128, None), "W": (48, 224, None)}


@pytest.mark.parametrize(("size", "end"), [("Less(size, limit)", "T=128"), ("Greater(size, limit)", "T=4")])
def test_a_miss_at_an_end_is_not_averaged_away(tmp_path, size, end):
    limit = np.int64(32 * (100 if end == "T=128" else 5))
    models = wrong_unless("float[1,T,32] x", f"size = Size(x)  ok = {size}", limit=limit)
    report = validate(tmp_path, *models, sequences(200), "--min-sqnr", 10, expect=1)
    assert report["reason"].startswith(f"at {end}, output 'y' has an SQNR of 0.00 dB")
    assert [name for name, result in ends(report).items() if not result["passed"]] == [end]
    assert validate(tmp_path, *models, sequences(), "--min-sqnr", 10, "--dim", "T=8..64")["verdict"] == "pass"


def test_joined_texts_keep_their_special_tokens_masks_and_lengths(tmp_path):
    """Each row has one first token and one last, at its length; positions count up, and only padding is masked."""
    header = "int64[B,T] x, int64[B,T] attention_mask, int64[B,T] steps, int64[B] lengths"
    condition = """words = Gather(kinds, x)  sums = ReduceSum<keepdims=0>(words, ones)  once = Equal(sums, eleven)
        real = Greater(x, zero)  masked = Cast<to=9>(attention_mask)  agrees = Equal(real, masked)
        count = ReduceSum<keepdims=0>(attention_mask, ones)  told = Equal(count, lengths)
        counted = CumSum(attention_mask, one)  kept = Mul(counted, attention_mask)  given = Mul(steps, attention_mask)
        rises = Equal(kept, given)  a = And(once, told)  b = And(agrees, rises)  c = Unsqueeze(a, ones)  d = And(b, c)
        e = Cast<to=7>(d)  ok = ReduceMin<keepdims=0>(e)"""
    kinds = np.array([0, 1, 10] + [0] * 97)
    numbers = {"zero": np.int64(0), "one": np.int64(1), "eleven": np.int64(11), "ones": np.array([1])}
    original, checking = wrong_unless(header, condition, kinds=kinds, **numbers)
    original.graph.initializer.append(onnx.numpy_helper.from_array(kinds, "kinds"))
    original.graph.node.append(onnx.helper.make_node("Gather", ["kinds", "x"], ["words"]))
    samples = []
    for length in range(8, 20):
        ids = np.array([[1, *RNG.integers(3, 100, length - 2), 2]])
        steps = np.arange(1, length + 1)[None]
        samples.append({"x": ids, "attention_mask": ids * 0 + 1, "steps": steps, "lengths": np.array([length])})
    report = validate(tmp_path, original, checking, samples, "--min-sqnr", 60)
    assert set(ends(report)) == {"B=8", "T=3", "T=152"}


def test_a_square_mask_stays_causal(tmp_path):
    condition = "low = Trilu<upper=0>(mask)  same = Equal(low, mask)  e = Cast<to=7>(same)  ok = ReduceMin(e)"
    models = wrong_unless("float[1,T,32] x, float[T,T] mask", condition)
    samples = [sample | {"mask": np.tril(np.ones((16, 16)))} for sample in sequences(4)]
    assert set(ends(validate(tmp_path, *models, samples, "--min-sqnr", 60))) == {"T=4", "T=128"}


def test_a_streams_step_is_stretched_only_on_request(tmp_path):
    text = """g (float[1,T,32] x, float[1,1,32] state) => (float[1,T,32] y, float[1,1,32] next) {
        h = MatMul(x, w)  y = Add(h, state)  mean = ReduceMean<axes=[1]>(y)  next = Tanh(mean) }"""
    model, options = make_model(text, w=W), ["--dtype", "fp16", "--carry", "next=state"]
    assert axes(convert(tmp_path, model, sequences(), *options).report) == {"T": (16, 16, "samples")}
    assert axes(convert(tmp_path, model, sequences(), *options, "--dim", "T=2..50").report) == {"T": (2, 50, None)}


def test_held_out_samples_shape_no_end_that_calibrates(tmp_path):
    """Scaling the samples that are held out changes no range."""
    model, samples = make_model(PLAIN, w=W, v=V), sequences(12)
    others = save_case(tmp_path / "others", model, [{"x": 50 * sample["x"]} for sample in sequences(8, seed=2)])[1]
    same = save_case(tmp_path / "same", model, sequences(8, seed=2))[1]
    options = ["--dtype", "int8", "--no-search", "--eval-data"]
    first, second = (convert(tmp_path, model, samples, *options, data, expect=None) for data in (same, others))
    assert first.report["values"] and first.model.graph == second.model.graph
    assert ends(first.report)["T=128"]["min_sqnr_db"] > 30 > ends(second.report)["T=128"]["min_sqnr_db"]


@pytest.mark.parametrize("seed", range(24))
def test_exit_0_holds_at_sizes_that_never_ran(tmp_path, seed):
    rng = np.random.default_rng(seed)
    model, sizes, draw = random_open_model(rng)
    dtype, budget = ("fp16", 35) if seed % 4 == 3 else ("int8", 20)
    result = convert(tmp_path, model, [draw(sizes) for _ in range(48)], "--dtype", dtype, "--threads", 1)
    covered = axes(result.report)
    assert all(limit is None and high > 2 * sizes[name] for name, (_, high, limit) in covered.items())
    for group in (["B"], [name for name in sizes if name != "B"]):
        for pick in (lambda low, _: low + 1, lambda _, high: high - 1, rng.integers):
            there = sizes | {name: int(pick(*covered[name][:2])) for name in group}
            samples = [draw(there) for _ in range(4 if dtype == "fp16" else 32)]
            found = (rounded_outputs if dtype == "fp16" else ort_outputs)(result.model, samples)
            assert sqnr_db(ort_outputs(model, samples)[0], found[0]) >= budget, json.dumps(there)
