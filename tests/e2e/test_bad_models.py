"""A bad model gets exit 2 and one line that names the file and the cause. Earlier outputs stay as they are."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from harness import FASHION, make_model, mpconvert, save_case
from onnx import helper

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
REAL = (FASHION / "model.onnx").read_bytes()
WEIGHT = np.random.default_rng(0).normal(size=(32, 32))


def linear():
    return make_model("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=WEIGHT)


def edited(change):
    model = linear()
    change(model)
    return model.SerializeToString()


def graph(body, outputs="float[2] y", opset=17, **weights):
    return make_model(f"g (float[2] x) => ({outputs}) {{ {body} }}", opset, **weights).SerializeToString()


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, b"contents")
    return buffer.getvalue()


def nested_ifs(depth):
    model = make_model("g (float[2] x, bool c) => (float[2] y) { y = Relu(x) }")
    node = model.graph.node[0]
    for _ in range(depth):
        node.op_type, node.input[0] = "If", "c"
        branch = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        node = branch.node.add(op_type="Relu", input=["x"], output=["y"])
    return model.SerializeToString()


def with_functions(calls):
    """`calls` maps each local function to those that it calls in turn. The graph calls the first."""
    model = make_model(f"g (float[2] x) => (float[2] y) {{ y = local.{next(iter(calls))}(x) }}")
    model.opset_import.append(helper.make_opsetid("local", 1))
    for name, callees in calls.items():
        nodes = [helper.make_node(callee, [f"v{i}"], [f"v{i + 1}"], domain="local") for i, callee in enumerate(callees)]
        nodes.append(helper.make_node("Relu", [f"v{len(callees)}"], ["out"]))
        model.functions.append(helper.make_function("local", name, ["v0"], ["out"], nodes, model.opset_import))
    return model.SerializeToString()


def set_dims(dims):
    def change(model):
        model.graph.initializer[0].dims[:] = dims

    return change


BRANCH = "b () => (float[2] t) { t = Relu(x) }"
BAD_FILES = {
    "empty": (b"", "empty"),
    "cut off in the weights": (REAL[: len(REAL) // 2], "cut off"),
    "cut off after the graph": (edited(lambda model: model.ClearField("opset_import")), "cut off"),
    "unfinished download": (bytes(4096), "unfinished download"),
    "lfs pointer": (LFS_POINTER, "git lfs pull"),
    "web page": (b"\n\n<!DOCTYPE html>\n<html><body>model.onnx</body></html>", "web page"),
    "error from a server": (b'{"error": "Invalid username or password."}', "JSON"),
    "text": (b"Entry not found", "not an ONNX model"),
    "checkpoint": (zipped("model/data.pkl"), "torch.onnx.export"),
    "old checkpoint": (pickle.dumps({"weight": 1}, protocol=2), "PyTorch"),
    "zip archive": (zipped("model.onnx"), "unpack"),
    "gzip": (gzip.compress(REAL[:100]), "unpack"),
    "safetensors": (b"\x08\0\0\0\0\0\0\0" + b'{"a":{}}', "safetensors"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(20), "TensorFlow Lite"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(20), "GGUF"),
    "a tensor": (linear().graph.initializer[0].SerializeToString(), "not an ONNX model"),
    "too few bytes": (edited(set_dims([32, 33])), "needs 4224 bytes, but has 4096"),
    "too many bytes": (edited(set_dims([32, 31])), "needs 3968 bytes, but has 4096"),
    "negative dimension": (edited(set_dims([-32, -32])), "negative"),
    "huge tensor": (edited(set_dims([1 << 40, 1 << 40])), "limit"),
    "unknown element type": (edited(lambda model: setattr(model.graph.initializer[0], "data_type", 99)), "type 99"),
    "opset too new": (edited(lambda model: setattr(model.opset_import[0], "version", 99)), "newer"),
    "opset too old": (edited(lambda model: setattr(model.opset_import[0], "version", 1)), "too old"),
    "no outputs": (edited(lambda model: model.graph.ClearField("output")), "no outputs"),
    "cycle": (graph("a = Add(x, y) y = Relu(a)"), "cycle"),
    "undefined value": (graph("y = Add(x, ghost)"), "'ghost'"),
    "undefined output": (graph("z = Relu(x)"), "'y'"),
    "defined twice": (graph("y = Relu(x) y = Neg(x)"), "twice"),
    "branch given twice": (graph(f"y = If(c) <then_branch = {BRANCH}, then_branch = {BRANCH}>", c=True), "twice"),
    "missing operand": (graph("y = Add(x)"), "invalid"),
    "attribute of the wrong kind": (graph('y = Softmax<axis="last">(x)'), "axis"),
    "no attention heads": (graph("y = Attention<q_num_heads=1, kv_num_heads=0>(x, x, x)", opset=23), "kv_num_heads"),
    "negative batch axes": (graph("y = GatherND<batch_dims=-9>(x, at)", at=[[0]]), "batch_dims"),
    "huge axis": (graph(f"y = LayerNormalization<axis={2**63 - 1}>(x, x)"), "axis"),
    "parts of length 0": (graph("s = SplitToSequence(x, zero) y = SequenceAt(s, zero)", zero=0), "at least 1"),
    "short Gemm bias": (graph("y = Gemm(x, w, b)", w=np.ones((2, 6)), b=np.ones(5)), "bias of shape [5]"),
    "short Conv bias": (graph("y = Conv(x, w, b)", w=np.ones((4, 2, 1)), b=np.ones(2)), "bias of shape [2]"),
    "deep nesting": (nested_ifs(40), "nested"),
    "recursive function": (with_functions({"A": ["B"], "B": ["A"]}), "functions"),
    "function bomb": (with_functions({f"F{i}": [f"F{i + 1}"] * 2 for i in range(40)} | {"F40": []}), "limit"),
}


def refusal(folder, model, *options):
    output = folder / "out.onnx"
    output.write_text("earlier")
    before = sorted(folder.iterdir())
    done = mpconvert(model, "--dtype", "fp16", "-o", output, *options, expect=2)
    assert output.read_text() == "earlier" and sorted(folder.iterdir()) == before
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file(tmp_path, case):
    contents, words = BAD_FILES[case]
    (tmp_path / "bad.onnx").write_bytes(contents)
    message = refusal(tmp_path, tmp_path / "bad.onnx")
    assert "bad.onnx" in message and words in message.replace(str(tmp_path), "")


def test_any_exception_from_onnx_is_a_fault_of_the_model(tmp_path):
    (tmp_path / "bad.onnx").write_bytes(graph("y = HannWindow<output_datatype=100>(n)", n=2))
    assert mpconvert(tmp_path / "bad.onnx", "--dtype", "fp16", expect=None).returncode in (0, 2)


def test_not_a_file(tmp_path):
    assert "No such file" in refusal(tmp_path, tmp_path / "missing.onnx")
    (tmp_path / "empty").mkdir()
    assert "no .onnx file" in refusal(tmp_path, tmp_path / "empty")


def save_external(path, location="weights.bin", **entries):
    """Writes the model alone, and returns the bytes that its data file should have."""
    model = linear()
    tensor = model.graph.initializer[0]
    contents = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": str(location), **entries}.items():
        tensor.external_data.add(key=key, value=value)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return contents


@pytest.mark.parametrize(
    ("contents", "entries", "words"),
    [
        (None, {}, "'weights.bin' is missing"),
        (b"\1" * 100, {}, "cut off"),
        (LFS_POINTER, {}, "git lfs pull"),
        (b"\1" * 4096, {"offset": str(2**64 - 1)}, "past the end"),
        (b"\1" * 4096, {"offset": "-1"}, "offset"),
        (b"\1" * 4096, {"length": "8"}, "needs 4096 bytes"),
    ],
    ids=["missing", "cut off", "lfs pointer", "huge offset", "negative offset", "wrong length"],
)
def test_bad_external_data(tmp_path, contents, entries, words):
    save_external(tmp_path / "model.onnx", **entries)
    if contents:
        (tmp_path / "weights.bin").write_bytes(contents)
    assert words in refusal(tmp_path, tmp_path / "model.onnx")


@pytest.mark.parametrize("route", ["relative", "absolute", "link", "linked folder"])
def test_external_data_stays_in_the_models_folder(tmp_path, route):
    outside, model = tmp_path / "outside.bin", tmp_path / "model" / "model.onnx"
    location = {"relative": "../outside.bin", "absolute": outside, "link": "link", "linked folder": "up/outside.bin"}
    outside.write_bytes(save_external(model, location[route]))
    (model.parent / "link").symlink_to(outside)
    (model.parent / "up").symlink_to(tmp_path)
    assert "outside the model's folder" in refusal(tmp_path, model)


def test_hugging_face_cache_and_linked_model(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "0a1b" / "onnx"
    (blobs / "22").write_bytes(save_external(blobs / "11", "model.onnx_data"))
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/11")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/22")
    (tmp_path / "real" / "weights.bin").write_bytes(save_external(tmp_path / "real" / "model.onnx"))
    (tmp_path / "link.onnx").symlink_to(tmp_path / "real" / "model.onnx")
    for model in (snapshot / "model.onnx", tmp_path / "link.onnx"):
        mpconvert(model, "--dtype", "fp16", "-o", tmp_path / "out.onnx")
        weight = onnx.numpy_helper.to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0])
        np.testing.assert_allclose(weight, WEIGHT, rtol=1e-3, atol=1e-4)


ENDLESS = """y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] w) {
    go = Identity(c) w = Neg(v) }>"""
FAILING_RUNS = {
    "index out of range": (graph("y = Gather(x, at)", at=[0, 7]), "out of range"),
    "endless loop": (graph(ENDLESS, yes=True), "Loop"),
    "huge result": (
        graph("z = Expand(x, size) y = ReduceSum<keepdims=0>(z, first)", size=[1 << 40, 2], first=[0]),
        "limit",
    ),
    "impossible reshape": (graph("s = Shape(x) t = Add(s, s) y = Reshape(x, t)", outputs="float[n] y"), "Reshape"),
}


@pytest.mark.parametrize("case", FAILING_RUNS)
def test_model_that_fails_on_its_data(tmp_path, case):
    contents, words = FAILING_RUNS[case]
    model, data = save_case(tmp_path, onnx.load_from_string(contents), [{"x": [1.0, 2.0]}])
    assert words in refusal(tmp_path, model, "--data", data).replace(str(tmp_path), "")
