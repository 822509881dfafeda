"""Random graphs over a sequence or a picture of open size, with blocks whose values depend on that size."""

from collections.abc import Callable

import numpy as np
import onnx
from harness import make_model

WIDTH = 32
# In each, X is the input, Y the result, and @ keeps names apart. W and V are linear layers.
SEQUENCE_BLOCKS = [
    "h@ = MatMul(X, W@)  Y = Relu(h@)",
    "h@ = MatMul(X, W@)  t@ = Tanh(h@)  Y = Add(X, t@)",
    "k@ = MatMul(X, W@)  t@ = Transpose<perm=[0,2,1]>(k@)  s@ = MatMul(X, t@)  p@ = Softmax(s@)  Y = MatMul(p@, X)",
    "t@ = Transpose<perm=[0,2,1]>(X)  s@ = MatMul(t@, X)  a@ = MatMul(X, s@)  b@ = Mul(a@, small)  Y = MatMul(b@, W@)",
    "m@ = ReduceMean<axes=[1]>(X)  g@ = MatMul(m@, W@)  Y = Mul(X, g@)",
    "m@ = ReduceSum(X, ones)  g@ = MatMul(m@, W@)  Y = Add(X, g@)",
    "m@ = ReduceMax<axes=[1]>(X)  g@ = MatMul(m@, W@)  Y = Sub(X, g@)",
    "c@ = CumSum(X, one)  Y = MatMul(c@, W@)",
    "n@ = LpNormalization<axis=1>(X)  Y = MatMul(n@, W@)",
    "s@ = Softmax<axis=1>(X)  Y = MatMul(s@, W@)",
]
PICTURE_BLOCKS = [
    "h@ = Conv<pads=[1,1,1,1]>(X, K@)  Y = Relu(h@)",
    "h@ = Conv<pads=[1,1,1,1], strides=[2,2]>(X, K@)  Y = Tanh(h@)",
    "m@ = GlobalAveragePool(X)  g@ = Conv(m@, P@)  s@ = Sigmoid(g@)  Y = Mul(X, s@)",
    "m@ = ReduceSum(X, sides)  g@ = Conv(m@, P@)  s@ = Mul(g@, small)  Y = Add(X, s@)",
    "m@ = GlobalMaxPool(X)  g@ = Conv(m@, P@)  Y = Add(X, g@)",
]
CONSTANTS = {"one": np.int64(1), "ones": np.array([1]), "sides": np.array([2, 3]), "small": 0.01}
SHAPES = {"W": (WIDTH, WIDTH), "K": (WIDTH, WIDTH, 3, 3), "P": (WIDTH, WIDTH, 1, 1)}

Draw = Callable[[dict[str, int]], dict[str, np.ndarray]]


def random_open_model(rng: np.random.Generator) -> tuple[onnx.ModelProto, dict[str, int], Draw]:
    """The model, the sizes of its samples, and a function that draws one at given sizes."""
    is_picture = rng.random() < 0.3
    blocks = rng.choice(PICTURE_BLOCKS if is_picture else SEQUENCE_BLOCKS, rng.integers(2, 5))
    lines, weights = ["y0 = Conv(x, first)" if is_picture else "y0 = MatMul(x, first)"], {}
    weights["first"] = rng.normal(size=(WIDTH, 3, 1, 1) if is_picture else (WIDTH, WIDTH)) / 4
    for index, block in enumerate(blocks):
        lines.append(block.replace("X", f"y{index}").replace("Y", f"y{index + 1}").replace("@", str(index)))
        for letter, shape in SHAPES.items():
            if f"{letter}@" in block:
                weights[f"{letter}{index}"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
    pools = rng.random() < 0.4
    last = f"y{len(blocks)}"
    if pools:
        lines.append(f"pooled = ReduceMean<axes={[2, 3] if is_picture else [1]}>({last})")
    lines.append(f"y = {'Conv' if is_picture else 'MatMul'}({'pooled' if pools else last}, last)")
    weights["last"] = rng.normal(size=SHAPES["P" if is_picture else "W"]) / np.sqrt(WIDTH)
    weights |= {name: value for name, value in CONSTANTS.items() if f"{name})" in " ".join(lines)}
    header = "float[B,3,H,W] x) => (float[B,32,?,?]" if is_picture else "float[B,T,32] x) => (float[B,?,32]"
    model = make_model(f"g ({header} y) {{ {'  '.join(lines)} }}", **weights)
    offset = rng.choice([0, 0.5])

    def draw(sizes: dict[str, int]) -> dict[str, np.ndarray]:
        if not is_picture:
            return {"x": offset + rng.normal(size=(sizes["B"], sizes["T"], WIDTH))}
        colours = rng.normal(size=(sizes["B"], 3, 1, 1))
        return {"x": offset + colours + rng.normal(size=(sizes["B"], 3, sizes["H"], sizes["W"])) / 2}

    return model, {"B": 1} | ({"H": 10, "W": 14} if is_picture else {"T": int(rng.integers(12, 33))}), draw
