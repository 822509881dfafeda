"""No run changes or deletes a file that it did not write, and a miss leaves a model that passed alone."""

import json
import os
import random
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx
import pytest
from exported import save_language_model, sentences
from harness import TOOL, make_model, mpconvert

MISS = ("--data", "samples", "--min-sqnr", 150, "--no-search")


def save_model(path, seed=0, data=None):
    weight = np.random.default_rng(seed).normal(size=(32, 32))
    model = make_model("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=weight)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(data), location=data, size_threshold=0)


def save_samples(folder, count=2):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        np.savez(folder / f"{index:03}.npz", x=np.random.default_rng(index).normal(size=(1, 32)).astype("f"))


def state(root):
    """Each link's target, and each file's bytes and mode."""
    paths = [Path(folder, name) for folder, folders, files in os.walk(root) for name in folders + files]
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "m.onnx")
    save_model(tmp_path / "in/model.onnx", data="model.onnx_data")
    (tmp_path / "in/config.json").write_text("{}")
    save_samples(tmp_path / "samples")
    return tmp_path


class Layout:
    """A user's files, with links drawn among them, and commands drawn over all of those."""

    SAMPLES = ("samples/000.npz", "samples/001.npz", "samples/deep/er/000.npz")
    ORIGINALS = ("m.onnx", "big.onnx", "big.bin", "in/model.onnx", "in/model.onnx_data", "other/model.onnx")
    FILES = (*SAMPLES, *ORIGINALS, "in/config.json", "other/config.json", "recipe.json", "notes.txt", "shard.json")
    DATA = MappingProxyType({"big.onnx": "big.bin", "in/model.onnx": "in/model.onnx_data"})
    FOLDERS = ("in", "other", "samples", "samples/deep/er", "out", "new")

    def __init__(self, root, seed):
        self.root, self.draw = root, random.Random(seed)
        save_model(root / "big.onnx", 1, "big.bin")
        save_model(root / "other/model.onnx", 2)
        save_samples(root / "samples/deep/er", 1)
        for name, text in {"other/config.json": "[]", "recipe.json": "{}", "notes.txt": "mine"}.items():
            (root / name).write_text(text)
        mpconvert("calibrate", "m.onnx", "--data", "samples", "--stats-only", "-o", "shard.json")
        self.files, self.folders = list(self.FILES), list(self.FOLDERS)
        (root / "out").mkdir()
        for name in self.draw.sample(["a.onnx", "a.json", "out/model.onnx", "out/config.json", "out/000.npz"], 2):
            make_link = self.draw.choice([os.link, os.symlink])
            make_link(root / self.draw.choice(self.FILES), root / name)
            self.files.append(name)
        (root / "view").symlink_to(self.draw.choice(self.FOLDERS[:-1]))
        self.folders.append("view")
        self.ours = set()

    def spell(self, path):
        return self.draw.choice([path, path, f"./{path}", f"samples/../{path}", f"{self.root}/{path}"])

    def output(self, fresh):
        taken = [*self.files, *sorted(self.ours), "view/model.onnx", "view/000.npz"]
        return self.spell(self.draw.choice(taken) if self.draw.random() < 0.4 else fresh)

    def command(self):
        """Its words, the files that it reads, and those that it is told to write."""
        draw = self.draw
        kind = draw.choice(["convert", "calibrate", "folder", "folder", "validate", "compare", "run", "merge"])
        model = draw.choice(["m.onnx", "big.onnx", "in/model.onnx", *sorted(self.ours & {"o.onnx"})])
        source, target = draw.choice(["in", "in", "other", "out"]), self.spell(draw.choice(self.folders))
        flags = ["--report", "--html", "--junit", "--save-config", "--profile"]
        forms = ["--dtype", draw.choice(["fp16", "bf16"]), "--external-data", draw.choice(["auto", "one"])]
        words, flags = {
            "convert": ([model, *forms], ["-o", *flags]),
            "calibrate": (["calibrate", model], ["-o", "--stats", *flags]),
            "folder": ([source, *forms, "-o", target], flags),
            "validate": (["validate", model, model], flags[:3]),
            "compare": (["compare", model], flags[:2]),
            "run": (["run", model, "-o", target], ["--profile"]),
            "merge": (["merge", "shard.json"], ["-o"]),
        }[kind]
        outputs = {
            flag: self.output("o.onnx" if flag == "-o" and kind != "merge" else f"{flag.strip('-')}.json")
            for flag in flags
            if flag == "-o" or draw.random() < 0.3
        }
        reads = ["recipe.json", "shard.json"] if kind == "merge" else ["recipe.json", *self.SAMPLES]
        reads += [*Path(source).rglob("*")] if kind == "folder" else [] if kind == "merge" else [model]
        reads += [self.DATA[model]] if model in reads and model in self.DATA else []
        words += ["--config", "recipe.json", *([] if kind == "merge" else ["--data", "samples"])]
        return [*words, *(word for pair in outputs.items() for word in pair)], reads, outputs.values()

    def run_and_check(self):
        words, reads, outputs = self.command()
        models = [path for path in self.ORIGINALS if path.endswith(".onnx")]
        precious = [path for path in (*reads, *models) if os.path.isfile(path)]
        before = state(self.root)
        is_precious = {
            name: os.path.isfile(name) and any(os.path.samefile(name, p) for p in precious) for name in before
        }
        # A plain file that the user names as an output is theirs to give up, unless it is an input or an original.
        named = {os.path.relpath(Path(path).parent.resolve() / Path(path).name) for path in outputs}
        named -= set(self.ORIGINALS)
        code = mpconvert(*words, expect=None).returncode
        after = state(self.root)
        changed = {name for name in before if after.get(name) != before[name]}
        lost = {name for name in changed if is_precious[name] or name not in self.ours | named}
        assert code in (0, 2) and not lost, f"exit {code}, and {lost} lost by: {shlex.join(words)}"
        assert code == 0 or after == before, f"exit 2 wrote files: {shlex.join(words)}"
        self.ours = (self.ours | changed | (after.keys() - before.keys())) & after.keys()
        return code


