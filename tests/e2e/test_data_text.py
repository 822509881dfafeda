"""Text becomes the tokens that the model's own tokenizer gives."""

import json
import sys

import numpy as np
import onnx
import pytest
from exported import WORDS, save_tokenizer, write_json
from harness import make_model, mpconvert

from samples import echo_model, place, read_samples, refusal, run_on

BERT = "int64[B,T] input_ids, int64[B,T] attention_mask, int64[B,T] token_type_ids"
SCORER = make_model(
    """g (int64[B,T] input_ids, int64[B,T] token_type_ids) => (int64[B,T] out_input_ids, int64[B,T] out_logits) {
    out_input_ids = Identity(input_ids)  out_logits = Identity(token_type_ids) }"""
)
DECODER = "int64[B,T] input_ids, int64[B,A] attention_mask, int64[B,T] position_ids, float[B,2,P,4] past_key"


def words(samples):
    return [" ".join(WORDS[token] for token in sample["input_ids"][0]) for sample in samples]


def test_each_format_gives_the_same_tokens(tmp_path):
    save_tokenizer(tmp_path)
    place(tmp_path, "a.txt").write_text("w1 w2\r\n\r\nw3\r\n", encoding="utf-16")
    place(tmp_path, "b.csv").write_text('id,Text\n7,"w1\nw2"\n8,w3\n', encoding="utf-8-sig")
    place(tmp_path, "c.tsv").write_text("remark\tlabel\nw1 w2\tgood\nw3\tbad")
    place(tmp_path, "d.jsonl").write_text('{"id": "x", "text": "w1 w2"}\n"w3"\n')
    place(tmp_path, "README.txt").write_text("w9")
    samples = read_samples(tmp_path, BERT)
    assert words(samples) == ["[CLS] w1 w2 [SEP]", "[CLS] w3 [SEP]"] * 4
    assert samples[0]["attention_mask"].tolist() == [[1, 1, 1, 1]]


def test_pairs_stay_together_only_for_a_model_that_scores_them(tmp_path):
    save_tokenizer(tmp_path)
    place(tmp_path, "a.tsv").write_text('sentence1\tsentence2\tscore\nw1\tw2 w3\t0.5\n"w4\tw5\t1\n')
    scored = read_samples(tmp_path, SCORER)
    assert words(scored) == ["[CLS] w1 [SEP] w2 w3 [SEP]", "[CLS] [UNK] [SEP] w5 [SEP]"]
    assert scored[0]["logits"].tolist() == [[0, 0, 0, 1, 1, 1]]
    assert words(read_samples(tmp_path, BERT))[:2] == ["[CLS] w1 [SEP]", "[CLS] w2 w3 [SEP]"]


def test_windows_and_padding_to_a_fixed_length(tmp_path):
    save_tokenizer(tmp_path)
    place(tmp_path, "a.txt").write_text("w1 w2 w3 w4 w5\n")
    samples = read_samples(tmp_path, "int32[1,5] input_ids, int32[1,5] input_mask")
    assert words(samples) == ["[CLS] w1 w2 w3 [SEP]", "[CLS] w4 w5 [SEP] [PAD]"]
    assert samples[1]["input_mask"].tolist() == [[1, 1, 1, 1, 0]]


