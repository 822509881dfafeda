"""Waits for ONNX Runtime to be imported. Every Python that the program starts loads this, so it imports little."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SESSIONS_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"


class Hook:
    """A finder on sys.meta_path. The settings are those of sessions.Recorder."""

    def __init__(self, *settings: Any) -> None:
        self.settings = settings
        self.recorder: Any = None
        self.is_finding = False
        if SESSIONS_MODULE in sys.modules:
            self.start(sys.modules[SESSIONS_MODULE])
        else:
            sys.meta_path.insert(0, self)

    def start(self, module: Any) -> None:
        try:
            from .sessions import Recorder
        except ModuleNotFoundError:
            return  # the program has outlived the recording
        self.recorder = Recorder(module, *self.settings)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self.recorder:
            self.recorder.stop()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != SESSIONS_MODULE or self.is_finding:
            return None
        from importlib.util import find_spec

        self.is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self.is_finding = False
        if spec and spec.loader:
            spec.loader = StartingLoader(spec.loader, self)
        return spec


class StartingLoader:
    def __init__(self, loader: Any, hook: Hook) -> None:
        self.loader, self.hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        self.loader.exec_module(module)
        self.hook.start(module)
