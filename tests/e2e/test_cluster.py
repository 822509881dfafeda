"""The Dask sample, with two workers on loopback."""

import subprocess
import sys

from harness import FASHION, ROOT, TOOL, mpconvert


def test_two_workers_give_the_statistics_of_a_single_run(tmp_path):
    case = [FASHION / "model.onnx", "--data", FASHION / "data", "--max-examples", "21", "--threads", "1"]
    mpconvert("calibrate", *case, "--stats-only", "--stats", tmp_path / "single.json")
    script = ROOT / "samples" / "cluster" / "calibrate_on_dask.py"
    command = [sys.executable, script, *case, "--tool", TOOL, "--workers", "2", "-o", tmp_path / "cluster.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert "2 shards" in done.stdout
    assert (tmp_path / "cluster.json").read_bytes() == (tmp_path / "single.json").read_bytes()
