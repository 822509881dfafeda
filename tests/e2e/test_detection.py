"""--max-map-drop. The detectors here look their rows up by the picture's grey level, so the test knows every box."""

import json

import numpy as np
import onnx
import pytest
from coco_reference import mean_average_precision
from exported import write_json
from harness import make_model, mpconvert
from PIL import Image

from samples import echo_model

COUNT, OBJECTS, ROWS, CLASSES, SIDE, FIRST_LEVEL = 10, 4, 12, 3, 64, 120
WIDTH, HEIGHT = 96, 48
IDS = [2, 5, 9]
RNG = np.random.default_rng(0)
# In fractions of the picture. Each object has a quarter to itself, so NMS removes no other object's box.
CORNERS = np.array([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]]) + RNG.uniform(0.05, 0.1, (COUNT, OBJECTS, 2))
TRUE = np.concatenate([CORNERS, CORNERS + RNG.uniform(0.2, 0.35, CORNERS.shape)], -1)
KINDS = RNG.integers(0, CLASSES, (COUNT, OBJECTS))


def proposals(seed, error):
    """Boxes, scores and classes: a row for each object, then small and unsure ones."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 0.9, (COUNT, ROWS - OBJECTS, 2))
    boxes = np.concatenate([TRUE + rng.normal(0, error, TRUE.shape), np.concatenate([starts, starts + 0.03], -1)], 1)
    scores = np.concatenate([rng.uniform(0.3, 0.9, KINDS.shape), rng.uniform(0.02, 0.1, starts.shape[:2])], 1)
    scores[:, -1] = 0.45
    return boxes, scores, np.concatenate([KINDS, rng.integers(0, CLASSES, starts.shape[:2])], 1)


def centred(boxes):
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def by_class(scores, kinds):
    return np.where(np.eye(CLASSES)[kinds] > 0, scores[..., None], 1e-4)


def with_duplicates(rows):
    """A less sure copy of each row, as dense heads give."""
    return np.concatenate([rows, rows * np.r_[[1] * 4, 0.9, [0.9] * (rows.shape[-1] - 5)]], 1)


def softmax_logits(scores, kinds):
    odds = by_class(scores, kinds)
    return 9 + np.log(np.concatenate([odds, 1 - odds.sum(-1, keepdims=True)], -1))


LAYOUTS = {
    "detr": lambda b, s, k: {"a": softmax_logits(s, k), "pred_boxes": centred(b)},
    "rt-detr": lambda b, s, k: {"a": -np.log(1 / by_class(s, k) - 1), "b": centred(b)},
    "yolov8": lambda b, s, k: {"a": with_duplicates(np.dstack([SIDE * centred(b), by_class(s, k)])).swapaxes(1, 2)},
    "yolov5": lambda b, s, k: {"a": with_duplicates(np.dstack([SIDE * centred(b), s, by_class(0 * s + 1, k)]))},
    "with-nms": lambda b, s, k: {"a": np.pad(np.dstack([SIDE * b, s, k]), [(0, 0), (0, 5), (0, 0)])},
    "ssd": lambda b, s, k: {"a": b[..., [1, 0, 3, 2]], "b": k + 1.0, "c": s},
    "torchvision": lambda b, s, k: {"a": SIDE * b, "b": np.array(IDS, float)[k], "c": s},
}


def detector(layout, boxes, scores, kinds):
    tables = LAYOUTS[layout](boxes, scores, kinds)
    lead = "" if layout == "torchvision" else "1,"
    outputs = ", ".join(f"float[{lead}{','.join(map(str, t.shape[1:]))}] {name}" for name, t in tables.items())
    head = "Conv(images, nothing)" if layout.startswith("yolo") else "Sub(images, images)"
    nodes = " ".join(f"{name}1 = Gather({name}0, index)  {name} = Add({name}1, zero)" for name in tables)
    text = f"""g (float[1,3,{SIDE},{SIDE}] images) => ({outputs}) {{ maps = {head}  zero = ReduceMax<keepdims=0>(maps)
        level = ReduceMax<keepdims=0>(images)  whole = Cast<to=7>(level)  index = Sub(whole, first)  {nodes} }}"""
    weights = {f"{name}0": table for name, table in tables.items()}
    weights |= {"nothing": np.zeros((1, 3, 1, 1))} if "Conv" in head else {}
    return make_model(text, first=np.array([FIRST_LEVEL] if lead else FIRST_LEVEL), **weights)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The pictures, and their labels in both formats. The first object is a crowd to COCO."""
    folder = tmp_path_factory.mktemp("detection")
    (folder / "pictures").mkdir()
    (folder / "yolo").mkdir()
    annotations = []
    for index in range(COUNT):
        Image.new("RGB", (WIDTH, HEIGHT), (FIRST_LEVEL + index,) * 3).save(folder / "pictures" / f"p{index}.png")
        lines = [" ".join(map(str, [kind, *box])) for kind, box in zip(KINDS[index], centred(TRUE[index]), strict=True)]
        (folder / "yolo" / f"p{index}.txt").write_text("\r\n".join(lines))
        for kind, box in zip(KINDS[index], TRUE[index] * ([WIDTH, HEIGHT] * 2), strict=True):
            entry = {"image_id": 7 * index, "category_id": IDS[kind], "bbox": [*box[:2], *(box[2:] - box[:2])]}
            annotations.append(entry | {"iscrowd": int(not annotations)})
    images = [{"id": 7 * i, "file_name": f"val/p{i}.png", "width": WIDTH, "height": HEIGHT} for i in range(COUNT)]
    categories = [{"id": number, "name": f"c{number}"} for number in IDS]
    write_json(folder / "coco.json", {"images": images, "annotations": annotations, "categories": categories})
    return folder