@pytest.mark.parametrize("seed", range(24))
def test_no_run_loses_a_file_in_any_layout(place, seed):
    layout = Layout(place, seed)
    codes = Counter(layout.run_and_check() for _ in range(16))
    assert codes[0] and codes[2]


@pytest.mark.parametrize(
    ("first", "swapped"), [(("m.onnx", "o.onnx"), "an original"), (("in", "out"), "did not write")]
)
def test_swapped_names_keep_the_original(place, first, swapped):
    mpconvert(first[0], "--dtype", "fp16", "-o", first[1])
    before = state(place)
    assert swapped in mpconvert(first[1], "--dtype", "fp16", "-o", first[0], expect=2).stderr
    assert state(place) == before


@pytest.mark.parametrize(
    "victim", ["text/tokenizer.json", "text/config.json", "words/tokenizer_config.json", "mask.npy"]
)
def test_what_is_read_late_or_by_python_is_kept(place, victim):
    save_language_model(place / "text")
    shutil.copytree("text", "words")
    np.save("mask.npy", np.ones((1, 1), np.int64))
    Path("text.txt").write_text(sentences(2))
    reads = ["--input", "attention_mask=mask.npy"] if victim == "mask.npy" else ["--preprocess", "words"]
    before = state(place)
    done = mpconvert("text/model.onnx", "--dtype", "fp16", "--data", "text.txt", *reads, "--html", victim, expect=2)
    assert "would overwrite" in done.stderr
    assert state(place) == before


def test_an_original_that_appears_during_the_run_is_kept(place):
    command = ["--metric-command", "cp m.onnx o.onnx; echo 1; :", "--max-metric-drop", 1]
    done = mpconvert("m.onnx", "--dtype", "fp16", "--data", "samples", "-o", "o.onnx", *command, expect=2)
    assert "an original" in done.stderr
    assert Path("o.onnx").read_bytes() == Path("m.onnx").read_bytes() and not Path("o.report.json").exists()


def test_a_copy_of_a_result_keeps_its_data(place):
    convert = ["m.onnx", "-o", "o.onnx", "--external-data", "one", "--dtype"]
    mpconvert(*convert, "fp16")
    shutil.copy("o.onnx", "best.onnx")
    mpconvert(*convert, "bf16")
    mpconvert(*convert, "fp32")
    assert len(list(place.glob("o.onnx.*.data"))) == 2
    assert len(onnx.load("best.onnx").graph.initializer[0].raw_data) == 32 * 32 * 2


