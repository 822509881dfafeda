"""Packed weights, Qronos, and bits chosen under --max-size, on a small decoder."""

import json
import re

import numpy as np
import onnx
import pytest
from harness import convert, make_model, mpconvert, ort_outputs, sqnr_db

VOCABULARY, WIDTH, HIDDEN, DEPTH = 512, 128, 256, 3
TABLE_SIZE, WEIGHTS = VOCABULARY * WIDTH, VOCABULARY * WIDTH + 2 * DEPTH * WIDTH * HIDDEN
# How exporters write a table that is also the output layer.
TIES = {
    "twice": ("h0 = Gather(table, input_ids)", "logits = MatMul(last, head)"),
    "flipped table": ("rows = Transpose(head) h0 = Gather(rows, input_ids)", "logits = MatMul(last, head)"),
    "flipped head": ("h0 = Gather(table, input_ids)", "columns = Transpose(table) logits = MatMul(last, columns)"),
}


def decoder(tie="twice", gains=(0.5, 0.5, 0.5)):
    """Residual layers over a running mean of the tokens. Each layer's result is scaled by its gain."""
    random = np.random.default_rng(0)
    table = random.normal(size=(VOCABULARY, 24)) @ random.normal(size=(24, WIDTH)) / 5
    table = (table + random.normal(size=table.shape) / 4).astype(np.float32)
    weights = {"table": table, "head": table.T, "one": np.int64(1), "twos": np.array([2]), "unit": np.ones(WIDTH) / 16}
    lookup, head = TIES[tie]
    body = "before = ReduceSum<keepdims=0>(past_key_values, twos) sums = CumSum(h0, one) all = Add(sums, before)"
    body += " context = Mul(all, unit) r0 = Add(h0, context)"
    for n, gain in enumerate(gains):
        weights[f"U{n}"] = random.normal(size=(WIDTH, HIDDEN)) / np.sqrt(WIDTH)
        weights[f"D{n}"] = gain * random.normal(size=(HIDDEN, WIDTH)) / np.sqrt(HIDDEN)
        body += (
            f" up{n} = MatMul(r{n}, U{n}) a{n} = Tanh(up{n}) down{n} = MatMul(a{n}, D{n}) r{n + 1} = Add(r{n}, down{n})"
        )
    text = f"""g (int64[1,T] input_ids, float[1,1,P,{WIDTH}] past_key_values) => (float[1,T,{VOCABULARY}] logits) {{
        {lookup} {body} last = LayerNormalization(r{DEPTH}, unit) {head} }}"""
    return make_model(text, **{name: value for name, value in weights.items() if name in text})


def texts(count=24, seed=1):
    random = np.random.default_rng(seed)
    past = np.zeros((1, 1, 0, WIDTH))
    return [{"input_ids": random.integers(VOCABULARY, size=(1, 128)), "past_key_values": past} for _ in range(count)]


def quality(model, result, optimize=True):
    return sqnr_db(ort_outputs(model, texts(4, 9))[0], ort_outputs(result.model, texts(4, 9), optimize)[0])


def bits_of(result, node):
    return int(result.node(node)["reason"].split("-bit")[0])


def size_for(bits):
    return int(WEIGHTS * bits / 8)


@pytest.mark.parametrize("tie", TIES)
def test_one_packed_table_serves_the_lookup_and_the_head(tmp_path, tie):
    result = convert(tmp_path, decoder(tie), [], "--weights-dtype", "int4", "--contrib-ops", "on")
    assert result.ops().count("MatMulNBits") == 2 * DEPTH + 1
    assert result.ops().count("GatherBlockQuantized") == 1
    assert (tmp_path / "out.onnx").stat().st_size < size_for(4.7)
    assert quality(decoder(tie), result) > 15


@pytest.mark.parametrize("tie", TIES)
def test_standard_operators_store_the_table_once_too(tmp_path, tie):
    result = convert(tmp_path, decoder(tie), [], "--weights-dtype", "int4", "--contrib-ops", "off")
    assert {node.domain for node in result.model.graph.node} == {""}
    assert [np.prod(tensor.dims) for tensor in result.model.graph.initializer].count(TABLE_SIZE) == 1
    assert quality(decoder(tie), result) > 15


