"""Shows what mpconvert makes of a data folder, by running a model that returns its inputs."""

import re
import shutil

import numpy as np
import onnx
from harness import make_model, mpconvert


def echo_model(signature):
    """For "float[N,3] x, int64 n": a model with the outputs out_x and out_n."""
    inputs = re.findall(r"(\w+(?:\[[^]]*\])?) (\w+)", signature)
    outputs = ", ".join(f"{kind} out_{name}" for kind, name in inputs)
    body = " ".join(f"out_{name} = Identity({name})" for _, name in inputs)
    return make_model(f"echo ({signature}) => ({outputs}) {{ {body} }}")


def run_on(folder, model, *options, expect=0, env=None):
    onnx.save(echo_model(model) if isinstance(model, str) else model, folder / "model.onnx")
    shutil.rmtree(folder / "out", ignore_errors=True)
    return mpconvert("run", folder / "model.onnx", "-o", folder / "out", *options, expect=expect, env=env)


def read_samples(folder, model, *options, data="data"):
    """The samples in folder/data as the model gets them. `model` may be the signature of an echo model."""
    run_on(folder, model, "--data", folder / data, *options)
    files = sorted((folder / "out").glob("*.npz"), key=lambda path: int(path.stem))
    return [{name.removeprefix("out_"): value for name, value in np.load(path).items()} for path in files]


def refusal(folder, model, *options, data="data"):
    """The message with which the data is refused."""
    return run_on(folder, model, "--data", folder / data, *options, expect=2).stderr


def place(folder, name):
    """folder/data/name, with its folders made."""
    path = folder / "data" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def assert_same_samples(actual, expected):
    assert len(actual) == len(expected)
    for found, wanted in zip(actual, expected, strict=True):
        assert found.keys() == wanted.keys()
        for name, value in wanted.items():
            np.testing.assert_array_equal(found[name], value, strict=True)