def test_a_decoder_takes_running_text_and_chats(tmp_path):
    template = "{% for m in messages %}w0 {{ m.content }} {% endfor %}{% if add_generation_prompt %}w59{% endif %}"
    save_tokenizer(tmp_path, adds_special=False, chat_template=template)
    place(tmp_path, "a.txt").write_text("w1 w2\nw3 w4\n\nw5 w6 w7\n")
    place(tmp_path, "b.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "w8"}]}))
    samples = read_samples(tmp_path, DECODER, "--max-tokens", 3)
    assert words(samples) == ["w1 w2 w3", "w4 w5 w6", "w0 w8 w59"]
    assert samples[1]["position_ids"].tolist() == [[0, 1, 2]]
    assert samples[1]["past_key"].shape == (1, 2, 0, 4)


def test_a_model_of_strings_needs_no_tokenizer(tmp_path):
    place(tmp_path, "a.csv").write_text('text\n"ça, va"\n')
    assert read_samples(tmp_path, "string[N] line")[0]["line"].tolist() == ["ça, va"]
    np.savez(place(tmp_path, "b.npz"), line=np.array([["x"], ["äöü"]]))
    assert [sample["line"].tolist() for sample in read_samples(tmp_path, "string[1] line")] == [["x"], ["äöü"]]


@pytest.mark.parametrize(
    ("name", "contents", "options", "cause"),
    [
        ("a.txt", b" \n", [], "holds no text"),
        ("a.txt", b"w1\ncaf\xe9", [], "line 2 is not UTF-8"),
        ("a.csv", b"text,label\nw1,0\n,1\n", [], "line 3: the text in 'text' is empty"),
        ("a.csv", b"text\nw1\n", ["--text-column", "body"], "no column 'body'"),
        ("a.csv", b"left,right\nw1,w2\n", [], "--text-column"),
        ("a.jsonl", b'{"text": "w1"}\n{"text": 3}', [], "line 2"),
        ("a.txt", b"w1", [], "no tokenizer.json"),
    ],
)
def test_bad_text(tmp_path, name, contents, options, cause):
    place(tmp_path, name).write_bytes(contents)
    message = refusal(tmp_path, BERT, *options)
    assert name in message and cause in message


def test_without_python_the_message_says_what_to_install(tmp_path):
    save_tokenizer(tmp_path)
    place(tmp_path, "a.txt").write_text("w1")
    run_on(tmp_path, BERT)
    arguments = ["run", tmp_path / "model.onnx", "--data", tmp_path / "data", "-o", tmp_path / "out"]
    for python in (tmp_path / "none", "false"):
        assert "pip install" in mpconvert(*arguments, env={"MPCONVERT_PYTHON": str(python)}, expect=2).stderr


def test_code_in_the_models_folder_is_never_run(tmp_path):
    save_tokenizer(tmp_path, tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", "own.Own"]})
    write_json(tmp_path / "config.json", {})
    for module in ("own", "json", "transformers"):
        (tmp_path / f"{module}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    place(tmp_path, "a.txt").write_text("w1")
    run_on(tmp_path, BERT)
    mpconvert("run", "model.onnx", "--data", "data", "-o", "out", cwd=tmp_path, expect=None)
    assert not (tmp_path / "ran").exists()


def test_text_past_the_limit_is_refused(tmp_path):
    save_tokenizer(tmp_path)
    place(tmp_path, "a.txt").write_text("w1 w2 w3 w4\n" * 5_400_000)
    assert "the limit for all text is 64" in refusal(tmp_path, BERT)


def tokenized_for(folder, model, lines, count):
    """The texts that go to the tokenizer when `validate` uses `count` samples of 64 tokens."""
    save_tokenizer(folder)
    place(folder, "a.txt").write_text("\n".join(lines))
    onnx.save(model, folder / "model.onnx")
    spy = folder / "spy"
    spy.write_text(f'#!/bin/sh\ntee "{folder}/requests" | "{sys.executable}" "$@"\n')
    spy.chmod(0o755)
    options = ["--data", folder / "data", "--max-tokens", 64, "--max-examples", count]
    mpconvert("validate", folder / "model.onnx", folder / "model.onnx", *options, env={"MPCONVERT_PYTHON": str(spy)})
    requests = map(json.loads, (folder / "requests").read_text().splitlines())
    return [text for request in requests for record in request["texts"] for text in record.values()]


def random_lines(count, length):
    numbers = np.random.default_rng(length).integers(0, 60, (count, length))
    return [" ".join(f"w{number}" for number in row) for row in numbers]


@pytest.mark.parametrize(("length", "is_running"), [(8, False), (300, False), (400_000, False), (8, True)])
def test_only_the_text_that_is_used_is_tokenized(tmp_path, length, is_running):
    only_full_windows = make_model(
        """g (int64[1,T] input_ids, float[1,2,P,4] past_key) => (int64[64] y) {
        shape = Constant<value_ints = [64]>()  y = Reshape(input_ids, shape) }"""
    )
    lines = random_lines(400_000 // length, length)
    texts = tokenized_for(tmp_path, only_full_windows if is_running else echo_model("int64[1,T] input_ids"), lines, 16)
    assert len(set(texts)) > 16
    assert sum(map(len, texts)) < sum(map(len, lines)) / 25
    assert set(" ".join(texts).split()) <= set(WORDS)


def test_the_windows_of_a_few_long_lines_are_counted_exactly(tmp_path):
    """So a seed picks the same samples as where each window is a line of its own."""
    short, long = random_lines(5000, 9), random_lines(12, 62)
    picks = [
        set(tokenized_for(tmp_path, echo_model("int64[1,T] input_ids"), first + short, 8)) & set(short)
        for first in (long, [" ".join(long)])
    ]
    assert picks[0] == picks[1] and len(picks[0]) == 8
