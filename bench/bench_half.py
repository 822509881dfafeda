"""fp16 and bf16 conversions of the exported models on real samples, and the bf16 ones as OpenVINO runs them."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import model_folders as folders
import numpy as np
import openvino
from bench_agreement import sqnr_db

MODELS = ["resnet50", "vit-base", "distilbert-sst2", "distilgpt2", "whisper-tiny", "flan-t5-small"]


def openvino_sqnr(model: Path, converted: Path, files: list[Path]) -> str:
    """The worst output, against the original in ONNX Runtime."""
    session = folders.open_session(model, 1)
    feeds = [folders.load_feed(session, file) for file in files]
    try:
        compiled = openvino.Core().compile_model(converted, "CPU")
        actual = [[np.array(value) for value in compiled(feed).to_tuple()] for feed in feeds]
    except RuntimeError:
        return "does not run"
    expected = [session.run(None, feed) for feed in feeds]
    columns = zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True)
    return f"{min(sqnr_db(list(wanted), list(found)) for wanted, found in columns):.1f}"


def measure(model: Path, dtype: str, arguments: argparse.Namespace) -> str:
    files = folders.sample_files(model)[: arguments.samples]
    with tempfile.TemporaryDirectory() as scratch:
        output, data = Path(scratch) / "out.onnx", folders.link_samples(files, Path(scratch) / "data")
        command = [arguments.tool, model / "model.onnx", "--dtype", dtype, "--data", data, "-o", output, "--quiet"]
        report = json.loads(subprocess.run([*command, "--report", "-"], stdout=subprocess.PIPE, check=False).stdout)
        size = output.stat().st_size / (model / "model.onnx").stat().st_size
        deployed = openvino_sqnr(model, output, files[:4]) if dtype == "bf16" else ""
    figures = f"{report['min_sqnr_db']:.1f} | {report['share']:.3f} | {size:.2f}"
    return f"| {model.name} | {dtype} | {len(files)} | {report['verdict']} | {figures} | {deployed} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.set_defaults(models=[folders.EXPORTED / name for name in MODELS])
    parser.add_argument("--samples", type=int, default=32, help="at most, for each model (default: %(default)s)")
    arguments = parser.parse_args()
    print("| Model | Type | Samples | Verdict | Worst output, dB | Share | Size | In OpenVINO, dB |")
    print("|---|---|---:|---|---:|---:|---:|---:|")
    for model in (model for folder in arguments.models for model in folders.find_models(folder)):
        for dtype in ("fp16", "bf16"):
            print(measure(model, dtype, arguments), flush=True)


if __name__ == "__main__":
    main()
