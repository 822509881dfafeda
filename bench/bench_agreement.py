"""How closely `mpconvert run` agrees with ONNX Runtime in fp32. Fails if any output is under 80 dB."""

import argparse
import importlib
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import model_folders as folders
import numpy as np
import onnx

REQUIRED_DB = 80


def sqnr_db(expected_samples: list[np.ndarray], actual_samples: list[np.ndarray]) -> float:
    """Over all samples. Infinities and NaNs must match exactly, and don't count as signal."""
    if [each.shape for each in expected_samples] != [each.shape for each in actual_samples]:
        return -math.inf
    expected, actual = (np.concatenate(samples, axis=None) for samples in (expected_samples, actual_samples))
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return -math.inf
    signal = expected[finite].astype(np.float64)
    noise = np.sum((signal - actual[finite]) ** 2)
    if not np.isfinite(noise):
        return -math.inf
    return math.inf if noise == 0 else float(10 * np.log10(np.sum(signal**2) / noise))


def with_true_rounding(model: Path, feed: dict[str, np.ndarray], results: list[np.ndarray]) -> list[np.ndarray]:
    """ONNX Runtime skips the rounding of fp16 nodes, so a model that has some is run through it node by node."""
    sys.path.append(str(folders.ROOT / "tests" / "support"))
    oracle = importlib.import_module("half_oracle")
    flat = oracle.rounded_outputs(onnx.load(model / "model.onnx"), [feed])
    return [values.reshape(result.shape) for values, result in zip(flat, results, strict=True)]


def worst_output(tool: Path, model: Path, sample_count: int, options: list[str]) -> tuple[float, str]:
    files = folders.sample_files(model)[:sample_count]
    session = folders.open_session(model, 1)
    names = [output.name for output in session.get_outputs()]
    feeds = [folders.load_feed(session, file) for file in files]
    expected = [session.run(names, feed) for feed in feeds]
    weights = onnx.load(model / "model.onnx", load_external_data=False).graph.initializer
    if any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in weights):
        expected = [with_true_rounding(model, *pair) for pair in zip(feeds, expected, strict=True)]
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch) / "results"
        try:
            folders.run_tool(tool, model, folders.link_samples(files, Path(scratch) / "data"), results, *options)
        except subprocess.CalledProcessError as failure:
            return -math.inf, f"exit {failure.returncode}"
        actual = [dict(np.load(results / f"{index:03}.npz")) for index in range(len(files))]
    return min(
        (sqnr_db([each[i] for each in expected], [each[name] for each in actual]), name) for i, name in enumerate(names)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.add_argument("--samples", type=int, default=4, help="for each model (default: %(default)s)")
    parser.add_argument("--kernels", default="fast", choices=["fast", "reference"])
    arguments = parser.parse_args()
    models = [model for folder in arguments.models for model in folders.find_models(folder)]
    print("| Model | Worst output | SQNR, dB |\n|---|---|---:|")
    missed = []
    for model in models:
        figure, output = worst_output(arguments.tool, model, arguments.samples, ["--kernels", arguments.kernels])
        print(f"| {model.name} | {output} | {figure:.1f} |", flush=True)
        if figure < REQUIRED_DB:
            missed.append(model.name)
    if missed:
        raise SystemExit(f"under {REQUIRED_DB} dB: {', '.join(missed)}")


if __name__ == "__main__":
    main()
