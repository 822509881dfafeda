"""The runtime, Python and a metric command die with us, end if they hang, and are not blamed for a kill."""

import json
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from exported import save_language_model, sentences
from harness import TOOL, mpconvert
from small_models import save_perceptron

CONVERT = ("model.onnx", "--dtype", "fp16", "--data", "data", "--no-search")
SCORED = (*CONVERT, "--max-metric-drop", "1", "--metric-command")
TOKENIZED = ("text/model.onnx", "--dtype", "fp16", "--data", "text.txt")
PYTHON = {"MPCONVERT_PYTHON": "./child"}


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_perceptron(tmp_path)
    save_language_model(tmp_path / "text")
    Path("text.txt").write_text(sentences(2))


def child(script):
    Path("child").write_text(f"#!/bin/sh\n{script}\n")
    Path("child").chmod(0o755)
    return "./child"


def to_the_runtime(name):
    """A metric command that sends the runtime a signal once, which is before the original runs there."""
    return child(f"""tool=$PPID
until [ /proc/$tool/exe -ef {TOOL} ]; do tool=$(awk '/^PPid/ {{print $2}}' /proc/$tool/status); done
mkdir once && for pid in $(cat /proc/$tool/task/*/children); do
  [ "$(cat /proc/$pid/comm)" = mpconvert-ort ] && kill -s {name} $pid
done
echo 1""")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("arguments", [(*SCORED, "./child"), TOKENIZED])
def test_descendants_die_with_us(arguments, number):
    """All of them hold a pipe, which ends when the last has gone. `timeout` makes a process group of its own."""
    child("exec 3>alive; trap '' INT TERM HUP; sleep 300 & timeout 300 sh -c 'echo >&3; sleep 300'")
    os.mkfifo("alive")
    with (
        subprocess.Popen(
            [TOOL, *arguments], env=os.environ | PYTHON, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as tool,
        open("alive", "rb", buffering=0) as alive,
    ):
        assert alive.read(1) == b"\n"
        tool.send_signal(number)
        assert tool.wait() == -number
        assert select.select([alive], [], [], 60)[0] and alive.read(1) == b""


def test_what_a_command_leaves_running_is_ended_and_not_waited_for():
    os.mkfifo("alive")
    alive = os.open("alive", os.O_RDONLY | os.O_NONBLOCK)
    mpconvert(*SCORED, child("exec 3>alive; sleep 600 & echo 1"))
    assert select.select([alive], [], [], 60)[0] and os.read(alive, 1) == b""
    os.close(alive)


@pytest.mark.parametrize(("arguments", "name"), [((*SCORED, "./child"), "--metric-command"), (TOKENIZED, "Python")])
@pytest.mark.parametrize(
    ("script", "cause"), [("sleep 600", "hung"), ("yes", "hung"), ("kill -s KILL $$", "was stopped from outside")]
)
def test_a_hang_or_a_kill_is_exit_3(arguments, name, script, cause):
    child(script)
    timeout = ["--command-timeout", 0.2] if cause == "hung" else []
    assert f"{name} {cause}" in mpconvert(*arguments, *timeout, env=PYTHON, expect=3).stderr
    assert not list(Path().rglob("*.fp16.*"))


@pytest.mark.parametrize("name", ["KILL", "TERM"])
def test_a_runtime_that_is_killed_is_exit_3(name):
    done = mpconvert(*SCORED, to_the_runtime(name), "--runtime", "auto", expect=3)
    assert "ONNX Runtime was stopped from outside" in done.stderr


def test_a_runtime_that_hangs_on_the_original_is_given_up():
    done = mpconvert(*SCORED, to_the_runtime("STOP"), "--runtime", "auto", "--runtime-timeout", 1, "--report", "-")
    assert "it hung" in str(json.loads(done.stdout)["proof_reasons"])


@pytest.mark.parametrize("ending", ["\n", " \r\n\n"])
def test_a_command_may_end_in_a_line_end(ending):
    mpconvert(
        *SCORED, child('cd / && ls "$1/000.npz" >/dev/stderr && echo 1 >/dev/stdout') + ending, env={"TMPDIR": "."}
    )


def test_a_missing_tmpdir_is_named():
    assert "(set TMPDIR)" in mpconvert(*SCORED, child("echo 1"), env={"TMPDIR": "missing"}, expect=3).stderr


def test_children_run_when_our_own_streams_are_closed():
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", TOOL, *SCORED, child("echo 1"), "--quiet"], check=True)
    assert json.loads(Path("model.fp16.report.json").read_text())["verdict"] == "pass"
