"""A folder in, a folder out, and decoders that are fed by generation."""

import json
import shutil

import jsonschema
import numpy as np
import onnx
import pytest
from exported import (
    WORDS,
    normal,
    save_language_model,
    save_tokenizer,
    save_translator,
    sentences,
    translations,
    write_json,
)
from harness import ROOT, make_model, mpconvert, ort_session
from small_models import save_perceptron


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def report_of(folder):
    report = json.loads(folder.with_name(f"{folder.name}.report.json").read_text())
    jsonschema.validate(report, json.loads((ROOT / "docs" / "report.schema.json").read_text()))
    return report


@pytest.fixture
def folder(tmp_path):
    """As transformers.js lays it out, with external data, an earlier conversion and a link."""
    model, _ = save_perceptron(tmp_path)
    (tmp_path / "in" / "onnx").mkdir(parents=True)
    (tmp_path / "in" / ".git").mkdir()
    (tmp_path / "in" / ".git" / "HEAD").write_text("")
    target = tmp_path / "in" / "onnx" / "model.onnx"
    onnx.save(onnx.load(model), target, save_as_external_data=True, location="model.onnx_data", size_threshold=0)
    shutil.copy(model, tmp_path / "in" / "onnx" / "model_q4.onnx")
    (tmp_path / "blob").write_text("{}")
    (tmp_path / "in" / "config.json").symlink_to("../blob")
    return tmp_path / "in"


def test_models_keep_their_names_and_the_rest_is_copied(folder, tmp_path):
    for _ in range(2):
        mpconvert(f"{folder}/", "--dtype", "fp16", "--data", tmp_path / "data")
    out = tmp_path / "in.fp16"
    assert listing(out) == ["config.json", "onnx/model.onnx", "onnx/model_q4.onnx"]
    assert not (out / "config.json").is_symlink()
    assert (out / "onnx/model_q4.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    report = report_of(out)
    assert (report["verdict"], report["converted"]["bytes"]) == ("pass", (out / "onnx/model.onnx").stat().st_size)
    assert [model["converted"]["path"] for model in report["models"]] == [str(out / "onnx/model.onnx")]
    assert "pass" in mpconvert("validate", folder, out, "--data", tmp_path / "data").stdout


def test_the_variant_that_libraries_load_is_the_converted_model(folder, tmp_path):
    text = "g (float[1,64] x) => (float[1,64] y) { h = MatMul(x, v)  y = MatMul(h, w) }"
    model, old = make_model(text, v=normal(0, 64, 64), w=normal(1, 64, 64)), folder / "onnx/model_quantized.onnx"
    onnx.save(model, folder / "onnx/model.onnx")
    onnx.save(model, old, save_as_external_data=True, location="old.bin", size_threshold=0)
    write_json(tmp_path / "blob", {"z": 1, "transformers.js_config": {"use_external_data_format": True}})
    out, options = tmp_path / "out", ["--weights-dtype", "int8", "-o", tmp_path / "out"]
    for external in ("many", "one", "auto"):
        mpconvert(folder, *options, "--external-data", external)
        assert onnx.load(out / "onnx/model_quantized.onnx") == onnx.load(out / "onnx/model.onnx")
        config = json.loads((out / "config.json").read_text())
        counts = config["transformers.js_config"].get("use_external_data_format", {})
        fetched = [f"{name}_data{f'_{i}' if i else ''}" for name, count in counts.items() for i in range(count)]
        assert listing(out / "onnx") == sorted(["model.onnx", "model_q4.onnx", "model_quantized.onnx", *fetched])
        assert (next(iter(config)), min(len(fetched), 3)) == ("z", {"many": 3, "one": 2, "auto": 0}[external])


def test_the_configuration_states_the_type_of_the_cache(tmp_path):
    save_language_model(tmp_path / "in")
    shutil.copy(tmp_path / "in/model.onnx", tmp_path / "in/model_fp16.onnx")
    config = json.loads((tmp_path / "in/config.json").read_text())
    stated = {"kv_cache_dtype": {"fp16": "float16", "q4f16": "float16"}}
    write_json(tmp_path / "in/config.json", config | {"transformers.js_config": stated})
    for io, changed in [("keep", {"fp16": "float32"}), ("convert", {"fp32": "float16"})]:
        mpconvert(tmp_path / "in", "--dtype", "fp16", "--io-dtype", io, "-o", tmp_path / "out")
        written = json.loads((tmp_path / "out/config.json").read_text())["transformers.js_config"]
        assert written == {"kv_cache_dtype": stated["kv_cache_dtype"] | changed}


def test_a_failure_leaves_no_half_written_folder(folder, tmp_path):
    onnx.save(
        onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> g (float[7] q) => (float[7] y) { y = Relu(q) }'
        ),
        folder / "z.onnx",
    )
    before = sorted(tmp_path.iterdir())
    mpconvert(folder, "--dtype", "fp16", "--data", tmp_path / "data", "-o", tmp_path / "out", expect=2)
    assert sorted(tmp_path.iterdir()) == before


