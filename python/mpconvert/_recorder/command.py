"""`mpconvert record`, which becomes this process: runs the program, passes on signals, and ends as it ended."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from .recording import Recording

BAD_INPUT, COULD_NOT_FINISH = 2, 3
PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"mpconvert: {text}\n".encode(errors="replace"))


def fail(code: int, message: str) -> NoReturn:
    say(f"error: {message}")
    sys.exit(code)


def given_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python sets for itself."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
        return {name: value for name, _, value in entries if name}
    except OSError:
        return dict(os.environ)


def run_program(command: tuple[str, ...], environment: dict[str, str]) -> int:
    """Gives its wait status."""
    try:
        child = os.posix_spawnp(
            command[0], command, environment, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except (OSError, ValueError) as error:
        advice = "; put its Python first" if command[0].endswith(".py") else ""
        fail(BAD_INPUT, f"can't start {command[0]!r}: {getattr(error, 'strerror', error)}{advice}")
    while True:
        received = signal.sigwaitinfo({*PASSED_ON, signal.SIGCHLD})
        # What the terminal sends has reached the program already.
        if received.si_signo != signal.SIGCHLD and received.si_code <= 0:
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status


def main(own_folder: str, folder: str, max_calls: str, max_size: str, seed: str, quiet: str, *command: str) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
    try:
        with Recording(folder, int(max_calls), int(max_size), int(seed)) as recording:
            shutil.rmtree(own_folder, ignore_errors=True)
            environment = given_environment()
            environment["PYTHONPATH"] = recording.python_path(environment.get("PYTHONPATH"))
            status = run_program(command, environment)
    except OSError as error:
        shutil.rmtree(own_folder, ignore_errors=True)
        if isinstance(error, (FileExistsError, NotADirectoryError)):
            fail(BAD_INPUT, f"-o {folder!r} must be a folder")
        fail(COULD_NOT_FINISH, f"can't write to {folder!r}: {error.strerror}")
    for line in [] if quiet else recording.lines:
        say(line)
    for warning in recording.warnings:
        say(f"warning: {warning}")
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
        sys.exit(128 + number)  # a container's first process can't kill itself
    sys.exit(os.WEXITSTATUS(status))
