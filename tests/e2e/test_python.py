"""The Python package drives the command."""

import itertools
import sys

import numpy as np
import onnx
import pytest
from exported import normal, save_language_model, sentences
from harness import ROOT, make_model, ort_outputs, save_case

sys.path.insert(0, str(ROOT / "python"))
import mpconvert

MODEL = make_model(
    """g (float[1,64] file, float[2] gain) => (float[1,64] y) {
        a = MatMul(file, w)  k = ReduceSum(gain)  y = Mul(a, k) }""",
    w=normal(1, 64, 64),
)
SAMPLES = [{"file": row[None]} for row in normal(2, 16, 64)]
OPTIONS = {"input": {"gain": np.array([0.5, 0.5])}, "runtime": "none", "quiet": True}


class Reader:
    def __init__(self):
        self.samples = iter(SAMPLES)

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture
def model(tmp_path):
    return save_case(tmp_path, MODEL)[0]


def test_each_kind_of_data_gives_the_same_model(model, tmp_path):
    np.save(tmp_path / "data" / "all.npy", np.stack([sample["file"] for sample in SAMPLES]))
    reports = [
        mpconvert.convert(model, data=data, dtype="int8", output=tmp_path / "out.onnx", max_examples=16, **OPTIONS)
        for data in (tmp_path / "data", SAMPLES, Reader(), itertools.cycle(SAMPLES))
    ]
    assert len({report.converted.sha256 for report in reports}) == 1
    assert (reports[0].verdict, reports[0].share, reports[0].outputs[0].name) == ("pass", 1, "y")
    assert "file" in [value.name for value in reports[0].values]


def test_a_miss_is_a_verdict_and_bad_input_an_exception(model):
    report = mpconvert.calibrate(model, SAMPLES, min_sqnr=90, search=False, labels=np.arange(16), **OPTIONS)
    assert (report.verdict, report.options.search) == ("fail", False)
    with pytest.raises(mpconvert.BadInput, match="did you mean --min-sqnr"):
        mpconvert.convert(model, dtype="fp16", min_sqnrr=3)


def test_a_function_as_the_metric(model, tmp_path):
    fed = [sample | {"gain": [0.5, 0.5]} for sample in SAMPLES]
    truth = ort_outputs(MODEL, fed)[0]

    def closeness(outputs):
        return -np.abs(np.concatenate([output["y"][0] for output in outputs]) - truth).max()

    converted = mpconvert.convert(model, SAMPLES, dtype="int8", **OPTIONS).converted.path
    report = mpconvert.validate(model, converted, SAMPLES, metric=closeness, max_metric_drop=1e-6, **OPTIONS)
    error = np.abs(ort_outputs(onnx.load(converted), fed, optimize=False)[0] - truth).max()
    assert (report.verdict, report.checks[-1].measured) == ("fail", pytest.approx(error, rel=0.01))
    with pytest.raises(KeyError):
        mpconvert.validate(model, converted, SAMPLES, metric=lambda outputs: outputs[0]["z"], **OPTIONS)


def test_compare(model):
    assert "int8" in str(mpconvert.compare(model, SAMPLES, **OPTIONS))


def test_texts_for_a_folder(tmp_path):
    save_language_model(tmp_path / "in")
    report = mpconvert.convert(tmp_path / "in", sentences(5).splitlines(), dtype="fp16", runtime="none")
    assert (report.samples.validation, report.converted.path) == (5, str(tmp_path / "in.fp16"))
