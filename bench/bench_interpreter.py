"""The time of `mpconvert run` beside ONNX Runtime's, in fp32, on the same samples and number of threads."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import model_folders as folders
import numpy as np


def time_tool(tool: Path, model: Path, data: Path, results: Path, threads: int) -> float:
    start = time.perf_counter()
    folders.run_tool(tool, model, data, results, "--threads", str(threads))
    seconds = time.perf_counter() - start
    shutil.rmtree(results)
    return seconds


def time_peer(model: Path, data: Path, results: Path, threads: int) -> tuple[float, float]:
    """The whole job, without Python's start; and the part of it that is spent inside Run()."""
    results.mkdir()
    start = time.perf_counter()
    session = folders.open_session(model, threads)
    running = 0.0
    for file in sorted(data.iterdir()):
        feed = folders.load_feed(session, file)
        before = time.perf_counter()
        outputs = session.run(None, feed)
        running += time.perf_counter() - before
        np.savez(results / file.name, *outputs)
    seconds = time.perf_counter() - start
    shutil.rmtree(results)
    return seconds, running


def measure(model: Path, arguments: argparse.Namespace) -> tuple[float, float, float]:
    """The least of several alternating runs, which a busy machine disturbs least."""
    files = list(islice(cycle(folders.sample_files(model)), arguments.samples))
    with tempfile.TemporaryDirectory() as scratch:
        data, results = folders.link_samples(files, Path(scratch) / "data"), Path(scratch) / "results"
        rounds = [
            (
                time_tool(arguments.tool, model, data, results, arguments.threads),
                *time_peer(model, data, results, arguments.threads),
            )
            for _ in range(arguments.repeats)
        ]
    ours, peer, peer_running = (min(column) for column in zip(*rounds, strict=True))
    return ours, peer, peer_running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.add_argument("--samples", type=int, default=100, help="repeated if a model has fewer (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    arguments = parser.parse_args()
    groups = [folders.find_models(folder) for folder in arguments.models]
    print("| Model | mpconvert, s | ONNX Runtime, s | Ratio | Its Run() alone, s | Ratio to that |")
    print("|---|---:|---:|---:|---:|---:|")
    for models in groups:
        ratios = []
        for model in models:
            ours, peer, running = measure(model, arguments)
            ratios.append((ours / peer, ours / running))
            cells = f"{ours:.3f} | {peer:.3f} | {ours / peer:.2f} | {running:.3f} | {ours / running:.2f}"
            print(f"| {model.name} | {cells} |", flush=True)
        if len(ratios) > 1:
            whole, strict = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
            print(f"| **Geometric mean of these {len(ratios)}** | | | **{whole:.2f}** | | **{strict:.2f}** |")


if __name__ == "__main__":
    main()
