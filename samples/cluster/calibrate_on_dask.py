"""Calibrate on a Dask cluster: each task observes one shard of the samples, and the shards are merged here.

Other options, such as --preprocess imagenet, are passed on to `mpconvert calibrate`.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from distributed import Client, LocalCluster


def run_tool(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip() or f"{command[0]} ended with status {done.returncode}")


def calibrate_shard(command: list[str], index: int, count: int) -> bytes:
    """Runs on a worker. The statistics travel back through Dask, so workers need no folder to write to together."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "shard.stats.json"
        run_tool([*command, "--stats-only", "--shard", f"{index}/{count}", "--stats", str(path)])
        return path.read_bytes()


def calibrate(client: Client, command: list[str], shard_count: int, output: Path) -> None:
    tasks = [client.submit(calibrate_shard, command, index, shard_count, pure=False) for index in range(shard_count)]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.stats.json" for index in range(shard_count)]
        for path, task in zip(paths, tasks, strict=True):
            path.write_bytes(task.result())
        run_tool([command[0], "merge", *map(str, paths), "-o", str(output)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", type=Path, help="every worker must see it at this path")
    parser.add_argument("--data", type=Path, required=True, help="every worker must see it at this path")
    parser.add_argument("-o", "--output", type=Path, help="default: MODEL.stats.json")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="default: start a cluster on this machine")
    parser.add_argument("--workers", type=int, default=2, help="of the local cluster (default: %(default)s)")
    parser.add_argument("--shards", type=int, help="default: one for each worker")
    parser.add_argument("--tool", default="mpconvert", help="the program, here and on the workers")
    arguments, passed_on = parser.parse_known_args()
    if arguments.workers < 1 or (arguments.shards is not None and arguments.shards < 1):
        parser.error("--workers and --shards must be at least 1")
    if not shutil.which(arguments.tool):
        parser.error(f"can't find {arguments.tool}; give its path with --tool")
    tool = os.path.abspath(arguments.tool) if os.sep in arguments.tool else arguments.tool
    output = arguments.output or arguments.model.with_suffix(".stats.json")
    command = [tool, "calibrate", str(arguments.model.absolute()), "--data", str(arguments.data.absolute()), *passed_on]

    with ExitStack() as stack:
        cluster = arguments.scheduler
        if not cluster:
            cluster = stack.enter_context(
                LocalCluster(
                    host="127.0.0.1", n_workers=arguments.workers, threads_per_worker=1, dashboard_address=None
                )
            )
            if not any(option.startswith("--threads") for option in passed_on):
                command += ["--threads", str(max((os.cpu_count() or 1) // arguments.workers, 1))]
        try:
            client = stack.enter_context(Client(cluster))
            client.wait_for_workers(1)
            shard_count = arguments.shards or len(client.nthreads())
            calibrate(client, command, shard_count, output)
        except (RuntimeError, OSError) as error:
            raise SystemExit(str(error)) from None
    print(f"{output}: merged from {shard_count} shards")


if __name__ == "__main__":
    main()
