"""Property: the names of nodes and inner tensors change no plan."""

import copy

import numpy as np
import pytest
from harness import all_nodes, convert, make_model
from random_graphs import random_model

TYPES = {"fp16": ("--dtype", "fp16"), "int8": ("--dtype", "int8"), "int4": ("--weights-dtype", "int4")}
# Names that a rule might be tempted to read.
WORDS = ["logits", "mask", "past_key_values", "present", "attention", "norm", "lm_head", "embed", "scale", "Z", "a"]
WIDTH = 64  # enough for blocks of 4-bit weights
TIGHTER_DB, GRAPHS = 3, 8


def all_graphs(graph):
    yield graph
    for node in all_nodes(graph):
        yield from (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def renamed(model, rng):
    """A copy that shares only its inputs' and outputs' names, in another alphabetical order."""
    model = copy.deepcopy(model)
    values = {value.name: value.name for value in (*model.graph.input, *model.graph.output)} | {"": ""}
    nodes = {}

    def rename(names, name):
        return names.setdefault(name, f"/{rng.choice(WORDS)}.{rng.integers(1 << 40)}")

    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = rename(values, value.name)
        for node in graph.node:
            node.name = rename(nodes, node.name)
            node.input[:] = [rename(values, name) for name in node.input]
            node.output[:] = [rename(values, name) for name in node.output]
    return model


def choices(result):
    """Each node's config in running order. The error stands for the ranges, the scales and the codes."""
    return {
        "nodes": [(node["op_type"], node["format"], node["weights_dtype"]) for node in result.report["nodes"]],
        "operators": sorted(result.ops()),
        "sqnr": result.report["min_sqnr_db"],
    }


def searched_case(folder, types, rng):
    """A random graph, with a budget that its first plan misses."""
    for _ in range(20):
        model = random_model(rng, WIDTH)
        samples = [{"x": rng.normal(size=(4, WIDTH)), "flag": index % 2 == 0} for index in range(8)]
        first = convert(folder, model, samples, *types, "--no-search", "--threads", 1, expect=None).report
        if first["share"] > 0 and 0 < (first["min_sqnr_db"] or 0) < 100:
            return model, samples, *types, "--min-sqnr", first["min_sqnr_db"] + TIGHTER_DB, "--threads", 1
    pytest.fail("no graph had a first plan with an error")


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("seed", range(GRAPHS))
def test_renaming_changes_no_plan(tmp_path, seed, types):
    rng = np.random.default_rng(seed)
    model, *case = searched_case(tmp_path, TYPES[types], rng)
    named = convert(tmp_path, model, *case, expect=None)
    assert named.report["search"]["ran"]
    other = convert(tmp_path, renamed(model, rng), *case, expect=None)
    assert choices(other) == choices(named)


@pytest.mark.parametrize("types", ["int8", "int4"])
def test_renaming_changes_no_row_that_weights_are_fitted_on(tmp_path, types):
    rng = np.random.default_rng(0)
    text = "g (float[1,16,32,32] x) => (float[1,64,32,32] y) { h = Conv(x, v)  r = Relu(h)  y = Conv(r, w) }"
    model = make_model(text, v=rng.normal(size=(WIDTH, 16, 1, 1)), w=rng.normal(size=(WIDTH, WIDTH, 1, 1)))
    # More pixels than a Hessian takes.
    case = ([{"x": rng.normal(size=(1, 16, 32, 32))} for _ in range(4)], *TYPES[types], "--min-sqnr", 10)
    assert choices(convert(tmp_path, renamed(model, rng), *case)) == choices(convert(tmp_path, model, *case))
