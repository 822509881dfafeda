"""Writes samples that are in memory as files that the command reads."""

from __future__ import annotations

import itertools
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

Sample = Mapping[str, Any]
StrPath = str | os.PathLike[str]


@runtime_checkable
class DataReader(Protocol):
    """ONNX Runtime's CalibrationDataReader."""

    def get_next(self) -> Sample | None: ...


Data = StrPath | Iterable[Sample] | Iterable[str] | DataReader


def save_arrays(path: Path, sample: Sample) -> None:
    """As numpy.savez, which can't take an input that is called `file`."""
    import numpy as np

    with zipfile.ZipFile(path, "w") as archive:
        for name, value in sample.items():
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def as_path(data: Data, folder: Path, limit: int | None = None) -> str:
    """`data` itself if it is a path. Else `folder`, filled with its first `limit` samples."""
    if isinstance(data, str | os.PathLike):
        return os.fsdecode(data)
    samples: Iterable[Sample | str | None] = [data] if isinstance(data, Mapping) else data  # type: ignore[assignment]
    if isinstance(data, DataReader):
        samples = itertools.takewhile(lambda sample: sample is not None, (data.get_next() for _ in itertools.count()))
    folder.mkdir()
    for index, sample in enumerate(itertools.islice(samples, limit)):
        if isinstance(sample, str):
            with (folder / "texts.jsonl").open("a") as file:
                print(json.dumps(sample), file=file)
        elif isinstance(sample, Mapping):
            save_arrays(folder / f"{index:03}.npz", sample)
        else:
            raise TypeError(f"sample {index} is a {type(sample).__name__}, not a dict of arrays or a text")
    return str(folder)
