"""The time and memory of calibration beside ONNX Runtime just running the samples, and the rates of the codecs."""

import argparse
import os
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import model_folders as folders
from processes import measure_process


def calibrate(tool: Path, model: Path, data: Path, threads: int) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole process."""
    stats = data.parent / "stats.json"
    options = ["--stats-only", "--calib-mode", "entropy", "--threads", str(threads), "--quiet", "--stats", str(stats)]
    return measure_process(tool, "calibrate", model / "model.onnx", "--data", data, *options)


def only_run(model: Path, data: Path, threads: int) -> tuple[float, float]:
    """Seconds to load the model and the samples and run them, without Python's start; and the part inside Run()."""
    start = time.perf_counter()
    session = folders.open_session(model, threads)
    running = 0.0
    for file in sorted(data.iterdir()):
        feed = folders.load_feed(session, file)
        before = time.perf_counter()
        session.run(None, feed)
        running += time.perf_counter() - before
    return time.perf_counter() - start, running


def measure(model: Path, arguments: argparse.Namespace) -> str:
    def samples(count: int) -> Path:
        files = list(islice(cycle(folders.sample_files(model)), count))
        return folders.link_samples(files, Path(scratch) / str(count))

    with tempfile.TemporaryDirectory() as scratch:
        data = samples(100)
        rounds = [
            (*calibrate(arguments.tool, model, data, arguments.threads), *only_run(model, data, arguments.threads))
            for _ in range(arguments.repeats)
        ]
        ours, memory, peer, running = (min(column) for column in zip(*rounds, strict=True))
        size = (Path(scratch) / "stats.json").stat().st_size / 1e6
        more = calibrate(arguments.tool, model, samples(arguments.more), arguments.threads)[1] if arguments.more else 0
    times = f"{ours:.2f} | {peer:.2f} | {ours / peer:.2f} | {ours / running:.2f}"
    growth = f"{more:.0f} ({more / memory - 1:+.1%})" if more else ""
    return f"| {model.name} | {times} | {memory:.0f} | {growth} | {size:.1f} |"


def print_codec_rates(program: Path) -> None:
    print("\n| Kernel | Input, GB/s | memcpy, GB/s | Share of that | oneDNN's reorder, GB/s |")
    print("|---|---:|---:|---:|---:|")
    for line in subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines():
        name, ours, copy, reorder = line.split("\t")
        print(f"| {name} | {ours} | {copy} | {float(ours) / float(copy):.0%} | {reorder} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.set_defaults(models=[folders.EXPORTED / "resnet50", folders.EXPORTED / "distilbert-sst2"])
    parser.add_argument("--more", type=int, default=1000, help="samples of a second run, for its memory; 0: none")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    arguments = parser.parse_args()
    models = [model for folder in arguments.models for model in folders.find_models(folder)]
    times = "mpconvert, s | ONNX Runtime, s | Ratio | Ratio to its Run() alone"
    print(f"| Model, 100 samples | {times} | Peak, MB | With {arguments.more} samples, MB | File, MB |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    for model in models:
        print(measure(model, arguments), flush=True)
    print_codec_rates(arguments.tool.parent / "codec_rates")


if __name__ == "__main__":
    main()