def test_a_copied_variant_keeps_the_data_that_it_shares(place):
    shutil.copy("in/model.onnx", "in/model_fp16.onnx")
    mpconvert("in", "--dtype", "bf16", "-o", "out", "--external-data", "one")
    assert onnx.load("out/model_fp16.onnx") == onnx.load("in/model.onnx")
    assert len(onnx.load("out/model.onnx").graph.initializer[0].raw_data) == 32 * 32 * 2


def test_a_folder_keeps_the_data_of_a_users_model(place):
    convert = ["in", "-o", "out", "--external-data", "one", "--dtype"]
    mpconvert(*convert, "fp16")
    shutil.copy("out/model.onnx", "out/best.onnx")
    before = state(place)
    assert "the external data of 'best.onnx'" in mpconvert(*convert, "bf16", expect=2).stderr
    assert state(place) == before
    mpconvert("in", "-o", "out", "--dtype", "bf16")
    assert state(place)["out/model.onnx_data"] == before["out/model.onnx_data"]


KILL_AT_RENAME = """#include <dlfcn.h>
#include <csignal>
#include <cstdlib>
#include <cstring>
extern "C" int rename(const char* from, const char* to) {
  static int left = std::atoi(std::getenv("RENAMES"));
  if (std::strncmp(to, "out/model", 9) == 0 && left-- == 0) std::raise(SIGKILL);
  return reinterpret_cast<int (*)(const char*, const char*)>(dlsym(RTLD_NEXT, "rename"))(from, to);
}"""


