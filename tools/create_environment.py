"""Creates a conda environment through py-rattler. ./dev runs this on a machine that has no conda tool."""

import argparse
import asyncio
import re
from pathlib import Path

from rattler import MatchSpec, VirtualPackage, install, solve


def read_lists(file: Path) -> dict[str, list[str]]:
    """The top-level lists of an environment file, which is all of YAML that ours use."""
    lists: dict[str, list[str]] = {}
    current: list[str] = []
    for line in (line.split("#")[0].strip() for line in file.read_text().splitlines()):
        if line.startswith("- "):
            current.append(line[2:])
        elif line.endswith(":"):
            current = lists.setdefault(line[:-1], [])
    return lists


async def create(file: Path, prefix: Path) -> None:
    lists = read_lists(file)
    # As micromamba reads it, name=3.13=build takes 3.13.4 too. Rattler would take only 3.13.0.
    texts = [re.sub(r"^([\w-]+=[\d.]*\d)=", r"\1.*=", spec) for spec in lists["dependencies"]]
    specs = [MatchSpec(text, strict=False) for text in texts]
    records = await solve(lists["channels"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, execute_link_scripts=True, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    asyncio.run(create(arguments.file, arguments.prefix))
