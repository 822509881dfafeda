"""OpenVINO runs its target's int8 models in integer kernels."""

import numpy as np
import openvino
import pytest
from harness import ort_outputs, sqnr_db
from int8_support import attention_block, quantize, residual_network


@pytest.mark.parametrize("build", [residual_network, attention_block])
def test_openvino_runs_its_target_in_integers(tmp_path, build):
    model, samples = build()
    quantize(tmp_path, model, samples, "--target", "openvino")
    compiled = openvino.compile_model(tmp_path / "out.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    actual = np.concatenate([compiled(sample["x"].astype(np.float32))[0].ravel() for sample in samples])
    assert sqnr_db(ort_outputs(model, samples)[0], actual) > 28
    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ops()]
    products = [layer for layer in layers if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    assert products and all(layer["runtimePrecision"].astype(str) in ("u8", "i8") for layer in products)