def test_tables_that_differ_in_one_weight_are_not_tied(tmp_path):
    model = decoder()
    head = next(tensor for tensor in model.graph.initializer if tensor.name == "head")
    head.raw_data = head.raw_data[:-4] + np.float32(3).tobytes()
    convert(tmp_path, model, [], "--weights-dtype", "int4", "--contrib-ops", "on")
    assert (tmp_path / "out.onnx").stat().st_size > size_for(4) + TABLE_SIZE / 2


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
@pytest.mark.parametrize(("weights", "least_db"), [("int4", 19), ("int8", 38)])
def test_a_gemm_keeps_its_bias(tmp_path, dtype, weights, least_db):
    random = np.random.default_rng(0)
    text = "g (float[N,96] x) => (float[N,70] y) { y = Gemm<transB=1>(x, W, B) }"
    model = make_model(text, W=random.normal(size=(70, 96)) / 10, B=random.normal(size=70))
    result = convert(tmp_path, model, [], "--dtype", dtype, "--weights-dtype", weights, "--contrib-ops", "on")
    samples = [{"x": random.normal(size=(32, 96))}]
    assert result.ops().count("MatMulNBits") == 1
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > least_db


def test_branches_share_packed_weights(tmp_path):
    branch = "{0} () => (float[N,128] {0}_y) {{ {0}_x = {1}(x) {0}_y = MatMul({0}_x, W) }}"
    text = f"""g (float[N,128] x, bool c) => (float[N,128] y) {{
        y = If(c) <then_branch = {branch.format("a", "Tanh")}, else_branch = {branch.format("b", "Sin")}> }}"""
    random = np.random.default_rng(0)
    model = make_model(text, W=random.normal(size=(128, 128)))
    result = convert(tmp_path, model, [], "--weights-dtype", "int4", "--contrib-ops", "on")
    samples = [{"x": random.normal(size=(8, 128)), "c": np.array(taken)} for taken in (True, False)]
    assert result.ops().count("MatMulNBits") == 2
    assert (tmp_path / "out.onnx").stat().st_size < 128 * 128 * 0.7
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 19


@pytest.mark.parametrize("contrib", ["on", "off"])
def test_later_layers_make_up_for_earlier_ones(tmp_path, contrib):
    model, options = decoder(gains=(2, 2, 2)), ["--weights-dtype", "int4", "--contrib-ops", contrib]
    nearest, gptq, qronos = (
        quality(model, convert(tmp_path, model, texts(), *options, *more))
        for more in (["--no-optimize-weights"], ["--no-bias-correction"], [])
    )
    assert gptq > nearest + 0.5
    assert qronos > gptq + 0.2


def test_each_larger_size_is_met_and_is_more_accurate(tmp_path):
    model, qualities, widths = decoder(), [], set()
    for size in map(size_for, (2.9, 3.8, 4.7, 5.2, 6, 7.5)):
        result = convert(tmp_path, model, texts(), "--weights-dtype", "int4", "--max-size", size)
        assert 0.8 * size < (tmp_path / "out.onnx").stat().st_size <= size
        qualities.append(quality(model, result))
        widths |= {bits_of(result, node["name"]) for node in result.report["nodes"] if "-bit" in node["reason"]}
        # The runtime unpacks the codes as the interpreter does, whether it folds those nodes or not.
        assert qualities[-1] == pytest.approx(result.report["outputs"][0]["sqnr_db"], abs=1)
        assert qualities[-1] == pytest.approx(quality(model, result, optimize=False), abs=3)
    assert np.all(np.diff(qualities) > 0.5)
    assert widths == {2, 3, 4, 6, 8}


def test_bits_go_to_the_layer_that_matters(tmp_path):
    result = convert(
        tmp_path, decoder(gains=(0.02, 4, 0.02)), texts(), "--weights-dtype", "int4", "--max-size", size_for(6)
    )
    assert bits_of(result, "up1") > 4
    assert max(bits_of(result, "up0"), bits_of(result, "down2")) <= 4


def test_a_size_below_two_bits_fails(tmp_path):
    result = convert(tmp_path, decoder(), texts(), "--weights-dtype", "int4", "--max-size", size_for(2), expect=1)
    assert "nothing fits" in result.done.stdout


def test_a_kl_budget_is_met_without_going_to_eight_bits_everywhere(tmp_path):
    options = ["--weights-dtype", "int4", "--contrib-ops", "on"]
    kl = convert(tmp_path, decoder(), texts(), *options).report["outputs"][0]["kl"]
    result = convert(tmp_path, decoder(), texts(), *options, "--max-kl", kl / 2)
    assert result.report["outputs"][0]["kl"] <= kl / 2
    assert (tmp_path / "out.onnx").stat().st_size < size_for(6.5)
    result = convert(tmp_path, decoder(), texts(), *options, "--max-kl", 0.75 * kl)
    assert bits_of(result, "logits") == 5
    assert quality(decoder(), result) == pytest.approx(result.report["outputs"][0]["sqnr_db"], abs=1)


def replay(folder, recipe, *options, expect=0):
    (folder / "edited.json").write_text(json.dumps(recipe))
    return mpconvert(
        "--config", folder / "edited.json", "-o", folder / "again.onnx", "--verbose", *options, expect=expect
    )


