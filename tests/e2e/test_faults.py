"""Whatever stops a run, the outputs are the earlier ones or the new ones, whole, with nothing left beside them."""

import hashlib
import json
import os
import re
import resource
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from harness import TOOL, helper_program, make_model, mpconvert, save_case
from onnx import TensorProto, numpy_helper

SIDE = 1024
FORMS = [[], ["--external-data", "one"], ["--external-data", "many"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """32 MB, so that writing it takes long enough to be caught at."""
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(8))
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.standard_normal((SIDE, SIDE), np.float32) / 32 for i in range(8)}
    text = f"g (float[1,{SIDE}] v0) => (float[1,{SIDE}] v8) {{ {body} }}"
    return save_case(tmp_path_factory.mktemp("faults"), make_model(text, **weights))[0]


def arguments(model, folder, dtype, *options):
    return [model, "--dtype", dtype, "--no-validate", "-o", folder / "out.onnx", *options]


def start(arguments, **how):
    return subprocess.Popen([TOOL, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **how)


def contents(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def assert_whole(folder, model, with_report=True):
    """The model loads, has the weights that its type should give, and is the one that the report describes."""
    written = onnx.load(folder / "out.onnx").graph.initializer
    originals = onnx.load(model).graph.initializer
    for actual, original in zip(written, originals, strict=True):
        np.testing.assert_allclose(
            numpy_helper.to_array(actual)[-1].astype(np.float32), numpy_helper.to_array(original)[-1], atol=1e-3
        )
    dtype = {TensorProto.FLOAT16: "fp16", TensorProto.BFLOAT16: "bf16"}[written[0].data_type]
    assert not with_report or json.loads((folder / "out.report.json").read_text())["options"]["dtype"] == dtype


def stop_while_writing(process, folder):
    """Lets it run in short steps until it has a file in `folder` open. False if it ended first."""
    descriptors = f"/proc/{process.pid}/fd"
    while True:
        os.kill(process.pid, signal.SIGSTOP)
        if os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code != os.CLD_STOPPED:
            return False
        if any(os.readlink(f"{descriptors}/{name}").startswith(f"{folder}/") for name in os.listdir(descriptors)):
            return True
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(0.0005)


def interrupt(arguments, folder, number):
    """Sends the signal while an output is open, and returns the exit status. Tries again if the run got past that."""
    for _ in range(20):
        with start(arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            if stop_while_writing(process, folder):
                process.send_signal(number)
                process.send_signal(signal.SIGCONT)
                if process.wait() != 0:
                    return process.returncode
    raise AssertionError("the run was never caught writing")


@pytest.mark.parametrize("options", FORMS)
def test_full_disk(tmp_path, model, options):
    mpconvert(*arguments(model, tmp_path, "fp16", *options))
    before = contents(tmp_path)
    # A limit on file size fails a write half way, as a full disk does, and needs no privileges.
    process = start(
        arguments(model, tmp_path, "bf16", *options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    message = process.communicate()[1]
    assert process.returncode == 3 and "can't write" in message and "out.onnx" in message
    assert contents(tmp_path) == before


def test_full_disk_at_the_report_keeps_the_model(tmp_path):
    small, _ = save_case(tmp_path, make_model("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    (tmp_path / "out").mkdir()
    mpconvert(*arguments(small, tmp_path / "out", "fp16"))
    before = contents(tmp_path / "out")
    process = start(
        arguments(small, tmp_path / "out", "bf16"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert "out.report.json" in process.communicate()[1] and process.returncode == 3
    assert contents(tmp_path / "out") == before


def test_outputs_reach_the_disk_before_they_replace_the_earlier_ones(tmp_path, model):
    command = [
        helper_program("valgrind"),
        "--tool=none",
        "--trace-syscalls=yes",
        TOOL,
        *arguments(model, tmp_path, "fp16"),
    ]
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    trace = subprocess.run(
        [*command, "--no-validate"], capture_output=True, text=True, env=environment, check=True
    ).stderr
    calls = re.findall(r"sys_(fdatasync|fsync|rename) ", trace)
    assert calls[: calls.index("rename")].count("fdatasync") >= calls.count("rename") >= 2
    assert calls[-1] == "fsync"


def test_read_only_folder(tmp_path, model):
    mpconvert(*arguments(model, tmp_path, "fp16"))
    before = contents(tmp_path)
    tmp_path.chmod(0o555)
    # Root ignores permissions, unless it gives that power up.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*unprivileged, TOOL, *arguments(model, tmp_path, "bf16")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    tmp_path.chmod(0o755)
    assert done.returncode == 3 and "Permission denied" in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("options", FORMS[:2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_during_the_write(tmp_path, model, number, options):
    mpconvert(*arguments(model, tmp_path, "fp16", *options))
    assert interrupt(arguments(model, tmp_path, "bf16", *options), tmp_path, number) == -number
    # Nothing can put a kill off until the last rename is done.
    assert_whole(tmp_path, model, with_report=number != signal.SIGKILL)
    assert number == signal.SIGKILL or not list(tmp_path.glob(".*"))


def test_model_that_shrinks_while_in_use(tmp_path, model):
    source, results = tmp_path / "model.onnx", tmp_path / "results"
    source.write_bytes(model.read_bytes())
    results.mkdir()
    for _ in range(20):
        with start(arguments(source, results, "fp16")) as process:
            if stop_while_writing(process, results):
                os.truncate(source, 0)
                process.send_signal(signal.SIGCONT)
            message = process.communicate()[1]
        if process.returncode != 0:
            break
        source.write_bytes(model.read_bytes())
    assert process.returncode == 3 and "shrank" in message


def test_interrupted_run_leaves_no_files(tmp_path, model):
    command = ["run", model, "--synthetic", "100000", "-o", tmp_path]
    assert interrupt(command, tmp_path, signal.SIGINT) == -signal.SIGINT
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", FORMS)
def test_runs_that_share_an_output(tmp_path, model, options):
    processes = [start(arguments(model, tmp_path, dtype, *options)) for dtype in ("fp16", "bf16") * 2]
    for process in processes:
        message = process.communicate()[1]
        assert process.returncode == 0, message
    assert_whole(tmp_path, model)
    needed = {
        entry.value
        for tensor in onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }
    assert set(contents(tmp_path)) == needed | {"out.onnx", "out.report.json"}


@pytest.mark.parametrize("target", ["model.onnx", "./sub/../model.onnx", "link.onnx", "hard.onnx", "weights.bin"])
@pytest.mark.parametrize("option", ["-o", "--report"])
def test_output_that_is_an_input(tmp_path, option, target):
    small = make_model("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=np.ones((32, 32)))
    onnx.save(small, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    (tmp_path / "link.onnx").symlink_to("model.onnx")
    (tmp_path / "hard.onnx").hardlink_to(tmp_path / "model.onnx")
    before = contents(tmp_path)
    (tmp_path / "sub").mkdir()
    assert "overwrite" in mpconvert("model.onnx", "--dtype", "fp16", option, target, cwd=tmp_path, expect=2).stderr
    (tmp_path / "sub").rmdir()
    assert contents(tmp_path) == before
