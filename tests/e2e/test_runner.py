"""--runner checks and times the model in another Python, over its standard streams alone."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from comparing import validate
from harness import TOOL, convert, make_model, mpconvert
from runners import python, ssh_server, wait_until
from small_models import perceptron, perceptron_samples, save_perceptron, unrunnable
from test_workarounds import transpose_into_product

FP16 = ("model.onnx", "--dtype", "fp16", "--data", "data", "--runtime", "auto")
STALLS = "if is_reduced: (here / 'stalled').touch(); time.sleep(300)"


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_perceptron(tmp_path, 32)


def through(command):
    return "--runtime", "auto", "--runner", command


def left_there():
    return os.listdir("remote")


def start_and_stall(command):
    tool = subprocess.Popen([TOOL, *FP16, "--runner", command], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: Path("wrapper/stalled").exists() or tool.poll() is not None)
    assert tool.poll() is None, tool.stderr.read()
    assert left_there()
    return tool


def test_through_ssh_and_with_the_connection_killed_midway(tmp_path):
    with ssh_server(tmp_path / "ssh") as ssh:
        done = mpconvert(*FP16, "--runner", f"{ssh} {python(tmp_path)}")
        report = json.loads(Path("model.fp16.report.json").read_text())
        runtime = report["runtime"]
        assert (report["proof"], runtime["version"]) == ("strong", ort.__version__)
        assert runtime["architecture"] == platform.machine() and runtime["speedup"] > 0
        assert runtime["cpu"] in Path("/proc/cpuinfo").read_text() and f"machine  {runtime['cpu']}," in done.stdout
        assert not left_there()

        written = Path("model.fp16.onnx").read_bytes()
        # The shell's parent is the server's end of this connection.
        with start_and_stall(f"{ssh} 'echo $PPID > {tmp_path}/session;' {python(tmp_path, STALLS)}") as tool:
            os.kill(int(Path("session").read_text()), signal.SIGKILL)
            assert tool.wait(60) == 3
            assert "was lost" in tool.stderr.read()
        assert Path("model.fp16.onnx").read_bytes() == written
        wait_until(lambda: not left_there())


def test_nothing_is_left_there_if_we_are_killed(tmp_path):
    with start_and_stall(python(tmp_path, STALLS)) as tool:
        tool.kill()
    wait_until(lambda: not left_there())


def test_a_link_that_falls_silent_is_lost(tmp_path):
    command = python(tmp_path, "if is_reduced: os.kill(os.getppid(), signal.SIGSTOP)")
    assert "was lost" in mpconvert(*FP16, "--runner", command, "--command-timeout", 1.5, expect=3).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--runner", "no-such-python"), "not found"),
        (("--runner", "echo Denied >&2; echo See help >&2; exit 255;"), "exit 255: Denied / See help"),
        (("--runner", f"{sys.executable} -S"), "No module named 'numpy'"),
        (("--runner", "yes #"), "prints on and on"),
        (("--runner", "sleep 300 #", "--command-timeout", 0.1), "no answer"),
        (("--runner", rf"f() {{ {sys.executable} $* | stdbuf -o0 tr '\r' x; }}; f"), "drop any -t"),
        (("--runner", sys.executable, "--provider", "Abacus"), "has there are CPUExecutionProvider"),
        (("--runner", sys.executable, "--runtime", "openvino"), "No module named 'openvino'"),
        (("--runner", sys.executable, "--runtime", "bundled"), "not --runtime bundled"),
        (("--runtime", "openvino"), "--runner python3"),
    ],
)
def test_a_command_that_is_no_such_python_is_refused_with_the_cause(options, cause):
    assert cause in mpconvert(*FP16[:-2], *options, expect=2, env={"MPCONVERT_RUNTIME": "auto"}).stderr
    assert not Path("model.fp16.onnx").exists()


@pytest.mark.parametrize("forks", [True, False])
def test_a_crash_there_is_worked_around_and_no_weight_is_sent_again(tmp_path, forks):
    """Without fork(), it starts its workers as on Windows and macOS."""
    model, samples = transpose_into_product()
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import os\nprint('Welcome')" + ("" if forks else "\ndel os.fork"))
    command = f"tee -a sent | PYTHONPATH=site {python(tmp_path)}"
    options = ("--dtype", "fp16", "--target", "tensorrt", *through(command))
    if forks:
        result = convert(tmp_path / "case", model, samples, *options)
        assert result.report["search"]["runtime_trials"] > 2 and result.report["share"] == 1
    else:
        result = convert(tmp_path / "case", model, samples, *options, "--no-search", expect=1)
    assert "it crashed (Segmentation fault" in str([result.report["notes"], result.report["reason"]])
    weights = [each.raw_data for each in (*model.graph.initializer, *result.model.graph.initializer)]
    assert [Path("sent").read_bytes().count(data) for data in weights if len(data) > 1000] == [1] * 4
    assert not left_there()


def test_a_hang_there_is_a_finding_and_a_kill_is_not(tmp_path):
    options = (*FP16, "--no-search", "--runtime-timeout", 0.3, "--runner")
    assert "it hung" in mpconvert(*options, python(tmp_path, STALLS), expect=1).stdout
    killed = python(tmp_path, "if is_reduced: os.kill(os.getpid(), signal.SIGKILL)")
    assert "stopped from outside" in mpconvert(*options, killed, expect=3).stderr


def test_external_data_travels_and_shares_its_weights(tmp_path):
    Path("weights").mkdir()
    onnx.save(perceptron(), "split.onnx", save_as_external_data=True, location="weights/all.bin")
    command = f"tee sent | {python(tmp_path)}"
    done = mpconvert("validate", "split.onnx", "model.onnx", "--data", "data", *through(command), "--report", "-")
    assert json.loads(done.stdout)["runtime"]["min_sqnr_db"] == 200
    assert Path("sent").read_bytes().count(perceptron().graph.initializer[0].raw_data) == 1


def test_strings_sequences_scalars_and_bf16_travel(tmp_path):
    text = """g (string[2] s, float t, bool[0] e) => (string[2] echo, seq(float) both, bool[0] none) {
        echo = Identity(s) n = Neg(t) both = SequenceConstruct(t, n) none = Not(e) }"""
    samples = [{"s": np.array(["é", ""]), "t": 1.5, "e": np.zeros(0, bool)}]
    narrow = make_model("g (bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }")
    for name, model, feeds in [("a", make_model(text), samples), ("b", narrow, [{"x": [1.5, -3.0]}])]:
        report = validate(tmp_path / name, model, model, feeds, *through(sys.executable), expect=None)
        assert (report["runtime"]["verdict"], report["runtime"]["min_sqnr_db"]) == ("pass", 200)


def test_the_speed_search_profiles_there_and_its_recipe_replays_without_it(tmp_path):
    options = ("--dtype", "int8", "--objective", "speed", "--save-config", "recipe.json", "--verbose")
    result = convert(tmp_path, perceptron(), perceptron_samples(), *options, *through(python(tmp_path)))
    assert "speed: " in result.done.stderr and "can't be timed" not in result.done.stderr
    assert not left_there()
    mpconvert("--config", "recipe.json", "--runner", "none", "--runtime", "none", "-o", "again.onnx")
    assert onnx.load("again.onnx") == result.model


def abacus(folder, takes, on_load="pass"):
    """A provider that runs the kernels whose names are among these, as far as the profile tells."""
    changes = f"""
