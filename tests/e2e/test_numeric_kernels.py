"""Products, pools, normalizations and element-wise operators, held against ONNX Runtime in every way of running."""

import itertools

import numpy as np
import pytest
from operator_cases import RANDOM, Case, agree, build, check_against_ort, drawn, ints, real, run_tool


def pick(*choices):
    return choices[RANDOM.integers(len(choices))]


def window(rank, dilated=True):
    """Attributes, and an input size that the window fits."""
    kernel, strides = ints(1, 5, rank), ints(1, 4, rank)
    dilations = ints(1, 3 if dilated else 2, rank)
    sizes = (kernel - 1) * dilations + ints(1, 9, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist(), "dilations": dilations.tolist()}
    return attributes | {"pads": RANDOM.integers(0, np.tile(kernel, 2)).tolist()}, sizes.tolist()


def convolutions():
    for _ in range(60):
        attributes, sizes = window(pick(1, 2, 2, 3))
        group, depth, filters = pick((1, 3, 17), (1, 20, 5), (2, 3, 4), (19, 1, 1), (4, 1, 2))
        weights = real(group * filters, depth, *attributes["kernel_shape"])
        bias = pick(None, real(group * filters))
        yield Case("Conv", 17, real(pick(1, 2), group * depth, *sizes), weights, bias, group=group, **attributes)
    for auto_pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield Case("Conv", 11, real(1, 2, 7, 8), real(3, 2, 2, 3), auto_pad=auto_pad, strides=[1, 2])
    yield Case("Conv", 17, real(1, 4, 5, 5), real(6, 2, 1, 2), real(6), pads=[3, 0, 1, 4], group=2)
    yield Case("Conv", 17, real(1, 2, 3, 4, 3, 4), real(3, 2, 2, 2, 2, 2))
    yield Case("Conv", 17, real(0, 2, 5, 5), real(3, 2, 3, 3))


def transposed_convolutions():
    for _ in range(50):
        attributes, sizes = window(pick(1, 2, 2, 3))
        group, depth, filters = pick((1, 3, 17), (1, 20, 1), (2, 3, 4), (18, 1, 1))
        extra = pick([0] * len(sizes), RANDOM.integers(0, attributes["strides"]).tolist())
        weights, bias = real(group * depth, filters, *attributes["kernel_shape"]), pick(None, real(group * filters))
        x = real(pick(1, 2), group * depth, *sizes)
        yield Case("ConvTranspose", 17, x, weights, bias, group=group, output_padding=extra, **attributes)
    for auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        yield Case("ConvTranspose", 17, real(1, 2, 4, 5), real(2, 3, 3, 4), auto_pad=auto_pad, strides=[2, 2])
    yield Case("ConvTranspose", 17, real(1, 2, 4, 5), real(2, 3, 3, 3), output_shape=[8, 9], strides=[2, 2])


