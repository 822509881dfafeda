"""Finds the outputs that a program feeds back, and follows its streams by them."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .selection import Window
from .values import is_uniform, probe

# So many streams may take turns on one model.
REMEMBERED_CALLS = 64
# Comparing all inputs with all outputs is dear, so after the first calls it is done only for a few now and then.
SEARCH_PERIOD, SEARCHED_CALLS = 1024, 8

Arrays = Mapping[str, np.ndarray]


class Earlier(NamedTuple):
    outputs: dict[Hashable, str]  # by probe
    shapes: dict[str, tuple[int, ...]]  # of its inputs
    window: Window | None


class States:
    def __init__(self) -> None:
        self.sources: dict[str, str] = {}  # for each input, the output that it was fed
        self.grows = False  # as a cache does. Each call is then a sample of its own
        self.carried: dict[str, str] = {}
        self.earlier: deque[Earlier] = deque(maxlen=REMEMBERED_CALLS)
        self.ends: dict[Hashable, tuple[Window, int]] = {}  # of the kept streams, by their states, with the last call

    @staticmethod
    def is_searched(call: int) -> bool:
        return call < REMEMBERED_CALLS or call % SEARCH_PERIOD < SEARCHED_CALLS

    def search(self, inputs: Arrays) -> Window | None:
        """Notes which inputs were outputs. Gives the kept stream that they continue, if one of them is news."""
        window = None
        for name, array in inputs.items():
            if name in self.sources or array.dtype.kind != "f" or not self.earlier:
                continue
            key = probe(array)
            source = next((call for call in reversed(self.earlier) if key in call.outputs), None)
            if source and not is_uniform(array):
                self.sources[name] = source.outputs[key]
                self.grows |= source.shapes.get(name, array.shape) != array.shape
                self.carried = {} if self.grows else self.sources
                window = source.window
        return window if self.carried else None

    def remember(self, inputs: Arrays, outputs: Arrays, window: Window | None) -> None:
        # An input that is merely passed through is no state.
        unchanged = {probe(array) for array in inputs.values()}
        probes = {probe(array): name for name, array in outputs.items()}
        changed: dict[Hashable, str] = {key: name for key, name in probes.items() if key not in unchanged}
        self.earlier.append(Earlier(changed, {name: array.shape for name, array in inputs.items()}, window))

    def continued(self, call: int, read: Any) -> Window | None:
        """The kept stream whose states are those that `read` gives by their inputs' names."""
        end = self.ends.pop(tuple([probe(read(name)) for name in self.carried]), None)
        while self.ends and next(iter(self.ends.values()))[1] + REMEMBERED_CALLS < call:
            del self.ends[next(iter(self.ends))]
        return end[0] if end else None

    def note_end(self, call: int, window: Window, outputs: Arrays) -> None:
        if self.carried and all(name in outputs for name in self.carried.values()):
            self.ends[tuple([probe(outputs[name]) for name in self.carried.values()])] = window, call
