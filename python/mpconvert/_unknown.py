"""Refuses an unknown keyword, and names the one that was meant."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from mpconvert._command import BadInput
from mpconvert._keywords import ALIASES, CalibrateOptions, CompareOptions, ConvertOptions, ValidateOptions

KEYWORDS = {
    "convert": {*ConvertOptions.__annotations__, "data", "dtype", "output"},
    "calibrate": {*CalibrateOptions.__annotations__, "data", "dtype", "output"},
    "validate": {*ValidateOptions.__annotations__, "data", "dtype"},
    "compare": {*CompareOptions.__annotations__, "data"},
}
# What takes the place of each parameter of ONNX Runtime's quantize_static and quantize_dynamic.
ONNX_RUNTIME = {
    "model_input": "the model is the first argument",
    "model_output": "did you mean output?",
    "calibration_data_reader": "did you mean data?",
    "quant_format": "did you mean target? It decides the form that is written",
    "op_types_to_quantize": "did you mean keep_fp32_op? It names the operators to leave out",
    "per_channel": "did you mean granularity? It is 'channel' or 'tensor'",
    "reduce_range": "did you mean target? It decides whether weights must avoid saturation",
    "activation_type": "did you mean out_type? It is 'int8', 'uint8' or 'uint16'",
    "weight_type": "did you mean weights_dtype?",
    "nodes_to_quantize": "did you mean force? keep_fp32 names the nodes to leave out",
    "nodes_to_exclude": "did you mean keep_fp32?",
    "use_external_data_format": "did you mean external_data? It is 'one' or 'many'",
    "calibrate_method": "did you mean calib_mode? MinMax is 'naive'",
    "calibration_providers": "did you mean provider? It checks the result; calibration runs on the CPU",
    "calibration_cache_path": "did you mean stats?",
    "extra_options": "each option is a keyword of its own, such as smooth_quant or percentile",
}


class UnknownKeyword(BadInput, TypeError):
    pass


def advice(name: str, known: Collection[str]) -> str:
    if name in ONNX_RUNTIME:
        return ONNX_RUNTIME[name]
    if others := [command for command, keywords in KEYWORDS.items() if name in keywords]:
        return f"it belongs to {', '.join(others)}"
    near = difflib.get_close_matches(name.lower(), sorted({*known, "metric", *ONNX_RUNTIME}), 1)
    near = near or sorted((keyword for keyword in known if name.lower() in keyword), key=lambda word: (len(word), word))
    return ONNX_RUNTIME.get(near[0], f"did you mean {near[0]}?") if near else "mpconvert --help lists the options"


def check_keywords(command: str, names: Iterable[str]) -> None:
    for name in names:
        key = name.replace("-", "_")
        if ALIASES.get(key, key.removeprefix("no_")) not in KEYWORDS[command]:
            raise UnknownKeyword(f"{command}() has no keyword {name!r}; {advice(key, KEYWORDS[command])}")
