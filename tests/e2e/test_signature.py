"""What inputs and outputs mean comes from the graph before any name, and sets the default budget."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from comparing import validate
from harness import convert, make_model, mpconvert, ort_outputs, save_case, sqnr_db

RNG = np.random.default_rng(0)
SAMPLES = [{"x": RNG.normal(size=(1, 64))} for _ in range(16)]
TOKENS = [{"words": RNG.integers(0, 96, (1, 12))} for _ in range(16)]


def decoder(gain=1.0):
    """No name in it is an exporter's."""
    text = """g (int64[1,T] words, float[1,P,64] memory) => (float[1,T,96] scores, float[1,A,64] longer) {
        new = Gather(table, words)  longer = Concat<axis=1>(memory, new)  before = ReduceSum(memory, one)
        sums = CumSum(new, axis)  h = Add(sums, before)  m = MatMul(h, w)  t = Tanh(m)  scores = MatMul(t, head) }"""
    rng = np.random.default_rng(1)
    weights = {name: rng.normal(size=shape) / 8 for name, shape in (("table", (96, 64)), ("w", (64, 64)))}
    return make_model(text, **weights, head=gain * rng.normal(size=(64, 96)), one=[1], axis=np.int64(1))


def roles(tmp_path, model, *options):
    path, _ = save_case(tmp_path, model)
    outputs = json.loads(mpconvert("inspect", path, "--json", *options).stdout)["outputs"]
    return {output["name"]: (output["role"], output["role_reason"]) for output in outputs}


def test_a_decoder_and_its_cache_are_found_in_the_graph(tmp_path):
    assert roles(tmp_path, decoder()) == {
        "scores": ("classes", "a decoder scores the token after each of 'words'"),
        "longer": ("state", "it extends the cache 'memory'"),
    }
    report = convert(tmp_path, decoder(), TOKENS, "--weights-dtype", "int4").report
    assert report["states"] == [{"output": "longer", "input": "memory"}]
    assert report["budget"]["outputs"] == {"scores": {"max_kl": 0.5}}
    assert report["outputs"][0]["measurements"][0]["metric"] == "max_perplexity_rise"


@pytest.mark.parametrize("name", ["person_present", "present_0", "cache_hit", "past_due"])
def test_a_name_makes_no_output_a_state(tmp_path, name):
    text = f"""g (float[1,64] x) => (float[1,8] logits, float[1,8] {name}) {{
        logits = MatMul(x, w) a = MatMul(x, v) {name} = Tanh(a) }}"""
    w, v = RNG.normal(size=(2, 64, 8)) / 8
    case = (tmp_path, make_model(text, w=w, v=v), make_model(text, w=w, v=-v), SAMPLES, "--min-agreement", 0.9)
    assert name in validate(*case, expect=1)["reason"]
    assert validate(*case, "--role", f"{name}=state")["outputs"][1]["standing"] == "feeds_others"


def test_a_role_overrides_what_was_inferred(tmp_path):
    model = make_model("g (float[1,64] x) => (float[1,8] y) { y = MatMul(x, w) }", w=RNG.normal(size=(64, 8)))
    assert roles(tmp_path, model)["y"] == ("classes", "a linear layer makes it")
    assert roles(tmp_path, model, "--role", "y=embedding")["y"] == ("embedding", "--role")
    output = validate(tmp_path, model, model, SAMPLES, "--role", "y=embedding")["outputs"][0]
    assert (output["agreement"], output["measurements"][0]["metric"]) == (None, "min_cosine")
    assert "the roles are classes" in validate(tmp_path, model, model, SAMPLES, "--role", "y=colour", expect=2)
    assert "outputs are 'y'" in validate(tmp_path, model, model, SAMPLES, "--role", "z=state", expect=2)


def chaotic_chain():
    layers = " ".join(f"a{i} = MatMul({f'b{i}' if i else 'x'}, w{i}) b{i + 1} = Tanh(a{i})" for i in range(10))
    weights = {f"w{i}": 3 * np.random.default_rng(i).normal(size=(64, 64)) / 8 for i in range(10)}
    return make_model(f"g (float[1,64] x) => (float[1,64] b10) {{ {layers} }}", **weights)


@pytest.mark.parametrize("options", [("--no-search",), ("--max-size", "30kB")])
def test_int4_fails_on_garbage_also_within_a_size(tmp_path, options):
    report = convert(tmp_path, chaotic_chain(), SAMPLES, "--weights-dtype", "int4", *options, expect=1).report
    assert "the budget is at least 12 dB" in report["reason"]


def test_a_ruined_language_model_fails_its_default_kl(tmp_path):
    report = convert(tmp_path, decoder(40), TOKENS, "--weights-dtype", "int4", "--no-search", expect=1).report
    assert "KL divergence" in report["reason"]


@pytest.mark.parametrize("options", [("--weights-dtype", "int4", "--contrib-ops", "on"), ("--dtype", "int8")])
def test_validate_holds_our_model_to_the_default_of_its_conversion(tmp_path, options):
    result = convert(tmp_path, chaotic_chain(), SAMPLES, *options)
    judged = validate(tmp_path / "again", chaotic_chain(), result.model, SAMPLES)
    assert judged["budget"] == result.report["budget"]


def test_weights_dtype_alone_leaves_the_compute_type_and_so_does_its_recipe(tmp_path):
    text = "g (float16[1,64] x) => (float[1,64] y) { a = MatMul(x, w) r = Relu(a) b = Cast<to=1>(r) y = MatMul(b, v) }"
    model = make_model(text, w=RNG.normal(size=(64, 64)).astype(np.float16), v=RNG.normal(size=(64, 64)))
    result = convert(tmp_path, model, SAMPLES, "--weights-dtype", "int8", "--save-config", tmp_path / "recipe.json")
    assert [result.node(name)["format"] for name in ("a", "r", "y")] == ["fp16", "fp16", "fp32"]
    replay = json.loads(mpconvert("--config", tmp_path / "recipe.json", "--report", "-").stdout)
    assert replay["converted_sha256"] == result.report["converted_sha256"]
    widened = convert(tmp_path, model, SAMPLES, "--dtype", "fp32", "--weights-dtype", "int8")
    assert widened.node("a")["format"] == "fp32"


@pytest.mark.parametrize("shape", [(32, 16, 2, 2), (32, 16, 3, 3), (17, 15, 3, 3), (256, 1, 3, 3)])
def test_the_runtime_expands_int4_filters_once_on_loading(tmp_path, shape):
    inputs, group = (shape[1], 1) if shape[1] > 1 else (shape[0], shape[0])
    text = f"g (float[1,{inputs},5,5] x) => (float[1,{shape[0]},?,?] y) {{ y = Conv<group={group}>(x, w) }}"
    model = make_model(text, w=RNG.normal(size=shape) + 0.5)
    samples = [{"x": RNG.normal(size=(1, inputs, 5, 5))} for _ in range(4)]
    result = convert(tmp_path, model, samples, "--weights-dtype", "int4")
    assert result.node("y")["weights_dtype"] == "int4"
    found = sqnr_db(*ort_outputs(model, samples), *ort_outputs(result.model, samples))
    assert found == pytest.approx(result.report["min_sqnr_db"], abs=0.1)
    assert found > 20
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(result.model.SerializeToString(), options)
    assert [node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node] == ["Conv"]
