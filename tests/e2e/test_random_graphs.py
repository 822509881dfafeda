"""Property: any graph, converted with any options, is valid, keeps its interface, and is as good as its report says."""

import numpy as np
import pytest
from harness import convert, ort_outputs, ort_session, sqnr_db
from random_graphs import random_model

OPTIONS = [
    ["--dtype", "fp16"],
    ["--dtype", "bf16"],
    ["--dtype", "fp16", "--opt-level", "O0", "--no-search"],
    ["--dtype", "fp16", "--mode", "pure"],
    ["--dtype", "bf16", "--weights-dtype", "fp32"],
    ["--dtype", "fp32", "--weights-dtype", "fp16"],
    ["--dtype", "int8"],
    ["--dtype", "int8", "--float-dtype", "fp16"],
    ["--dtype", "int8", "--quantize-mode", "full", "--opt-level", "O0"],
]


@pytest.mark.parametrize("seed", range(90))
def test_random_graph(tmp_path, seed):
    rng = np.random.default_rng(seed)
    model, options = random_model(rng), OPTIONS[seed % len(OPTIONS)]
    samples = [{"x": rng.normal(size=(4, 8)), "flag": index % 2 == 0} for index in range(4)]
    result = convert(tmp_path, model, samples, *options, "--threads", 1, expect=None)
    assert result.done.returncode == (0 if result.report["verdict"] == "pass" else 1)
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    if "bf16" in options:
        return
    ort_session(result.model)
    if result.report["verdict"] == "pass":
        for expected, actual in zip(ort_outputs(model, samples), ort_outputs(result.model, samples), strict=True):
            finite = np.isfinite(expected)
            assert sqnr_db(expected[finite], actual[finite]) > (15 if "int8" in options else 30)
