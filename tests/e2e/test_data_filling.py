"""Inputs that the samples lack, and states that are fed back."""

import numpy as np
import onnx
import pytest
from exported import normal, write_json
from harness import convert, make_model, ort_session, sqnr_db
from PIL import Image

from samples import place, read_samples, refusal


def test_masks_positions_types_and_lengths(tmp_path):
    np.savez(place(tmp_path, "a.npz"), input_ids=[[5, 6, 7]], past_key=np.ones((1, 2, 4, 8)))
    inputs = """int64[B,T] input_ids, float[B,2,P,8] past_key, int64[B,A] attention_mask, int32[B,T] position_ids,
        int64[B,T] token_type_ids, int64[B] input_lengths, bool[1] use_cache_branch"""
    (sample,) = read_samples(tmp_path, inputs)
    assert {name: sample[name].tolist() for name in list(sample) if name not in ("input_ids", "past_key")} == {
        "attention_mask": [[1] * 7],
        "position_ids": [[4, 5, 6]],
        "token_type_ids": [[0, 0, 0]],
        "input_lengths": [3],
        "use_cache_branch": [True],
    }


def test_a_pictures_mask(tmp_path):
    Image.new("RGB", (7, 5)).save(place(tmp_path, "a.png"))
    (sample,) = read_samples(tmp_path, "int64[1,M,N] pixel_mask, float[1,3,H,W] pixel_values")
    np.testing.assert_array_equal(sample["pixel_mask"], np.ones((1, 5, 7)))


def test_constants(tmp_path):
    np.savez(place(tmp_path, "a.npz"), x=np.ones((1, 4)))
    np.save(tmp_path / "style.npy", np.arange(2))
    inputs = "float[1,T] x, float[3] scales, int64[1,T] speaker, bool flag, float[1,2] style"
    given = ["scales=0.5,1,0", "speaker=3", "flag=True", f"style={tmp_path / 'style.npy'}"]
    (sample,) = read_samples(tmp_path, inputs, *(f"--input={text}" for text in given))
    found = [sample[name].tolist() for name in ("scales", "speaker", "flag", "style")]
    assert found == [[0.5, 1, 0], [[3, 3, 3, 3]], True, [[0, 1]]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--input NAME=VALUE"),
        (["--input", "mask"], "expected NAME=VALUE"),
        (["--input", "mast=1"], "inputs are 'x', 'mask'"),
        (["--input", "mask=1,2,3"], "found int64[3]"),
        (["--carry", "next=mask"], "outputs are 'out_x', 'out_mask'"),
    ],
)
def test_a_mask_of_unknown_meaning_is_not_guessed(tmp_path, options, cause):
    np.savez(place(tmp_path, "a.npz"), x=np.ones((1, 4)))
    assert cause in refusal(tmp_path, "float[1,4] x, float[1,4] mask", *options)


def test_labels_by_class_name(tmp_path):
    model = make_model("g (float[1,3] x) => (float[1,3] logits) { logits = MatMul(x, w) }", w=np.eye(3))
    write_json(tmp_path / "config.json", {"id2label": {"0": "tabby, tabby cat", "1": "Dog", "2": "red fox"}})
    (tmp_path / "labels.txt").write_text("red fox\ntabby cat\ndog\ndog\n")
    samples = [{"x": np.eye(3)[[index]]} for index in (2, 0, 1, 0)]
    result = convert(tmp_path, model, samples, "--dtype", "fp16", "--labels", tmp_path / "labels.txt")
    assert result.report["outputs"][0]["original_accuracy"] == 0.75


def test_a_foreign_config_beside_the_model_does_no_harm(tmp_path):
    (tmp_path / "config.json").write_text("// not JSON")
    model = make_model("g (float[1,3] x) => (float[1,3] logits) { logits = MatMul(x, w) }", w=np.eye(3))
    assert convert(tmp_path, model, [], "--dtype", "fp16").report["verdict"] == "pass"


SUMMING = make_model("g (float[1,2] x, float[1,2] state) => (float[1,2] out_sum) { out_sum = Add(x, state) }")


def test_a_state_starts_again_with_each_file_of_steps(tmp_path):
    for name in "ab":
        np.savez(place(tmp_path, f"{name}.npz"), x=np.ones((3, 1, 2)))
    samples = read_samples(tmp_path, SUMMING, "--carry", "out_sum=state")
    assert [sample["sum"][0, 0] for sample in samples] == [1, 2, 3, 1, 2, 3]


def streamed(model, steps):
    session, states = ort_session(model), [np.zeros((1, 32), np.float32)]
    for x in steps:
        states += session.run(None, {"x": x, "state": states[-1]})
    return np.array(states)


def test_drift_is_measured_and_mended(tmp_path):
    text = "g (float[1,32] x, float[1,32] state) => (float[1,32] next) { a = MatMul(state, w) next = Add(a, x) }"
    model = make_model(text, w=0.995 * np.linalg.qr(normal(0, 32, 32))[0])
    steps = normal(1, 1, 200, 32).reshape(200, 1, 32)
    options = [[{"x": x} for x in steps], "--dtype", "int8", "--carry", "next=state", "--min-sqnr", 30]
    drifting = convert(tmp_path, model, *options, "--no-search", expect=1)
    longer = normal(2, 1, 1000, 32).reshape(1000, 1, 32)
    true_db = sqnr_db(streamed(model, longer), streamed(drifting.model, longer))
    assert drifting.report["min_sqnr_db"] == pytest.approx(true_db, abs=2)
    convert(tmp_path, model, *options)
    assert sqnr_db(streamed(model, steps), streamed(onnx.load(tmp_path / "out.onnx"), steps)) > 29
