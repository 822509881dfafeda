"""Models that are in memory, on their way to the command and back."""

from __future__ import annotations

import copy
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import onnx

Model: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_file(model: Any, path: Path) -> str:
    """`model` itself if it is a path. Else `path`, with the model saved there."""
    if is_path(model):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        path.write_bytes(model)
    elif not hasattr(model, "graph") or not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(model).__name__}")
    elif contents := serialized(model):
        path.write_bytes(contents)
    else:
        import onnx

        # Saving takes the weights out of the model that it is given.
        onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location=f"{path.name}_data")
    return str(path)


def serialized(model: onnx.ModelProto) -> bytes | None:
    """None past Protobuf's limit of 2 GB."""
    from google.protobuf.message import EncodeError

    try:
        return model.SerializeToString() if model.ByteSize() < 2**31 else None
    except (ValueError, EncodeError):
        return None


def read_model(path: str, size: int) -> bytes | onnx.ModelProto:
    """The file's bytes if they are all `size` bytes of the model, which then needs no `onnx` package."""
    if os.path.getsize(path) == size:
        return Path(path).read_bytes()
    import onnx

    return onnx.load(path, format="protobuf")
