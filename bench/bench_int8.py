"""int8 by mpconvert, ONNX Runtime's quantizers and NNCF on the same files, all run in ONNX Runtime."""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import model_folders
import numpy as np
import onnx
import onnxruntime as ort
from int8_tasks import METRICS, Metric, Sample, load_examples

BENCH = Path(__file__).resolve().parent
ACCURACY_PASSES = ("equalize", "smooth-quant", "scale-rows", "bias-correction", "optimize-weights")
# Other rows for --tools: mpconvert with these options.
VARIANTS = {
    "mpconvert": [],
    "vnni": ["--target", "ort-cpu-vnni"],
    "plain": [f"--no-{name}" for name in ACCURACY_PASSES],
    **{f"no-{name}": [f"--no-{name}"] for name in ACCURACY_PASSES},
}
PEERS = ("ort-static", "ort-dynamic", "nncf")
PRODUCTS = ("Conv", "MatMul", "Gemm", "ConvInteger", "MatMulInteger")
MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "MaxPool", "Identity")


@dataclass
class Candidate:
    tool: str
    path: Path
    seconds: dict[str, float]
    digests: list[float] = field(default_factory=list)
    agreements: list[float] = field(default_factory=list)
    signal: float = 0
    noise: float = 0


def run_timed(command: list[Any]) -> dict[str, float]:
    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, cpu = time.perf_counter(), cpu_seconds()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # mpconvert exits with 1 when it writes a model that misses its budget.
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2])
    return {"wall": time.perf_counter() - wall, "cpu": cpu_seconds() - cpu}


def convert(tool: str, case: Path, arguments: argparse.Namespace) -> Candidate:
    """The peers' models are kept for later runs."""
    output = case / "int8" / f"{tool}-{arguments.calibration}.onnx"
    record = output.with_suffix(".seconds.json")
    if not record.exists() or (tool in VARIANTS and not arguments.reuse):
        with tempfile.TemporaryDirectory() as data:
            for file in sorted((case / "data").glob("*.npz"))[: arguments.calibration]:
                (Path(data) / file.name).symlink_to(file)
            if tool in VARIANTS:
                options = ["--dtype", "int8", "--no-search", "--data", data, "-o", output, *VARIANTS[tool]]
                seconds = run_timed([arguments.tool, case / "model.onnx", *options])
            else:
                seconds = run_timed([sys.executable, BENCH / "int8_peers.py", tool, case / "model.onnx", data, output])
        record.write_text(json.dumps(seconds))
    return Candidate(tool, output, json.loads(record.read_text()))


def open_session(model: Path | bytes, profile: Path | None = None) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if profile:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def integer_share(path: Path, sample: Sample) -> float:
    """Of the multiply-adds on this sample, the part whose operands are both 8-bit."""
    model = onnx.load(path)
    from_integers: set[str] = set()
    is_integer = {}
    for number, node in enumerate(model.graph.node):
        node.name = str(number)
        if node.op_type == "DequantizeLinear" or (node.op_type in MOVES and node.input[0] in from_integers):
            from_integers.update(node.output)
        is_integer[f"{number}_kernel_time"] = "Integer" in node.op_type or from_integers.issuperset(node.input[:2])
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(model.SerializeToString(), Path(folder) / "profile")
        session.run(None, sample)
        events = json.loads(Path(session.end_profiling()).read_text())
    work = {True: 0, False: 0}
    for event in events:
        details = event.get("args", {})
        if event["name"] in is_integer and details["op_name"] in PRODUCTS:
            inputs = [next(iter(entry.values())) for entry in details["input_type_shape"]]
            result = next(iter(details["output_type_shape"][0].values()))
            is_convolution = "Conv" in details["op_name"]
            depth = math.prod(inputs[1][1:]) if is_convolution else math.prod(inputs[0]) // math.prod(result[:-1])
            work[is_integer[event["name"]]] += math.prod(result) * depth
    return work[True] / sum(work.values())


def evaluate(candidates: list[Candidate], metric: Metric, examples: list[tuple[Any, ...]]) -> list[float]:
    """Fills in the accuracy figures against the first candidate. Returns each one's latency in milliseconds."""
    sessions = [open_session(candidate.path) for candidate in candidates]
    first_output = [sessions[0].get_outputs()[0].name]
    for *samples, truth in examples:
        results = [[session.run(first_output, sample)[0] for sample in samples] for session in sessions]
        for candidate, outputs in zip(candidates, results, strict=True):
            candidate.digests.append(metric.digest(outputs, truth))
            for expected, actual in zip(results[0], outputs, strict=True):
                candidate.signal += float(np.sum(np.square(expected), dtype=np.float64))
                candidate.noise += float(np.sum(np.square(expected - actual), dtype=np.float64))
                candidate.agreements.append(float(np.mean(expected.argmax(-1) == actual.argmax(-1))))
    # In turns, and by this thread's own clock, so that other work on the machine treats all alike.
    best = [math.inf] * len(sessions)
    for _ in range(25):
        for index, session in enumerate(sessions):
            for _ in range(2):
                start = time.thread_time()
                session.run(None, examples[0][0])
                best[index] = min(best[index], 1000 * (time.thread_time() - start))
    return best


def compare(name: str, arguments: argparse.Namespace) -> None:
    case, metric = BENCH / "cache" / name, METRICS[name]
    (case / "int8").mkdir(exist_ok=True)
    candidates = [Candidate("fp32", case / "model.onnx", {"wall": 0, "cpu": 0})]
    for tool in arguments.tools:
        if tool == "ort-dynamic" and metric.source == "imagenet":
            continue
        try:
            candidates.append(convert(tool, case, arguments))
        except RuntimeError as error:
            print(f"{name}: {tool} failed: {error}", file=sys.stderr)
    examples = load_examples(name, arguments.data, min(arguments.examples, metric.examples), case / "int8")
    latencies = evaluate(candidates, metric, examples)
    print(f"\n{name}, {len(examples)} examples\n")
    print(f"| Tool | {metric.name} | Agreement | SQNR dB | Share | Size | Latency ms | Tool's s | CPU s |")
    print("|---" * 9 + "|")
    for candidate, latency in zip(candidates, latencies, strict=True):
        cells = (
            candidate.tool,
            f"{metric.score(np.array(candidate.digests), [example[-1] for example in examples]):.2f}",
            f"{np.mean(candidate.agreements):.3f}",
            f"{10 * math.log10(candidate.signal / candidate.noise):.1f}" if candidate.noise else "",
            f"{integer_share(candidate.path, examples[0][0]):.3f}",
            f"{candidate.path.stat().st_size / candidates[0].path.stat().st_size:.2f}",
            f"{latency:.1f}",
            *(f"{candidate.seconds[clock]:.1f}" for clock in ("wall", "cpu")),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=METRICS, default=list(METRICS))
    parser.add_argument("--tools", nargs="+", choices=[*VARIANTS, *PEERS], default=["mpconvert", *PEERS])
    parser.add_argument("--examples", type=int, default=sys.maxsize, help="evaluate on at most so many")
    parser.add_argument("--calibration", type=int, default=100, help="calibrate on at most so many samples")
    parser.add_argument("--reuse", action="store_true", help="keep mpconvert's models from the last run too")
    parser.add_argument("--data", type=Path, default=model_folders.DATA, help="the public data sets")
    parser.add_argument("--tool", type=Path, default=BENCH.parent / "build" / "mpconvert")
    arguments = parser.parse_args()
    for name in arguments.models:
        compare(name, arguments)


if __name__ == "__main__":
    main()
