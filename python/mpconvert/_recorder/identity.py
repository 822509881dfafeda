"""Tells which model a session runs, without reading all of a large file."""

from __future__ import annotations

import hashlib
import mmap
import os
from typing import Any

# data/recording.cc makes the same fingerprint.
BLOCKS, BLOCK_BYTES = 256, 4096
# A model whose weights lie elsewhere is smaller than this, and has the key of an ONNX StringStringEntryProto.
LARGEST_WITHOUT_WEIGHTS, EXTERNAL_DATA_KEY = 32 << 20, b"\x0a\x08location"


def describe(contents: bytes | mmap.mmap, path: str) -> dict[str, Any]:
    digest = hashlib.sha256(str(len(contents)).encode())
    for start in range(0, len(contents), max(len(contents) // BLOCKS, BLOCK_BYTES)):
        digest.update(contents[start : start + BLOCK_BYTES])
    # Copies of a file are one model, unless their data may differ.
    has_data = len(contents) < LARGEST_WITHOUT_WEIGHTS and contents.find(EXTERNAL_DATA_KEY) >= 0
    return {"path": path, "fingerprint": digest.hexdigest(), "key": digest.hexdigest() + (path if has_data else "")}


def identify(session: Any) -> dict[str, Any]:
    if not getattr(session, "_model_path", None):
        return describe(getattr(session, "_model_bytes", None) or b"", "")
    path = os.path.abspath(os.fsdecode(session._model_path))
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return describe(contents, path)
    except (OSError, ValueError):
        return {"path": path, "fingerprint": "", "key": path}
