"""How closely `mpconvert run` agrees with ONNX Runtime in fp32. Fails if any output is under 80 dB."""

import argparse
import math
import subprocess
import tempfile
from pathlib import Path

import model_folders as folders
import numpy as np

REQUIRED_DB = 80


def sqnr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    """Infinities and NaNs must match exactly, and don't count as signal."""
    finite = np.isfinite(expected)
    if expected.shape != actual.shape or not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        return -math.inf
    signal = expected[finite].astype(np.float64)
    noise = np.sum((signal - actual[finite]) ** 2)
    if not np.isfinite(noise):
        return -math.inf
    return math.inf if noise == 0 else float(10 * np.log10(np.sum(signal**2) / noise))


def worst_output(tool: Path, model: Path, sample_count: int, options: list[str]) -> tuple[float, str]:
    files = folders.sample_files(model)[:sample_count]
    session = folders.open_session(model, 1)
    names = [output.name for output in session.get_outputs()]
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch) / "results"
        try:
            folders.run_tool(tool, model, folders.link_samples(files, Path(scratch) / "data"), results, *options)
        except subprocess.CalledProcessError as failure:
            return -math.inf, f"exit {failure.returncode}"
        for index, file in enumerate(files):
            with np.load(results / f"{index:03}.npz") as actual:
                expected = session.run(names, folders.load_feed(session, file))
                figures += [(sqnr_db(value, actual[name]), name) for name, value in zip(names, expected, strict=True)]
    return min(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.add_argument("--samples", type=int, default=4, help="for each model (default: %(default)s)")
    parser.add_argument("--kernels", default="fast", choices=["fast", "reference"])
    arguments = parser.parse_args()
    models = [model for folder in arguments.models for model in folders.find_models(folder)]
    print("| Model | Worst output of any sample | SQNR, dB |\n|---|---|---:|")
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
