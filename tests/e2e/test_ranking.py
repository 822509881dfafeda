"""--min-recall for rerankers and embeddings, and agreement on scores whose signs say nothing."""

import json

import numpy as np
import onnx
import pytest
from comparing import validate
from exported import WORDS, normal, save_tokenizer, write_json
from harness import convert, make_model, mpconvert

ROWS = 4 * normal(0, 16, 120).T
SAMPLES = [{"x": row[None]} for row in ROWS]


def recall(expected, actual, top):
    """Each row of the two is one query."""
    best = [np.argsort(-scores)[:, :top] for scores in (expected, actual)]
    return np.mean([len(set(a) & set(b)) for a, b in zip(*best, strict=True)]) / top


def figure(report):
    return report["outputs"][0]["measurements"][0]["value"]


def scorer(weights):
    return make_model("g (float[N,16] x) => (float[N,1] y) { a = MatMul(x, w)  y = Sub(a, c) }", w=weights, c=9.0)


def test_a_reversed_or_constant_order_does_not_agree(tmp_path):
    w = normal(1, 16, 1)
    validate(tmp_path, scorer(w), scorer(2 * w), SAMPLES, "--min-agreement", 0.99)
    for other in (-w, 0 * w):
        report = validate(tmp_path, scorer(w), scorer(other), SAMPLES, "--min-agreement", 0.99, expect=1)
        assert report["outputs"][0]["agreement"] == 0
    assert figure(validate(tmp_path, scorer(w), scorer(0 * w), SAMPLES, "--min-recall", 0.1, expect=1)) == 0
    validate(tmp_path, scorer(w), scorer(-w), SAMPLES, "--min-agreement", 0.99, "--role", "y=classes")


def test_embeddings_keep_their_nearest_neighbours(tmp_path):
    def embedder(weights):
        return make_model("g (float[1,16] x) => (float[1,12] embedding) { embedding = MatMul(x, w) }", w=weights)

    def cosines(weights):
        vectors = ROWS @ weights / np.linalg.norm(ROWS @ weights, axis=1, keepdims=True)
        return vectors @ vectors.T - 9 * np.eye(len(ROWS))

    w = normal(1, 16, 12)
    other = w + 0.2 * normal(2, 16, 12)
    report = validate(tmp_path, embedder(w), embedder(other), SAMPLES, "--min-recall", 0.99, "--top-k", 5, expect=1)
    assert figure(report) == pytest.approx(recall(cosines(w), cosines(other), 5))
    report = validate(tmp_path, embedder(w), embedder(w), SAMPLES, "--min-recall", 0.9, "--top-k", 119, expect=1)
    assert "could not be checked" in report["reason"]


def reranker(table):
    text = """g (int64[B,T] input_ids) => (float[B,1] logits) { e = Gather(table, input_ids)
        sum = ReduceSum<keepdims=0>(e, one)  h = MatMul(sum, u)  t = Sin(h)  logits = MatMul(t, v) }"""
    return make_model(text, table=table, one=[1], u=normal(2, 64, 64), v=normal(3, 64, 1))


def test_rows_with_the_same_first_text_are_one_query_and_stay_together(tmp_path):
    save_tokenizer(tmp_path)
    write_json(tmp_path / "config.json", {"architectures": ["BertForSequenceClassification"]})
    queries, passages = range(16), range(20, 32)
    lines = [json.dumps({"q": f"w{query}", "p": f"w{passage}"}) for passage in passages for query in queries]
    (tmp_path / "pairs.jsonl").write_text("\n".join(lines))
    tables = [4 * normal(1, len(WORDS), 64) + noise * normal(4, len(WORDS), 64) for noise in (0, 1)]
    sums = [table[4:20, None] + table[None, 24:36] + table[2] + 2 * table[3] for table in tables]
    scores = [(np.sin(own @ normal(2, 64, 64)) @ normal(3, 64, 1))[..., 0] for own in sums]
    for name, table in zip("ab", tables, strict=True):
        onnx.save(reranker(table), tmp_path / f"{name}.onnx")
    options = ["--data", tmp_path / "pairs.jsonl", "--text-column", "q", "--text-column", "p", "--top-k", 3]
    limits = ["--min-recall", 0.99, "--min-agreement", 0.99, "--report", "-"]
    done = mpconvert("validate", tmp_path / "a.onnx", tmp_path / "b.onnx", *options, *limits, expect=1)
    assert figure(json.loads(done.stdout)) == pytest.approx(recall(*scores, 3))
    assert json.loads(done.stdout)["outputs"][0]["agreement"] == pytest.approx(recall(*scores, 1))
    summary = mpconvert(tmp_path / "a.onnx", "--dtype", "fp16", *options).stdout
    assert "logits: recall 100% of the best 3 in 4 queries, " in summary


def test_the_search_meets_a_recall(tmp_path):
    text = """g (float[1,16] x) => (float[1,200] y) {
        a = MatMul(x, u)  b = Tanh(a)  c = MatMul(b, v)  d = Tanh(c)  y = MatMul(d, w) }"""
    model = make_model(text, u=normal(1, 16, 64), v=normal(2, 64, 64), w=normal(3, 64, 200))
    first = figure(convert(tmp_path, model, SAMPLES, "--dtype", "int8", "--min-recall", 0.5).report)
    assert first < 0.995
    report = convert(tmp_path, model, SAMPLES, "--dtype", "int8", "--min-recall", (1 + first) / 2).report
    assert report["search"]["ran"]
