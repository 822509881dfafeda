"""Every way of saving arrays gives the same samples, and what is ambiguous is refused."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest
from harness import make_model
from onnx import numpy_helper

from samples import assert_same_samples, place, read_samples, refusal

COUNT = 12
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(COUNT, 3, 5, 6)).astype(np.float32)
IDS = RANDOM.integers(0, 1000, size=(COUNT, 7))
SIGNATURE = "float[batch,3,5,6] x, int64[batch,7] ids"
CLEAN = [{"x": X[i : i + 1], "ids": IDS[i : i + 1]} for i in range(COUNT)]


def save_npy(path, value):
    with path.open("wb") as file:
        np.save(file, value)


def save_safetensors(path, **arrays):
    header, body = {"__metadata__": {"format": "np"}}, b""
    for name, value in arrays.items():
        kind = {"float32": "F32", "int64": "I64"}[value.dtype.name]
        header[name] = {"dtype": kind, "shape": value.shape, "data_offsets": [len(body), len(body) + value.nbytes]}
        body += value.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def per_sample(change=lambda value: value, save=np.savez, name="{}.npz", **extra):
    def write(folder):
        for index, sample in enumerate(CLEAN):
            arrays = {key: change(value) for key, value in sample.items()}
            with place(folder, name.format(index)).open("wb") as file:
                save(file, **arrays, **extra)

    return write


def stacked(change=lambda value: value, save=np.savez):
    return lambda folder: save(place(folder, "all.npz"), x=change(X), ids=change(IDS))


def per_array(name):
    def write(folder):
        for index, sample in enumerate(CLEAN):
            for key, value in sample.items():
                save_npy(place(folder, name.format(index=index, key=key)), value)

    return write


def onnx_test_data(named):
    def write(folder):
        for index, sample in enumerate(CLEAN):
            items = list(sample.items())
            for position, (key, value) in enumerate(reversed(items) if named else items):
                tensor = numpy_helper.from_array(value, key if named else "")
                place(folder, f"test_data_set_{index}/input_{position}.pb").write_bytes(tensor.SerializeToString())
            place(folder, f"test_data_set_{index}/output_0.pb").write_bytes(b"ignored")

    return write


def json_lines(folder):
    lines = [json.dumps({"text": "é", "x": x.tolist(), "ids": ids.tolist()}) for x, ids in zip(X, IDS, strict=True)]
    place(folder, "all.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())


def stack_per_input(folder):
    np.save(place(folder, "x.npy"), X)
    np.save(place(folder, "ids.npy"), IDS)
    np.save(place(folder, "y.npy"), np.arange(COUNT))


def shards(folder):
    for name, rows in (("part2", slice(0, 5)), ("part10", slice(5, 11)), ("part11", slice(11, 12))):
        np.savez(place(folder, name), x=X[rows], ids=IDS[rows])


def with_stray_files(folder):
    per_sample()(folder)
    for name in (".DS_Store", "._0.npz", "Thumbs.db", "README.md", "__MACOSX/1.npz", ".ipynb_checkpoints/1.npz"):
        place(folder, name).write_bytes(b"stray")
    np.save(place(folder, "labels.npy"), np.arange(COUNT))
    place(folder, "loop").symlink_to(folder / "data")


def big_endian(value):
    return value.astype(value.dtype.newbyteorder(">"))


FORMS = {
    "clean": per_sample(),
    "compressed": per_sample(save=np.savez_compressed),
    "float64 and int32": per_sample(lambda value: value.astype(np.float64 if value.ndim == 4 else np.int32)),
    "whole numbers as floats": per_sample(lambda value: value.astype(np.float64)),
    "no batch axis": per_sample(lambda value: value[0]),
    "fortran order": per_sample(np.asfortranarray),
    "big-endian": per_sample(big_endian),
    "extra keys": per_sample(label=3, text="words", meta={"pickled": True}),
    "upper-case extension": per_sample(name="Sample_{}.NPZ"),
    "stray files": with_stray_files,
    "stacked": stacked(),
    "stacked with the batch axis": stacked(lambda value: value[:, None]),
    "stacked, compressed, fortran, big-endian": stacked(
        lambda v: np.asfortranarray(big_endian(v)), np.savez_compressed
    ),
    "a stack per input": stack_per_input,
    "shards": shards,
    "folder per input": per_array("{key}/{index}.npy"),
    "folder per sample": per_array("sample{index}/{key}.npy"),
    "test data by position": onnx_test_data(named=False),
    "test data by name": onnx_test_data(named=True),
    "safetensors": lambda folder: save_safetensors(place(folder, "all.safetensors"), x=X, ids=IDS),
    "json lines": json_lines,
}


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_samples(tmp_path, form):
    FORMS[form](tmp_path)
    assert_same_samples(read_samples(tmp_path, SIGNATURE), CLEAN)


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: np.save(place(folder, "anything.npy"), X),
        lambda folder: np.savez(place(folder, "unnamed.npz"), X),
        lambda folder: np.savez(place(folder, "renamed.npz"), images=X),
    ],
)
def test_only_array_feeds_only_input(tmp_path, save):
    save(tmp_path)
    assert_same_samples(read_samples(tmp_path, "float[1,3,5,6] x"), [{"x": sample["x"]} for sample in CLEAN])


def test_data_may_be_one_file(tmp_path):
    stacked()(tmp_path)
    assert_same_samples(read_samples(tmp_path, SIGNATURE, data="data/all.npz"), CLEAN)


def test_grey_stack_gets_its_channel_axis(tmp_path):
    np.save(place(tmp_path, "grey.npy"), X[:, 0])
    assert_same_samples(read_samples(tmp_path, "float[batch,1,5,6] x"), [{"x": x[None, :1]} for x in X])


def test_samples_of_different_lengths(tmp_path):
    place(tmp_path, "ids.jsonl").write_text("[5, 6, 7]\n[8]\n")
    expected = [{"ids": np.array([[5, 6, 7]])}, {"ids": np.array([[8]])}]
    assert_same_samples(read_samples(tmp_path, "int64[batch,length] ids"), expected)


@pytest.mark.parametrize(("name", "signature"), [("0.npz", "float[batch,7] x"), ("clip.npz", "float[frames,7] x")])
def test_numbered_batch_and_time_axis_are_not_split(tmp_path, name, signature):
    np.savez(place(tmp_path, name), x=IDS.astype(np.float32))
    assert_same_samples(read_samples(tmp_path, signature), [{"x": IDS.astype(np.float32)}])


def test_stack_shares_a_scalar(tmp_path):
    np.savez(place(tmp_path, "all.npz"), ids=IDS, rate=16000)
    expected = [{"ids": row[None], "rate": np.array(16000)} for row in IDS]
    assert_same_samples(read_samples(tmp_path, "int64[batch,7] ids, int64 rate"), expected)


@pytest.mark.parametrize("form", ["clean", "no batch axis", "stacked", "shards"])
def test_fixed_batch_is_filled_from_rows(tmp_path, form):
    FORMS[form](tmp_path)
    batches = np.arange(15).reshape(3, 5) % COUNT
    expected = [{"x": X[rows], "ids": IDS[rows]} for rows in batches]
    assert_same_samples(read_samples(tmp_path, "float[5,3,5,6] x, int64[5,7] ids"), expected)


def test_decoder_samples_need_no_empty_cache(tmp_path):
    model = make_model(
        """decoder (int64[b,s] ids, int64[b,t] mask, int64[b,s] position_ids, float[b,2,p,4] past)
            => (float[b,2,t,4] present, int64[b,s] positions) {
            embedded = Gather(table, ids)
            fresh = Transpose<perm=[0,2,1,3]>(embedded)
            copy = Concat<axis=2>(past)
            present = Concat<axis=2>(copy, fresh)
            positions = Identity(position_ids)
        }""",
        table=np.ones((10, 2, 4), np.float32),
    )
    place(tmp_path, "text.jsonl").write_text('{"ids": [0, 4, 5], "mask": [0, 1, 1]}')
    expected = {"present": np.ones((1, 2, 3, 4), np.float32), "positions": np.array([[0, 0, 1]])}
    assert_same_samples(read_samples(tmp_path, model), [expected])


def test_padded_input_is_not_taken_for_a_cache(tmp_path):
    model = make_model("g (float[1,t,6] x) => (float[1,u,6] y) { echo = Neg(x) y = Concat<axis=1>(x, echo) }")
    np.save(place(tmp_path, "clip.npy"), X[0, 0])
    assert_same_samples(read_samples(tmp_path, model), [{"y": np.concatenate([X[0, :1], -X[0, :1]], axis=1)}])


def npz_bytes(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def npy_bytes(value):
    buffer = io.BytesIO()
    np.save(buffer, value)
    return buffer.getvalue()


def zipped(**entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def flipped(contents, position):
    return contents[:position] + bytes([contents[position] ^ 1]) + contents[position + 1 :]


GOOD = npz_bytes(**CLEAN[0])
HUGE = npy_bytes(X[:1]).replace(b"(1, 3, 5, 6), }        ", b"(999999999, 3, 5, 6), }")
REFUSALS = {
    "nhwc": (
        "a.npz",
        npz_bytes(x=X.transpose(0, 2, 3, 1), ids=IDS),
        ["'x'", "[batch, 3, 5, 6]", "[12, 5, 6, 3]", "NHWC"],
    ),
    "missing input": ("a.npz", npz_bytes(x=X, tokens=IDS), ["'ids' is missing", "int64[batch, 7]", "'tokens'"]),
    "unnamed arrays": ("a.npz", npz_bytes(arr_0=X, arr_1=IDS), ["'x' is missing", "'arr_0'"]),
    "unequal stacks": ("a.npz", npz_bytes(x=X[:, None], ids=IDS[:5]), ["'ids'", "5 samples", "12"]),
    "unequal batches": ("a.npz", npz_bytes(x=X, ids=IDS[:5]), ["'ids'", "5 samples", "12"]),
    "no rows": ("a.npz", npz_bytes(x=X[:0], ids=IDS[:0]), ["no samples"]),
    "fractions for integers": ("a.npz", npz_bytes(x=X[:1], ids=IDS[:1] * 0 + 0.5), ["'ids'", "0.5"]),
    "pickled array": ("a.npz", npz_bytes(x=np.array([{}]), ids=IDS), ["'x'", "pickled"]),
    "strings": ("a.npz", npz_bytes(x=X[:1], ids=np.array(["text"])), ["'ids'", "found string[1]"]),
    "pickle": ("a.npy", pickle.dumps(X), ["pickle"]),
    "checkpoint": ("a.npz", zipped(**{"archive/data.pkl": b""}), ["no arrays"]),
    "cut-off npz": ("a.npz", GOOD[:-40], ["cut off"]),
    "cut-off npy": ("x.npy", npy_bytes(X)[:-4], ["cut off"]),
    "flipped bit": ("a.npz", flipped(GOOD, 300), ["checksum"]),
    "lying header": ("a.npz", zipped(**{"x.npy": HUGE, "ids.npy": npy_bytes(IDS)}), ["cut off"]),
    "empty file": ("a.npz", b"", ["empty"]),
    "lfs pointer": ("a.npz", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    "web page": ("a.safetensors", b"<!DOCTYPE html><html></html>", ["web page"]),
    "cut-off safetensors": ("a.safetensors", struct.pack("<Q", 500) + b'{"x":', ["cut off"]),
    "bad json": ("a.jsonl", b'\n{"ids": [1, 2', ["line 2", "JSON"]),
    "ragged json": ("a.jsonl", b'{"x": [[1], [2, 3]]}', ["line 1", "'x'", "different lengths"]),
    "text for ids": ("a.jsonl", b'{"x": [1, "a cat"]}', ["'x'", "mixes numbers and text"]),
    "deep json": ("a.jsonl", b"[" * 100_000, ["nested"]),
    "utf-32": ("a.jsonl", "[1]".encode("utf-32"), ["UTF-8"]),
    "no known files": ("a.csv", b"1,2", ["no samples", ".npz"]),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_refusal_names_file_and_cause(tmp_path, case):
    name, contents, words = REFUSALS[case]
    place(tmp_path, name).write_bytes(contents)
    message = refusal(tmp_path, SIGNATURE)
    assert all(word in message for word in [name, *words]), message


def test_empty_and_missing_folders(tmp_path):
    assert "No such file" in refusal(tmp_path, SIGNATURE)
    (tmp_path / "data").mkdir()
    assert "holds no samples" in refusal(tmp_path, SIGNATURE)


def test_input_folders_must_pair_up(tmp_path):
    FORMS["folder per input"](tmp_path)
    place(tmp_path, "ids/3.npy").unlink()
    assert "each input needs one" in refusal(tmp_path, SIGNATURE)


def test_json_lines_as_powershell_writes_them(tmp_path):
    place(tmp_path, "a.jsonl").write_text("[1, 2]\r\n[3, 4]\r\n", encoding="utf-16")
    assert [sample["x"].tolist() for sample in read_samples(tmp_path, "int64[2] x")] == [[1, 2], [3, 4]]


def test_integers_must_fit(tmp_path):
    np.save(place(tmp_path, "a.npy"), np.array([[1 << 40]]))
    assert "can't hold" in refusal(tmp_path, "int32[1,1] ids")


def test_json_lines_as_python_and_old_editors_write_them(tmp_path):
    place(tmp_path, "a.jsonl").write_bytes(b'{"x": [0.1, -Infinity], "score": NaN}\r{"x": [1e-3, 2]}\r')
    expected = [{"x": np.array([row], "f")} for row in ([0.1, -np.inf], [1e-3, 2])]
    assert_same_samples(read_samples(tmp_path, "float[1,2] x"), expected)
    place(tmp_path, "a.jsonl").write_text('[\n{"x": [1, 2]}\n]')
    assert "one JSON array" in refusal(tmp_path, "float[1,2] x")
