"""Builds models from ONNX text, runs the mpconvert binary on them, and runs ONNX Runtime as the oracle."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper, parser

ROOT = Path(__file__).resolve().parents[2]
TOOL = Path(os.environ.get("MPCONVERT_TOOL", ROOT / "build" / "mpconvert"))
FASHION = ROOT / "samples" / "fashion"


@cache
def helper_program(name):
    """A program of environment-test.yml, which is installed on first use."""
    return Path(subprocess.check_output([ROOT / "dev", "test-programs"], text=True).strip(), "bin", name)


def array(value):
    """As an array, with Python's floats taken for float32."""
    result = np.asarray(value)
    return result.astype(np.float32) if result.dtype == np.float64 else result


def make_model(text, opset=17, **weights):
    """A model from a graph in ONNX's text syntax. Each node is named after its first output."""
    graph = parser.parse_graph(text)
    for node in all_nodes(graph):
        node.name = node.name or next(name for name in node.output if name)
    graph.initializer.extend(numpy_helper.from_array(array(value), name) for name, value in weights.items())
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=max(helper.find_min_ir_version_for(imports), 4))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def save_case(folder, model, samples=()):
    """Writes folder/model.onnx and folder/data/NNN.npz, and returns both paths."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for index, sample in enumerate(samples):
        np.savez(folder / "data" / f"{index:03d}.npz", **{name: array(value) for name, value in sample.items()})
    return folder / "model.onnx", folder / "data"


def mpconvert(*arguments, expect=0, cwd=None, env=None):
    """Runs the tool and checks its exit code, unless `expect` is None."""
    command = [TOOL, *map(str, arguments)]
    # Timings differ from run to run, so the tests of the runtime's check ask for it with --runtime.
    environment = {"MPCONVERT_RUNTIME": "none"} | os.environ | {"OMP_WAIT_POLICY": "passive"} | (env or {})
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=300, check=False)
    assert expect is None or done.returncode == expect, f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


@dataclass
class Converted:
    model: onnx.ModelProto
    report: dict
    done: subprocess.CompletedProcess

    def ops(self):
        return [node.op_type for node in all_nodes(self.model.graph)]

    def node(self, name):
        """The report's entry for a node."""
        return next(entry for entry in self.report["nodes"] if entry["name"] == name)


def convert(folder, model, samples, *options, expect=0, check=True):
    """Converts `model` with `samples` as --data, if there are any. With `check`, ONNX's full check must pass."""
    path, data = save_case(folder, model, samples)
    output = folder / "out.onnx"
    output.unlink(missing_ok=True)  # a miss would leave an earlier pass in place
    done = mpconvert(path, "-o", output, *(["--data", data] if samples else []), *options, expect=expect)
    if check:
        onnx.checker.check_model(output, full_check=True)
    return Converted(onnx.load(output), json.loads((folder / "out.report.json").read_text()), done)


def ort_session(model, optimize=True):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def ort_outputs(model, samples, optimize=True):
    """One flat array for each output, over all samples."""
    session = ort_session(model, optimize)
    results = [session.run(None, {name: array(value) for name, value in sample.items()}) for sample in samples]
    return [np.concatenate([np.ravel(value) for value in column]) for column in zip(*results, strict=True)]


def sqnr_db(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    assert expected.shape == actual.shape
    noise = np.sum((expected - actual) ** 2)
    return np.inf if noise == 0 else 10 * np.log10(np.sum(expected**2) / noise)
