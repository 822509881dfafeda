"""Where each process keeps a model's calls while the program runs.

A call is written at once, as pools end their workers without notice. The journal is a series of pickles, which only the
recorder reads, in a folder that only the user can open. Large arrays are .npy files beside it.
"""

from __future__ import annotations

import os
import pickle
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

PICKLE_PROTOCOL = 4  # the two ends may be different Pythons


def write_private(path: str, *parts: Any, append: bool = False) -> None:
    """It is opened each time, since the program may close descriptors that it does not know."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_EXCL), 0o600)
    try:
        for part in parts:
            rest = memoryview(part)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def npy_header(code: str, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": code, "fortran_order": False, "shape": shape}).encode()
    text += b" " * (-(len(text) + 11) % 64) + b"\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text


def append_entries(folder: str, *entries: tuple[Any, ...]) -> None:
    write_private(os.path.join(folder, "journal"), pickle.dumps(entries, PICKLE_PROTOCOL), append=True)


def read_entries(folder: str) -> Iterator[tuple[Any, ...]]:
    """Up to where a process that was killed stopped writing."""
    with (
        suppress(FileNotFoundError, EOFError, pickle.UnpicklingError),
        open(os.path.join(folder, "journal"), "rb") as file,
    ):
        while True:
            yield from pickle.load(file)
