"""`mpconvert record` for a block of Python."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mpconvert._command import BadInput
from mpconvert._recorder.hook import Hook
from mpconvert._recorder.recording import Recording
from mpconvert._samples import StrPath


@contextmanager
def record(
    folder: StrPath, *, max_examples: int | None = None, max_size: int | None = None, seed: int = 0, quiet: bool = False
) -> Iterator[None]:
    """Keeps what ONNX Runtime's sessions are fed within the block, in any thread or in a process that it starts.

    `folder` gets a subfolder for each model, and serves as `data`. Of each model, at most `max_examples` calls (200)
    and `max_size` bytes (500 MB) are kept.
    """
    for name, limit in (("max_examples", max_examples), ("max_size", max_size)):
        if limit is not None and (isinstance(limit, str) or limit < 1):
            raise BadInput(f"{name} must be a positive number, not {limit!r}")
    earlier = os.environ.get("PYTHONPATH")
    with Recording(os.fsdecode(folder), int(max_examples or 0), int(max_size or 0), int(seed)) as recording:
        os.environ["PYTHONPATH"] = recording.python_path(earlier)
        hook = Hook(*recording.settings)
        try:
            yield
        finally:
            hook.stop()
            others = [path for path in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if path != recording.site]
            if earlier is not None or any(others):
                os.environ["PYTHONPATH"] = os.pathsep.join(others)
    for line in [] if quiet else recording.lines:
        print(f"mpconvert: {line}", file=sys.stderr)
    for warning in recording.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
