"""Shows what the command prints, with its line of progress where that can be redrawn."""

from __future__ import annotations

import codecs
import fcntl
import os
import re
import shutil
import struct
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import suppress

CLEAR_LINE = "\r\033[K"


def open_channel() -> tuple[int, int]:
    """Our end and the command's. It draws progress only on a terminal, so for a notebook it is given one."""
    with suppress(OSError, AttributeError, ValueError):
        if "ipykernel" in sys.modules or sys.stderr.isatty():
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            columns, rows = shutil.get_terminal_size((100, 24))
            fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
            return ours, theirs
    return os.pipe()


def pieces(channel: int) -> Iterator[str]:
    """Whole lines, and each line of progress as it is drawn, which starts with CLEAR_LINE."""
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with suppress(OSError):  # how a terminal says that its other end is closed
        while chunk := os.read(channel, 1 << 16):
            *whole, rest = re.split(r"(?<=\n)|(?=\r\033\[K)", rest + decoder.decode(chunk))
            yield from filter(None, whole)
            if rest.startswith(CLEAR_LINE):
                yield rest
                rest = ""
    if rest:
        yield rest


def show(channel: int, hidden: str) -> str:
    """Copies it to sys.stderr, without `hidden`. Gives the error that it ends with instead."""
    error, width = "", 0
    for piece in pieces(channel):
        text = piece.removeprefix(CLEAR_LINE).replace(hidden, "")
        if piece.startswith(CLEAR_LINE):
            # Notebooks know the carriage return, but not how to clear a line.
            sys.stderr.write(f"\r{' ' * width}\r")
            width = 0 if text.endswith("\n") else len(text)
        if error or text.startswith("mpconvert: "):
            error += text
        else:
            sys.stderr.write(text)
        sys.stderr.flush()
    return error
