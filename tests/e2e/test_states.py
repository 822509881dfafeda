"""States are found without --carry, and the budget holds in a stream that is longer than the samples."""

import numpy as np
import onnx
import pytest
from comparing import validate
from harness import convert, make_model, mpconvert, ort_session, save_case, sqnr_db


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def dense(seed, rows=32, columns=32):
    return normal(seed, rows, columns) / np.sqrt(rows)


def play(model, frames, edges):
    """Each step's inputs and outputs, from states of zero."""
    session = ort_session(model)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    states, steps = {name: np.zeros(shapes[name], np.float32) for name in edges.values()}, []
    for frame in frames:
        feed = {"x": frame} | states
        outputs = dict(zip((value.name for value in session.get_outputs()), session.run(None, feed), strict=True))
        states = {name: outputs[output] for output, name in edges.items()}
        steps.append((feed, outputs))
    return steps


def feeds(model, frames, edges):
    return [feed for feed, _ in play(model, frames, edges)]


def stream_sqnr(model, converted, frames, edges, output):
    return sqnr_db(*([outputs[output] for _, outputs in play(each, frames, edges)] for each in (model, converted)))


def found(tmp_path, model, samples, *options):
    return {edge["output"]: edge["input"] for edge in validate(tmp_path, model, model, samples, *options)["states"]}


def leaky(leak, before="a", after="b"):
    text = f"""g (float[1,32] x, float[1,32] {before}) => (float[1,32] {after}) {{
        turned = MatMul({before}, w) drive = MatMul(x, v) {after} = Add(turned, drive) }}"""
    return make_model(text, w=leak * np.linalg.qr(normal(0, 32, 32))[0], v=dense(1))


FRAMES = normal(2, 1500, 1, 32)
CELL = make_model(
    """g (float[1,32] x, float[1,24] a) => (float[1,4] y, float[1,24] b) {
        p = MatMul(x, w) q = MatMul(a, u) s = Sum(p, q, bias) b = Tanh(s) y = MatMul(b, v) }""",
    w=dense(3, 32, 24) / 2,
    u=dense(4, 24, 24) / 2,
    v=dense(5, 24, 4),
    bias=normal(6, 24),
)
LSTM = make_model(
    """g (float[1,1,32] x, float[1,1,8] p, float[1,1,8] q) => (float[1,1,8] y, float[1,1,8] r, float[1,1,8] s) {
        all, s, r = LSTM<hidden_size=8>(x, w, u, , , p, q) y = Squeeze(all, zero) }""",
    w=normal(7, 1, 32, 32) / 6,
    u=normal(8, 1, 32, 8) / 3,
    zero=[0],
)
BUFFER = make_model(
    """g (float[1,32,1] x, float[1,32,2] a) => (float[1,32,1] y, float[1,32,2] b) {
        joined = Concat<axis=2>(a, x) b = Slice(joined, one, end, two) y = Conv(joined, w) }""",
    w=normal(9, 32, 32, 3) / 10,
    one=[1],
    two=[2],
    end=[9],
)


@pytest.mark.parametrize(
    ("model", "edges", "shape"),
    [(LSTM, {"s": "p", "r": "q"}, (1, 1, 32)), (BUFFER, {"b": "a"}, (1, 32, 1)), (CELL, {"b": "a"}, (1, 32))],
)
@pytest.mark.parametrize("form", ["consecutive", "scattered", "lacking"])
def test_states_are_found_without_names(tmp_path, model, edges, shape, form):
    steps = feeds(model, FRAMES[:160].reshape(-1, *shape), edges)
    samples = {"consecutive": steps[:16], "scattered": steps[5::10], "lacking": [{"x": s["x"]} for s in steps[:16]]}
    assert found(tmp_path, model, samples[form]) == edges


LOOKALIKES = {
    "denoiser": "h = MatMul(image_in, w) n = Add(h, x) t = Tanh(n) c = Mul(t, tenth) image_out = Sub(image_in, c)",
    "mask": "h = MatMul(x, w) m = Sigmoid(h) image_out = Mul(image_in, m)",
    "mixer": "s = Add(x, image_in) h = MatMul(s, w) image_out = Mul(h, most)",
    "coupling": """l = Slice(image_in, zero, half, one) r = Slice(image_in, half, end, one) c = Add(image_in, x)
        h = MatMul(c, w) k = Slice(h, zero, half, one) e = Add(l, k) image_out = Concat<axis=1>(r, e)""",
}


@pytest.mark.parametrize("body", LOOKALIKES.values(), ids=LOOKALIKES)
def test_equal_shapes_make_no_state(tmp_path, body):
    text = f"g (float[1,32] x, float[1,32] image_in) => (float[1,32] image_out) {{ {body} }}"
    model = make_model(text, w=dense(0), tenth=0.1, most=0.7, zero=[0], one=[1], half=[16], end=[32])
    samples = [{"x": x, "image_in": image + normal(3, 32)} for x, image in FRAMES[:32].reshape(16, 2, 1, 32)]
    assert found(tmp_path, model, samples) == {}
    forgotten = validate(tmp_path / "less", model, model, [{"x": sample["x"]} for sample in samples], expect=2)
    assert "'image_in' is missing" in forgotten


