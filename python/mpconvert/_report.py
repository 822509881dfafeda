"""The JSON report, with its keys as attributes. docs/report.md describes them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal

from mpconvert._command import Error
from mpconvert._models import read_model, serialized

if TYPE_CHECKING:
    import onnx


class Record(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattribute__(self, name: str) -> Any:
        # A key wins over a method of dict, so that report.values is the report's.
        return self[name] if name in self else super().__getattribute__(name)


class VerdictError(Error):
    """The model did not pass."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report = self.report
        cause = report.reason if report.verdict != "pass" else f"the proof is weak: {'; '.join(report.proof_reasons)}"
        return f"{report.verdict.replace('_', ' ')}: {cause}"


class Report(Record):
    verdict: Literal["pass", "fail", "not_validated"]
    reason: str
    exit_code: int
    model_written: bool
    proof: Literal["strong", "weak"]
    proof_reasons: list[str]
    share: float
    min_sqnr_db: float | None
    original: Record
    converted: Record | None
    runtime: Record | None
    outputs: list[Record]
    checks: list[Record]
    nodes: list[Record]
    warnings: list[str]

    _written: str | bytes | onnx.ModelProto | None = None  # a path, or the model if it has no file

    def raise_for_verdict(self) -> Report:
        """Raises VerdictError unless the model passed, with a strong proof if require_proof was given."""
        if self.verdict != "pass" or self.exit_code != 0:
            raise VerdictError(self)
        return self

    @property
    def model(self) -> onnx.ModelProto:
        """The converted model, with its weights."""
        import onnx

        model = self._read()
        return onnx.load_model_from_string(model) if isinstance(model, bytes) else model

    @property
    def model_bytes(self) -> bytes:
        """The same as an InferenceSession takes it."""
        model = self._read()
        if contents := model if isinstance(model, bytes) else serialized(model):
            return contents
        raise Error("the model is larger than Protobuf's limit of 2 GB; use report.model, or give an output")

    def _read(self) -> bytes | onnx.ModelProto:
        if self._written is None or self.converted is None:
            raise Error("this run wrote no model")
        if not isinstance(self._written, str):
            return self._written
        if os.path.isdir(self._written):
            raise Error(f"the result is a folder: load the models in {self._written!r}")
        return read_model(self._written, self.converted.bytes)

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, share={self.share:.3g}, min_sqnr_db={self.min_sqnr_db})"
