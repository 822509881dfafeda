"""Single nodes with their inputs, run in bulk: all nodes of one opset go into one model and one process."""

from collections import defaultdict

import numpy as np
from harness import array, mpconvert, ort_session, save_case
from onnx import helper

MICROSOFT = "com.microsoft"
RANDOM = np.random.default_rng(1)


def real(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(low, high, *shape, dtype=np.int64):
    return RANDOM.integers(low, high, shape).astype(dtype)


def drawn(groups):
    """Each generator's cases by its name, the same whichever tests are collected."""
    cases = {}
    for group in groups:
        RANDOM.bit_generator.state = np.random.PCG64(1).state
        cases[group.__name__] = list(group())
    return cases


class Case:
    """An input of None is omitted. `outputs` is a count, or a flag for each output."""

    def __init__(self, op, opset, *inputs, outputs=1, domain="", **attributes):
        self.op, self.opset, self.domain, self.attributes = op, opset, domain, attributes
        self.inputs = [None if value is None else array(value) for value in inputs]
        self.outputs = [True] * outputs if isinstance(outputs, int) else outputs

    def __str__(self):
        shapes = [None if value is None else list(value.shape) for value in self.inputs]
        return f"{self.op}-{self.opset} {shapes} {self.attributes}"

    def node(self, prefix):
        inputs = ["" if value is None else f"{prefix}_in{i}" for i, value in enumerate(self.inputs)]
        outputs = [f"{prefix}_out{i}" if wanted else "" for i, wanted in enumerate(self.outputs)]
        return helper.make_node(self.op, inputs, outputs, f"{prefix} {self}", domain=self.domain, **self.attributes)


def _declare(name, value):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def build(cases, expected=None):
    """A model of the cases, which share an opset, and its feed. `expected` supplies the outputs' types."""
    nodes = [case.node(f"n{i}") for i, case in enumerate(cases)]
    pairs = (
        pair for node, case in zip(nodes, cases, strict=True) for pair in zip(node.input, case.inputs, strict=True)
    )
    feed = {name: value for name, value in pairs if name}
    names = [name for node in nodes for name in node.output if name]
    outputs = [
        _declare(name, expected[name]) if expected else helper.make_empty_tensor_value_info(name) for name in names
    ]
    graph = helper.make_graph(nodes, "cases", [_declare(*item) for item in feed.items()], outputs)
    imports = [helper.make_opsetid("", cases[0].opset), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def run_tool(folder, model, feed, *options, env=None):
    path, data = save_case(folder, model, [feed])
    mpconvert("run", path, "--data", data, "-o", folder / "out", *options, env=env)
    return dict(np.load(folder / "out" / "000.npz"))


def agree(expected, actual):
    if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=1e-4, atol=1e-5 * largest, equal_nan=True)


def check_against_ort(folder, cases, *options):
    groups = defaultdict(list)
    for case in cases:
        groups[case.opset].append(case)
    faults = []
    for opset, group in groups.items():
        model, feed = build(group)
        names = [output.name for output in model.graph.output]
        expected = dict(zip(names, ort_session(model, optimize=False).run(None, feed), strict=True))
        actual = run_tool(folder / str(opset), *build(group, expected), *options)
        for node in model.graph.node:
            wrong = [name for name in node.output if name and not agree(expected[name], actual[name])]
            faults += [f"{node.name}: {name} is\n{actual[name]!r}\nfor\n{expected[name]!r}"[:600] for name in wrong]
    assert not faults, "\n".join(faults)
