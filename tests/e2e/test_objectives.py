"""--objective, --max-size and compare. No test here depends on which model a timing favours."""

import json
import shlex

import numpy as np
import pytest
from harness import convert, make_model, mpconvert, ort_outputs, ort_session, save_case, sqnr_db
from small_models import perceptron, perceptron_samples, save_perceptron

CHECKED = ("--runtime", "auto")
SAMPLES = [{"x": x} for x in np.random.default_rng(1).normal(size=(11, 4, 96))]


def layers(depth=6):
    """Rotations in a row. The second has an outlier in each column, which costs its other weights their precision."""
    rng = np.random.default_rng(0)
    weights = {f"w{layer}": np.linalg.qr(rng.normal(size=(96, 96)))[0] for layer in range(depth)}
    weights["w1"][0] = 4
    weights["w0"][:, 0] = 0
    nodes = " ".join(f"h{layer + 1} = MatMul(h{layer}, w{layer})" for layer in range(depth))
    return make_model(f"g (float[4,96] x) => (float[4,96] y) {{ h0 = Neg(x) {nodes} y = Neg(h{depth}) }}", **weights)


def narrow_convolution(inputs, outputs, stride, width):
    rng = np.random.default_rng(0)
    model = make_model(
        f"""g (float[1,{inputs},6,{width}] x) => (float[1,?,?,?] y) {{
            c = Conv<strides=[1,{stride}], pads=[1,2,1,1]>(x, w, b) r = Relu(c) y = Conv(r, v) }}""",
        w=rng.normal(size=(outputs, inputs, 3, 5)),
        b=rng.normal(size=outputs),
        v=rng.normal(size=(16, outputs, 1, 1)),
    )
    widths = [37, 32, 5] if width == "W" else [width] * 3
    return model, [{"x": rng.normal(size=(1, inputs, 6, size))} for size in widths]


def with_plan(folder, **plan):
    (folder / "plan.json").write_text(json.dumps({"plan": plan}))
    return "--config", folder / "plan.json"


def test_max_size_spends_its_bytes_on_the_noisiest_layer_first(tmp_path):
    results = [convert(tmp_path, layers(), SAMPLES, "--dtype", "int8", "--max-size", size) for size in (62e3, "70kB")]
    assert results[1].node("h2")["weights_dtype"] == "fp16"
    assert results[0].report["converted"]["bytes"] <= 62e3 < results[1].report["converted"]["bytes"] <= 70e3
    assert [node["name"] for node in results[1].report["nodes"] if "it caused" in node["reason"]][:1] == ["h2"]
    assert results[1].report["min_sqnr_db"] > results[0].report["min_sqnr_db"] + 3
    assert results[1].report["budget"]["all"] == {"min_sqnr": 20}
    assert convert(tmp_path, layers(), SAMPLES, "--dtype", "int8", "--max-size", "1MB").report["min_sqnr_db"] > 100


@pytest.mark.parametrize("external", ["auto", "one"])
def test_a_size_that_is_out_of_reach_fails_with_the_least_that_is_not(tmp_path, external):
    case = (tmp_path, layers(), SAMPLES, "--dtype", "int8", "--external-data", external, "--max-size")
    least = int(convert(*case, "10kB", expect=1).report["reason"].split("(")[-1].split()[0])
    assert convert(*case, least).report["converted"]["bytes"] <= least
    convert(*case, least - 1, expect=1)


def test_max_size_keeps_a_stated_budget_and_the_default_one(tmp_path):
    case = (tmp_path, layers(40), SAMPLES, "--dtype", "int8", "--max-size", "420kB", "--no-search")
    assert "SQNR" in convert(*case, "--min-sqnr", 60, expect=1).report["reason"]
    coarse = convert(*case, "--granularity", "tensor", "--no-optimize-weights", expect=1)
    assert "the budget is at least 20 dB" in coarse.report["reason"]