def pools():
    for _ in range(30):
        attributes, sizes = window(pick(1, 2, 2, 3), dilated=False)
        x, ceil_mode = real(pick(1, 2), pick(1, 5, 19), *sizes), pick(0, 1)
        yield Case("MaxPool", 22, x, ceil_mode=ceil_mode, outputs=pick(1, 2), storage_order=pick(0, 1), **attributes)
        yield Case("AveragePool", 22, x, ceil_mode=ceil_mode, count_include_pad=pick(0, 1), **attributes)
        yield Case("LpPool", 22, x, p=pick(1, 2, 3), **attributes)
    yield Case("MaxPool", 22, real(1, 3, 9, 9), kernel_shape=[2, 3], dilations=[3, 2], pads=[1, 1, 0, 2])
    yield Case("MaxPool", 22, ints(-128, 128, 1, 3, 6, 6, dtype=np.int8), kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield Case(op, 17, real(2, 21, 19, 23))


def matrix_products():
    shapes = [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((2, 1, 5, 7), (3, 7, 4)), ((3, 33, 70), (70, 65))]
    for left, right in [*shapes, ((0, 4), (4, 3)), ((2, 0), (0, 3)), ((2, 1, 2, 1, 2, 3, 4), (3, 1, 2, 1, 4, 2))]:
        yield Case("MatMul", 17, real(*left), real(*right))
    yield Case("MatMul", 17, ints(-(2**25), 2**25, 2, 3, 4), ints(-(2**25), 2**25, 4, 5))
    yield Case("MatMul", 17, ints(-99, 99, 3, 4, dtype=np.int32), ints(-99, 99, 4, 5, dtype=np.int32))
    for a, b, c in itertools.product((0, 1), (0, 1), (None, real(), real(5), real(3, 1), real(3, 5))):
        left, right = real(*((4, 3) if a else (3, 4))), real(*((5, 4) if b else (4, 5)))
        yield Case("Gemm", 17, left, right, c, transA=a, transB=b, alpha=pick(1.0, 0.5), beta=pick(1.0, -2.0))


def normalizations():
    x = real(2, 6, 5, 19) * 3 + 5
    for op, opset, axis in itertools.product(("Softmax", "LogSoftmax"), (11, 17), (0, 1, -1)):
        yield Case(op, opset, x, axis=axis)
    yield Case("Softmax", 17, [[0, -np.inf, -3e38, -1e9, 2.0]])
    yield Case("LayerNormalization", 17, x, real(5, 19), real(5, 19), axis=2, outputs=3)
    yield Case("RMSNormalization", 23, x, real(19))
    yield Case("InstanceNormalization", 17, x, real(6), real(6))
    yield Case("GroupNormalization", 21, x - 5, real(6), real(6), num_groups=3)
    yield Case("BatchNormalization", 17, x, real(6), real(6), real(6), real(6) ** 2)
    yield Case("BatchNormalization", 17, real(3, 6), real(6), real(6), real(6), real(6) ** 2)
    yield Case("LRN", 17, x, size=3, alpha=0.01)
    yield Case("LpNormalization", 17, x, axis=1, p=1)
    yield Case("MeanVarianceNormalization", 17, x - 5)


def element_wise():
    x = np.linspace(-12, 12, 1237, dtype=np.float32)
    for op in [
        "Erf",
        "Tanh",
        "Sigmoid",
        "Gelu",
        "HardSwish",
        "HardSigmoid",
        "LeakyRelu",
        "Elu",
        "Selu",
        "Softplus",
        "Mish",
        "Round",
        "Sign",
        "Exp",
    ]:
        yield Case(op, 20, x)
    for op in ("Tanh", "Relu", "Abs", "IsNaN", "IsInf"):
        yield Case(op, 20, [np.nan, np.inf, -np.inf, 3e38, -3e38, 0])
    yield Case("Exp", 20, [np.nan, np.inf, -np.inf, 89.0, -200.0, 88.7])
    yield Case("Gelu", 20, x, approximate="tanh")
    yield Case("Pow", 20, np.abs(x), pick(2.0, 3.0, 0.5))
    yield Case("Pow", 20, ints(-9, 9, 20), ints(0, 12, 20))
    yield Case("Clip", 20, x, 2.0, -1.0)
    yield Case("Clip", 10, x, min=-1.0)
    shapes = [(), (1,), (37,), (41, 1), (5, 1, 1), (5, 1, 37), (3, 1, 41, 37), (3, 5, 41, 37), (1, 1, 1, 1, 1)]
    for left, right in itertools.product(shapes, shapes):
        yield Case(pick("Sub", "Div", "Max", "Less", "GreaterOrEqual"), 20, real(*left), real(*right))
    yield Case("Where", 20, real(41, 1) > 0, real(5, 1, 37), real())
    yield Case("Mean", 20, real(3, 1), real(4), real(2, 1, 1))
    yield Case("Add", 20, real(0, 3), real(3))
    yield Case("Add", 20, np.array([2**62 + 1]), np.array([2**53 + 2]))
    for op in ("Div", "Mod", "Min", "BitwiseXor"):
        yield Case(op, 20, ints(-99, 99, 30, dtype=np.int32), np.array([[7], [-7]], np.int32))


def transpositions():
    for perm in itertools.permutations(range(4)):
        dtype = pick(np.uint8, np.int16, np.float32, np.float32, np.int64)
        yield Case("Transpose", 17, ints(0, 250, 3, 18, pick(1, 5), 67, dtype=dtype), perm=perm)
    yield Case("Transpose", 17, real(0, 3, 2))


CASES = drawn(
    [convolutions, transposed_convolutions, pools, matrix_products, normalizations, element_wise, transpositions]
)


@pytest.mark.parametrize("group", CASES)
@pytest.mark.parametrize("instructions", ["ALL", "AVX2", "SSE41"])
def test_agrees_with_onnx_runtime(tmp_path, monkeypatch, group, instructions):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", instructions)
    check_against_ort(tmp_path, CASES[group])


@pytest.mark.parametrize("group", CASES)
def test_fast_kernels_agree_with_the_reference_ones(tmp_path, group):
    opset = CASES[group][0].opset
    model, feed = build([case for case in CASES[group] if case.opset == opset])
    fast, reference = (run_tool(tmp_path / kind, model, feed, "--kernels", kind) for kind in ("fast", "reference"))
    assert fast and [name for name in fast if not agree(reference[name], fast[name])] == []
