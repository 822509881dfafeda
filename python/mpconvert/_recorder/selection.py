"""Chooses the calls to keep: those of the lowest random priority that fit the limits, and those of extreme shapes.

Such a sample (bottom-k) is uniform, and so is the same choice among the samples of several processes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# Steps of a stream are small and much alike, and drift shows only over many. A window may take this part of the limits.
STEPS_PER_SAMPLE = 10
WINDOWS = 8


class Limits(NamedTuple):
    calls: int
    size: int


class Array(NamedTuple):
    code: str  # NumPy's, as in <f4
    shape: tuple[int, ...]
    size: int
    contents: bytes | str  # a large one's are in the file of this path


class Window:
    """Calls that follow each other in a stream, or a single call."""

    def __init__(self, number: int, priority: float) -> None:
        self.number, self.priority = number, priority
        self.steps: list[tuple[int, dict[str, Array]]] = []  # with the number of the call
        self.size = 0


def extents(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[tuple[str, int, int], int]]:
    """What an extreme call is the greatest in: each axis and the count of elements (axis -1), upward and downward."""
    for name, shape in shapes.items():
        for axis, size in enumerate((math.prod(shape), *shape), -1):
            yield (name, axis, 1), size
            yield (name, axis, -1), -size


class Selection:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.windows: dict[int, Window] = {}
        self.threshold = 1.0  # a window of this priority was dropped, so none above it belongs in the sample
        self.extremes: dict[tuple[str, int, int], tuple[int, int]] = {}  # the extent, and the window that has it
        self.users: Counter[str] = Counter()  # of each file
        self.steps = self.size = 0

    def is_extreme(self, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        return any(key not in self.extremes or size > self.extremes[key][0] for key, size in extents(shapes))

    def has_room(self, window: Window) -> bool:
        return (
            window.number in self.windows
            and len(window.steps) * WINDOWS < self.limits.calls * STEPS_PER_SAMPLE
            and window.size * WINDOWS < self.limits.size
        )

    def add(self, window: Window, call: int, arrays: dict[str, Array]) -> None:
        self.windows[window.number] = window
        shapes = {name: array.shape for name, array in arrays.items()}
        if not window.steps or shapes != {name: array.shape for name, array in window.steps[-1][1].items()}:
            for key, size in extents(shapes):
                if key not in self.extremes or size > self.extremes[key][0]:
                    self.extremes[key] = size, window.number
        window.steps.append((call, arrays))
        self.steps += 1
        for array in arrays.values():
            window.size += array.size
            self.count(array, 1)

    def count(self, array: Array, change: int) -> bool:
        """Whether this changes what is stored."""
        if isinstance(array.contents, str):
            self.users[array.contents] += change
            if self.users[array.contents] > max(change, 0):
                return False
            if change < 0:
                del self.users[array.contents]
        self.size += change * array.size
        return True

    def is_over(self) -> bool:
        later_steps = self.steps - len(self.windows)
        return len(self.windows) + later_steps / STEPS_PER_SAMPLE > self.limits.calls or self.size > self.limits.size

    def trim(self) -> tuple[list[Window], list[str]]:
        """Drops windows until the limits hold, or only extremes are left. Gives them, and the files now unused."""
        dropped: list[Window] = []
        unused: list[str] = []
        while self.is_over():
            extreme = {number for _, number in self.extremes.values()}
            others = [window for window in self.windows.values() if window.number not in extreme]
            if not others:
                break
            window = self.windows.pop(max(others, key=lambda window: window.priority).number)
            self.threshold = min(self.threshold, window.priority)
            self.steps -= len(window.steps)
            dropped.append(window)
            for _, arrays in window.steps:
                for array in arrays.values():
                    if self.count(array, -1) and isinstance(array.contents, str):
                        unused.append(array.contents)
        return dropped, unused
