"""Pictures become the tensors that Pillow and torchvision's formulas give."""

import importlib
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from samples import place, read_samples, refusal, run_on

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
BYTES = "uint8[1,h,w,3] x"


def noise(height, width, mode="RGB"):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, Image.getmodebands(mode)), np.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def nchw(pixels):
    return np.asarray(pixels, np.float64).transpose(2, 0, 1)[None]


def cropped(picture, side, halve):
    top, left = halve(picture.height - side), halve(picture.width - side)
    return np.asarray(picture)[top : top + side, left : left + side]


def assert_like_pillow(folder):
    paths = sorted((folder / "data").iterdir())
    for sample, path in zip(read_samples(folder, BYTES), paths, strict=True):
        expected = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        np.testing.assert_array_equal(sample["x"][0], expected, err_msg=path.name)


def test_colour_modes(tmp_path):
    for mode in ("RGB", "L", "LA", "RGBA"):
        noise(9, 14, mode).save(place(tmp_path, f"{mode.lower()}.png"))
    noise(9, 14).quantize(16).save(place(tmp_path, "palette.png"), bits=4)
    noise(9, 14).convert("1").save(place(tmp_path, "bilevel.png"))
    for mode in ("RGB", "L", "CMYK"):
        noise(20, 33, mode).save(place(tmp_path, f"{mode.lower()}.JPG"))
    noise(20, 33).save(place(tmp_path, "progressive.jpeg"), progressive=True)
    noise(20, 33).save(place(tmp_path, "misnamed.jpg"), "PNG")
    assert_like_pillow(tmp_path)