import json
ort.get_available_providers = lambda: ["AbacusExecutionProvider"]
Session.get_providers = lambda self: ["AbacusExecutionProvider"]
real_end = Session.end_profiling
def end_profiling(self):
    path = pathlib.Path(real_end(self))
    events = json.loads(path.read_text())
    for event in events:
        if event["name"].startswith({takes!r}):
            event["args"]["provider"] = "AbacusExecutionProvider"
    path.write_text("\\n".join(map(json.dumps, events)))
    return str(path)
Session.end_profiling = end_profiling"""
    on_load += """\nassert providers == [("AbacusExecutionProvider", {"beads": "7"})]; providers = None"""
    return "--provider", "Abacus", "--provider-option", "beads=7", *through(python(folder, on_load, changes))


@pytest.mark.parametrize(
    ("takes", "share", "words"),
    [
        ((), 0, "ran no node"),
        (("hidden",), 0.5, "ran 1 of 2 linear layers (50%), and left MatMul, Relu to the CPU"),
        (("hidden", "y"), 1, "ran 2 of 2 linear layers (100%), and left Relu to the CPU"),
    ],
)
def test_a_proof_counts_as_far_as_the_provider_ran_the_nodes(tmp_path, takes, share, words):
    done = mpconvert(
        "validate", "model.onnx", "model.onnx", "--data", "data", "--report", "r.json", *abacus(tmp_path, takes)
    )
    report = json.loads(Path("r.json").read_text())
    assert f"provider Abacus {words}" in done.stdout
    assert report["runtime"]["provider_share"] == share
    assert (report["proof"] == "strong", report["runtime"]["speedup"] is not None) == (share == 1, share > 0)


def test_a_provider_that_gets_the_original_wrong_too_proves_nothing(tmp_path):
    wrong = "if len(model.graph.node) == 3: model.graph.node[1].op_type = 'Neg'"
    options = abacus(tmp_path, ("hidden", "active", "y"), wrong)
    (reason,) = validate(tmp_path, perceptron(), perceptron(), perceptron_samples(8), *options)["proof_reasons"]
    assert reason.startswith("even the original has only")


def test_a_refusal_is_not_put_down_to_a_rare_type_in_the_model(tmp_path):
    on_load = "if any(each.data_type == 16 for each in model.graph.initializer): raise RuntimeError('IR too new')"
    options = ("--dtype", "bf16", "--no-search", *through(python(tmp_path, on_load)))
    assert "IR too new" in convert(tmp_path, perceptron(), perceptron_samples(), *options, expect=1).report["reason"]


def knows_the_mystery(folder, least_nodes, operator="'Relu'"):
    on_load = f"""
        for node in model.graph.node:
            if node.op_type == "Mystery" and len(model.graph.node) >= {least_nodes}:
                node.op_type, node.domain = {operator}, ""
    """
    return through(python(folder, on_load))


def test_the_interpreter_borrows_an_operator_that_only_the_runner_has(tmp_path):
    options = ("--dtype", "int8", "--min-sqnr", 25, *knows_the_mystery(tmp_path, 1))
    result = convert(tmp_path, unrunnable(), perceptron_samples(32), *options)
    assert result.report["proof"] == "strong" and "DynamicQuantizeLinear" not in result.ops()


def test_the_runtime_gives_the_verdict_on_what_it_alone_can_run(tmp_path):
    case = (tmp_path, unrunnable(), perceptron_samples(32), "--dtype", "fp16")
    report = convert(*case, *knows_the_mystery(tmp_path, 2)).report
    assert report["verdict"] == "pass" and 40 < report["min_sqnr_db"] < 100
    assert report["proof_reasons"] == ["only the CPU provider ran it, which can hide fp16's rounding and overflow"]
    wrong = knows_the_mystery(tmp_path, 2, "'Abs' if is_reduced else 'Relu'")
    assert "SQNR" in convert(*case, *wrong, expect=1).report["reason"]
    assert "SQNR" in mpconvert("validate", "model.onnx", "out.onnx", "--data", "data", *wrong, expect=1).stdout


def test_a_model_that_is_not_validated_replaces_none_that_passed():
    mpconvert(*FP16[:-2], "-o", "out.onnx")
    passed = Path("out.onnx").read_bytes()
    onnx.save(unrunnable(), "model.onnx")
    assert "the model there passed" in mpconvert(*FP16[:-2], "-o", "out.onnx", expect=1).stdout
    assert Path("out.onnx").read_bytes() == passed
    mpconvert(*FP16[:-2], "-o", "out.onnx", "--on-miss", "write")
    assert Path("out.onnx").read_bytes() != passed