def test_the_models_share_a_size(tmp_path):
    save_translator(tmp_path / "in")
    (tmp_path / "prompts.txt").write_text(sentences(2))
    options = ["--weights-dtype", "int4", "--data", tmp_path / "prompts.txt", "--max-size", "120kB"]
    mpconvert(tmp_path / "in", *options, "-o", tmp_path / "out")
    assert 90_000 < sum(file.stat().st_size for file in (tmp_path / "out").glob("*.onnx*")) <= 120_000


def test_a_miss_can_keep_the_last_folder(folder, tmp_path):
    options = ["--dtype", "fp16", "--data", tmp_path / "data", "--min-sqnr", 150, "--no-search", "--on-miss", "keep"]
    mpconvert(folder, *options, "-o", tmp_path / "out", expect=1)
    assert not (tmp_path / "out").exists() and not report_of(tmp_path / "out")["model_written"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "in/out"], "must lie apart"),
        (["-o", "."], "must lie apart"),
        (["-o", "blob"], "is a file"),
        (["-o", "out", "--report", "in/config.json"], "would overwrite"),
    ],
)
def test_nothing_of_the_users_is_overwritten(folder, tmp_path, options, cause):
    before = listing(tmp_path)
    assert cause in mpconvert(folder, "--dtype", "fp16", *options, cwd=tmp_path, expect=2).stderr
    assert listing(tmp_path) == before


def test_a_language_models_perplexity(tmp_path):
    save_language_model(tmp_path / "in")
    (tmp_path / "text.txt").write_text(sentences(8))
    options = ["--weights-dtype", "int4", "--data", tmp_path / "text.txt", "-o", tmp_path / "out"]
    assert "perplexity rise" in mpconvert(tmp_path / "in", *options).stdout
    ids = np.array([[WORDS.index(word) for word in sentences(8).split()]])

    def loss(folder):
        feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "past_key_values": np.zeros((1, 1, 0, 64), "f")}
        logits = ort_session(onnx.load(folder / "model.onnx"), optimize=False).run(None, feed)[0][0, :-1]
        return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), ids[0, 1:]])

    (rise,) = report_of(tmp_path / "out")["outputs"][0]["measurements"]
    assert rise["value"] == pytest.approx(100 * np.expm1(loss(tmp_path / "out") - loss(tmp_path / "in")), abs=0.5)


def test_a_translator_is_held_to_its_texts(tmp_path):
    save_translator(tmp_path / "in")
    prompts = sentences(5) + sentences(5, seed=1, length=4)
    (tmp_path / "prompts.txt").write_text(prompts)
    options = ["--data", tmp_path / "prompts.txt", "--max-edit-rate", 0.01, "-o", tmp_path / "out"]
    merged, apart = ["decoder_model_merged"] * 2, ["decoder_model", "decoder_with_past_model"]
    expected = translations(tmp_path / "in", prompts, *merged)

    assert (
        "edit rate" in mpconvert(tmp_path / "in", *options, "--weights-dtype", "int4", "--no-search", expect=1).stdout
    )
    assert translations(tmp_path / "out", prompts, *apart) != expected
    assert report_of(tmp_path / "out")["verdict"] == "fail"

    mpconvert(tmp_path / "in", *options, "--dtype", "int8", "--runtime", "auto")
    assert listing(tmp_path / "out") == listing(tmp_path / "in")
    for forms in (merged, apart):
        assert translations(tmp_path / "out", prompts, *forms) == expected


def test_a_folder_nested_past_the_limit_is_refused(folder):
    folder.joinpath(*"abcdefghij").mkdir(parents=True)
    assert "nested deeper than the limit of 8" in mpconvert(folder, "--dtype", "fp16", expect=2).stderr


def test_a_loop_counts_for_three_turns(tmp_path):
    """The original says w0 w1 for ever. The other says w9 once: early, or after the loop has shown."""

    def save(name, slip):
        tokens = np.array([4, 5] * 64)
        tokens[6 + slip] = 13 if slip >= 0 else tokens[6 + slip]
        text = f"""g (int64[1,T] input_ids) => (float[1,T,{len(WORDS)}] logits) {{
            ones = Div(input_ids, input_ids)  places = CumSum(ones, one)  logits = Gather(scores, places) }}"""
        (tmp_path / name).mkdir()
        onnx.save(make_model(text, one=np.int64(1), scores=np.eye(len(WORDS))[tokens]), tmp_path / name / "model.onnx")
        write_json(tmp_path / name / "config.json", {"architectures": ["TinyForCausalLM"]})
        save_tokenizer(tmp_path / name, adds_special=False)
        return tmp_path / name / "model.onnx"

    (tmp_path / "text.txt").write_text("w1 w2")
    original, options = save("in", -1), ["--data", tmp_path / "text.txt", "--max-edit-rate", 0]
    mpconvert("validate", original, save("early", 2), *options, expect=1)
    mpconvert("validate", original, save("late", 20), *options)
