"""Runs `mpconvert validate` on two models, of which the second has an error that the test knows."""

import json

import onnx
from harness import mpconvert, save_case


def validate(folder, original, converted, samples, *options, expect=0):
    """Returns the report, or the message if the input is refused."""
    path, data = save_case(folder, original, samples)
    onnx.save(converted, folder / "other.onnx")
    done = mpconvert("validate", path, folder / "other.onnx", "--data", data, "--report", "-", *options, expect=expect)
    return done.stderr if expect == 2 else json.loads(done.stdout)


def config(folder, **keys):
    (folder / "config.json").write_text(json.dumps(keys))
    return "--config", folder / "config.json"
