"""Rows whose order means nothing are paired before they are compared."""

import numpy as np
import pytest
from comparing import validate
from exported import normal
from harness import convert, make_model

SAMPLES = [{"x": 8 * normal(seed, 64, 16)} for seed in range(8)]
PICK = "key = MatMul(x, by)  top, chosen = TopK(key, k)  rows = Gather(x, chosen)"
WEIGHTS = {"by": normal(1, 16), "k": [20], "w": normal(2, 16, 16)}
ENDINGS = {
    "decoder": ("float[20,16] y", "h = MatMul(rows, w)  r = Relu(h)  state = Add(rows, r)  y = MatMul(state, w)", {}),
    "columns": ("float[1,16,20] y", "h = MatMul(rows, w)  t = Transpose(h)  y = Unsqueeze(t, zero)", {"zero": [0]}),
    "padding": ("float[99,16] y", "h = MatMul(rows, w)  y = Pad(h, pads)", {"pads": [0, 0, 79, 0]}),
    "scatter": (
        "float[99,16] y",
        "h = MatMul(rows, w)  y = ScatterND(blank, places, h)",
        {"blank": np.zeros((99, 16)), "places": np.arange(20)[:, None]},
    ),
}


def picking(ending, **changes):
    outputs, nodes, weights = ENDINGS[ending]
    return make_model(f"g (float[64,16] x) => ({outputs}) {{ {PICK}  {nodes} }}", **WEIGHTS | weights | changes)


def best(by):
    return [set(np.argsort(-sample["x"] @ by)[:20]) for sample in SAMPLES]


@pytest.mark.parametrize("ending", ENDINGS)
def test_another_order_is_no_error_and_a_lost_row_is_a_flip(tmp_path, ending):
    by = WEIGHTS["by"] + 0.05 * normal(3, 16)
    kept = np.mean([len(a & b) for a, b in zip(best(WEIGHTS["by"]), best(by), strict=True)]) / 20
    assert kept < 1
    (output,) = validate(tmp_path, picking(ending), picking(ending, by=by), SAMPLES, "--min-sqnr", 20)["outputs"]
    assert output["max_abs_error"] < 1e-5
    assert output["sqnr_db"] == pytest.approx(-20 * np.log10(1 - kept))
    validate(tmp_path, picking(ending), picking(ending, w=normal(4, 16, 16)), SAMPLES, "--min-sqnr", 6, expect=1)


def test_outputs_of_one_selection_are_paired_together(tmp_path):
    def model(order):
        text = f"g (float[64,16] x) => (float[20,16] rows, float[20] y) {{ {PICK}  y = Gather(top, order) }}"
        together = text.replace("y = Gather(top, order)", "y = Identity(top)")
        return make_model(text if order else together, by=WEIGHTS["by"], k=[20], **({"order": order} if order else {}))

    report = validate(tmp_path, model(None), model(list(range(19, -1, -1))), SAMPLES, "--min-sqnr", 20, expect=1)
    assert report["outputs"][1]["sqnr_db"] < 20


def test_tokens_behind_a_router_keep_their_places(tmp_path):
    text = """g (float[64,16] x) => (float[64,16] y) { t = Gather(x, order)  gates, chosen = TopK(t, two)
        picked = Gather(w, chosen)  sum = ReduceMean<axes=[1], keepdims=0>(picked)  y = Add(t, sum) }"""
    models = [make_model(text, order=order, two=[2], w=WEIGHTS["w"]) for order in (np.arange(64), np.arange(64)[::-1])]
    validate(tmp_path, *models, SAMPLES, "--min-sqnr", 10, expect=1)


def test_the_search_finds_the_noisy_layer_behind_a_selection(tmp_path):
    text = f"""g (float[64,16] x) => (float[20,16] y) {{ {PICK}
        fine = MatMul(rows, w)  big = MatMul(fine, wide)  y = MatMul(big, narrow) }}"""
    common = 40 * normal(5, 16, 16)
    wide, narrow = np.hstack([common + WEIGHTS["w"], common]), np.vstack([np.eye(16), -np.eye(16)])
    model = make_model(text, **WEIGHTS, wide=wide, narrow=narrow)
    samples = [{"x": 8 * normal(seed, 64, 16)} for seed in range(32)]
    result = convert(tmp_path, model, samples, "--dtype", "bf16", "--min-sqnr", 28, "--opt-level", "O0")
    assert (result.node("fine")["format"], result.node("big")["format"]) == ("bf16", "fp32")
