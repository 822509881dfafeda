"""A recording from start to end: what the command and the context manager share."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from .gather import gather
from .selection import Limits

# Calibration gains little past some hundred samples, and a quarter of these still gives a verdict.
DEFAULT_LIMITS = Limits(calls=200, size=500_000_000)
PACKAGE = "_mpconvert_recorder"
# Python runs the first module of this name on its path as it starts. This one then gives way to the one that it hid.
SITECUSTOMIZE = """\
import sys
if sys.version_info >= (3, 9):
    import {package}.hook
    {package}.hook.Hook(*{settings!a})
sys.path[:] = [folder for folder in sys.path if folder != {site!a}]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
"""


class Recording:
    """A context in which each Python that has `python_path()` records. A limit of 0 is the default."""

    def __init__(self, folder: str, max_calls: int, max_size: int, seed: int) -> None:
        self.shown, self.target = folder, Path(folder).absolute()
        self.limits, self.seed = Limits(max_calls or DEFAULT_LIMITS.calls, max_size or DEFAULT_LIMITS.size), seed
        self.process = os.getpid()
        self.lines: list[str] = []
        self.warnings: list[str] = []

    def __enter__(self) -> Recording:
        with ExitStack() as stack:
            if not self.target.is_dir():
                self.target.mkdir(0o700, parents=True)
                stack.callback(self.remove_if_empty)
            self.hidden = Path(tempfile.mkdtemp(prefix=".mpconvert-", suffix=".tmp", dir=self.target))
            stack.callback(shutil.rmtree, self.hidden, ignore_errors=True)
            (self.hidden / "spool").mkdir()
            self.settings = (str(self.hidden / "spool"), *self.limits, self.seed)
            # Not in the target, whose name may hold the colon that parts a PYTHONPATH.
            self.site = os.path.abspath(tempfile.mkdtemp(prefix="mpconvert-"))
            stack.callback(shutil.rmtree, self.site, ignore_errors=True)
            package = f"{PACKAGE}_{os.urandom(4).hex()}"  # recordings may nest
            shutil.copytree(Path(__file__).parent, Path(self.site, package), copy_function=shutil.copyfile)
            os.chmod(Path(self.site, package), 0o700)
            start = SITECUSTOMIZE.format(package=package, settings=self.settings, site=self.site)
            Path(self.site, "sitecustomize.py").write_text(start)
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        if os.getpid() != self.process:
            return  # a fork leaves the block, and its parent records on
        with self.cleanup:
            # A process that lives on finds its folder gone, and stops recording.
            os.rename(self.hidden / "spool", self.hidden / "ended")
            self.lines, self.warnings = gather(self.hidden / "ended", self.target, self.limits, self.shown)

    def python_path(self, earlier: str | None) -> str:
        return os.pathsep.join(filter(None, [self.site, earlier]))

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.target.rmdir()
