"""Quantize one model with another tool: int8_peers.py PEER MODEL DATA_DIR OUTPUT."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

Sample = dict[str, np.ndarray]


def ort_static(model: Path, samples: list[Sample], output: Path) -> None:
    """As its documentation advises for x86: pre-processed, uint8 x int8, per channel, with 7-bit weights."""
    from onnxruntime import quantization

    remaining = iter(samples)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Sample | None:
            return next(remaining, None)

    quantization.quant_pre_process(model, output, skip_symbolic_shape=True)
    quantization.quantize_static(
        output, output, Reader(), per_channel=True, reduce_range=True, activation_type=quantization.QuantType.QUInt8
    )


def ort_dynamic(model: Path, _samples: list[Sample], output: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(model, output, per_channel=True, reduce_range=True)


def nncf_default(model: Path, samples: list[Sample], output: Path) -> None:
    import nncf

    graph = onnx.load(model)
    has_attention = any(node.op_type == "Softmax" for node in graph.graph.node)
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    onnx.save(nncf.quantize(graph, nncf.Dataset(samples), subset_size=len(samples), model_type=kind), output)


def at_least_opset_13(model: Path, scratch: Path) -> Path:
    """Scales for each channel need it, and the peers leave the upgrade to their user."""
    graph = onnx.load(model)
    if all(entry.version >= 13 for entry in graph.opset_import if not entry.domain):
        return model
    onnx.save(onnx.version_converter.convert_version(graph, 13), scratch)
    return scratch


PEERS: dict[str, Callable[[Path, list[Sample], Path], None]] = {
    "ort-static": ort_static,
    "ort-dynamic": ort_dynamic,
    "nncf": nncf_default,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    source, data, destination = map(Path, sys.argv[2:])
    PEERS[sys.argv[1]](
        at_least_opset_13(source, destination),
        [dict(np.load(file)) for file in sorted(data.glob("*.npz"))],
        destination,
    )
