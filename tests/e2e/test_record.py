"""`mpconvert record` and `mpconvert.record()` keep what a program feeds to its models, for --data."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from exported import normal, save_translator, sentences, translations
from harness import ROOT, TOOL, make_model, mpconvert

sys.path.insert(0, str(ROOT / "python"))
from mpconvert import record

INDEX = "mpconvert-recording.json"
START = "import numpy as np, onnxruntime as ort\ndef x(value, rows=1): return np.full((rows, 32), value, 'f')\n"
CELL = """g (float[1,32] x, float[1,32] a) => (float[1,32] y, float[1,32] b) {
    h = MatMul(a, w)  s = Add(h, x)  b = Tanh(s)  y = MatMul(b, w) }"""


def linear(seed):
    return make_model("g (float[N,32] x) => (float[N,32] y) { y = MatMul(x, w) }", w=normal(seed, 32, 32))


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    for seed, name in enumerate("ab"):
        onnx.save(linear(seed), f"models/{name}.onnx")


def session(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options)


def run_recorded(program, *options, expect=0, env=None):
    Path("program.py").write_text(START + program)
    return mpconvert("record", "-o", "rec", *options, "--", sys.executable, "program.py", expect=expect, env=env)


def index_of(name="*"):
    (path,) = Path("rec").glob(f"{name}/{INDEX}")
    return json.loads(path.read_text()) | {"folder": path.parent}


def fed(name="*", key="x"):
    index = index_of(name)
    return [np.load(index["folder"] / sample["inputs"][key]) for sample in index["samples"]]


def values(name="*"):
    return [int(array.flat[0]) for array in fed(name)]


def test_every_way_to_run_a_session_is_seen():
    run_recorded("""import multiprocessing, os, subprocess, sys, threading