def judge(folder, data, models, *options, expect=0):
    for name, model in zip("ab", models, strict=True):
        onnx.save(model, folder / f"{name}.onnx")
    common = ["--data", data / "pictures", "--pixel-scale", 1, "--report", "-"]
    done = mpconvert("validate", folder / "a.onnx", folder / "b.onnx", *common, *options, expect=expect)
    return done.stderr if expect == 2 else json.loads(done.stdout)


def figure(report):
    return next(output["measurements"][0] for output in report["outputs"] if output["measurements"])


def true_points(boxes, scores, kinds, has_crowd=True):
    found = [(i, kinds[i, j], boxes[i, j], scores[i, j]) for i, j in np.ndindex(COUNT, ROWS)]
    objects = [(i, KINDS[i, j], TRUE[i, j], has_crowd and i == j == 0) for i, j in np.ndindex(COUNT, OBJECTS)]
    return mean_average_precision(found, objects)


GOOD, WORSE = proposals(1, 0.01), proposals(2, 0.02)
for _, unsure, _ in (GOOD, WORSE):
    unsure += RNG.uniform(0, 0.01, unsure.shape)  # no ties


@pytest.fixture(scope="module")
def points():
    return true_points(*GOOD), true_points(*WORSE)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_cocos_figure(tmp_path, data, points, layout):
    models = [detector(layout, *rows) for rows in (GOOD, WORSE)]
    found = figure(judge(tmp_path, data, models, "--labels", data / "coco.json", "--max-map-drop", 1, expect=1))
    assert (found["original"], found["converted"]) == pytest.approx(points)
    assert found["value"] == pytest.approx(points[0] - points[1])


@pytest.mark.parametrize(
    ("options", "scale", "shift"),
    [
        (["--letterbox", "centre"], [1, 0.5], [0, 0.25]),
        (["--letterbox", "corner"], [1, 0.5], [0, 0]),
        (["--resize", SIDE], [2, 1], [-0.5, 0]),
    ],
)
def test_yolos_labels_follow_the_pictures_resizing(tmp_path, data, options, scale, shift):
    model = detector("with-nms", GOOD[0] * (scale * 2) + shift * 2, *GOOD[1:])
    report = judge(tmp_path, data, [model] * 2, "--labels", data / "yolo", "--max-map-drop", 1, *options)
    assert figure(report)["original"] == pytest.approx(true_points(*GOOD, has_crowd=False))
    assert "40 answers can't show that the mAP drop" in " ".join(report["proof_reasons"])