def packed_forms(path):
    return [str(node.attribute) for node in onnx.load(path).graph.node if node.domain], path.stat().st_size


@pytest.mark.parametrize("limit", [("--max-size", size_for(6)), ("--max-kl", 0.001, "--contrib-ops", "on")])
def test_a_recipe_holds_the_widths_and_measures_nothing(tmp_path, limit):
    path = tmp_path / "recipe.json"
    first = convert(tmp_path, decoder(), texts(), "--weights-dtype", "int4", *limit, "--save-config", path, "--verbose")
    recipe = json.loads(path.read_text())
    assert len({width["bits"] for width in recipe["plan"]["widths"].values()}) > 1
    assert "priced" in first.done.stderr
    assert "priced" not in replay(tmp_path, recipe).stderr
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()
    replay(tmp_path, recipe, "--max-examples", 4, "--on-miss", "write", expect=None)
    assert packed_forms(tmp_path / "again.onnx") == packed_forms(tmp_path / "out.onnx")

    recipe["plan"]["widths"]["up0"] = {"bits": 7, "block_size": 32}
    assert "puts 'up0' in 7-bit weights in blocks of 32" in replay(tmp_path, recipe, expect=2).stderr


def test_a_recipe_holds_float_inputs_and_how_many_layers_were_fitted(tmp_path):
    path = tmp_path / "recipe.json"
    convert(tmp_path, decoder(), texts(), "--weights-dtype", "int4", "--contrib-ops", "on", "--save-config", path)
    recipe = json.loads(path.read_text())
    recipe["plan"]["widths"]["up1"]["float_inputs"] = True
    recipe["plan"]["cuts"] = {"weight_fitting": 3}
    replay(tmp_path, recipe, "--total-time", 1e-9)
    report = json.loads((tmp_path / "again.report.json").read_text())
    assert report["plan"] == recipe["plan"]
    assert any(note.startswith("Rounded 3 weights") for note in report["notes"])


def test_the_predicted_kl_is_near_the_measured_one(tmp_path):
    options = ["--weights-dtype", "int4", "--max-size", size_for(5), "--no-bias-correction", "--verbose"]
    result = convert(tmp_path, decoder(), texts(), *options)
    predicted = sum(
        float(kl) for kl in re.findall(r"expected KL divergence before corrections: (\S+)", result.done.stderr)
    )
    assert predicted == pytest.approx(result.report["outputs"][0]["kl"], rel=0.3)


def test_a_large_rise_in_perplexity_draws_a_warning_unless_a_budget_allows_it(tmp_path):
    model = decoder(gains=(30, 30, 30))
    unit = next(tensor for tensor in model.graph.initializer if tensor.name == "unit")
    unit.CopyFrom(onnx.numpy_helper.from_array(np.ones(WIDTH, np.float32), "unit"))
    # The original's own continuations, which it predicts well and any change predicts worse.
    samples = texts(12)
    for sample in samples:
        ids = sample["input_ids"] = sample["input_ids"][:, :24]
        for at in range(1, ids.shape[1]):
            ids[0, at] = ort_outputs(model, [sample])[0].reshape(-1, VOCABULARY)[at - 1].argmax()
    options = ["--weights-dtype", "int4", "--no-optimize-weights", "--dim", "T=24"]
    result = convert(tmp_path, model, samples, *options)
    assert "logits: KL divergence" in result.done.stdout
    assert any("perplexity rises" in warning for warning in result.report["warnings"])
    assert any("perplexity rises" in reason for reason in result.report["proof_reasons"])
    allowed = convert(tmp_path, model, samples, *options, "--max-kl", 100)
    assert not any("perplexity rises" in warning for warning in allowed.report["warnings"])


