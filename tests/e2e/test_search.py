"""The search, on models in which it is known which nodes cause the error."""

import numpy as np
import pytest
from harness import FASHION, convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db


def draw(count, shape=(8, 32), seed=1):
    return [{"x": x} for x in np.random.default_rng(seed).normal(size=(count, *shape))]


def chain(depth=8, last="y = Identity(z)", result="float[8,32] y", sensitive=3):
    """Rotations in a row. A sensitive one also has a large weight that cancels, and loses all else when rounded."""
    rng = np.random.default_rng(0)
    weights, lines = {}, ["h0 = Identity(x)"]
    for layer in range(depth):
        weights[f"w{layer}"] = np.linalg.qr(rng.normal(size=(32, 32)))[0]
        source = f"h{layer}"
        if np.isin(layer, sensitive):
            large = 300 * rng.normal(size=(32, 32))
            weights[f"w{layer}"] = np.concatenate([weights[f"w{layer}"] + large, -large])
            lines.append(f"twice{layer} = Concat<axis=1>({source}, {source})")
            source = f"twice{layer}"
        lines.append(f"m{layer} = MatMul({source}, w{layer}) h{layer + 1} = LeakyRelu<alpha=0.9>(m{layer})")
    return make_model(f"g (float[8,32] x) => ({result}) {{ {' '.join(lines)} z = Neg(h{depth}) {last} }}", **weights)


def products_in(result, dtype):
    return [node["name"] for node in result.report["nodes"] if node["multiply_adds"] and node["format"] == dtype]


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "int8"])
def test_only_the_node_that_causes_the_error_is_promoted(tmp_path, dtype):
    missed = convert(tmp_path, chain(), draw(11), "--dtype", dtype, "--no-search", expect=1)
    assert not missed.report["search"]["ran"]
    result = convert(tmp_path, chain(), draw(11), "--dtype", dtype)
    assert products_in(result, "fp32") == ["m3"]
    assert "the search promoted it" in result.node("m3")["reason"]
    assert result.report["share"] == pytest.approx(7 / 9)
    assert result.report["search"]["first_sqnr_db"] == pytest.approx(missed.report["min_sqnr_db"])