@pytest.mark.parametrize(
    ("recipe", "flags", "objective"),
    [
        ({}, (), "share"),
        ({}, ("--max-size", "70kB"), "accuracy"),
        ({}, ("--max-size", "1MB", "--objective", "share"), "share"),
        ({}, ("--max-size", "1MB", "--objective", "size"), "size"),
        ({}, ("--objective", "accuracy"), "accuracy"),
        ({"recipe_version": 2, "max_size": 70000, "objective": "share"}, (), "accuracy"),
        ({"recipe_version": 3, "max_size": 1000000, "objective": "share"}, (), "share"),
    ],
)
def test_a_size_goes_with_any_objective_and_asks_for_accuracy_by_default(tmp_path, recipe, flags, objective):
    (tmp_path / "given.json").write_text(json.dumps(recipe))
    result = convert(tmp_path, layers(), SAMPLES, "--dtype", "int8", "--config", tmp_path / "given.json", *flags)
    assert result.report["options"]["objective"] == objective


def test_the_size_objective_gives_a_smaller_file_within_the_same_budget(tmp_path):
    case = (tmp_path, layers(), SAMPLES, "--dtype", "int8", "--min-sqnr", 35)
    by_share, by_size = convert(*case), convert(*case, "--objective", "size")
    assert by_size.report["converted"]["bytes"] <= by_share.report["converted"]["bytes"]
    assert sqnr_db(*ort_outputs(layers(), SAMPLES), *ort_outputs(by_size.model, SAMPLES)) > 35


@pytest.mark.parametrize("types", [("--dtype", "int8"), ("--dtype", "fp16"), ("--weights-dtype", "int8")])
def test_a_speed_search_meets_the_budget_and_its_recipe_replays_it_without_a_runtime(tmp_path, types):
    options = ("--objective", "speed", "--min-sqnr", 25, "--save-config", tmp_path / "recipe.json", "--threads", 1)
    result = convert(tmp_path, layers(), SAMPLES, *types, *options, *CHECKED)
    assert result.report["converted"]["bytes"] < 0.6 * result.report["original"]["bytes"]
    assert result.report["runtime"]["min_sqnr_db"] > 25
    mpconvert("--config", tmp_path / "recipe.json", "-o", tmp_path / "again.onnx", "--runtime", "none")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--objective", "speed"), "must time the model in a runtime"),
        (("--objective", "speed", "--no-search"), "drop --no-search"),
    ],
)
def test_an_objective_that_cannot_be_pursued_is_refused(tmp_path, options, cause):
    model, _ = save_perceptron(tmp_path)
    assert cause in mpconvert(model, "--dtype", "int8", *options, expect=2).stderr


@pytest.mark.parametrize("types", [("--dtype", "int8"), ("--weights-dtype", "int8")])
@pytest.mark.parametrize(
    ("inputs", "outputs", "stride", "width", "pixels"), [(3, 8, 1, "W", 2), (8, 1, 2, 37, 16), (1, 5, 3, "W", 4)]
)
def test_folding_pixels_into_channels_changes_no_result(tmp_path, types, inputs, outputs, stride, width, pixels):
    model, samples = narrow_convolution(inputs, outputs, stride, width)
    case = (tmp_path, model, samples, *types, "--target", "ort-cpu-vnni", "--min-sqnr", 15, *CHECKED)
    plain, folded = (
        convert(*case, *with_plan(tmp_path)),
        convert(*case, *with_plan(tmp_path, kernel_forms={"c": pixels})),
    )
    assert "Tile" in folded.ops()
    assert sqnr_db(*ort_outputs(plain.model, samples, False), *ort_outputs(folded.model, samples, False)) > 60
    assert min(layer["sqnr_db"] for layer in folded.report["layers"]) > 10