def test_a_guess_can_be_overridden(tmp_path):
    model = leaky(0.9, "state_in", "state_out")
    samples = [{"x": x, "state_in": state} for x, state in FRAMES[:16].reshape(8, 2, 1, 32)]
    assert found(tmp_path, model, samples) == {"state_out": "state_in"}
    assert found(tmp_path, model, samples, "--role", "state_out=values") == {}
    assert found(tmp_path, model, samples, "--carry", "state_out=x") == {"state_out": "x"}


@pytest.mark.parametrize("form", ["consecutive", "scattered", "zeros"])
@pytest.mark.parametrize("dtype", ["int8", "fp16"])
def test_the_budget_holds_in_a_stream_longer_than_the_samples(tmp_path, form, dtype):
    edges, budget = {"next": "state"}, 30 if dtype == "int8" else 55
    model = leaky(0.995, "state", "next")
    steps = feeds(model, FRAMES[:400], edges)
    zeros = [step | {"state": 0 * step["state"]} for step in steps[:24]]
    samples = {"consecutive": steps[:24], "scattered": steps[::16], "zeros": zeros}[form]
    options = ("--dtype", dtype, "--min-sqnr", budget)
    assert "in a stream of" in convert(tmp_path, model, samples, *options, "--no-search", expect=1).report["reason"]
    result = convert(tmp_path, model, samples, *options)
    assert result.report["samples"]["stream_steps"] > 600
    assert stream_sqnr(model, result.model, FRAMES[::-1], edges, "next") > budget - 1


def test_a_short_memory_costs_no_share_and_few_steps(tmp_path):
    samples = feeds(CELL, FRAMES[:48], {"b": "a"})
    result = convert(tmp_path, CELL, samples, "--dtype", "fp16", "--runtime", "bundled")
    assert (result.report["share"], result.report["proof"]) == (1, "strong")
    assert 64 < result.report["samples"]["stream_steps"] < 128
    assert "b -> a" in result.done.stdout + result.done.stderr


def test_an_output_that_only_reads_the_state_is_mended(tmp_path):
    text = """g (float[1,32] x, float[1,32] state) => (float[1,32] y, float[1,32] state_out) {
        y = Sin(state) a = MatMul(state, w) state_out = Add(a, x) }"""
    model, edges = make_model(text, w=0.9 * np.linalg.qr(normal(0, 32, 32))[0]), {"state_out": "state"}
    result = convert(tmp_path, model, feeds(model, 4 * FRAMES[:64], edges), "--dtype", "int8", "--min-sqnr", 22)
    assert stream_sqnr(model, result.model, 4 * FRAMES[100:400], edges, "y") > 21


@pytest.mark.parametrize(("leak", "why"), [(1, "remember for longer"), (1.1, "unstable")])
def test_a_state_that_never_forgets_weakens_the_proof(tmp_path, leak, why):
    model = leaky(leak)
    assert why in str(validate(tmp_path, model, model, feeds(model, FRAMES[:16], {"b": "a"}))["proof_reasons"])


def test_run_takes_given_states_as_they_are(tmp_path):
    model = leaky(0.9, "state_in", "state_out")
    samples = [{"x": x, "state_in": 0 * x} for x in FRAMES[:3]]
    path, data = save_case(tmp_path, model, samples)
    mpconvert("run", path, "--data", data, "-o", tmp_path / "out")
    expected = ort_session(onnx.load(path)).run(None, samples[2])[0]
    assert sqnr_db(expected, np.load(tmp_path / "out" / "002.npz")["state_out"]) > 100


def test_the_convolution_state_of_a_hybrid_decoder_starts_at_zero(tmp_path):
    text = """g (int64[B,T] input_ids, float[B,32,2] "past.0.conv")
        => (float[B,T,50] logits, float[B,32,2] "present.0.conv") {
        e = Gather(table, input_ids) t = Transpose<perm=[0,2,1]>(e) joined = Concat<axis=2>("past.0.conv", t)
        "present.0.conv" = Slice(joined, back, end, two) c = Conv<group=32>(joined, taps)
        h = Transpose<perm=[0,2,1]>(c) logits = MatMul(h, w) }"""
    weights = {"table": normal(0, 50, 32), "taps": normal(1, 32, 1, 3), "w": dense(2, 32, 50)}
    model = make_model(text, **weights, back=[-2], end=[2**40], two=[2])
    texts = [{"input_ids": ids} for ids in np.random.default_rng(0).integers(0, 50, (16, 1, 12))]
    report = convert(tmp_path, model, texts, "--dtype", "fp16").report
    assert report["states"] == [{"output": "present.0.conv", "input": "past.0.conv"}]
    assert (report["samples"]["stream_steps"], report["share"]) == (0, 1)
