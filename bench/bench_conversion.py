"""What a conversion to fp16 costs: beside the Python converter, on a model of 4 GB, and as the node count grows."""

import argparse
import statistics
import sys
from pathlib import Path

import model_folders as folders
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from processes import measure_process

PEER = """
import sys, onnx
from onnxconverter_common import float16
onnx.save(float16.convert_float_to_float16(onnx.load(sys.argv[1]), keep_io_types=True), sys.argv[2])
"""


def residual_stack(blocks: int, width: int, weights: list[TensorProto]) -> onnx.ModelProto:
    """Blocks of four nodes. Block i multiplies by the weight named w{i}."""
    nodes = []
    for i in range(blocks):
        nodes += [
            helper.make_node("LayerNormalization", [f"x{i}", "gain"], [f"n{i}"]),
            helper.make_node("MatMul", [f"n{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("Tanh", [f"p{i}"], [f"t{i}"]),
            helper.make_node("Add", [f"x{i}", f"t{i}"], [f"x{i + 1}"]),
        ]
    first, last = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [16, width]) for i in (0, blocks))
    gain = numpy_helper.from_array(np.full(width, 0.5, np.float32), "gain")
    graph = helper.make_graph(nodes, "stack", [first], [last], [gain, *weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def random_matrix(rng: np.random.Generator, width: int) -> np.ndarray:
    return (rng.random((width, width), np.float32) - np.float32(0.5)) * np.float32(2 / width**0.5)


def write_large_model(path: Path, gigabytes: float) -> None:
    """Streams the weights to their file, so that making the model needs no more memory than converting it."""
    rng, width, weights = np.random.default_rng(0), 4096, []
    with path.with_suffix(".data").open("wb") as data:
        for i in range(round(gigabytes * 1e9 / (4 * width**2))):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", f"{path.stem}.data"), ("offset", data.tell()), ("length", 4 * width**2)):
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            random_matrix(rng, width).tofile(data)
    path.write_bytes(residual_stack(len(weights), width, weights).SerializeToString())


def medians(repeats: int, commands: dict[str, list[str | Path]], output: Path) -> dict[str, tuple[float, float]]:
    """The median time and the most memory of each command. They take turns, and each writes a new file.

    The least time would favour short commands, which can fit wholly into a quiet moment of a shared machine.
    """
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            output.unlink(missing_ok=True)
            runs[name].append(measure_process(*command))
    return {
        name: (statistics.median(run[0] for run in runs[name]), max(run[1] for run in runs[name])) for name in commands
    }


def beside_the_peer(arguments: argparse.Namespace, scratch: Path) -> None:
    print("| Model | Command | Seconds | Times faster | Peak, MB | Share of that |\n|---|---|---:|---:|---:|---:|")
    for folder in (model for given in arguments.models for model in folders.find_models(given)):
        model, output = folder / "model.onnx", scratch / "out.onnx"
        ours = [arguments.tool, model, "--dtype", "fp16", "-o", output]
        commands = {
            "onnxconverter-common": [sys.executable, "-W", "ignore", "-c", PEER, model, output],
            "mpconvert --no-validate": [*ours, "--no-validate"],
            "mpconvert": ours,
            "cp": ["cp", model, output],
        }
        figures = medians(arguments.repeats, commands, output)
        peer_seconds, peer_peak = figures["onnxconverter-common"]
        for name, (seconds, peak) in figures.items():
            ratios = f"{peer_seconds / seconds:.1f} | {peak:.0f} | {peak / peer_peak:.2f}"
            print(f"| {folder.name} | {name} | {seconds:.2f} | {ratios} |", flush=True)


def large_model(arguments: argparse.Namespace, scratch: Path) -> None:
    model, output = scratch / "large.onnx", scratch / "out.onnx"
    write_large_model(model, arguments.gigabytes)
    seconds, peak = measure_process(arguments.tool, model, "--dtype", "fp16", "-o", output)
    onnxruntime.InferenceSession(output, providers=["CPUExecutionProvider"])
    print("\n| Weights, GB | Converted and validated, s | Peak, MB | Loads in ONNX Runtime |\n|---:|---:|---:|---|")
    print(f"| {model.with_suffix('.data').stat().st_size / 1e9:.2f} | {seconds:.1f} | {peak:.0f} | yes |", flush=True)


def many_nodes(arguments: argparse.Namespace, scratch: Path) -> None:
    rng, output = np.random.default_rng(0), scratch / "out.onnx"
    for count in (10_000, 100_000):
        weights = [numpy_helper.from_array(random_matrix(rng, 16) / 50, f"w{i}") for i in range(count // 4)]
        onnx.save(residual_stack(len(weights), 16, weights), scratch / f"{count}.onnx")
    print("\n| Options | 10,000 nodes | 100,000 nodes | Time grows | Memory grows |\n|---|---:|---:|---:|---:|")
    # Rounding adds up over 25,000 blocks; the budget is lowered so that no search is timed.
    for options in (["--no-validate"], ["--synthetic", "2", "--min-sqnr", "0"]):
        command = [arguments.tool, "--dtype", "fp16", "-o", output, *options]
        commands = {count: [*command, scratch / f"{count}.onnx"] for count in ("10000", "100000")}
        small, large = medians(arguments.repeats, commands, output).values()
        sizes = " | ".join(f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in (small, large))
        print(
            f"| `{' '.join(options)}` | {sizes} | {large[0] / small[0]:.1f} | {large[1] / small[1]:.1f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    folders.add_arguments(parser)
    parser.set_defaults(models=[folders.EXPORTED / "vit-base"])
    parser.add_argument("--gigabytes", type=float, default=4, help="of the large model (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    folders.run_parts(parser, {"peer": beside_the_peer, "large": large_model, "nodes": many_nodes})


if __name__ == "__main__":
    main()
