"""A branch that no sample takes is right in every type, and so is what follows it."""

import numpy as np
import pytest
from comparing import validate
from harness import convert, make_model

RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(size=(64, 64)) / 8 for name in "wz"} | {"v": 40 * RNG.normal(size=(64, 64))}
QUIET = "t () => (float[4,64] a) { a = MatMul(h, w) }"
LOUD = "e () => (float[4,64] c) { b = MatMul(h, v) c = MatMul(b, v) }"
CHOICES = {
    "if": f"chosen = If(usual) <then_branch = {QUIET}, else_branch = {LOUD}>",
    "nested": f"""chosen = If(always) <then_branch = o () => (float[4,64] inner) {{
            inner = If(usual) <then_branch = {QUIET}, else_branch = {LOUD}> }},
        else_branch = p () => (float[4,64] same) {{ same = Identity(h) }}>""",
    "loop": """rare = Not(usual) flag = Cast<to=7>(rare) trips = Add(flag, flag)
        chosen = Loop(trips, , h) <body = l (int64 i, bool go, float[4,64] s) => (bool on, float[4,64] b) {
            on = Identity(go) b = MatMul(s, v) }>""",
    "moves": f"""big = Mul(h, million) chosen = If(usual) <then_branch = {QUIET},
        else_branch = e () => (float[4,64] c) {{ c = Identity(big) }}>""",
}
TYPES = {"fp16": 45, "bf16": 30, "int8": 25}


def samples(level):
    return [{"x": RNG.normal(size=(4, 64)), "level": [level * (1 + index)]} for index in range(8)]


def branching(choice):
    text = f"""g (float[4,64] x, float[1] level) => (float[4,64] y) {{ h = MatMul(x, z)
        usual = Greater(level, zero) size = Abs(level) always = Greater(size, zero) {choice} y = MatMul(chosen, z) }}"""
    return make_model(text, **WEIGHTS, zero=0.0, million=1e6)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("choice", CHOICES)
def test_the_other_way_is_right_too(tmp_path, choice, dtype):
    model = branching(CHOICES[choice])
    result = convert(tmp_path, model, samples(1.0), "--dtype", dtype)
    assert result.node("h")["format"] == dtype
    if choice != "moves":
        assert (result.node("b")["format"], result.node("b")["weights_dtype"]) == ("fp32", dtype)
    validate(tmp_path / "other", model, result.model, samples(-1.0), "--min-sqnr", TYPES[dtype])


def test_a_branch_that_hands_on_the_same_values_costs_nothing(tmp_path):
    choice = """chosen = If(usual) <then_branch = t () => (float[4,64] a) { a = Flatten(h) },
        else_branch = e () => (float[4,64] c) { c = Identity(h) }>"""
    assert convert(tmp_path, branching(choice), samples(1.0), "--dtype", "fp16").report["share"] == 1


@pytest.mark.parametrize(("budget", "weights"), [(12, "int4"), (30, "int8")])
def test_its_weights_are_as_fine_as_the_budget_needs(tmp_path, budget, weights):
    model = branching(CHOICES["if"])
    result = convert(tmp_path, model, samples(1.0), "--weights-dtype", "int4", "--min-sqnr", budget)
    assert result.node("b")["weights_dtype"] == weights
    validate(tmp_path / "other", model, result.model, samples(-1.0), "--min-sqnr", budget)