@pytest.mark.parametrize(("order", "expands"), [("b, six, s, four", 0), ("b, s, six, four", 1)])
def test_shape_arithmetic_is_shared_only_where_it_is_provably_equal(tmp_path, order, expands):
    def sizes(value, tag):
        return f"shape{tag} = Shape({value}) b{tag} = Gather(shape{tag}, zero) s{tag} = Gather(shape{tag}, one)"

    # The model calls both lengths T, and they differ.
    text = f"""g (int64[B,T] input_ids, float[B,T,8] past_key_values) => (float[B,T,2,4] logits, float[?,?,?,?] keys) {{
        h = Gather(table, input_ids)  {sizes("h", 1)}  to1 = Concat<axis=0>(b1, s1, two, four)  q = Reshape(h, to1)
        m = MatMul(h, W)  r = Add(h, m)  {sizes("r", 2)}  to2 = Concat<axis=0>(b2, s2, two, four)  k = Reshape(r, to2)
        logits = Add(q, k)
        {sizes("past_key_values", 3)}  to3 = Concat<axis=0>(b3, s3, two, four)  past = Reshape(past_key_values, to3)
        x = Transpose<perm=[0,2,1,3]>(past)  shape = Shape(x)  b = Gather(shape, zero)  s = Gather(shape, two)
        wide = Concat<axis=0>(b, two, three, s, four)  unset = Equal(wide, minus)  full = Where(unset, ones, wide)
        u = Unsqueeze(x, two)  e = Expand(u, full)  to = Concat<axis=0>({order})  keys = Reshape(e, to) }}"""
    random = np.random.default_rng(0)
    numbers = {name: [value] for value, name in enumerate(["zero", "one", "two", "three", "four", "five", "six"])}
    weights = {"table": random.normal(size=(4, 8)), "W": random.normal(size=(8, 8)), "minus": [-1] * 5, "ones": [1] * 5}
    model = make_model(text, **weights, **numbers)
    result = convert(tmp_path, model, [], "--weights-dtype", "int8", "--no-validate")
    assert (result.ops().count("Expand"), result.ops().count("Shape")) == (expands, 2 + expands)
    samples = [{"input_ids": random.integers(4, size=(2, 3)), "past_key_values": random.normal(size=(2, 5, 8))}]
    for expected, actual in zip(*(ort_outputs(each, samples, False) for each in (model, result.model)), strict=True):
        np.testing.assert_array_equal(expected, actual)


def test_the_size_is_met_when_there_is_no_time_to_measure(tmp_path):
    options = ["--weights-dtype", "int4", "--max-size", size_for(6), "--total-time", "0.001", "--no-validate"]
    result = convert(tmp_path, decoder(), texts(), *options)
    assert "Measuring each matrix's effect gave way to --total-time." in result.report["notes"]
    assert size_for(5) < (tmp_path / "out.onnx").stat().st_size <= size_for(6)


@pytest.mark.parametrize("tie", ["twice", "flipped head"])
def test_a_large_vocabulary_is_read_in_strips(tmp_path, tie):
    random = np.random.default_rng(0)
    table = random.standard_normal((100_000, 512), np.float32)
    text = f"g (int64[3] input_ids) => (float[3,100000] logits) {{ {TIES[tie][0]} last = Tanh(h0) {TIES[tie][1]} }}"
    model = make_model(text, **{"table": table, "head": table.T} if tie == "twice" else {"table": table})
    samples = [{"input_ids": np.array([0, 70_001, 99_999])}]
    result = convert(
        tmp_path, model, samples, "--weights-dtype", "int4", "--contrib-ops", "on", "--no-optimize-weights"
    )
    deployed = sqnr_db(
        np.tanh(table[samples[0]["input_ids"]]) @ table.T, ort_outputs(result.model, samples)[0].reshape(3, -1)
    )
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(deployed, abs=0.1)
    assert (tmp_path / "out.onnx").stat().st_size < 0.6 * table.size


@pytest.mark.parametrize("runtime", ["none", "auto"])
@pytest.mark.parametrize("fragile", [False, True])
def test_decoding_with_the_cache_is_judged(tmp_path, runtime, fragile):
    """Only the cache goes through `recall`. A fragile one has a large part that cancels."""
    random = np.random.default_rng(0)
    large = 300 * fragile * random.normal(size=(WIDTH, WIDTH))
    text = f"""g (int64[1,T] input_ids, float[1,1,P,{WIDTH}] past_key_values)
        => (float[1,T,{VOCABULARY}] logits, float[1,1,A,{WIDTH}] present) {{
        new = Gather(table, input_ids)  wide = Unsqueeze(new, ones)  present = Concat<axis=2>(past_key_values, wide)
        before = ReduceSum<keepdims=0>(past_key_values, twos)  twice = Concat<axis=2>(before, before)
        recalled = MatMul(twice, recall)  sums = CumSum(new, one)  all = Add(sums, recalled)
        hidden = Tanh(all)  logits = MatMul(hidden, head) }}"""
    model = make_model(
        text,
        table=random.normal(size=(VOCABULARY, WIDTH)) / 8,
        head=random.normal(size=(WIDTH, VOCABULARY)) / 4,
        recall=np.concatenate([np.eye(WIDTH) + large, -large]),
        **{"ones": np.array([1]), "twos": np.array([2]), "one": np.int64(1)},
    )
    result = convert(tmp_path, model, texts(4), "--weights-dtype", "int8", "--runtime", runtime, expect=int(fragile))
    assert ("decoding 16 tokens with its own cache" in result.done.stdout) == fragile
    assert any(note.startswith("Decoding 16 tokens") for note in result.report["notes"]) != fragile