def test_a_kill_at_any_rename_leaves_a_folders_old_model_or_the_new(place):
    compile_library = [os.environ["CXX"], "-shared", "-fPIC", "-xc++", "-", "-ldl", "-o", "kill.so"]
    subprocess.run(compile_library, input=KILL_AT_RENAME, text=True, check=True)
    convert = ["in", "-o", "out", "--external-data", "one", "--dtype"]
    weights, codes = {}, []
    for dtype in ("bf16", "fp16"):
        mpconvert(*convert, dtype)
        weight = onnx.load("out/model.onnx").graph.initializer[0]
        weights[weight.data_type] = weight.raw_data
    for renames in range(5):
        preload = {
            "LD_PRELOAD": f"{place}/kill.so",
            "RENAMES": str(renames),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        codes.append(mpconvert(*convert, "bf16", expect=None, env=preload).returncode)
        weight = onnx.load("out/model.onnx").graph.initializer[0]
        assert weight.raw_data == weights[weight.data_type]
        mpconvert(*convert, "fp16")
    assert codes == [-9, -9, -9, -9, 0]


@pytest.mark.parametrize("source", ["m.onnx", "in"])
def test_missing_folders_are_created_with_the_outputs(place, source):
    outputs = ["--dtype", "fp16", "-o", "a/b/out", "--report", "c/r.json", "--junit", "a/j.xml"]
    mpconvert(source, *outputs, "--keep-fp32", "absent", "--data", "in", expect=2)
    assert not Path("a").exists() and not Path("c").exists()
    mpconvert(source, *outputs)
    assert sorted(os.listdir("a")) == ["b", "j.xml"] and os.listdir("c") == ["r.json"] and Path("a/b/out").exists()


def test_a_folder_loses_only_the_earlier_result(place):
    Path("in/old.txt").write_text("old")
    mpconvert("in", "--dtype", "fp16", "-o", "out", "--external-data", "one")
    Path("in/old.txt").unlink()
    Path("in/config.json").write_text('{"new": 1}')
    mpconvert("m.onnx", "--dtype", "bf16", "-o", "out/mine.onnx", "--report", "r.json")
    late = ["--metric-command", "echo mine > out/late.txt; echo 1; :", "--max-metric-drop", 1]
    mpconvert("in", "--dtype", "fp16", "-o", "out", "--data", "samples", *late)
    assert sorted(os.listdir("out")) == ["config.json", "late.txt", "mine.onnx", "model.onnx"]
    assert Path("out/config.json").read_text() == '{"new": 1}'

    Path("out/config.json").write_text('{"edited": 1}')
    assert "changed since" in mpconvert("in", "--dtype", "fp16", "-o", "out", expect=2).stderr


@pytest.mark.parametrize(
    ("source", "output", "model"), [("m.onnx", "o.onnx", "o.onnx"), ("in", "out", "out/model.onnx")]
)
def test_permissions_are_kept(place, source, output, model):
    mpconvert(source, "--dtype", "fp16", "-o", output, "--report", "r.json")
    modes = {output: 0o700, model: 0o600, "r.json": 0o640}
    for path, mode in modes.items():
        os.chmod(path, mode)
    mpconvert(source, "--dtype", "bf16", "-o", output, "--report", "r.json", "--external-data", "one")
    (data,) = place.glob(f"{model}?*data")
    assert {path: os.stat(path).st_mode & 0o777 for path in [*modes, data]} == modes | {data: 0o600}


def test_run_replaces_all_of_its_earlier_outputs_and_no_samples(place):
    for count in (3, 2):
        mpconvert("run", "m.onnx", "--synthetic", count, "-o", "a/b")
    assert sorted(os.listdir("a/b")) == ["000.npz", "001.npz"]
    assert "did not write" in mpconvert("run", "m.onnx", "-o", "samples", expect=2).stderr


@pytest.mark.parametrize("source", ["m.onnx", "in"])
def test_a_miss_replaces_a_miss_but_not_a_pass(place, source):
    convert = ["calibrate", source, "-o", "out", "--external-data", "one", "--save-config", "c.json", "--report", "-"]

    def report(*options, expect):
        return json.loads(mpconvert(*convert, *options, expect=expect).stdout)

    for _ in range(2):
        assert report(*MISS, expect=1)["model_written"] and Path("c.json").exists()
    report("--data", "samples", expect=0)
    save_samples(place / "samples", 3)
    passed = state(place)
    assert "not written: the model there passed" in mpconvert(*convert, *MISS, expect=1).stderr
    assert not report(*MISS, expect=1)["model_written"]
    assert state(place) == passed
    assert report(*MISS, "--on-miss", "write", expect=1)["model_written"]
    assert state(place)["c.json"] != passed["c.json"]


def test_converting_a_miss_again_does_not_make_it_a_pass(place):
    mpconvert("m.onnx", "--dtype", "fp16", "-o", "o.onnx", *MISS, expect=1)
    assert "convert its original" in mpconvert("o.onnx", "--dtype", "fp16", "--data", "samples", expect=2).stderr


def test_only_a_new_recipe_means_its_write(place):
    mpconvert("m.onnx", "--dtype", "fp16", "--on-miss", "write", "--save-config", "new.json")
    recipe = json.loads(Path("new.json").read_text())
    del recipe["recipe_version"]
    Path("old.json").write_text(json.dumps(recipe))
    for name, is_written in [("old.json", False), ("new.json", True)]:
        done = mpconvert("--config", name, *MISS, "--report", "-", expect=1)
        assert json.loads(done.stdout)["model_written"] == is_written


ODD_NAMES = ["a\tb's\\.onnx", "two\nlines.onnx", os.fsdecode(b"caf\xe9 100%41.onnx")]


@pytest.mark.parametrize("name", ODD_NAMES)
@pytest.mark.parametrize("flag", ["--save-config", "--report"])
def test_a_recipe_replays_with_any_path(place, name, flag):
    os.rename("m.onnx", name)
    mpconvert(name, "--dtype", "fp16", "-o", f"out {name}", flag, "c.json")
    os.remove(f"out {name}")
    mpconvert("--config", "c.json")
    assert os.path.exists(f"out {name}")


@pytest.mark.parametrize("name", ODD_NAMES)
def test_the_command_that_compare_prints_runs_with_any_path(place, name):
    os.rename("m.onnx", name)
    line = next(line for line in mpconvert("compare", name, "--data", "samples").stdout.split("\n") if "fp16 " in line)
    subprocess.run(["bash", "-c", '"$0" ' + line.split("mpconvert ", 1)[1], TOOL], check=True, capture_output=True)
    assert os.path.exists(name.replace(".onnx", ".fp16.onnx"))
