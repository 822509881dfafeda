"""Property: any graph, converted with any options, is valid, keeps its interface, and is as good as its report says."""

import numpy as np
import pytest
from harness import convert, make_model, ort_outputs, ort_session, sqnr_db

# Each step turns [4, 8] values {a} and {b} into another, {y}. {w} is a fresh matrix and {v} a fresh vector.
STEPS = [
    "{y} = MatMul({a}, {w})",
    "{y} = Gemm<transB=1>({a}, {w}, {v})",
    "{y} = MatMul({a}, shared)",
    "{y}k = Transpose({b})  {y}s = MatMul({a}, {y}k)  {y}p = Softmax({y}s)  {y} = MatMul({y}p, {a})",
    "{y}i = Reshape({a}, image)  {y}c = Conv<pads=[1,1,1,1]>({y}i, kernel)  {y} = Reshape({y}c, rows)",
    "{y} = Add({a}, {b})",
    "{y} = Mul({a}, {b})",
    "{y} = Sub({v}, {a})",
    "{y} = Max({a}, {b}, {v})",
    "{y} = Mul({a}, factor)",
    "{y} = Div({a}, factor)",
    "{y} = Relu({a})",
    "{y} = Tanh({a})",
    "{y} = Identity({a})",
    "{y} = Clip({a}, , factor)",
    "{y} = LayerNormalization({a}, {v})",
    "{y}h = Cast<to=10>({a})  {y} = Cast<to=1>({y}h)",
    "{y}d = Cast<to=11>({a})  {y}n = Neg({y}d)  {y} = CastLike({y}n, {b})",
    "{y}g = Greater({a}, {b})  {y} = Where({y}g, {a}, {b})",
    "{y}l, {y}r = Split<axis=1>({a})  {y} = Concat<axis=1>({y}r, {y}l)",
    "{y}s = Shape({a})  {y}z = ConstantOfShape<value=float[1] {{0.25}}>({y}s)  {y} = Add({a}, {y}z)",
    "{y}q = SequenceConstruct({a}, {b})  {y} = SequenceAt({y}q, one)",
    "{y} = If(flag) <then_branch = t () => (float[4,8] {y}t) {{ {y}t = MatMul({a}, {w}) }},"
    " else_branch = e () => (float[4,8] {y}e) {{ {y}e = Identity({b}) }}>",
    "{y} = Loop(two, , {a}) <body = b (int64 {y}i, bool {y}c, float[4,8] {y}s) => (bool {y}d, float[4,8] {y}n) {{"
    " {y}d = Identity({y}c)  {y}m = MatMul({y}s, {w})  {y}n = Add({y}m, {b}) }}>",
]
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


def random_model(rng):
    weights = {"shared": rng.normal(size=(8, 8)) / 3, "kernel": rng.normal(size=(2, 2, 3, 3)) / 4}
    weights |= {"image": [1, 2, 4, 4], "rows": [4, 8], "one": 1, "two": 2, "factor": float(rng.choice([0.5, 3, 3e4]))}
    values, lines = ["x"], []
    for index in range(rng.integers(3, 14)):
        weights |= {f"w{index}": rng.normal(size=(8, 8)) / 3, f"v{index}": rng.normal(size=8)}
        step = STEPS[rng.integers(len(STEPS) if index else 3)]
        lines.append(step.format(y=f"y{index}", a=values[-1], b=rng.choice(values), w=f"w{index}", v=f"v{index}"))
        values.append(f"y{index}")
    outputs = ", ".join(f"float[4,8] {name}" for name in dict.fromkeys([values[-1], str(rng.choice(values))]))
    return make_model(f"g (float[4,8] x, bool flag) => ({outputs}) {{ {'  '.join(lines)} }}", **weights)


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
