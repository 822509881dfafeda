"""Finds the mpconvert command, and runs it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from mpconvert._output import open_channel, show

# Options whose list is one value. Any other list repeats its flag.
SEPARATORS = {"mean": ",", "std": ",", "resize": "x", "crop": "x", "shape": "x", "dim": ".."}


class Error(RuntimeError):
    """The command could not finish: exit 3."""


class BadInput(Error, ValueError):
    """Bad options, or a bad file: exit 2."""


def find_program() -> str:
    """MPCONVERT_TOOL, else the one of this wheel or checkout, else the one on PATH."""
    if stated := os.environ.get("MPCONVERT_TOOL"):
        return stated
    candidates = [Path(__file__).resolve().parents[2] / "build" / "mpconvert"]
    for wheel in metadata.distributions(name="mpconvert", path=[str(Path(__file__).parents[1])]):
        candidates = [Path(str(file.locate())) for file in wheel.files or [] if file.match("bin/mpconvert")]
    found = next((str(path) for path in candidates if path.is_file()), None) or shutil.which("mpconvert")
    if not found:
        raise Error("the mpconvert command was not found; install the wheel, or set MPCONVERT_TOOL")
    return found


def plain(value: object) -> object:
    """NumPy's arrays and scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def text_of(key: str, value: object) -> str:
    value = plain(value)
    if isinstance(value, range):
        value = (value.start, value.stop - 1)
    if isinstance(value, list | tuple):
        text = SEPARATORS.get(key, ",").join(text_of(key, item) for item in value)
        return f"[{text}]" if key == "input" else text
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def flags_of(key: str, value: object) -> list[str]:
    flag, value = key.replace("_", "-"), plain(value)
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, Mapping):
        return [f"--{flag}={name}={text_of(key, item)}" for name, item in value.items()]
    if isinstance(value, list | tuple) and (key not in SEPARATORS or key in ("shape", "dim")):
        return [f"--{flag}={text_of(key, item)}" for item in value]
    return [f"--{flag}={text_of(key, value)}"]


def run(command: str, paths: Sequence[str], options: Mapping[str, object], hidden: str) -> None:
    """What it prints goes to sys.stderr as it comes, less the text `hidden`. An error is raised instead."""
    flags = [flag for key, value in options.items() for flag in flags_of(key, value)]
    environment = {"MPCONVERT_PYTHON": sys.executable, **os.environ}
    arguments = [find_program(), command, *flags, "--", *paths]
    ours, theirs = open_channel()
    with open(ours, "rb", buffering=0):
        with open(theirs, "wb", buffering=0):
            process = subprocess.Popen(arguments, stdout=theirs, stderr=theirs, env=environment)
        with process:
            try:
                error = show(ours, hidden)
            except BaseException:
                process.terminate()
                raise
    if process.returncode not in (0, 1):
        message = error.removeprefix("mpconvert: ").removeprefix("error: ").strip()
        raise (BadInput if process.returncode == 2 else Error)(message or f"mpconvert ended with {process.returncode}")
