"""Perplexity on WikiText-2 with int4 weights, beside ONNX Runtime's default MatMulNBits quantizer. All run in it."""

import argparse
import logging
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import export_models
import model_folders as folders
import model_inputs
import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from scipy.special import log_softmax

NAMES = ["distilgpt2", "smollm2-135m"]
WINDOW = 256
Windows = list[tuple[model_inputs.Sample, np.ndarray]]


def perplexity(model: Path, windows: Windows) -> float:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    losses = []
    for feed, targets in windows:
        scores = log_softmax(session.run(["logits"], feed)[0], axis=-1)
        losses.append(-np.take_along_axis(scores, targets[..., None], axis=-1).mean())
    return float(np.exp(np.mean(losses)))


def with_matmuls(model: onnx.ModelProto) -> onnx.ModelProto:
    """The peer quantizes only a MatMul by an initializer. This gives it the same layers as mpconvert takes."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        settings = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        plain = settings.items() <= {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0}.items()
        if node.op_type == "Gemm" and plain and len(node.input) == 3:
            product = f"{node.output[0]}_product"
            nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output, f"{node.name}_bias"))
        elif node.op_type == "Transpose" and node.input[0] in weights:
            transposed = onnx.numpy_helper.to_array(weights[node.input[0]]).transpose(settings.get("perm"))
            model.graph.initializer.append(onnx.numpy_helper.from_array(transposed, node.output[0]))
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def quantize_with_peer(model: onnx.ModelProto, output: Path, block_size: int) -> None:
    quantizer = MatMulNBitsQuantizer(model, block_size=block_size)
    quantizer.process()
    onnx.save(quantizer.model.model, output)


def measure(name: str, arguments: argparse.Namespace, scratch: Path) -> None:
    def windows(split: str, tokens: int) -> Windows:
        repository = export_models.MODELS[name].repository
        return list(islice(model_inputs.wikitext2(arguments.data, repository, split, WINDOW), tokens // WINDOW))

    def convert(*options: str) -> None:
        settings = ["--weights-dtype", "int4", "--block-size", str(arguments.block_size), "--no-validate", "--quiet"]
        subprocess.run([arguments.tool, model, "-o", output, *settings, *options], check=True)

    def print_row(label: str, path: Path, seconds: str = "") -> None:
        print(f"| {name} | {label} | {perplexity(path, test):.2f} | {path.stat().st_size / 1e6:.0f} | {seconds} |")

    model, output = folders.EXPORTED / name / "model.onnx", scratch / "int4.onnx"
    test = windows("test", arguments.tokens)
    (scratch / "data").mkdir()
    for index, (feed, _) in enumerate(windows("calibration", arguments.calibration_tokens)):
        np.savez(scratch / "data" / f"{index:03}.npz", allow_pickle=False, **feed)
    ways = {
        "peer": ("ONNX Runtime", lambda: quantize_with_peer(onnx.load(model), output, arguments.block_size)),
        "peer-all": (
            "ONNX Runtime, all products as MatMul",
            lambda: quantize_with_peer(with_matmuls(onnx.load(model)), output, arguments.block_size),
        ),
        "no-data": ("mpconvert, no data", convert),
        "data": ("mpconvert, with data", lambda: convert("--data", str(scratch / "data"))),
    }
    if "fp32" in arguments.rows:
        print_row("None: fp32", model)
    for key, (label, quantize) in ways.items():
        if key in arguments.rows:
            start = time.perf_counter()
            quantize()
            print_row(label, output, f"{time.perf_counter() - start:.1f}")


def main() -> None:
    rows = ["fp32", "peer", "peer-all", "no-data", "data"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", nargs="+", default=NAMES, choices=NAMES, help="default: all")
    parser.add_argument("--rows", nargs="+", default=rows, choices=rows, help="default: all")
    parser.add_argument("--data", type=Path, default=export_models.DEFAULT_DATA, help="default: %(default)s")
    parser.add_argument("--tool", type=Path, default=folders.ROOT / "build" / "mpconvert")
    parser.add_argument("--block-size", type=int, default=32, help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=4096, help="of the test text (default: %(default)s)")
    parser.add_argument("--calibration-tokens", type=int, default=2048, help="default: %(default)s")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    for name in arguments.names:
        export_models.export_model(name, arguments.data)
    print(f"\n| Model | Quantizer, blocks of {arguments.block_size} | Perplexity | File, MB | Time, s |")
    print("|---|---|---:|---:|---:|")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, arguments, Path(scratch))


if __name__ == "__main__":
    main()
