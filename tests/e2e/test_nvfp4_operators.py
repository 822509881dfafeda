"""NVFP4 in the form that TensorRT builds, against NumPy: ONNX Runtime has no fp4."""

import ml_dtypes
import numpy as np
import pytest
from harness import make_model
from onnx import helper
from operator_cases import real, run_tool


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, 1), (np.float16, 10)])
def test_dynamic_quantization_with_two_levels_of_scales(tmp_path, dtype, code):
    text = f"""g (float[2,3,64] x) => (float[2,3,64] y) {{
        narrow = Cast<to={code}>(x)
        codes, stored = trt.TRT_FP4DynamicQuantize<axis=-1, block_size=16, scale_type=17>(narrow, g)
        scales = DequantizeLinear(stored, g)
        y = DequantizeLinear<axis=-1, block_size=16>(codes, scales) }}"""
    x, g = real(2, 3, 64) * np.float32([1, 0, 1e-3, 9]).repeat(16), np.float32(0.007)
    model = make_model(text, opset=23, g=g)
    model.opset_import.append(helper.make_opsetid("trt", 1))
    blocks = x.astype(dtype).astype(np.float32).reshape(2, 3, 4, 16)
    wanted = np.abs(blocks).max(-1, keepdims=True) / np.float32(6) / g
    scales = wanted.clip(max=448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * g
    codes = (blocks / np.where(scales == 0, np.inf, scales)).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)
    expected = (codes.astype(np.float32) * scales).reshape(x.shape)
    np.testing.assert_array_equal(run_tool(tmp_path, model, {"x": x})["y"], expected)