@pytest.mark.parametrize("target", ["ort-cpu", "ort-cpu-vnni"])
def test_an_lstm_can_take_the_runtimes_integer_kernel(tmp_path, target):
    rng = np.random.default_rng(0)
    model = make_model(
        'g (float[5,1,24] x) => (float[5,2,1,16] y) { y = LSTM<hidden_size=16, direction="bidirectional">(x, w, r) }',
        w=rng.normal(size=(2, 64, 24)) / 5,
        r=rng.normal(size=(2, 64, 16)) / 4,
    )
    samples = [{"x": rng.normal(size=(5, 1, 24))} for _ in range(3)]
    plan = with_plan(tmp_path, kernel_forms={"y": 1})
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--target", target, *plan, *CHECKED, expect=None)
    assert result.ops() == ["DynamicQuantizeLSTM"]
    assert result.report["min_sqnr_db"] > 30


@pytest.mark.parametrize("method", ["auto", "none"])
def test_a_matrix_product_can_take_its_bias_in(tmp_path, method):
    rng = np.random.default_rng(0)
    text = "g (float[1,S,96] x) => (float[1,S,8] y) { p = MatMul(x, w) y = Add(b, p) }"
    model = make_model(text, w=rng.normal(size=(96, 8)), b=rng.normal(size=8))
    samples = [{"x": sample["x"][None]} for sample in SAMPLES]
    case = (tmp_path, model, samples, "--dtype", "int8", "--calib-mode", method, *CHECKED)
    plain, fused = convert(*case, *with_plan(tmp_path)), convert(*case, *with_plan(tmp_path, kernel_forms={"p": 1}))
    assert (plain.ops()[-1], fused.ops()[-1]) == ("Add", "MatMulIntegerToFloat")
    assert sqnr_db(*ort_outputs(plain.model, samples), *ort_outputs(fused.model, samples)) > 80


def test_each_command_of_a_comparison_reproduces_its_row(tmp_path):
    save_case(tmp_path / "a b'c", perceptron(), perceptron_samples(12))
    arguments = ("a b'c/model.onnx", "--data", "a b'c/data", "--keep-fp32", "act*", *CHECKED)
    done = mpconvert("compare", *arguments, "--report", "ways.json", "--html", "ways.html", cwd=tmp_path)
    rows = json.loads((tmp_path / "ways.json").read_text())["rows"]
    assert {"int8", "fp16", "bf16", "int4 weights"} <= {row["name"] for row in rows}
    assert not list(tmp_path.rglob("model.*.onnx"))
    for row in rows:
        assert row["command"] in done.stdout
        words = shlex.split(row["command"])[1:]
        report = json.loads(mpconvert(*words, *CHECKED, "--report", "-", cwd=tmp_path, expect=None).stdout)
        assert [report[key] for key in ("converted_sha256", "verdict", "min_sqnr_db")] == [
            row[key] for key in ("sha256", "verdict", "min_sqnr_db")
        ]
    page = (tmp_path / "ways.html").read_text()
    assert page.count("<svg") == 2
    assert "b'c" not in page


def test_a_comparison_on_bad_data_is_refused(tmp_path):
    model, data = save_case(tmp_path, perceptron(), [{"x": np.zeros((8, 3))}])
    assert "000.npz" in mpconvert("compare", model, "--data", data, expect=2).stderr
    assert "is not an option of compare" in mpconvert("compare", model, "--dtype", "int8", expect=2).stderr


@pytest.mark.parametrize(("axis", "folds"), [(0, True), (1, False)])
def test_a_reshape_to_its_inputs_own_size_needs_no_arithmetic(tmp_path, axis, folds):
    text = """g (float[N,T,32] x) => (float[?,?] y) { m = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(m)  all = Shape(m)
        size = Gather(all, axis)  shape = Concat<axis=0>(size, rest)  y = Reshape(t, shape) }"""
    rng = np.random.default_rng(0)
    model = make_model(text, w=rng.normal(size=(32, 32)), axis=np.array([axis]), rest=np.array([-1]))
    samples = [{"x": rng.normal(size=(2, 4, 32))} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--objective", "speed", "--runtime", "auto")
    assert ("Shape" not in result.ops()) == folds
    other = {"x": rng.normal(size=(3, 5, 32)).astype(np.float32)}
    assert ort_session(result.model).run(None, other)[0].shape == ort_session(model).run(None, other)[0].shape
