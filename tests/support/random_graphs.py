"""Seeded graphs of unlike operators, subgraphs among them."""

from harness import make_model

# Each step turns [4, {n}] values {a} and {b} into another, {y}. {w} is a fresh matrix and {v} a fresh vector.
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
    "{y} = If(flag) <then_branch = t () => (float[4,{n}] {y}t) {{ {y}t = MatMul({a}, {w}) }},"
    " else_branch = e () => (float[4,{n}] {y}e) {{ {y}e = Identity({b}) }}>",
    "{y} = Loop(two, , {a}) <body = b (int64 {y}i, bool {y}c, float[4,{n}] {y}s) => (bool {y}d, float[4,{n}] {y}n) {{"
    " {y}d = Identity({y}c)  {y}m = MatMul({y}s, {w})  {y}n = Add({y}m, {b}) }}>",
]


def random_model(rng, width=8):
    spread = 3 * (width / 8) ** 0.5
    weights = {"shared": rng.normal(size=(width, width)) / spread, "kernel": rng.normal(size=(2, 2, 3, 3)) / 4}
    weights |= {
        "image": [1, 2, 4, width // 2],
        "rows": [4, width],
        "one": 1,
        "two": 2,
        "factor": float(rng.choice([0.5, 3, 3e4])),
    }
    values, lines = ["x"], []
    for index in range(rng.integers(3, 14)):
        weights |= {f"w{index}": rng.normal(size=(width, width)) / spread, f"v{index}": rng.normal(size=width)}
        step = STEPS[rng.integers(len(STEPS) if index else 3)]
        names = {letter: f"{letter}{index}" for letter in "ywv"}
        lines.append(step.format(a=values[-1], b=rng.choice(values), n=width, **names))
        values.append(f"y{index}")
    outputs = ", ".join(f"float[4,{width}] {name}" for name in dict.fromkeys([values[-1], str(rng.choice(values))]))
    return make_model(f"g (float[4,{width}] x, bool flag) => ({outputs}) {{ {'  '.join(lines)} }}", **weights)
