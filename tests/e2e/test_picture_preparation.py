"""Pictures with no stated preparation: it is worked out from the model, and all that is plausible is covered."""

import json

import numpy as np
import onnx
import pytest
from harness import make_model, mpconvert, ort_outputs, sqnr_db
from PIL import Image

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PREPARE = {
    "0 to 1": lambda x: x / 255,
    "-1 to 1": lambda x: x / 127.5 - 1,
    "ImageNet's mean and deviation": lambda x: (x / 255 - MEAN) / STD,
    "0 to 255": lambda x: x,
    "0 to 255 less the mean": lambda x: x - [104, 117, 123],
}
TAIL = "r = Relu(a) b = Conv(r, v) s = Relu(b) p = GlobalAveragePool(s) f = Flatten(p) logits = MatMul(f, u)"


def photos(count, seed=0, size=(16, 16)):
    rng = np.random.default_rng(seed)
    patches = (rng.integers(0, 256, (4, 4, 3), np.uint8) for _ in range(count))
    return [np.asarray(Image.fromarray(patch).resize(size, Image.BILINEAR)) for patch in patches]


def feeds(pictures, preparation):
    return [{"x": PREPARE[preparation](picture.astype(float)).transpose(2, 0, 1)[None]} for picture in pictures]


def first_layer(preparation):
    """Filters, with the mean and deviation of their results on pictures that are prepared so."""
    w = np.random.default_rng(1).normal(size=(16, 3, 1, 1))
    results = np.concatenate([np.einsum("oc,nchw->nohw", w[..., 0, 0], f["x"]) for f in feeds(photos(32), preparation)])
    return w, results.mean((0, 2, 3)), results.std((0, 2, 3))


def classifier(head, shape="1,3,16,16", **weights):
    rng = np.random.default_rng(2)
    tail = {"v": rng.normal(size=(32, 16, 3, 3)) / 8, "u": rng.normal(size=(32, 10)) / 2}
    return make_model(f"g (float[{shape}] x) => (float[1,10] logits) {{ {head} {TAIL} }}", **tail, **weights)


def with_folded_statistics(preparation, shape="1,3,16,16", before="", **weights):
    w, mean, deviation = first_layer(preparation)
    head = f"{before} a = Conv({'t' if before else 'x'}, w, bias)"
    return classifier(head, shape, w=w / deviation[:, None, None, None], bias=0.3 - mean / deviation, **weights)


def with_statistics(preparation):
    w, mean, deviation = first_layer(preparation)
    head = "c = Conv(x, w) a = BatchNormalization(c, gain, shift, mean, variance)"
    return classifier(head, w=w, gain=np.ones(16), shift=np.zeros(16), mean=mean, variance=deviation**2)


def calibrate(folder, model, *options, pictures=None, expect=0):
    onnx.save(model, folder / "model.onnx")
    (folder / "photos").mkdir(exist_ok=True)
    for index, picture in enumerate(pictures or photos(40, seed=3)):
        Image.fromarray(picture).save(folder / "photos" / f"p{index}.png")
    done = mpconvert("calibrate", "--data", "photos", *options, cwd=folder, expect=expect)
    return done, expect == 2 or json.loads((folder / "model.int8.report.json").read_text())


@pytest.mark.parametrize("trained", [with_folded_statistics, with_statistics])
@pytest.mark.parametrize("preparation", PREPARE)
def test_the_model_is_right_for_its_true_preparation(tmp_path, trained, preparation):
    model = trained(preparation)
    done, report = calibrate(tmp_path, model)
    assumed = report["domain"]["pictures"]["preparations"]
    assert preparation in assumed
    assert all(("255" in name) == ("255" in preparation) for name in assumed)
    assert preparation in next(line for line in done.stdout.splitlines() if line.startswith("  pictures"))
    assert report["samples"]["validation"] == 10
    assert report["share"] > 0.7
    unseen, converted = feeds(photos(16, seed=4), preparation), onnx.load(tmp_path / "model.int8.onnx")
    assert sqnr_db(*ort_outputs(model, unseen), *ort_outputs(converted, unseen)) > 25


@pytest.mark.parametrize(
    ("before", "inner", "outer"),
    [("t = Div(x, full)", "0 to 1", "0 to 255"), ("h = Sub(x, half) t = Div(h, half)", "-1 to 1", "0 to 1")],
)
def test_a_graph_that_normalizes_by_itself_has_one_preparation(tmp_path, before, inner, outer):
    model = with_folded_statistics(inner, before=before, full=255.0, half=0.5)
    assert calibrate(tmp_path, model)[1]["domain"]["pictures"]["preparations"] == [outer]


def test_a_stated_preparation_is_the_only_one(tmp_path):
    done, report = calibrate(tmp_path, with_statistics("-1 to 1"), "--mean", 0.5, "--std", 0.5)
    assert report["domain"]["pictures"] is None
    assert "assumed" not in done.stdout + done.stderr


def test_preparations_that_no_one_conversion_serves_are_listed_with_their_flags(tmp_path):
    rng = np.random.default_rng(0)
    text = "g (float[1,3,16,16] x) => (float[1,3,16,16] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, v) }"
    model = make_model(text, w=rng.normal(size=(32, 3, 1, 1)), v=rng.normal(size=(3, 32, 1, 1)) / 6)
    done, _ = calibrate(tmp_path, model, "--calib-mode", "naive", expect=2)
    assert "--pixel-scale 1 (0 to 255)" in done.stderr
    assert "--mean 0 --std 1 (0 to 1)" in done.stderr
    assert not (tmp_path / "model.int8.onnx").exists()
    assert calibrate(tmp_path, model, "--calib-mode", "naive", "--mean", 0, "--std", 1)[1]["share"] == 1


@pytest.mark.parametrize("side", [32, 20])
def test_the_only_size_that_the_graph_takes_is_found(tmp_path, side):
    positions = np.random.default_rng(0).normal(size=(1, 3, side, side)) / 100
    model = with_folded_statistics("0 to 1", "1,3,H,W", "t = Add(x, positions)", positions=positions)
    assert calibrate(tmp_path, model, pictures=photos(4, size=(50, 40)))[1]["domain"]["pictures"]["side"] == side


@pytest.mark.parametrize(("size", "side"), [((400, 300), 224), ((256, 256), None), ((40, 30), None)])
def test_a_classifier_of_open_size_shrinks_photos_but_not_what_was_sized_for_it(tmp_path, size, side):
    model = with_folded_statistics("0 to 1", "1,3,H,W")
    report = calibrate(tmp_path, model, "--no-search", "--min-sqnr", 5, pictures=photos(2, size=size))[1]
    assert report["domain"]["pictures"]["side"] == side
