"""Run benchmarks. Each prints a Markdown table that holds mpconvert against a peer in the same run."""

import argparse
import importlib
import os
import sys
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} (default: all)")
    parser.epilog = "Options after the names go to each benchmark: try ./dev bench NAME --help."
    words = sys.argv[1:]
    first_option = next((index for index, word in enumerate(words) if word.startswith("-")), len(words))
    asks_for_help = first_option == 0 and {"-h", "--help"} & set(words)
    names = parser.parse_args(words if asks_for_help else words[:first_option]).names
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"no benchmark is called {', '.join(unknown)}; choose from {', '.join(NAMES)}")
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["NNCF_CI"] = "1"  # the peers send no usage reports
    for name in names or NAMES:
        print(f"\n## {name}\n", flush=True)
        sys.argv = [f"./dev bench {name}", *words[first_option:]]
        importlib.import_module(f"bench_{name}").main()


if __name__ == "__main__":
    main()
