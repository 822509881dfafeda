"""The far end of --runner: runtime/ort/remote_python.cc sends this text to any Python from 3.8 on, and talks to it.

It keeps the weights that it has been sent, and hands each request to a worker process that holds the runtime. A crash
or a hang of the runtime thus ends only that worker, and can be told from a lost connection.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import shutil
import signal
import struct
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import IO, Any

# It ends in bytes that a terminal or a text stream would change.
GREETING = b"mpconvert's runner:\n\r\x00\x1a\xff"
# RemotePython::Outcome.
BUSY, ANSWERED, CRASHED, HUNG, STOPPED = range(5)
SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.25
COPIED_AT_ONCE = 1 << 20
# A fork also works in an emulator, which can't start its own Python again. macOS's libraries don't survive one.
FORKS = sys.platform == "linux" and hasattr(os, "fork")
PROCESSES: Any = multiprocessing.get_context("fork" if FORKS else "spawn")


class Link:
    """The standard streams, taken aside so that nothing else reads them or prints into them."""

    def __init__(self) -> None:
        self.input, self.output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        if sys.platform == "win32":
            import msvcrt

            for stream in (self.input, self.output):
                msvcrt.setmode(stream.fileno(), os.O_BINARY)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.last_sent = time.monotonic()

    def read(self, size: int) -> bytes:
        data = self.input.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def number(self, code: str = "<Q") -> Any:
        return struct.unpack(code, self.read(8))[0]

    def blob(self) -> bytes:
        return self.read(self.number())

    def send(self, *parts: bytes) -> None:
        self.output.writelines(parts)
        self.output.flush()
        self.last_sent = time.monotonic()

    def show_life(self) -> None:
        """Also how a lost connection is noticed while a worker is busy."""
        if time.monotonic() - self.last_sent >= SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self.send(bytes([BUSY]))


class Worker:
    def __init__(self, source: bytes, log: Path) -> None:
        self.log = log
        self.pipe, far_end = PROCESSES.Pipe()
        scope = {"__name__": "__worker__", "CONNECTION": far_end, "LOG": str(log)}
        self.process = PROCESSES.Process(target=exec, args=(source, scope))
        self.process.start()
        far_end.close()

    def ask(self, folder: Path, request: bytes, seconds: float, link: Link) -> tuple[int, bytes]:
        with contextlib.suppress(OSError):  # reading tells how it ended
            self.pipe.send(str(folder))
            self.pipe.send_bytes(request)
        deadline = time.monotonic() + seconds
        while not self.has_spoken(min(SECONDS_BETWEEN_SIGNS_OF_LIFE, seconds)):
            if time.monotonic() >= deadline:
                return HUNG, b""
            link.show_life()
        try:
            return ANSWERED, self.pipe.recv_bytes()
        except (EOFError, OSError):
            return self.cause_of_death()

    def has_spoken(self, seconds: float) -> bool:
        try:
            return bool(self.pipe.poll(seconds))
        except OSError:  # Windows, once the other end is closed
            return True

    def cause_of_death(self) -> tuple[int, bytes]:
        self.process.join(5)
        code = self.process.exitcode
        cause, outcome = f"exit {code}", CRASHED
        if code is not None and code < 0:
            cause = signal.strsignal(-code) or f"signal {-code}"
            if -code in [getattr(signal, "SIG" + name, 0) for name in ("KILL", "TERM", "INT", "HUP", "QUIT", "XCPU")]:
                outcome = STOPPED
        words = self.log.read_bytes().replace(b"\0", b"").strip().splitlines() if self.log.exists() else []
        return outcome, b": ".join([cause.encode(), *words[-1:]])

    def end(self) -> None:
        self.process.kill()
        self.process.join(5)
        self.pipe.close()


def receive_files(link: Link, store: IO[bytes], folder: Path) -> None:
    """Adds the new pieces to the store, and joins a model's files from its pieces."""
    store.seek(0, os.SEEK_END)
    for _ in range(link.number()):
        for left in range(link.number(), 0, -COPIED_AT_ONCE):
            store.write(link.read(min(left, COPIED_AT_ONCE)))
    for _ in range(link.number()):
        path = (folder / link.blob().decode("utf-8", "surrogateescape")).resolve()
        if folder not in path.parents:
            raise ValueError("a file of the model lies outside its folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for offset, length in struct.iter_unpack("<QQ", link.read(16 * link.number())):
                store.seek(offset)
                for left in range(length, 0, -COPIED_AT_ONCE):
                    file.write(store.read(min(left, COPIED_AT_ONCE)))
                    link.show_life()


def serve(link: Link, folder: Path, workers: dict[int, Worker]) -> None:
    link.send(GREETING)
    source, count = link.blob(), 0
    with (folder / "pieces").open("w+b") as store:
        while True:
            count += 1
            key, seconds, files = link.number(), link.number("<d"), folder / f"model{count}"
            receive_files(link, store, files)
            request = link.blob()
            outcome, answer = ANSWERED, b""
            if request:
                if key not in workers:
                    workers[key] = Worker(source, folder / f"log{key}")
                outcome, answer = workers[key].ask(files, request, seconds, link)
            if key in workers and (outcome != ANSWERED or not request):
                workers.pop(key).end()
            shutil.rmtree(files, ignore_errors=True)  # Windows keeps those that are in use, until the end
            link.send(bytes([outcome]), struct.pack("<Q", len(answer)), answer)


def clean_up_after_a_kill(folder: Path, ready: Any) -> None:
    os.setsid()  # out of reach of whatever kills the supervisor's session
    ready.send(True)
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
    shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    link = Link()
    workers: dict[int, Worker] = {}
    folder = Path(tempfile.gettempdir()).resolve() / f"mpconvert-{uuid.uuid4().hex}"
    if FORKS:
        near_end, far_end = PROCESSES.Pipe()
        PROCESSES.Process(target=clean_up_after_a_kill, args=(folder, far_end)).start()
        far_end.close()
        near_end.recv()
    folder.mkdir(0o700)
    try:
        with contextlib.suppress(EOFError):
            serve(link, folder, workers)
    finally:
        for worker in workers.values():
            worker.end()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
