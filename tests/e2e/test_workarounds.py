"""What the runtime gets wrong is found and mended, and exit 0 means that the file works there."""

import numpy as np
import onnx
import pytest
from harness import convert, make_model, mpconvert, ort_outputs, sqnr_db
from test_random_graphs import random_model

CHECKED = ("--runtime", "auto")
OPTIONS = [
    ["--dtype", "fp16"],
    ["--dtype", "fp16", "--weights-dtype", "int8"],
    ["--dtype", "fp16", "--weights-dtype", "int4", "--block-size", "16"],
    ["--weights-dtype", "int4"],
    ["--dtype", "int8"],
    ["--dtype", "int8", "--float-dtype", "fp16"],
    ["--dtype", "int8", "--out-type", "uint16"],
    ["--dtype", "int8", "--quantize-mode", "full", "--opt-level", "O0"],
    ["--dtype", "int8", "--calib-mode", "none"],
    ["--dtype", "bf16", "--target", "ort-cpu"],
    ["--dtype", "int8", "--objective", "size"],
]


def transpose_into_product():
    """In fp16, the runtime's optimizer crashes on this. TensorRT's target has no rule against it."""
    rng = np.random.default_rng(0)
    model = make_model(
        """g (float[N,T,32] x) => (float[T,?,16] y) {
            first = MatMul(x, u) both = Concat<axis=0>(first, x) rows = Transpose<perm=[1,0,2]>(both)
            y = MatMul(rows, w) }""",
        u=rng.normal(size=(32, 32)),
        w=rng.normal(size=(32, 16)),
    )
    return model, [{"x": rng.normal(size=(2, 6, 32))} for _ in range(4)]


def test_a_crash_that_no_rule_foresees_is_mended_at_its_node_and_the_recipe_keeps_that(tmp_path):
    model, samples = transpose_into_product()
    case = (tmp_path, model, samples, "--dtype", "fp16", "--target", "tensorrt", "--runtime", "bundled")
    assert "it crashed" in convert(*case, "--no-search", expect=1).report["reason"]
    result = convert(*case, "--save-config", tmp_path / "recipe.json")
    assert (result.report["search"]["nodes_mended"], result.report["share"]) == (1, 1)
    assert sqnr_db(*ort_outputs(model, samples), *ort_outputs(result.model, samples)) > 40
    mpconvert("--config", tmp_path / "recipe.json", "-o", tmp_path / "again.onnx")
    assert onnx.load(tmp_path / "again.onnx") == result.model


@pytest.mark.parametrize("seed", range(66))
def test_exit_0_means_that_the_runtime_is_within_the_budget(tmp_path, seed):
    rng = np.random.default_rng(1000 + seed)
    model, budget = random_model(rng), int(rng.choice([10, 20, 30]))
    samples = [{"x": rng.normal(size=(4, 8)), "flag": index % 2 == 0} for index in range(6)]
    options = (*OPTIONS[seed % len(OPTIONS)], "--min-sqnr", budget, "--threads", 1, *CHECKED)
    result = convert(tmp_path, model, samples, *options, expect=None)
    assert result.done.returncode == 0 or "could not be checked" in result.report["reason"], result.report["reason"]
    for expected, actual in zip(ort_outputs(model, samples), ort_outputs(result.model, samples), strict=True):
        finite = np.isfinite(expected)
        assert sqnr_db(expected[finite], actual[finite]) >= budget
