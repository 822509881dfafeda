"""Lets the command call a Python function as its --metric-command, through two named pipes."""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Metric = Callable[[list[dict[str, Any]]], float]


def load_outputs(folder: Path) -> list[dict[str, Any]]:
    import numpy as np

    outputs = []
    for file in sorted(folder.glob("*.npz"), key=lambda path: int(path.stem)):
        with np.load(file) as arrays:
            outputs.append(dict(arrays))
    return outputs


@contextmanager
def serving(metric: Metric, folder: Path) -> Iterator[str]:
    """Yields the shell command. What `metric` raises is raised again on leaving."""
    questions, answers = folder / "questions", folder / "answers"
    os.mkfifo(questions)
    os.mkfifo(answers)
    failures: list[BaseException] = []

    def serve(lines: Any) -> None:
        while outputs := lines.readline().rstrip(b"\n"):
            try:
                score = repr(float(metric(load_outputs(Path(os.fsdecode(outputs))))))
            except BaseException as error:
                failures.append(error)
                score = "failed"
            os.write(replies, f"{score}\n".encode())

    # Held open for reading and writing, a pipe never waits for its other end.
    replies = os.open(answers, os.O_RDWR)
    with open(questions, "r+b", buffering=0) as lines:
        server = threading.Thread(target=serve, args=[lines], daemon=True)
        server.start()
        try:
            ask, hear = shlex.quote(str(questions)), shlex.quote(str(answers))
            yield f'score() {{ printf "%s\\n" "$1" >{ask}; head -n 1 {hear}; }}; score'
        finally:
            lines.write(b"\n")
            server.join()
            os.close(replies)
            if failures:
                raise failures[0]
