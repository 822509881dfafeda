"""The com.microsoft operators, against ONNX Runtime, which defines them."""

from itertools import product

import numpy as np
import pytest
from operator_cases import MICROSOFT, Case, check_against_ort, drawn, ints, real


def fused(op, *inputs, **attributes):
    return Case(op, 17, *inputs, domain=MICROSOFT, **attributes)


def activations_and_normalizations():
    x, row = real(2, 50, 333), [real(333) for _ in range(3)]
    yield from (fused(op, x) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (fused(op, x, row[0]) for op in ("BiasGelu", "FastGelu"))
    yield fused("SkipLayerNormalization", x, real(50, 333), row[0])
    yield fused("SkipLayerNormalization", x, real(2, 50, 333), *row, epsilon=0.1, outputs=[1, 0, 0, 1])
    yield fused("SkipSimplifiedLayerNormalization", x, real(2, 50, 333), *row[:2], outputs=[1, 0, 0, 1])
    ids, flags = ints(0, 9, 2, 5, dtype=np.int32), ints(0, 2, 2, 5, dtype=np.int32)
    tables, mask = [real(9, 333), real(12, 333)], np.int32([[1, 1, 1, 0, 0], [1] * 5])
    yield fused("EmbedLayerNormalization", ids, None, *tables, None, *row[:2], outputs=2)
    yield fused("EmbedLayerNormalization", ids, flags, *tables, real(2, 333), *row[:2], mask, ids[:1], outputs=3)


def products():
    image, filters = real(2, 4, 6, 6), real(6, 2, 3, 3)
    functions = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.1],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    for name, parameters in functions.items():
        given = {"activation_params": parameters} if parameters else {}
        yield fused("FusedConv", image, filters, real(6), real(2, 6, 4, 4), group=2, activation=name, **given)
    for flags in product((0, 1), repeat=4):
        given = dict(zip(("transA", "transB", "transBatchA", "transBatchB"), flags, strict=True))
        yield fused("FusedMatMul", real(3, 3, 3, 3), real(3, 3, 3, 3), alpha=0.5, **given)
    given = {"alpha": 2.0, "beta": 0.5, "activation": "LeakyRelu", "activation_alpha": 0.2}
    yield fused("FusedGemm", real(3, 4), real(5, 4), real(5), transB=1, **given)
    for bits, zeros in ((4, None), (4, ints(0, 256, 10, dtype=np.uint8)), (4, real(15)), (8, None)):
        codes = ints(0, 256, 5, 3, 4 * bits, dtype=np.uint8)
        given = {"K": 90, "N": 5, "bits": bits, "block_size": 32}
        yield fused("MatMulNBits", real(2, 3, 90), codes, real(15), zeros, None, real(5), **given)
    yield fused("QuantizeLinear", image, 0.001, np.uint16(30000))
    yield fused("DequantizeLinear", ints(-999, 999, 3, 4, dtype=np.int16), real(4), np.int16([1, 2, 3, 4]))


def attention():
    x, weights, bias = real(2, 5, 12), real(12, 36) / 4, real(36)
    flags = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
    for mask in (None, np.int32([3, 5]), np.int32([4, 5, 1, 2]), flags, np.stack([flags] * 5, 1)):
        yield fused("Attention", x, weights, bias, mask, num_heads=3)
    yield fused("Attention", x, weights, bias, None, None, real(1, 3, 5, 5), num_heads=3, scale=0.3)
    yield fused("Attention", x, weights, bias, flags, num_heads=3, qkv_hidden_sizes=[9, 9, 18], mask_filter_value=-2.0)
    yield fused("Attention", x, weights, bias, None, real(2, 2, 3, 7, 4), num_heads=3, unidirectional=1, outputs=2)
    key, value, past = real(2, 5, 12), real(2, 5, 12), [real(2, 3, 7, 4), real(2, 3, 7, 4)]
    yield fused("MultiHeadAttention", x, key, value, bias, flags, real(2, 3, 5, 5), num_heads=3)
    yield fused("MultiHeadAttention", x, *past, bias, num_heads=3)
    yield fused("MultiHeadAttention", x, key, value, None, None, None, *past, num_heads=3, unidirectional=1, outputs=3)


CASES = drawn([activations_and_normalizations, products, attention])


@pytest.mark.parametrize("group", CASES)
def test_agrees_with_onnx_runtime(tmp_path, group):
    check_against_ort(tmp_path, CASES[group])