def work(value): ort.InferenceSession('models/a.onnx').run(None, {'x': x(value)})
if __name__ == '__main__':
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    s = ort.InferenceSession(open('models/a.onnx', 'rb').read(), options)
    s.run(output_names=['y'], input_feed={'x': x(1).tolist()})
    s.run(None, {'x': ort.OrtValue.ortvalue_from_numpy(x(2))})
    s.run_with_ort_values(None, {'x': ort.OrtValue.ortvalue_from_numpy(x(3))})
    b, memory = s.io_binding(), x(4)
    b.bind_output('y')
    b.bind_input('x', 'cpu', 0, np.float32, memory.shape, memory.ctypes.data)
    s.run_with_iobinding(b)
    memory[:] = 5
    s.run_with_iobinding(b)
    b.bind_cpu_input('x', x(6))
    s.run_with_iobinding(b)
    value = ort.OrtValue.ortvalue_from_numpy(x(7))
    b.bind_ortvalue_input('x', value)
    b.bind_ortvalue_output('y', value)
    s.run_with_iobinding(b)
    done, feed = threading.Event(), {'x': x(8)}
    s.run_async(None, feed, lambda *results: done.set(), None)
    done.wait()
    for wrong in ({'x': np.ones((9, 9), 'f')}, {'z': x(0)}, {'x': x(0), 'z': x(0)}, None):
        try: s.run(None, wrong)
        except Exception: pass
    threads = [threading.Thread(target=s.run, args=[None, {'x': x(value)}]) for value in (9, 10)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    del s, b
    for value, method in ((11, 'fork'), (12, 'spawn')):
        with multiprocessing.get_context(method).Pool(1) as pool: pool.map(work, [value])
    os._exit(0)
""")
    assert sorted(values("a")) == list(range(1, 13))
    assert os.listdir("rec") == ["a"]
    assert {path.stat().st_mode & 0o77 for path in [Path("rec"), *Path("rec").rglob("*")]} == {0}


def test_the_program_keeps_its_streams_arguments_environment_and_exit_code():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("mark = 'mine'")
    program = "import os, sys, sitecustomize as s; print(s.mark, input(), sys.argv[1:], sorted(os.environ)); exit(7)"
    command = [sys.executable, "-c", program, "--help", "-o", "--", "--x="]
    runs = [
        subprocess.run([*start, *command], input="typed", text=True, capture_output=True, env={"PYTHONPATH": "own"})
        for start in ([], [TOOL, "record", "-o", "rec", "--"])
    ]
    assert runs[0].stdout.startswith("mine typed") and (runs[1].stdout, runs[1].returncode) == (runs[0].stdout, 7)
    assert "nothing was recorded" in runs[1].stderr and not Path("rec").exists()


def test_a_signal_reaches_the_program_and_the_calls_so_far_are_kept():
    program = "ort.InferenceSession('models/a.onnx').run(None, {'x': x(1)})\nimport os, time\n"
    Path("tmp").mkdir()
    env = {"TMPDIR": os.path.abspath("tmp")}
    run_recorded(program + "os.kill(os.getppid(), 15)\ntime.sleep(60)", expect=-signal.SIGTERM, env=env)
    assert values() == [1] and not list(Path("tmp").glob("*mpconvert*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-- python", "-o DIR"),
        ("-o rec", "too few"),
        ("-o rec python program.py", "put -- before"),
        ("-o rec -- ./absent.py", "can't start './absent.py'"),
        ("-o models/a.onnx -- true", "must be a folder"),
    ],
)
def test_bad_usage(words, cause):
    assert cause in mpconvert("record", *words.split(), expect=2).stderr
    assert os.listdir() == ["models"]


def test_the_sample_is_bounded_seeded_uniform_and_has_the_extremes():
    def sample(**limits):
        run = session("models/a.onnx")
        with record("rec", **limits):
            for call in range(1000):
                run.run(None, {"x": np.full(({333: 1, 777: 500}.get(call, 300), 32), call, "f")})
        return values()

    first = sample(max_examples=40)
    assert len(first) == 40 and first == sorted(first) and {333, 777} <= set(first) and 350 < np.mean(first) < 650
    assert (index_of()["calls"], index_of()["shapes"]) == (1000, {"x": {"min": [1, 32], "max": [500, 32]}})
    assert sample(max_examples=40) == first != sample(max_examples=40, seed=1)
    sample(max_size=400_000)
    assert 300_000 < sum(file.stat().st_size for file in Path("rec/a").iterdir()) < 405_000


def test_the_sizes_that_were_seen_are_the_domain():
    onnx.save(
        make_model("g (float[1,T,32] x) => (float[1,T,32] y) { y = MatMul(x, w) }", w=normal(0, 32, 32)), "t.onnx"
    )
    run = session("t.onnx")
    with record("rec"):
        for length in [5, 900, *range(20, 40)]:
            run.run(None, {"x": normal(length, 1, length, 32)})

    def covered(*options):
        done = mpconvert("t.onnx", "--dtype", "fp16", "--data", "rec", "--report", "-", *options)
        return [axis["covered"] for axis in json.loads(done.stdout)["domain"]["axes"]]

    assert covered() == covered("--max-examples", 4) == [[5, 900]]
    assert covered("--dim", "T=2..1000") == [[2, 1000]]


@pytest.mark.parametrize("rows", [1, 1000])
def test_a_repeated_array_is_stored_once_and_one_that_differs_at_all_is_not(rows):
    run = session(make_model("g (float[1] x, float[N,32] c) => (float[N,32] y) { y = Add(x, c) }"))
    context = normal(0, rows, 32)
    with record("rec"):
        for call in range(10):
            context[0, 1] = call // 5
            run.run(None, {"x": np.float32([call]), "c": context})
    assert len(list(Path("rec").glob("*/*.npy"))) == 12
    assert [array[0, 1] for array in fed(key="c")] == [0] * 5 + [1] * 5


def test_streams_that_take_turns_are_kept_in_order_and_carried():
    onnx.save(make_model(CELL, w=normal(0, 32, 32) / 8), "cell.onnx")
    run, frames = session("cell.onnx"), normal(1, 3000, 1, 32)
    states = [np.zeros((1, 32), "f")] * 2
    with record("rec", max_examples=16):
        for call, frame in enumerate(frames):
            states[call % 2] = run.run(None, {"x": frame, "a": states[call % 2].copy()})[1]
    index = index_of()
    assert index["states"] == [{"output": "b", "input": "a", "carried": True}]
    streams = [[each["call"] for each in index["samples"] if each["stream"] == stream] for stream in range(5)]
    assert all(calls == list(range(calls[0], calls[0] + 40, 2)) for calls in streams) and streams[-1][0] > 1000

    mpconvert("run", "cell.onnx", "--data", "rec", "-o", "outputs")
    replayed = [np.load(path)["y"] for path in sorted(Path("outputs").iterdir())]
    expected = [run.run(None, {"x": x, "a": a})[0] for x, a in zip(fed(), fed(key="a"), strict=True)]
    np.testing.assert_allclose(replayed, expected, atol=1e-4)
    report = json.loads(mpconvert("cell.onnx", "--dtype", "fp16", "--data", "rec", "--report", "-").stdout)
    assert [(state["output"], state["input"]) for state in report["states"]] == [("b", "a")]


def test_a_growing_cache_is_sampled_with_its_longest_step():
    run = session(make_model("g (float[1,64] x, float[T,64] a) => (float[U,64] b) { b = Concat<axis=0>(a, x) }"))
    with record("rec", max_examples=8):
        for length in (300, 400, 200):
            cache = np.zeros((0, 64), "f")
            for frame in normal(length, length, 1, 64):
                (cache,) = run.run(None, {"x": frame, "a": cache})
    lengths = [len(cache) for cache in fed(key="a")]
    assert (len(lengths), min(lengths), max(lengths)) == (8, 0, 399)
    assert index_of()["states"] == [{"output": "b", "input": "a", "carried": False}]


def test_the_block_is_all_that_is_recorded():
    run, before = session("models/a.onnx"), (dict(os.environ), ort.InferenceSession.run)
    child = START + "ort.InferenceSession('models/b.onnx').run(None, {'x': x(2)})"
    with pytest.raises(KeyError), record("rec"):
        run.run(None, {"x": np.ones((1, 32), "f")})
        subprocess.run([sys.executable, "-c", child], check=True)
        raise KeyError
    run.run(None, {"x": np.zeros((1, 32), "f")})
    assert (values("a"), values("b")) == ([1], [2]) and (dict(os.environ), ort.InferenceSession.run) == before
    with pytest.warns(RuntimeWarning, match="nothing was recorded"), record("rec"):
        pass
    Path("rec/a/notes.txt").write_text("mine")
    with record("rec"):
        run.run(None, {"x": np.full((1, 32), 3, "f")})
    assert (values("a"), values("b"), Path("rec/a/notes.txt").read_text()) == ([3], [2], "mine")


def test_a_fork_that_leaves_the_block_does_not_end_the_recording():
    program = """import mpconvert, os
with mpconvert.record('rec'):
    value = 1 if os.fork() == 0 else 2 + os.wait()[1]
    ort.InferenceSession('models/a.onnx').run(None, {'x': x(value)})"""
    subprocess.run(
        [sys.executable, "-c", START + program], check=True, env=os.environ | {"PYTHONPATH": ROOT / "python"}
    )
    assert sorted(values()) == [1, 2]


def test_what_no_file_can_hold_is_said_and_the_program_goes_on():
    run = session(make_model("g (seq(float[1]) x) => (int64 y) { y = SequenceLength(x) }"))
    with pytest.warns(RuntimeWarning, match=r"not recorded: an input is of the type seq"), record("rec"):
        assert run.run(None, {"x": [np.ones(1, "f")] * 3}) == [3]


def test_each_model_of_a_folder_gets_its_own_calls():
    for name, seed in [("c", 2), ("d", 3)]:
        Path("models", name).mkdir()
        onnx.save(linear(seed), f"models/{name}/model.onnx", save_as_external_data=True, location="w", size_threshold=0)
    shutil.copytree("models", "elsewhere")
    runs = [session(linear(0)), session("elsewhere/c/model.onnx"), session("elsewhere/d/model.onnx")]
    with record("rec"):
        for count, run in enumerate(runs, 2):
            for batch in normal(count, count, 40, 32):
                run.run(None, {"x": batch})
    report = json.loads(mpconvert("calibrate", "models", "--data", "rec", "-o", "out", "--report", "-").stdout)
    assert [model["samples"]["calibration"] for model in report["models"]] == [2, 3, 4]
    assert any("never called b.onnx" in warning for warning in report["warnings"])
    assert Path("out/b.onnx").read_bytes() == Path("models/b.onnx").read_bytes()
    assert "pass" in mpconvert("validate", "models", "out", "--data", "rec").stdout

    onnx.save(make_model(CELL, w=normal(0, 32, 32)), "other.onnx")
    assert "no recording of" in mpconvert("calibrate", "other.onnx", "--data", "rec", expect=2).stderr
    onnx.save(linear(9), "retrained.onnx")
    assert "not the file that was recorded" in mpconvert("calibrate", "retrained.onnx", "--data", "rec").stderr
    Path("rec/c", INDEX).write_text('{"recording_version": 1, "model": []}')
    assert "damaged" in mpconvert("calibrate", "models", "--data", "rec", "-o", "out", expect=2).stderr


def test_a_recorded_translator_is_held_to_its_texts():
    save_translator(Path("in"))
    forms = sentences(6), "decoder_model_merged", "decoder_model_merged"
    with record("rec"):
        expected = translations(Path("in"), *forms)
    assert "pass" in mpconvert("in", "--dtype", "fp16", "--data", "rec", "-o", "out").stdout
    mpconvert("in", "--dtype", "int8", "--data", "rec", "--max-edit-rate", 0.01, "-o", "out")
    assert translations(Path("out"), *forms) == expected
