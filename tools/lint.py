"""Formats or checks the sources. Run it as ./dev format or ./dev lint, which supply the tools."""

import argparse
import graphlib
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = re.findall(r"^add_layer\((\w+)", (ROOT / "cmake" / "layers.cmake").read_text(), re.MULTILINE)
LIBRARY_OWNERS = {"onnx/": "graph", "google/protobuf": "graph", "oneapi/": "kernels", "dnnl": "kernels"}
# The cycles that are let stand, each by the include that closes it. Add none.
BACK_EDGES = {
    ("calibration/scan.cc", "calibration/histogram.cc"),
    ("calibration/scan.cc", "calibration/statistics.cc"),
    ("core/minifloat.cc", "core/cast.cc"),
    ("data/text/text_records.cc", "data/sample_files.cc"),
    ("gradients/rule.cc", "gradients/backward_builder.cc"),
    ("graph/extra_schemas.cc", "graph/schema.cc"),
    ("kernels/product_precision.cc", "kernels/onednn.cc"),
    ("runtime/multiply_adds.cc", "runtime/interpreter.cc"),
}
INCLUDE = re.compile(r'^#include [<"]([^>"]+)[>"]', re.MULTILINE)
STAMPS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "mpconvert" / "tidy"


def run(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def project_files() -> list[Path]:
    listing = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    return [Path(name) for name in listing.splitlines() if (ROOT / name).is_file()]


@cache
def includes(file: Path) -> list[str]:
    return INCLUDE.findall((ROOT / file).read_text())


def check_layering(files: list[Path]) -> bool:
    faults = []
    for file in (file for file in files if file.parts[0] in LAYERS):
        layer = file.parts[0]
        for header in includes(file):
            if header.split("/")[0] in LAYERS[LAYERS.index(layer) + 1 :]:
                faults.append(f"{file}: {layer}/ may not include {header}, which is in a later layer")
            for prefix, owner in LIBRARY_OWNERS.items():
                if header.startswith(prefix) and layer != owner:
                    faults.append(f"{file}: only {owner}/ may include {header}")
    for fault in faults:
        print(fault)
    return not faults


def check_cycles(files: list[Path]) -> bool:
    """Among headers, and among sources, each of which needs the sources of the headers that it includes."""
    needs = {}
    for file in (file for file in files if file.parts[0] in LAYERS):
        needed = {str(Path(header).with_suffix(file.suffix)) for header in includes(file)}
        needs[str(file)] = {other for other in needed if other != str(file) and (str(file), other) not in BACK_EDGES}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        print("these include each other in a cycle:", " -> ".join(reversed(error.args[1])))
        return False
    return True


def stamp_for(file: Path) -> Path:
    """Names a file's clean result by all that it reads, so that only changed files are linted again."""
    read, pending = {Path(".clang-tidy"), Path("environment-lint.yml"), file}, [file]
    while pending:
        for header in includes(pending.pop()):
            for path in (Path(header), Path("tests", header)):
                if path not in read and (ROOT / path).is_file():
                    read.add(path)
                    pending.append(path)
    return STAMPS / hashlib.sha256(b"".join((ROOT / path).read_bytes() for path in sorted(read))).hexdigest()


def tidy(tool: Path, file: Path) -> bool:
    stamp = stamp_for(file)
    if stamp.exists():
        return True
    # The compile commands are GCC's: Clang must be told where that compiler keeps its headers.
    prefix = Path(sys.prefix)
    sysroot = next(prefix.glob("*-conda-linux-gnu/sysroot"))
    flags = [f"--gcc-toolchain={prefix}", f"--sysroot={sysroot}", "-w", "-Wno-unknown-warning-option"]
    flags += [f"-idirafter{folder}" for folder in prefix.glob("lib/gcc/*/*/include")]
    flags.append(f"-idirafter{ROOT / 'pipeline'}")  # the sample includes <mpconvert.h> as it is installed
    command = [str(tool), "--quiet", "-p", "build-lint", *(f"--extra-arg={flag}" for flag in flags), str(file)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    STAMPS.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true")
    parser.add_argument("--lint", action="store_false", dest="format")
    parser.add_argument("--clang-tools", type=Path, required=True)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; default: the whole project")
    arguments = parser.parse_args()
    wanted = [path.resolve() for path in arguments.paths] or [ROOT]
    files = [file for file in project_files() if any((ROOT / file).is_relative_to(path) for path in wanted)]
    cpp = [file for file in files if file.suffix in (".cc", ".h")]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if file.parts[0] != "tests"]
    clang_format = arguments.clang_tools / "clang-format"

    if arguments.format:
        results = [not cpp or run(clang_format, "-i", *cpp)]
        if python:
            results += [run("ruff", "format", "-q", *python), run("ruff", "check", "-q", "--fix", *python)]
        return 0 if all(results) else 1

    results = [not cpp or run(clang_format, "--dry-run", "--Werror", *cpp), check_layering(cpp), check_cycles(cpp)]
    if python:
        results += [run("ruff", "format", "--check", *python), run("ruff", "check", *python)]
    results.append(not typed or run("mypy", *typed))
    sources = [file for file in cpp if file.suffix == ".cc"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results += pool.map(lambda file: tidy(arguments.clang_tools / "clang-tidy", file), sources)
    print(f"lint: {len(cpp)} C++ and {len(python)} Python files, {results.count(False)} checks failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