def test_exif_orientations(tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        exif.endian = "<>"[orientation % 2]
        for extension in ("jpg", "png"):
            noise(10, 17).save(place(tmp_path, f"{orientation}.{extension}"), exif=exif)
    assert_like_pillow(tmp_path)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(levels * 257).save(place(tmp_path, "deep.png"))
    np.testing.assert_array_equal(read_samples(tmp_path, BYTES)[0]["x"][0, :, :, 1], levels)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_resizing_is_exact(tmp_path, interpolation):
    pictures = [noise(height, width) for height, width in ((200, 131), (7, 9), (31, 90), (62, 46), (1, 1))]
    for index, picture in enumerate(pictures):
        picture.save(place(tmp_path, f"{index}.png"))
    samples = read_samples(tmp_path, "uint8[1,31,23,3] x", "--interpolation", interpolation)
    for sample, picture in zip(samples, pictures, strict=True):
        np.testing.assert_array_equal(sample["x"][0], picture.resize((23, 31), Image.Resampling[interpolation.upper()]))


def test_imagenet_preset(tmp_path):
    noise(300, 411).save(place(tmp_path, "cat/a.png"))
    noise(130, 100).save(place(tmp_path, "dog/a.png"))
    expected = [noise(300, 411).resize((350, 256), Image.BILINEAR), noise(130, 100).resize((256, 332), Image.BILINEAR)]
    samples = read_samples(tmp_path, "float[n,3,h,w] x", "--preprocess", "imagenet")
    for sample, picture in zip(samples, expected, strict=True):
        pixels = cropped(picture, 224, lambda margin: round(margin / 2))
        np.testing.assert_allclose(sample["x"], nchw((pixels / 255 - MEAN) / STD), atol=1e-6)


def test_options(tmp_path):
    noise(20, 27).save(place(tmp_path, "a.png"))
    options = ["--resize", "20", "--crop", "12", "--colour-order", "bgr", "--mean", "104,117,123", "--std", "2"]
    pixels = cropped(noise(20, 27), 12, lambda margin: round(margin / 2))[:, :, ::-1]
    actual = read_samples(tmp_path, "float[n,a,b,c] x", "--layout", "nhwc", *options)[0]["x"]
    np.testing.assert_allclose(actual[0], (pixels - np.array([104, 117, 123])) / 2)


def test_grey_model_and_fixed_batch(tmp_path):
    for index in range(2):
        noise(20 + index, 27).save(place(tmp_path, f"{index}.png"))
    expected = [np.asarray(noise(20 + index, 27).convert("L").resize((8, 6), Image.BILINEAR)) for index in range(2)]
    np.testing.assert_allclose(read_samples(tmp_path, "float[2,1,6,8] x")[0]["x"][:, 0], np.array(expected) / 255)


@pytest.mark.parametrize(
    ("config", "size", "crop", "resample"),
    [
        ({"size": 16}, (16, 16), 16, 2),
        ({"size": {"height": 16, "width": 16}, "resample": 1}, (16, 16), 16, 1),
        ({"size": 20, "do_center_crop": True, "crop_size": 15, "resample": 3}, (30, 20), 15, 3),
        ({"size": {"shortest_edge": 14}, "crop_pct": 0.875}, (24, 16), 14, 2),
    ],
)
def test_preprocessor_config(tmp_path, config, size, crop, resample):
    noise(40, 60).save(place(tmp_path, "a.png"))
    path = tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps(config | {"do_normalize": True, "image_mean": list(MEAN), "image_std": list(STD)}))
    pixels = cropped(noise(40, 60).resize(size, resample), crop, lambda margin: margin // 2)
    for options in (["--preprocess", path], []):  # without the option, it is found beside the model
        actual = read_samples(tmp_path, "float[n,3,h,w] x", *options)[0]["x"]
        np.testing.assert_allclose(actual, nchw((pixels / 255 - MEAN) / STD), atol=1e-6)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_cut_off_picture(tmp_path, name):
    path = place(tmp_path, name)
    noise(64, 64).save(path)
    path.write_bytes(path.read_bytes()[:1500])
    message = refusal(tmp_path, BYTES)
    assert name in message and "cut off" in message


@pytest.mark.parametrize(
    ("signature", "options", "words"),
    [
        ("float[1,3,8,8] x", ["--resize", "9x9"], "found fp32[3, 9, 9]"),
        ("float[1,8] x", [], "found a picture"),
        ("float[1,1,8,8] x", ["--preprocess", "imagenet"], "has 1 channel"),
        ("float[1,3,8,8] x", ["--preprocess", "imagnet"], "'imagnet'"),
    ],
)
def test_refusals(tmp_path, signature, options, words):
    noise(8, 8).save(place(tmp_path, "a.png"))
    assert words in refusal(tmp_path, signature, *options)


def test_webp(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    noise(20, 33).save(place(tmp_path, "lossy.webp"))
    noise(20, 33, "RGBA").save(place(tmp_path, "lossless.webp"), lossless=True, exif=exif)
    noise(9, 14).save(place(tmp_path, "moving.webp"), save_all=True, append_images=[noise(9, 14).rotate(90)])
    assert_like_pillow(tmp_path)


def test_skipped_files_are_counted_and_named(tmp_path):
    for name in ("a.png", "b.gif", "c.bmp"):
        noise(8, 8).save(place(tmp_path, name))
    place(tmp_path, "labels.csv").write_text("a.png,0")
    warning = run_on(tmp_path, BYTES, "--data", tmp_path / "data").stderr
    assert "skipped 2 files" in warning and "b.gif" in warning and "c.bmp" in warning


def prepared_both_ways(folder, config, env):
    name = config["image_processor_type"]
    family = name.removesuffix("ImageProcessor").lower()
    module = importlib.import_module(f"transformers.models.{family}.image_processing_pil_{family}")
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    pictures = [noise(241, 300), noise(500, 333)]
    for index, picture in enumerate(pictures):
        picture.save(place(folder, f"{index}.png"), compress_level=0)
    processor = getattr(module, f"{name}Pil").from_pretrained(folder)
    run_on(folder, "float[n,3,h,w] x", "--data", folder / "data", env=env)
    for index, picture in enumerate(pictures):
        expected = processor(picture, return_tensors="np")["pixel_values"]
        np.testing.assert_allclose(np.load(folder / "out" / f"00{index}.npz")["out_x"], expected, atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"size": 230}, {"size": {"height": 40, "width": 50}, "do_normalize": False}])
@pytest.mark.parametrize("family", ["ViT", "Siglip", "DeiT", "Beit", "ConvNext", "CLIP", "Bit"])
def test_the_processors_that_need_no_python(tmp_path, family, settings):
    if family == "ConvNext" and "do_normalize" in settings:
        settings = {"size": {"shortest_edge": 100}, "crop_pct": 0.9}
    config = {"image_processor_type": f"{family}ImageProcessor"} | settings
    prepared_both_ways(tmp_path, config, {"MPCONVERT_PYTHON": "false"})


@pytest.mark.parametrize("family", ["MobileViT", "EfficientNet", "Levit", "Perceiver", "PoolFormer", "Mask2Former"])
def test_other_processors_are_handed_over(tmp_path, family):
    prepared_both_ways(tmp_path, {"image_processor_type": f"{family}ImageProcessor"}, {})