def test_a_letterbox_is_padded_as_ultralytics_does_it(tmp_path):
    Image.new("RGB", (20, 6), (9, 9, 9)).save(tmp_path / "a.png")
    onnx.save(echo_model("float[1,3,10,10] x"), tmp_path / "m.onnx")
    options = ["--data", tmp_path / "a.png", "--pixel-scale", 1, "--letterbox", "centre"]
    mpconvert("run", tmp_path / "m.onnx", *options, "-o", tmp_path / "out")
    (pixels,) = np.load(tmp_path / "out" / "000.npz").values()
    assert pixels[0, 0, :, 0].tolist() == [114] * 3 + [9] * 3 + [114] * 4


def test_without_labels_the_originals_confident_detections_are_the_truth(tmp_path, data):
    boxes, scores, kinds = GOOD
    unsure_moved = np.where(scores[..., None] < 0.12, boxes[::-1], boxes)
    models = [detector("yolov8", own, scores, kinds) for own in (boxes, unsure_moved, boxes + 0.02)]
    assert figure(judge(tmp_path, data, models[:2], "--max-map-drop", 0))["value"] == 0
    report = judge(tmp_path, data, models[::2], "--max-map-drop", 5, "--html", tmp_path / "page.html", expect=1)
    assert figure(report)["original"] == 100
    assert "mAP drop" in report["reason"]
    page = (tmp_path / "page.html").read_text()
    assert page.count('href="data:image/png;base64,iVBOR') == page.count('<g class="converted"><rect') == 4


def test_without_labels_a_near_tie_in_nms_is_no_error(tmp_path, data):
    boxes, scores, kinds = (np.concatenate([own, own], 1) for own in GOOD)
    boxes[:, ROWS:] += 0.01
    factors = np.repeat([1, 0.95], ROWS)
    models = [detector("yolov8", boxes, scores * own, kinds) for own in (factors, factors[::-1])]
    assert figure(judge(tmp_path, data, models, "--max-map-drop", 0))["value"] == 0


def test_a_pass_within_chance_is_a_weak_proof(tmp_path, data, points):
    models = [detector("detr", *rows) for rows in (GOOD, WORSE)]
    options = ["--labels", data / "coco.json", "--max-map-drop", points[0] - points[1] + 0.1]
    assert "too few pictures" in " ".join(judge(tmp_path, data, models, *options)["proof_reasons"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p0.txt", "0 0.5 0.5 0.1", "line 1: expected a class, x, y, width and height, found 4 numbers"),
        ("p0.txt", "\n0 50 50 10 10", "line 2: expected fractions of the picture"),
        ("p0.txt", "0 0,5 0,5 0,1 0,1", "expected a number, found '0,5'"),
        ("p0.txt", "0 0.5 0.5 0.01 0.01", "the labels don't fit the model"),
        ("other.txt", "", "has labels for none of the pictures"),
        ("a.json", "[]", "expected 'images'"),
        ("a.json", '{"images": [], "annotations": []}', "its 'images' lack"),
    ],
)
def test_bad_labels_are_refused(tmp_path, data, name, text, cause):
    (tmp_path / name).write_text(text)
    labels = tmp_path / name if name.endswith(".json") else tmp_path
    assert cause in judge(tmp_path, data, [detector("detr", *GOOD)] * 2, "--labels", labels, expect=2)


def test_a_model_without_boxes_is_refused(tmp_path, data):
    models = [echo_model("float[1,3,10,10] x")] * 2
    assert "--role OUTPUT=boxes" in judge(tmp_path, data, models, "--max-map-drop", 1, expect=2)
