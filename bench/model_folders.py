"""Finds the models that the interpreter is measured on: folders that hold model.onnx and data/*.npz."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
EXPORTED = ROOT / "bench" / "cache"
SMALL_MODELS = Path("../shared/data/models")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        type=Path,
        nargs="+",
        default=[EXPORTED, SMALL_MODELS],
        metavar="DIR",
        help="model folders, or folders of them (default: those of export_models.py, and ../shared/data/models)",
    )
    parser.add_argument("--tool", type=Path, default=ROOT / "build" / "mpconvert", help="the binary to measure")


def find_models(folder: Path) -> list[Path]:
    found = sorted(path.parent for pattern in ("model.onnx", "*/model.onnx") for path in folder.glob(pattern))
    if not found:
        print(f"No models in {folder}; bench/export_models.py makes the large ones.\n")
    return found


def sample_files(model: Path) -> list[Path]:
    return sorted((model / "data").glob("*.npz"))


def link_samples(files: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for index, file in enumerate(files):
        (folder / f"{index:03}.npz").symlink_to(file.resolve())
    return folder


def open_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model / "model.onnx", options, providers=["CPUExecutionProvider"])


def load_feed(session: onnxruntime.InferenceSession, file: Path) -> dict[str, np.ndarray]:
    """Images may be stored in a narrower type than the model takes."""
    types = {"tensor(float)": "float32", "tensor(double)": "float64"}
    with np.load(file) as arrays:
        return {
            each.name: arrays[each.name].astype(types.get(each.type, each.type[len("tensor(") : -1]), copy=False)
            for each in session.get_inputs()
        }


def run_tool(tool: Path, model: Path, data: Path, results: Path, *options: str) -> None:
    subprocess.run([tool, "run", model / "model.onnx", "--data", data, "-o", results, "--quiet", *options], check=True)