def test_the_verdict_is_that_of_the_written_model(tmp_path):
    samples = draw(11)
    result = convert(tmp_path, chain(), samples, "--dtype", "int8")
    (expected,), (actual,) = ort_outputs(chain(), samples), ort_outputs(result.model, samples)
    assert result.report["min_sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.3)


def test_a_plan_that_passes_is_not_searched(tmp_path):
    result = convert(tmp_path, chain(sensitive=None), draw(12), "--dtype", "bf16")
    assert not result.report["search"]["ran"]
    assert result.report["share"] == 1


def test_a_tighter_budget_buys_precision_with_share_and_holds_on_unseen_inputs(tmp_path):
    model, unseen, shares = chain(sensitive=None), draw(32, seed=2), []
    for budget in (30, 33, 38):
        result = convert(tmp_path, model, draw(48), "--dtype", "int8", "--min-sqnr", budget)
        assert sqnr_db(ort_outputs(model, unseen)[0], ort_outputs(result.model, unseen)[0]) > budget - 1
        shares.append(result.report["share"])
    assert shares == sorted(shares, reverse=True)
    assert 0 < shares[-1] < shares[0]


def test_weights_alone_are_promoted_when_only_they_are_reduced(tmp_path):
    options = ("--dtype", "fp32", "--weights-dtype", "bf16")
    result = convert(tmp_path, chain(), draw(8), *options)
    assert [node["name"] for node in result.report["nodes"] if "search" in node["reason"]] == ["m3"]


def test_meeting_the_budget_with_almost_nothing_is_said_and_can_be_a_failure(tmp_path):
    options = ("--dtype", "bf16", "--min-sqnr", 100)
    result = convert(tmp_path, chain(sensitive=None), draw(4), *options)
    assert result.report["share"] == 0
    assert "ALMOST NOTHING" in result.done.stdout
    convert(tmp_path, chain(sensitive=None), draw(4), *options, "--min-share", 0.5, expect=1)


def test_a_forced_node_stays_and_the_miss_is_reported(tmp_path):
    result = convert(tmp_path, chain(), draw(8), "--dtype", "bf16", "--force", "m3", expect=1)
    assert products_in(result, "fp32") == []
    assert any("No plan meets the budget" in note for note in result.report["notes"])


@pytest.mark.parametrize("budget", [("--max-abs-error", 0.1), ("--max-kl", 0.001), ("--min-agreement", 0.9)])
def test_every_kind_of_limit_steers_it(tmp_path, budget):
    assert products_in(convert(tmp_path, chain(), draw(12), "--dtype", "bf16", *budget), "fp32") == ["m3"]


def test_an_output_of_classes_alone_steers_it(tmp_path):
    model = chain(last="y = ArgMax<axis=1, keepdims=0>(z)", result="int64[8] y")
    assert products_in(convert(tmp_path, model, draw(24), "--dtype", "bf16"), "fp32") == ["m3"]


def test_a_detector_keeps_its_scores_beside_pixel_boxes(tmp_path):
    rng = np.random.default_rng(0)
    model = make_model(
        """g (float[1,3,16,16] x) => (float[1,10,256] y) {
            hidden = Conv<pads=[1,1,1,1]>(x, w1) active = Relu(hidden)
            box_logits = Conv(active, w2) unit = Sigmoid(box_logits) boxes = Mul(unit, size)
            class_logits = Conv(active, w3, b3) scores = Sigmoid(class_logits)
            joined = Concat<axis=1>(boxes, scores) y = Reshape(joined, flat) }""",
        w1=rng.normal(size=(16, 3, 3, 3)) / 5,
        w2=rng.normal(size=(4, 16, 1, 1)) / 4,
        w3=rng.normal(size=(6, 16, 1, 1)),
        b3=np.full(6, -5.0),
        size=640.0,
        flat=[1, 10, 256],
    )
    samples = draw(12, (1, 3, 16, 16))
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--min-sqnr", 33)
    expected, actual = (ort_outputs(each, samples)[0].reshape(-1, 10, 256)[:, 4:] for each in (model, result.model))
    assert sqnr_db(expected, actual) > 32.5
    assert result.report["share"] > 0


def test_a_miss_on_unseen_extremes_is_retried_and_counted(tmp_path):
    model = chain(sensitive=None)
    louder = [{"x": 2 * sample["x"]} for sample in draw(8, seed=3)]
    _, unseen = save_case(tmp_path / "unseen", model, louder)
    options = ("--dtype", "int8", "--eval-data", unseen)
    convert(tmp_path, model, draw(16), *options, "--min-sqnr", 27, "--no-search", expect=1)
    result = convert(tmp_path, model, draw(16), *options, "--min-sqnr", 27)
    assert result.report["search"]["retries"] > 0
    assert result.report["samples"]["evidence"] == "eval_data"
    assert "the search retried on the held-out samples" in str(result.report["proof_reasons"])
    assert sqnr_db(ort_outputs(model, louder)[0], ort_outputs(result.model, louder)[0]) > 26.5


def test_the_time_limit_ends_it_and_the_verdict_stays_true(tmp_path):
    result = convert(tmp_path, chain(), draw(8), "--dtype", "bf16", "--time-limit", 1e-9, expect=1)
    assert result.report["search"]["timed_out"]


def test_it_is_repeatable_and_its_recipe_replays_it(tmp_path):
    command = (FASHION / "model.onnx", "--dtype", "int8", "--data", FASHION / "data", "--max-examples", 48)
    paths = [tmp_path / f"{name}.onnx" for name in ("first", "second", "replayed")]
    for path in paths[:2]:
        done = mpconvert(*command, "--min-sqnr", 42, "-o", path, "--save-config", tmp_path / "recipe.json")
        assert "plans tried" in done.stdout
    assert "plans tried" not in mpconvert("--config", tmp_path / "recipe.json", "-o", paths[2]).stdout
    assert paths[0].read_bytes() == paths[1].read_bytes() == paths[2].read_bytes()


def test_independent_heads_are_measured_together(tmp_path):
    def heads(count):
        rng, weights, lines = np.random.default_rng(0), {}, []
        for head in range(count):
            large = 300 * rng.normal(size=(16, 16))
            weights |= {f"a{head}": np.concatenate([np.eye(16) + large, -large]), f"b{head}": rng.normal(size=(16, 32))}
            lines.append(f"m{head} = MatMul(twice, a{head}) y{head} = MatMul(m{head}, b{head})")
        outputs = ", ".join(f"float[8,32] y{head}" for head in range(count))
        text = f"g (float[8,16] x) => ({outputs}) {{ twice = Concat<axis=1>(x, x) {' '.join(lines)} }}"
        return convert(tmp_path, make_model(text, **weights), draw(8, (8, 16)), "--dtype", "bf16")

    few, many = heads(4), heads(60)
    assert few.report["share"] == many.report["share"] == 0.5
    assert many.report["search"]["plans_tried"] <= 2 * few.report["search"]["plans_tried"]


def test_the_total_time_takes_fewer_samples_and_the_verdict_stays_true(tmp_path):
    result = convert(tmp_path, chain(), draw(48), "--dtype", "int8", "--total-time", 1e-9, expect=1)
    assert result.report["search"]["timed_out"]
    assert result.report["samples"]["calibration"] == result.report["samples"]["validation"] == 2
    assert "--total-time leaves 2 of 36 samples" in str(result.report["warnings"])
    assert convert(tmp_path, chain(), draw(48), "--dtype", "int8", "--total-time", 1e6).report["warnings"] == []


def test_the_branches_of_a_merged_decoder_are_promoted_together(tmp_path):
    rng = np.random.default_rng(0)
    large = 300 * rng.normal(size=(32, 32))
    branch = "{0} () => (float[8,32] {0}_y) {{ {0}_m = MatMul(twice, fragile) {0}_y = MatMul({0}_m, sturdy) }}"
    text = f"""g (float[8,32] x, bool c) => (float[8,32] y) {{ twice = Concat<axis=1>(x, x)
        y = If(c) <then_branch = {branch.format("a")}, else_branch = {branch.format("b")}> }}"""
    model = make_model(text, fragile=np.concatenate([np.eye(32) + large, -large]), sturdy=rng.normal(size=(32, 32)))
    samples = [sample | {"c": np.array(index % 3 == 0)} for index, sample in enumerate(draw(24))]
    result = convert(tmp_path, model, samples, "--dtype", "int8", "--min-sqnr", 25)
    assert sorted(products_in(result, "int8")) == ["a_y", "b_y"]
    assert sum(sorted(tensor.dims) == [32, 64] for tensor in result.model.graph.initializer) == 1


def test_the_faulty_layers_of_a_residual_stream_are_found(tmp_path):
    rng, weights, lines = np.random.default_rng(0), {}, []
    for n in range(16):
        large = 300 * (n in (5, 14)) * rng.normal(size=(64, 64))
        weights[f"w{n}"] = np.concatenate([rng.normal(size=(64, 64)) / 32 + large, -large])
        lines.append(f"t{n} = Concat<axis=1>(h{n}, h{n}) m{n} = MatMul(t{n}, w{n}) h{n + 1} = Add(h{n}, m{n})")
    text = f"g (float[32,64] x) => (float[32,64] h16) {{ h0 = Neg(x) {' '.join(lines)} }}"
    result = convert(tmp_path, make_model(text, **weights), draw(2, (32, 64)), "--dtype", "int8")
    assert products_in(result, "fp32") == ["m5", "m14"]


def test_checks_do_not_grow_with_depth(tmp_path):
    def tried(depth):
        result = convert(tmp_path, chain(depth), draw(8), "--dtype", "fp16")
        assert products_in(result, "fp32") == ["m3"]
        return result.report["search"]["plans_tried"]

    assert tried(200) <= tried(8) + 1


def test_errors_that_compound_do_not_cost_the_sound_layers(tmp_path):
    sensitive = list(range(2, 240, 4))
    result = convert(tmp_path, chain(240, sensitive=sensitive), draw(8), "--dtype", "fp16", "--target", "ort-cpu")
    assert result.report["search"]["first_sqnr_db"] < -20
    assert products_in(result, "fp32") == [f"m{layer}" for layer in sensitive]


def test_the_flags_of_a_point_on_the_frontier_write_about_that_model(tmp_path):
    case = (tmp_path, chain(sensitive=None), draw(48), "--dtype", "int8")
    report = convert(*case, "--min-sqnr", 33).report
    (chosen,) = (point for point in report["frontier"] if point["chosen"])
    assert chosen["share"] == pytest.approx(report["share"])
    assert chosen["bytes"] == pytest.approx(report["converted"]["bytes"], abs=256)
    other = max((point for point in report["frontier"] if point["share"] > 0), key=lambda point: point["sqnr_db"])
    assert other["sqnr_db"] > chosen["sqnr_db"] + 2
    written = convert(*case, *other["flags"].split()).report
    assert written["min_sqnr_db"] == pytest.approx(other["sqnr_db"], abs=2)


def test_cheap_operators_of_full_mode_can_leave_integers(tmp_path):
    model = chain(sensitive=None, last="t = Tanh(z) y = Mul(t, z)")
    result = convert(tmp_path, model, draw(16), "--dtype", "int8", "--quantize-mode", "full", "--min-sqnr", 55)
    assert result.node("y")["format"] == "fp32"


def test_a_result_that_is_rounded_before_a_slice_is_left_in_float(tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(32, 32, 1, 1)) * np.repeat([1, 100], 16)[:, None, None, None]
    model = make_model(
        """g (float[1,32,4,4] x) => (float[1,16,4,4] y) {
            c = Conv(x, w) quiet = Slice(c, start, end, axis) y = Sin(quiet) }""",
        w=weights / 8,
        start=[0],
        end=[16],
        axis=[1],
    )
    result = convert(tmp_path, model, draw(16, (1, 32, 4, 4)), "--dtype", "int8", "--min-sqnr", 28)
    assert result.report["share"] == 1
    assert "left its result in float" in result.node("c")["reason"]


def test_a_layer_inside_a_loop_is_told_from_its_neighbours(tmp_path):
    rng = np.random.default_rng(0)
    large, turn = 300 * rng.normal(size=(32, 32)), np.linalg.qr(rng.normal(size=(32, 32)))[0]
    text = """g (float[8,32] x) => (float[8,32] y) { y = Loop(steps, "", x) <body = b (int64 i, bool go, float[8,32] h)
        => (bool on, float[8,32] next) { on = Identity(go) twice = Concat<axis=1>(h, h)
        fragile = MatMul(twice, w) next = MatMul(fragile, turn) }> }"""
    model = make_model(text, steps=np.array(3), w=np.concatenate([np.eye(32) + large, -large]), turn=turn)
    assert products_in(convert(tmp_path, model, draw(8), "--dtype", "bf16"), "fp32") == ["fragile"]


@pytest.mark.parametrize("is_held_out", [False, True])
def test_a_near_tie_costs_the_router_alone(tmp_path, is_held_out):
    rng = np.random.default_rng(0)
    router = np.eye(32, 2)
    model = make_model(
        """g (float[8,32] x) => (float[8,1,64] y) {
            scores = MatMul(x, router) chosen = ArgMax<axis=1, keepdims=0>(scores)
            expert = Gather(stack, chosen) rows = Unsqueeze(x, axis) y = MatMul(rows, expert) }""",
        router=router,
        stack=rng.normal(size=(2, 32, 64)),
        axis=[1],
    )
    samples, held_out = draw(16), draw(8, seed=2)
    for sample in held_out[:1] + ([] if is_held_out else samples):
        sample["x"][0, :2] = 1, 1 + 1e-5
    _, unseen = save_case(tmp_path / "unseen", model, held_out)
    result = convert(tmp_path, model, samples, "--dtype", "fp16", "--eval-data", unseen)
    assert result.report["search"]["retries"] == is_held_out
    assert products_in(result, "fp32") == ["scores"]
