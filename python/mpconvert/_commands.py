"""The commands as functions. An option is a keyword: min_sqnr=30 is --min-sqnr 30, and search=False is --no-search."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mpconvert._command import run
from mpconvert._metric import Metric, serving
from mpconvert._report import Record, Report
from mpconvert._samples import Data, as_path

StrPath = str | os.PathLike[str]


def call(command: str, models: list[StrPath], metric: Metric | None, options: dict[str, Any]) -> Record:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mpconvert-")))
        if options.get("data") is not None:
            # Labels and a metric count on all samples. Else the rest need not be made, and may never end.
            uses_all = metric or options.get("metric_command") or options.get("labels") is not None
            limit = None if uses_all else options.get("max_examples")
            options["data"] = as_path(options["data"], scratch / "data", limit)
        if options.get("eval_data") is not None:
            options["eval_data"] = as_path(options["eval_data"], scratch / "eval_data")
        if not isinstance(options.get("labels"), str | os.PathLike | None):
            (scratch / "labels.txt").write_text("".join(f"{label}\n" for label in options["labels"]), "utf-8")
            options["labels"] = scratch / "labels.txt"
        if metric:
            options["metric_command"] = stack.enter_context(serving(metric, scratch))
        options["report"] = report = options.get("report") or scratch / "report.json"
        run(command, [os.fsdecode(model) for model in models], options)
        record: Record = json.loads(Path(report).read_bytes(), object_hook=Record)
        return record


def as_report(record: Record) -> Report:
    return Report(dict.items(record))


def convert(
    model: StrPath,
    data: Data | None = None,
    *,
    dtype: str | None = None,
    output: StrPath | None = None,
    metric: Metric | None = None,
    **options: Any,
) -> Report:
    """Converts a model or an exported folder. A missed budget is a verdict, not an exception.

    `data` is a path, an iterable of dicts of arrays or of texts, or a CalibrationDataReader. `metric` scores a list
    with each sample's outputs; higher is better, and max_metric_drop limits the loss.
    """
    return as_report(call("convert", [model], metric, {"data": data, "dtype": dtype, "output": output, **options}))


def calibrate(
    model: StrPath, data: Data, *, output: StrPath | None = None, metric: Metric | None = None, **options: Any
) -> Report:
    """Converts to int8, and keeps the statistics."""
    return as_report(call("calibrate", [model], metric, {"data": data, "output": output, **options}))


def validate(
    original: StrPath, converted: StrPath, data: Data | None = None, *, metric: Metric | None = None, **options: Any
) -> Report:
    """Judges any tool's conversion."""
    return as_report(call("validate", [original, converted], metric, {"data": data, **options}))


def compare(model: StrPath, data: Data, *, metric: Metric | None = None, **options: Any) -> Record:
    """Converts in each way that the target offers, and returns the table."""
    return call("compare", [model], metric, {"data": data, **options})
