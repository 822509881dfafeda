"""Writes the Python package's typed keywords from the option table: ./dev exec python tools/generate_keywords.py"""

import os
import re
import subprocess
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "python" / "mpconvert" / "_keywords.py"
COMMANDS = ("convert", "calibrate", "validate", "compare")
# These are the functions' own parameters, or only print.
NO_KEYWORDS = {"model", "data", "output", "dtype", "print_config", "version", "help"}
# By the name of the value in the help. Any other takes a number or the command line's text.
TYPES = {"FILE": "StrPath", "DIR": "StrPath", "N": "int", "HZ": "int", "GLOB": "str", "NAME": "str", "TYPE": "str"}
TYPES |= {"CMD": "str", "COMMAND": "str", "SIZE": "int | str", "R,G,B": "Numbers", "SIDE|HxW": "Numbers"}
KEYWORD_TYPES = {"eval_data": "Data", "labels": "StrPath | Iterable[Any]", "config": "StrPath | Sequence[StrPath]"}
HEADER = '''"""The options as typed keywords. tools/generate_keywords.py writes this file from the option table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from mpconvert._samples import Data, StrPath

Numbers = float | Iterable[float] | str
'''


def type_of(value: str, is_repeatable: bool) -> str:
    if not value:
        return "bool"
    if "=" in value and is_repeatable:
        return "Mapping[str, Any] | Sequence[str]"
    words = [] if value in TYPES else [word for word in value.split("|") if re.fullmatch(r"[a-z].*|\w+\d", word)]
    if not words:
        return "Sequence[str]" if is_repeatable else TYPES.get(value, "float | str")
    # The command takes other spellings too, as float16.
    other = "StrPath" if value.endswith("FILE") else "str" if words == value.split("|") else "float | str"
    return f"Literal{words} | {other}"


def keywords_module(program: str | Path) -> str:
    table = subprocess.check_output([program, "help", "markdown"], text=True)
    groups: dict[tuple[str, ...], list[str]] = {}
    aliases, dtype = {}, ""
    for flags, value, meaning, takers in re.findall(
        r"^\| `(-[\w-]+(?:, [\w-]+)?) ?(.*)` \| (.*) \| (.*) \|$", table, re.M
    ):
        flag, *others = (name.lstrip("-").replace("-", "_") for name in flags.split(", "))
        key, value = flag if value else flag.removeprefix("no_"), value.replace("\\|", "|")
        aliases.update({other: key for other in [flag, *others] if other != key and len(other) > 1})
        kind = KEYWORD_TYPES.get(key) or type_of(value, "; repeatable" in meaning)
        dtype = kind if key == "dtype" else dtype
        commands = tuple(name for name in COMMANDS if takers == "all" or name in takers.split(", "))
        if commands and key not in NO_KEYWORDS:
            text = ("" if key == flag else "If False: ") + meaning.replace("\\|", "|").replace("; repeatable", "")
            text = "\n    ".join(textwrap.wrap(text.replace("\\", "\\\\").replace('"', "'"), 108))
            groups.setdefault(commands, []).append(f'    {key}: {kind} | None\n    """{text}."""\n')
    names = {commands: "_Of" + "".join(name.title() for name in commands) for commands in groups}
    source = f"{HEADER}DType = {dtype}\nALIASES = {aliases}\n"
    for commands, lines in groups.items():
        source += f"class {names[commands]}(TypedDict, total=False):\n{''.join(lines)}"
    for command in COMMANDS:
        bases = ", ".join(name for commands, name in names.items() if command in commands)
        source += f"class {command.title()}Options({bases}):\n    pass\n"
    return subprocess.check_output(["ruff", "format", "--stdin-filename", TARGET], input=source, text=True, cwd=ROOT)


if __name__ == "__main__":
    TARGET.write_text(keywords_module(os.environ.get("MPCONVERT_TOOL", ROOT / "build" / "mpconvert")))
