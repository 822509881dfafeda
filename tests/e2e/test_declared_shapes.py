"""Inputs that were opened after export leave stale shapes behind. No rewrite rests on them."""

import numpy as np
import onnx
import pytest
from comparing import validate
from harness import convert, make_model, ort_outputs, sqnr_db

RNG = np.random.default_rng(0)
FLATTEN = "s = Shape({0}) n = Gather(s, zero) to = Concat<axis=0>(n, rest) {1} = Reshape({0}, to)"
BODIES = {
    "inner": f"r = Relu(h) {FLATTEN.format('r', 'flat')}",
    "branch": f"""flat = If(flag) <then_branch = t () => (float[2,32] a) {{ r = Relu(h) {FLATTEN.format("r", "a")} }},
        else_branch = e () => (float[2,32] b) {{ b = Neg(h) }}>""",
    "loop": f"""flat = Loop(two, , h) <body = l (int64 i, bool go, float[2,32] c) => (bool on, float[2,32] a) {{
        on = Identity(go) r = Relu(c) {FLATTEN.format("r", "a")} }}>""",
    "output": f"side = Relu(h) {FLATTEN.format('side', 'flat')}",
}


@pytest.mark.parametrize("options", [("--dtype", "fp16"), ("--dtype", "int8")])
@pytest.mark.parametrize("body", BODIES)
def test_a_stale_batch_is_not_folded_in(tmp_path, body, options):
    outputs = "float[2,32] y" + (", float[2,32] side" if body == "output" else "")
    text = f"g (float[2,32] x, bool flag) => ({outputs}) {{ h = MatMul(x, w) {BODIES[body]} y = MatMul(flat, w) }}"
    model = make_model(text, w=RNG.normal(size=(32, 32)) / 6, zero=[0], rest=[-1], two=2)
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    samples = [{"x": RNG.normal(size=(2, 32)), "flag": index % 2 == 0} for index in range(16)]
    converted = convert(tmp_path, model, samples, *options).model
    assert (converted.graph.input, converted.graph.output) == (model.graph.input, model.graph.output)
    assert "Shape" in str(converted.graph)
    larger = [{"x": RNG.normal(size=(6, 32)), "flag": True}]
    validate(tmp_path / "larger", model, converted, larger, "--min-sqnr", 25)
    if body == "inner":  # elsewhere the runtime trusts the interfaces, also the original's
        assert sqnr_db(*ort_outputs(model, larger, optimize=False), *ort_outputs(converted, larger)) > 25


def test_what_inference_confirms_is_still_folded(tmp_path):
    text = """g (float[2,32] x) => (float[2,32] y) {
        y = Loop(two, , x) <body = l (int64 i, bool go, float[2,32] c) => (bool on, float[2,32] a) { on = Identity(go)
            s = Shape(c) n = Gather(s, zero) f = Cast<to=1>(n) m = MatMul(c, w) a = Div(m, f) }> }"""
    model = make_model(text, w=RNG.normal(size=(32, 32)) / 6, zero=[0], two=2)
    assert "Shape" not in convert(tmp_path, model, [], "--dtype", "fp16").ops()
