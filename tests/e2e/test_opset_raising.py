"""Raising the opset keeps what each operator computes, also where ONNX's version converter alone would not."""

import numpy as np
import pytest
from harness import convert, make_model, ort_outputs, sqnr_db

STEPS = [
    (7, 'Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 3.0]>(a)'),
    (9, 'Upsample<mode="linear">(a, larger)'),
    (9, 'Upsample<mode="nearest">(a, larger)'),
    (10, 'Resize<mode="linear">(a, smaller)'),
    (10, 'Resize<mode="nearest">(a, smaller)'),
    (10, 'Resize<mode="nearest">(a, larger)'),
    (10, 'Pad<mode="edge", pads=[0, 0, 1, 1, 0, 0, 1, 1], value=0.0>(a)'),
    (11, "Hardmax(x)"),
    (11, "Hardmax<axis=3>(x)"),
    (11, "Softmax<axis=2>(a)"),
    (11, "LogSoftmax(a)"),
]


def converted(folder, opset, step):
    rng = np.random.default_rng(0)
    text = f"g (float[1,2,7,7] x) => (float[n,c,h,w] y, float[1,2,7,7] a) {{ a = Conv(x, k)  y = {step} }}"
    scales = {"larger": [1, 1, 1.7, 3.0], "smaller": [1, 1, 0.6, 0.45], "both": [1, 1, 0.6, 1.7]}
    model = make_model(text, opset=opset, k=rng.normal(size=(2, 2, 1, 1)), **scales)
    samples = [{"x": rng.normal(size=(1, 2, 7, 7))}]
    # Block scales need opset 21, and the weight is too small to be quantized: only the opset changes.
    result = convert(folder, model, samples, "--dtype", "fp32", "--weights-dtype", "int8")
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 100
    return result


@pytest.mark.parametrize(("opset", "step"), STEPS)
def test_the_result_is_unchanged(tmp_path, opset, step):
    assert converted(tmp_path, opset, step).model.opset_import[0].version == 21


def test_what_later_opsets_cannot_express_keeps_its_opset(tmp_path):
    result = converted(tmp_path, 10, 'Resize<mode="nearest">(a, both)')
    assert result.model.opset_import[0].version == 10
    assert "both shrinks and enlarges" in result.done.stdout
