"""A stated processor is followed whole, wherever transformers saved it, or the run is refused."""

import numpy as np
import pytest
from exported import save_wave, write_json
from PIL import Image

from samples import place, read_samples, refusal, run_on

PICTURE = "float[n,3,h,w] x"
PIXELS = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)
NO_PYTHON = {"MPCONVERT_PYTHON": "false"}
PADDING = {"image_processor_type": "Swin2SRImageProcessor", "do_pad": True, "size_divisor": 8}
FLIPPING = {"image_processor_type": "MobileViTImageProcessor", "size": 21, "crop_size": 21}
SMALL = {"image_processor_type": "ViTImageProcessor", "size": 10}


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PIXELS).save(place(tmp_path, "a.png"))
    return tmp_path


def resized(height, width, resample=Image.BILINEAR):
    return np.asarray(Image.fromarray(PIXELS).resize((width, height), resample)) / 255


def assert_pixels(folder, expected, *options):
    actual = read_samples(folder, PICTURE, *options)[0]["x"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        (PADDING, [], "pip install"),
        (PADDING, ["--resize", "9x9"], "pip install"),
        (PADDING, ["--mean", "0.5"], "pip install"),
        (SMALL | {"do_pad": True}, [], "pip install"),
        ({"size": 8, "do_pad": True}, [], "'do_pad'"),
        ({"size": 8, "size_divisor": 32}, [], "'size_divisor'"),
    ],
)
def test_no_step_is_left_out(folder, settings, options, cause):
    write_json(folder / "preprocessor_config.json", settings)
    message = run_on(folder, PICTURE, "--data", folder / "data", *options, env=NO_PYTHON, expect=2).stderr
    assert cause in message and "preprocessor_config.json" in message


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [({"image_processor_type": "OurImageProcessor"}, [], "names no processor"), (PADDING, ["--crop", "8"], "--crop")],
)
def test_what_python_can_not_follow_is_refused(folder, settings, options, cause):
    write_json(folder / "preprocessor_config.json", settings)
    assert cause in refusal(folder, PICTURE, *options)


def test_options_add_steps_that_the_class_lacks(folder):
    write_json(folder / "steps.json", PADDING)
    expected = np.pad((resized(10, 13)[..., ::-1] - 0.5) / 2, [(0, 6), (0, 3), (0, 0)], "symmetric")
    options = ["--resize", "10x13", "--mean", "0.5", "--std", "2", "--colour-order", "bgr"]
    assert_pixels(folder, expected, "--preprocess", folder / "steps.json", *options)


def test_options_replace_steps_of_the_class(folder):
    write_json(folder / "steps.json", FLIPPING)
    options = [
        "--resize",
        "12x16",
        "--crop",
        "8",
        "--interpolation",
        "nearest",
        "--pixel-scale",
        "1",
        "--layout",
        "nhwc",
    ]
    actual = read_samples(folder, "float[n,h,w,3] x", "--preprocess", folder / "steps.json", *options)[0]["x"][0]
    np.testing.assert_allclose(actual, 255 * resized(12, 16, Image.NEAREST)[2:10, 4:12, ::-1], atol=1e-4)


def test_stated_levels_keep_the_sizes_of_a_nearby_file(folder):
    write_json(folder / "preprocessor_config.json", SMALL)
    assert_pixels(folder, resized(10, 10) - 0.25, "--mean", "0.25")


@pytest.mark.parametrize(("model_type", "step"), [("mobilevit", -1), ("our_own", 1)])
def test_the_model_type_stands_for_the_class(folder, model_type, step):
    write_json(folder / "preprocessor_config.json", {"size": 21, "crop_size": 21, "do_center_crop": True})
    write_json(folder / "config.json", {"model_type": model_type})
    assert_pixels(folder, PIXELS[:, 4:25, ::step] / 255)


@pytest.mark.parametrize(
    ("where", "named"), [(".", None), ("data", None), ("p", "p"), ("p", "p/processor_config.json")]
)
def test_a_nested_image_processor(folder, where, named):
    (folder / where).mkdir(exist_ok=True)
    write_json(folder / where / "processor_config.json", {"image_processor": SMALL, "processor_class": "Any"})
    write_json(folder / where / "preprocessor_config.json", {"size": 5})  # transformers passes over it too
    assert_pixels(folder, 2 * resized(10, 10) - 1, *(["--preprocess", folder / named] if named else []))


def test_a_nested_processor_that_needs_python(folder):
    write_json(folder / "processor_config.json", {"image_processor": FLIPPING})
    assert_pixels(folder, PIXELS[:, 4:25, ::-1] / 255)


def test_an_older_processor_config_leaves_it_to_the_other_file(folder):
    write_json(folder / "processor_config.json", {"processor_class": "Any"})
    assert "no preprocessor_config.json" in refusal(folder, PICTURE, "--preprocess", folder / "processor_config.json")
    write_json(folder / "preprocessor_config.json", SMALL)
    assert_pixels(folder, 2 * resized(10, 10) - 1)


@pytest.mark.parametrize("name", ["processor_config.json", "named.json"])
def test_a_nested_feature_extractor(tmp_path, name):
    write_json(tmp_path / name, {"feature_extractor": {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}})
    sound = np.random.default_rng(0).integers(-999, 999, 800) / 32768
    save_wave(place(tmp_path, "a.wav"), sound)
    samples = read_samples(tmp_path, "float[B,T] x", *(["--preprocess", tmp_path / name] * (name == "named.json")))
    np.testing.assert_allclose(samples[0]["x"][0], (sound - sound.mean()) / sound.std(), atol=1e-3)


def test_paired_sound_is_not_fed_past_its_processor(tmp_path):
    write_json(tmp_path / "preprocessor_config.json", {"feature_extractor_type": "Wav2Vec2FeatureExtractor"})
    save_wave(place(tmp_path, "x/0.wav"), np.zeros(800))
    np.save(place(tmp_path, "y/0.npy"), np.zeros(2, "f"))
    assert "one file for each sample" in refusal(tmp_path, "float[1,T] x, float[2] y", "--sample-rate", 16000)
