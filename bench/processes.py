"""The time and peak memory of a whole process."""

import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path


def measure_process(*command: str | Path) -> tuple[float, float]:
    """Seconds and peak resident megabytes. The command must succeed."""
    peaks = [0.0]

    # The kernel's own account, in wait4(), would include this Python's memory from before the exec.
    def watch() -> None:
        with suppress(OSError):
            while process.returncode is None:
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                peaks.extend(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM"))
                time.sleep(0.01)

    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    threading.Thread(target=watch, daemon=True).start()
    if process.wait() != 0:
        raise SystemExit(f"exit {process.returncode}: {' '.join(map(str, command))}")
    return time.perf_counter() - start, max(peaks)
