"""The JSON report, with its keys as attributes. docs/report.md describes them."""

from __future__ import annotations

from typing import Any, Literal


class Record(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattribute__(self, name: str) -> Any:
        # A key wins over a method of dict, so that report.values is the report's.
        return self[name] if name in self else super().__getattribute__(name)


class Report(Record):
    verdict: Literal["pass", "fail", "not_validated"]
    reason: str
    exit_code: int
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

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, share={self.share:.3g}, min_sqnr_db={self.min_sqnr_db})"
