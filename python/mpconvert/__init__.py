"""Converts ONNX models to lower precision, by driving the mpconvert command."""

from mpconvert._command import BadInput, Error
from mpconvert._commands import calibrate, compare, convert, validate
from mpconvert._record import record
from mpconvert._report import Record, Report, VerdictError
from mpconvert._samples import Data, DataReader

__all__ = [
    "BadInput",
    "Data",
    "DataReader",
    "Error",
    "Record",
    "Report",
    "VerdictError",
    "calibrate",
    "compare",
    "convert",
    "record",
    "validate",
]
