"""Raising the opset keeps what each operator computes."""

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
    (10, 'Resize<mode="nearest">(a, both)'),
    (6, "Relu(a)"),
    (7, "ImageScaler<scale=0.5, bias=[1.0, 2.0]>(a)"),
    (7, "Crop<border=[1, 2, 0, 1]>(a)"),
    (7, "Crop<border=[1, 2, 0, 0], scale=[3, 4]>(a)"),
    (7, "Affine<alpha=2.0, beta=3.0>(a)"),
    (7, "Scale<scale=2.0>(a)"),
    (7, "ScaledTanh<alpha=2.0, beta=3.0>(a)"),
    (7, "ParametricSoftplus<alpha=2.0, beta=3.0>(a)"),
    (7, "ThresholdedRelu<alpha=0.5>(a)"),
    (8, "MeanVarianceNormalization<across_channels=1, normalize_variance=1>(a)"),
    (7, "BatchNormalization<spatial=0>(a, each, each, each, each)"),
    (9, "Slice<starts=[1], ends=[-1], axes=[2]>(a)"),
    (10, "Clip<max=0.5>(a)"),
    (10, "Pad<pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0>(a)"),
    (10, "RoiAlign<output_height=2, output_width=2>(a, boxes, first)"),
    (11, 'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(a, larger, larger)'),
    (11, "ReduceSum<axes=[1, 3]>(a)"),
    (13, "ReduceL2<axes=[2]>(a)"),
    (16, 'GridSample<mode="bicubic">(a, grid)'),
    (18, "GroupNormalization<num_groups=1>(a, one, one)"),
    (11, "Hardmax(x)"),
    (11, "Hardmax<axis=3>(x)"),
    (11, "Softmax<axis=2>(a)"),
    (11, "LogSoftmax(a)"),
]


def converted(folder, opset, step, columns=256):
    rng = np.random.default_rng(0)
    text = f"""g (float[1,2,7,7] x) => (float[n,c,h,w] y, float[1,2,7,7] a, float[1,2,7,{columns}] z) {{
        a = Conv(x, k)  y = {step}  z = MatMul(x, matrix) }}"""
    constants = {"larger": [1, 1, 1.7, 3.0], "smaller": [1, 1, 0.6, 0.45], "both": [1, 1, 0.6, 1.7], "one": [1.5]}
    constants |= {"boxes": [[0.5, 1, 5, 6]], "first": [0], "each": rng.uniform(1, 2, (2, 7, 7))}
    constants |= {"grid": rng.uniform(-1, 1, (1, 3, 3, 2)), "k": rng.normal(size=(2, 2, 1, 1))}
    constants["matrix"] = rng.normal(size=(7, columns))
    model = make_model(text, opset=opset, **{name: value for name, value in constants.items() if name in text})
    samples = [{"x": rng.normal(size=(1, 2, 7, 7))}]
    # The block scales of a large matrix need opset 21. The filters are too small to be quantized, so y is unchanged.
    result = convert(folder, model, samples, "--dtype", "fp32", "--weights-dtype", "int8", "--block-size", "32")
    assert sqnr_db(ort_outputs(model, samples)[0], ort_outputs(result.model, samples)[0]) > 100
    return result


@pytest.mark.parametrize(("opset", "step"), STEPS)
def test_the_result_is_unchanged(tmp_path, opset, step):
    assert converted(tmp_path, opset, step).model.opset_import[0].version == 21


@pytest.mark.parametrize(("opset", "step"), [(9, "Softmax(a)"), (13, "ReduceL2<axes=[2]>(a)"), (17, "ReduceMax(a)")])
def test_an_opset_that_no_node_came_to_need_is_given_back(tmp_path, opset, step):
    assert converted(tmp_path, opset, step, columns=1).model.opset_import[0].version == max(opset, 13)
