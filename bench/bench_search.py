"""The share and the time of the int8 search, beside NNCF's quantize_with_accuracy_control at the same budget."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import model_folders as folders

PEER = Path(__file__).with_name("nncf_accuracy_control.py")
DEFAULT_MODELS = [folders.ROOT / "samples" / "fashion"] + [
    folders.SMALL_MODELS / name for name in ("magika", "ultraface", "yunet")
]


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(command: list[str | Path], model: Path, written: Path, unseen: Path, arguments: argparse.Namespace) -> str:
    """Times the whole process. `mpconvert validate` then judges either tool's file, on unseen samples."""
    start, cpu_start = time.perf_counter(), children_cpu_seconds()
    try:
        environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
        subprocess.run(command, capture_output=True, timeout=arguments.time_limit, env=environment, check=False)
    except subprocess.TimeoutExpired:
        return f"| | | over {arguments.time_limit:.0f} ({children_cpu_seconds() - cpu_start:.1f}) "
    seconds = f"{time.perf_counter() - start:.1f} ({children_cpu_seconds() - cpu_start:.1f})"
    judge = [arguments.tool, "validate", model / "model.onnx", written, "--data", unseen, "--report", "-"]
    judged = subprocess.run([*judge, "--target", "ort-cpu-vnni", "--quiet"], capture_output=True, check=False)
    if judged.returncode > 1:
        return f"| failed | | {seconds} "
    report = json.loads(judged.stdout)
    return f"| {report['multiply_add_share']:.3f} | {report['min_sqnr_db']:.1f} | {seconds} "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.set_defaults(models=DEFAULT_MODELS)
    parser.add_argument("--min-sqnr", type=float, nargs="+", default=[20, 30], help="budgets (default: %(default)s)")
    parser.add_argument("--time-limit", type=float, default=900, help="seconds for each run (default: %(default)s)")
    arguments = parser.parse_args()
    print(
        "| Model | Budget, dB | Share | SQNR, dB | Seconds (CPU) | NNCF's share | SQNR, dB | Seconds (CPU) |\n|---|"
        + "---:|" * 7
    )
    for model in (model for folder in arguments.models for model in folders.find_models(folder)):
        for budget in map(str, arguments.min_sqnr):
            with tempfile.TemporaryDirectory() as scratch:
                source, (data, unseen) = model / "model.onnx", folders.split_samples(model, Path(scratch))
                ours, theirs = Path(scratch) / "ours.onnx", Path(scratch) / "theirs.onnx"
                convert = [arguments.tool, source, "--dtype", "int8", "--data", data, "--min-sqnr", budget, "-o", ours]
                peer: list[str | Path] = [sys.executable, PEER, source, data, theirs, budget]
                row = measure(convert, model, ours, unseen, arguments) + measure(peer, model, theirs, unseen, arguments)
            print(f"| {model.name} | {float(budget):g} {row}|", flush=True)


if __name__ == "__main__":
    main()
