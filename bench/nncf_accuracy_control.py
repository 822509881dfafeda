"""Quantize with NNCF's accuracy control until every output has this SQNR. bench_search.py runs it as a process."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path

import nncf
import numpy as np
import onnx
import onnxruntime

Feed = dict[str, np.ndarray]
Item = tuple[Feed, list[np.ndarray]]


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def load_feeds(data: Path, model: onnx.ModelProto) -> list[Feed]:
    """A single file holds all samples along its first axis."""
    feeds = [dict(np.load(file)) for file in sorted(data.glob("*.npz"))]
    if len(feeds) > 1:
        return feeds
    count = len(feeds[0][model.graph.input[0].name])
    return [{name: rows[index : index + 1] for name, rows in feeds[0].items()} for index in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("sqnr", type=float)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    model = onnx.load(arguments.model)
    # Scales for each channel need opset 13, and NNCF leaves the upgrade to its user.
    if next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    original = open_session(model)
    items = [(feed, original.run(None, feed)) for feed in load_feeds(arguments.data, model)]
    signal = np.mean([[np.sum(np.square(value, dtype=np.float64)) for value in item[1]] for item in items], axis=0)

    def score(candidate: onnx.ModelProto, chosen: Iterable[Item]) -> tuple[float, list[float]]:
        """One less the worst output's noise over its signal: for all samples, and for each."""
        session = open_session(candidate)
        noise = [
            [np.sum(np.square(a - b, dtype=np.float64)) for a, b in zip(session.run(None, feed), wanted, strict=True)]
            for feed, wanted in chosen
        ]
        ratios = np.array(noise) / signal
        return 1 - float(ratios.mean(axis=0).max()), [1 - float(row.max()) for row in ratios]

    dataset = nncf.Dataset(items, lambda item: item[0])
    quantized = nncf.quantize_with_accuracy_control(
        model, dataset, dataset, score, max_drop=10 ** (-arguments.sqnr / 10), subset_size=len(items)
    )
    onnx.save(quantized, arguments.output)


if __name__ == "__main__":
    main()
