"""--objective speed beside ONNX Runtime's static and dynamic quantizers and NNCF, all timed in turn on one thread."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import model_folders as folders
import numpy as np
import onnxruntime

PEERS = ("ort-static", "ort-dynamic", "nncf")
ROUNDS = 15


def convert(tool: str, model: Path, data: Path, folder: Path, arguments: argparse.Namespace) -> float:
    """Writes folder/model.onnx, if the tool can, and returns the seconds that it took."""
    folder.mkdir()
    source, output = model / "model.onnx", folder / "model.onnx"
    command: list[str | Path] = [sys.executable, Path(__file__).with_name("int8_peers.py"), tool, source, data, output]
    if tool not in PEERS:
        command = [arguments.tool, source, "--dtype", "int8", "--objective", "speed", "--data", data, "-o", output]
        command += ["--target", arguments.target, "--threads", "1", "--min-sqnr", str(arguments.min_sqnr)]
    start = time.perf_counter()
    if subprocess.run(command, capture_output=True, check=False).returncode:
        output.unlink(missing_ok=True)
    return time.perf_counter() - start


def worst_sqnr(expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]) -> float:
    """Of any output, over all samples."""
    signal = np.sum([[np.sum(np.square(a, dtype=np.float64)) for a in row] for row in expected], axis=0)
    errors = [[a - b for a, b in zip(*rows, strict=True)] for rows in zip(expected, actual, strict=True)]
    noise = np.sum([[np.sum(np.square(error, dtype=np.float64)) for error in row] for row in errors], axis=0)
    return float(10 * np.log10(np.min(signal / np.maximum(noise, 1e-30))))


def centered(outputs: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
    return [[array - array.mean(axis=-1, keepdims=True) for array in row] for row in outputs]


def budget_sqnr(expected: list[list[np.ndarray]], actual: list[list[np.ndarray]], names: list[str]) -> float:
    """As --min-sqnr: logits must also meet it without their common offset, which no softmax sees."""
    plain = worst_sqnr(expected, actual)
    return min(plain, worst_sqnr(centered(expected), centered(actual))) if names == ["logits"] else plain


def seconds(session: onnxruntime.InferenceSession, feed: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def compare(model: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    seen, unseen = folders.split_samples(model, scratch)
    taken = {tool: convert(tool, model, seen, scratch / tool, arguments) for tool in arguments.tools}
    original = folders.open_session(model, 1)
    sessions = {
        tool: folders.open_session(scratch / tool, 1) for tool in taken if (scratch / tool / "model.onnx").exists()
    }
    feeds = [folders.load_feed(original, file) for file in sorted(unseen.glob("*.npz"))]
    expected = [original.run(None, feed) for feed in feeds]
    names = [output.name for output in original.get_outputs()]
    results = {tool: [run.run(None, feed) for feed in feeds] for tool, run in sessions.items()}
    errors = {tool: budget_sqnr(expected, actual, names) for tool, actual in results.items()}
    ratios: dict[str, list[float]] = {tool: [] for tool in sessions}
    for _ in range(ROUNDS):
        base = seconds(original, feeds[0])
        for tool, session in sessions.items():
            ratios[tool].append(base / seconds(session, feeds[0]))
    for tool, spent in taken.items():
        figures = "failed | |"
        if tool in sessions:
            within = "yes" if errors[tool] >= arguments.min_sqnr else "no"
            figures = f"{statistics.median(ratios[tool]):.2f} | {errors[tool]:.1f} | {within}"
        print(f"| {model.name} | {tool} | {figures} | {spent:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.add_argument("--tools", nargs="+", default=["mpconvert", *PEERS], choices=["mpconvert", *PEERS])
    parser.add_argument("--target", default="ort-cpu-vnni", help="ort-cpu for a CPU without VNNI")
    parser.add_argument("--min-sqnr", type=float, default=20, help="the budget (default: %(default)s)")
    arguments = parser.parse_args()
    print("| Model | Tool | Speed-up | SQNR on unseen samples, dB | Within the budget | Seconds to convert |")
    print("|---|---|---:|---:|---|---:|")
    for model in (model for folder in arguments.models for model in folders.find_models(folder)):
        with tempfile.TemporaryDirectory() as scratch:
            compare(model, Path(scratch), arguments)


if __name__ == "__main__":
    main()
