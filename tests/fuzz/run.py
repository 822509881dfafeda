"""Fuzzes the parsers, starting from valid files. Run it as ./dev fuzz, which builds them."""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from exported import save_wave
from harness import ROOT, make_model, mpconvert, save_case

BUILD = ROOT / "build-fuzz"
VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def small_model():
    return make_model(
        """g (float[n,1,4,4] x, int64[2] ids, bool on) => (float[n,2,4,4] y, float[2,4] z) {
            half = Constant<value = float {0.5}>()
            scaled = Mul(x, half)
            y = Conv<pads=[0,0,0,0]>(scaled, w)
            z = If(on) <then_branch = a () => (float[2,4] t) { t = Gather(table, ids) },
                        else_branch = b () => (float[2,4] e) { r = Gather(table, ids) e = Relu(r) }>
        }""",
        w=np.ones((2, 1, 1, 1)),
        table=np.ones((70, 4)),
    )


def seed_model(folder):
    onnx.save(small_model(), folder / "a")
    for test in sorted(Path(onnx.__file__).parent.glob("backend/test/data/*/*/model.onnx"))[::12]:
        if test.stat().st_size < 4000:
            (folder / test.parent.name).write_bytes(test.read_bytes())
    model = small_model()
    values, indices = (onnx.numpy_helper.from_array(array, "s") for array in (np.ones(2), np.array([[0, 1], [1, 0]])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    model.graph.node.append(onnx.helper.make_node("Identity", ["s"], ["dense"]))
    onnx.save(model, folder / "sparse")


def seed_numpy(folder):
    np.save(folder / "a", VALUES)
    np.save(folder / "b", np.asfortranarray(VALUES.astype(">i2")))
    np.save(folder / "strings", np.array([["a", "äö"]]))
    np.savez(folder / "c", x=VALUES, y=True)
    np.savez_compressed(folder / "d", x=np.asfortranarray(VALUES), y=np.zeros(100_000))


def seed_safetensors(folder):
    header = b'{"__metadata__":{},"x":{"dtype":"F32","shape":[2,3,4],"data_offsets":[0,96]}}'
    (folder / "a").write_bytes(struct.pack("<Q", len(header)) + header + VALUES.tobytes())


def seed_picture(folder):
    exif = Image.Exif()
    exif[0x112] = 6
    for mode, extension in (
        ("RGB", "jpg"),
        ("CMYK", "jpg"),
        ("P", "png"),
        ("LA", "png"),
        ("I;16", "png"),
        ("RGB", "webp"),
    ):
        Image.linear_gradient("L").resize((9, 6)).convert(mode).save(folder / f"{mode}.{extension}", exif=exif)


def seed_statistics(folder):
    with tempfile.TemporaryDirectory() as scratch:
        sample = {"x": VALUES[0]}
        model = make_model("g (float[3,4] x) => (float[3,2] y) { y = MatMul(x, w) }", w=np.ones((4, 2)))
        path, data = save_case(Path(scratch), model, [sample])
        mpconvert("calibrate", path, "--data", data, "--stats-only", "--stats", folder / "a")


def seed_configuration(folder):
    (folder / "all").write_text(mpconvert("m.onnx", "--dtype", "int8", "--print-config").stdout)
    foreign = {"mode": "mixed_fp16", "loss_scale": 8, "budgets": {"y": {"min_sqnr": 3}}, "shape": {"x": "1x3"}}
    (folder / "foreign").write_text(json.dumps(foreign))
    with tempfile.TemporaryDirectory() as scratch:
        path, _ = save_case(Path(scratch), small_model())
        mpconvert(path, "--dtype", "fp16", "--save-config", folder / "plan", expect=None)


def texts(*contents):
    def seed(folder):
        for index, text in enumerate(contents):
            (folder / str(index)).write_text(text)

    return seed


SEEDS = {
    "model": seed_model,
    "numpy": seed_numpy,
    "safetensors": seed_safetensors,
    "jsonl": texts('{"ids": [[1, 2], [3, 4]], "on": true, "text": "a"}', "[0.5, 1e9]"),
    "labels": texts('# note\nfile,label\n"a, b.jpg",1\r\nc.jpg,2.0\n', "a.jpg\t1\n", "1\n2\n"),
    "table": texts('sep=;\ntext;label\n"a ""b""\nc";1\r\n', 'sentence1\tsentence2\n"a\tb\n', "a b c d,1\n"),
    "chat": texts(
        '{"messages": [{"role": "user", "content": "a"}]}\n"b"\n', '{"text": "a", "text_pair": "b", "label": 1}'
    ),
    "sound": lambda folder: save_wave(folder / "a", np.zeros((50, 2)), 8000),
    "folder": texts(
        '{"id2label": {"1": "a, b"}, "architectures": ["ForCTC"], "hidden_size": 8, "num_attention_heads": 2, "a": 3}',
        '{"decoder_start_token_id": 1, "eos_token_id": [2], "task_to_id": {"transcribe": 3}, "n_positions": 8}',
    ),
    "picture": seed_picture,
    "preprocessor": texts(
        '{"size": {"shortest_edge": 8, "longest_edge": 9}, "crop_pct": 0.9, "image_mean": [1, 2, 3], "resample": 3}',
        '{"size": 8, "do_center_crop": true, "crop_size": {"height": 8, "width": 8}, "image_processor_type": "ViT"}',
    ),
    "statistics": seed_statistics,
    "configuration": seed_configuration,
}


def fuzz(target, seconds):
    corpus = BUILD / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    SEEDS[target](corpus)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=8192", f"-artifact_prefix={BUILD}/{target}-"]
    command = [BUILD / "fuzz_parsers", f"--target={target}", *limits, corpus]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    lines = [line for line in done.stderr.splitlines() if not line.startswith("#")]
    print(f"{target}: {lines[-1]}" if done.returncode == 0 else "\n".join(lines[-90:]), flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=120, help="for each target (default: %(default)s)")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(SEEDS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")
    results = [fuzz(target, arguments.seconds) for target in arguments.targets or SEEDS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
