"""The time and the memory that a decoder of over a billion random weights takes to convert with text."""

import argparse
import tempfile
from pathlib import Path

import model_folders as folders
from huggingface_hub import snapshot_download
from processes import measure_process
from random_decoder import Llama, write_decoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=Path, default=folders.ROOT / "build" / "mpconvert")
    parser.add_argument("--text", type=Path, default=folders.DATA / "wikitext2" / "calibration.txt")
    parser.add_argument("--max-size", default="800MB", help="default: %(default)s")
    arguments = parser.parse_args()
    tokenizer = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["tokenizer*"])
    with tempfile.TemporaryDirectory() as scratch:
        model, output = Path(scratch) / "in", Path(scratch) / "out"
        weights = write_decoder(model, Path(tokenizer), Llama())
        options = ["--weights-dtype", "int4", "--data", arguments.text, "--max-size", arguments.max_size]
        seconds, peak = measure_process(arguments.tool, model, *options, "-o", output)
        size = sum(file.stat().st_size for file in output.glob("model.onnx*"))
    print("| Weights, millions | File, MB | Seconds | Peak, MB |\n|---:|---:|---:|---:|")
    print(f"| {weights / 1e6:.0f} | {size / 1e6:.0f} | {seconds:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
