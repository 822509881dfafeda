"""Sound files become waveforms at the model's rate, or what its feature extractor makes of them."""

import ctypes
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exported import save_wave, write_json
from harness import sqnr_db

from samples import place, read_samples, refusal

WAVEFORM = "float[B,1,T] x"
# libsndfile's codes for a container and its encoding.
FORMATS = {"flac": 0x170002, "ogg": 0x200060, "mp3": 0x230082}


def tone(rate, seconds=0.5):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def save_compressed(path, samples, rate=16000):
    library = ctypes.CDLL(str(Path(sys.prefix, "lib", "libsndfile.so")))
    library.sf_open.restype = ctypes.c_void_p
    info = (ctypes.c_int32 * 8)(0, 0, rate, 1, FORMATS[path.suffix[1:]])
    file = ctypes.c_void_p(library.sf_open(bytes(path), 0x20, info))
    library.sf_write_double(file, ctypes.c_void_p(samples.ctypes.data), ctypes.c_int64(len(samples)))
    assert library.sf_close(file) == 0


def test_formats_channels_and_rates(tmp_path):
    save_wave(place(tmp_path, "a.wav"), tone(16000))
    save_wave(place(tmp_path, "b.WAV"), np.stack([1.5 * tone(44100), 0.5 * tone(44100)], 1), 44100)
    for extension in FORMATS:
        save_compressed(place(tmp_path, f"c.{extension}"), tone(16000))
    samples = read_samples(tmp_path, WAVEFORM, "--sample-rate", 16000)
    assert [sample["x"].shape for sample in samples] == [(1, 1, 8000)] * 5
    for sample, least_db in zip(samples, [80, 60, 80, 20, 20], strict=True):
        assert sqnr_db(tone(16000)[500:-500], sample["x"][0, 0, 500:-500]) > least_db


def test_windows_of_a_fixed_length_and_the_rate_as_an_input(tmp_path):
    save_wave(place(tmp_path, "a.wav"), tone(16000))
    save_wave(place(tmp_path, "b.wav"), tone(16000, 0.1))
    samples = read_samples(tmp_path, "float[1,3000,1] x, int64 sr", "--sample-rate", 16000)
    expected = np.concatenate([tone(16000)[:6000], tone(16000, 0.1), np.zeros(1400)])
    np.testing.assert_allclose(np.concatenate([sample["x"].ravel() for sample in samples]), expected, atol=2e-5)
    assert samples[0]["sr"] == 16000


def test_the_models_feature_extractor(tmp_path):
    from transformers import WhisperFeatureExtractor

    settings = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1, "sampling_rate": 16000}
    write_json(tmp_path / "preprocessor_config.json", settings)
    sound = np.round(tone(16000, 1.5) * 32768) / 32768
    save_wave(place(tmp_path, "a.wav"), sound)
    samples = read_samples(tmp_path, "float[B,80,100] input_features")
    expected = WhisperFeatureExtractor(chunk_length=1)(list(sound.reshape(2, -1)), sampling_rate=16000)
    np.testing.assert_allclose([s["input_features"][0] for s in samples], expected["input_features"], atol=1e-5)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_cut_off_sound(tmp_path, name):
    path = place(tmp_path, name)
    (save_wave if name == "a.wav" else save_compressed)(path, np.random.default_rng(0).uniform(-0.5, 0.5, 64000))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    message = refusal(tmp_path, WAVEFORM, "--sample-rate", 16000)
    assert name in message and "cut off" in message


def test_a_wave_file_from_a_pipe_has_no_sizes(tmp_path):
    path = place(tmp_path, "a.wav")
    save_wave(path, tone(16000))
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:])
    assert read_samples(tmp_path, WAVEFORM, "--sample-rate", 16000)[0]["x"].shape == (1, 1, 8000)


def through_a_pipe(command, sound):
    """These encoders come with libsndfile's package. Without seeking, they can't state the length."""
    program, *options = command.split()
    pcm = np.round(sound * 32768).astype("<i2").tobytes()
    return subprocess.run(
        [Path(sys.prefix, "bin", program), *options], input=pcm, capture_output=True, check=True
    ).stdout


def test_flac_of_unstated_length(tmp_path):
    sound = np.random.default_rng(0).integers(-9999, 9999, 20_000) / 32768
    raw = "--force-raw-format --endian=little --sign=signed --channels=1 --bps=16 --sample-rate=16000"
    whole = through_a_pipe(f"flac {raw} --stdout -", sound)
    place(tmp_path, "a.flac").write_bytes(whole)
    np.testing.assert_array_equal(read_samples(tmp_path, WAVEFORM, "--sample-rate", 16000)[0]["x"][0, 0], sound)
    place(tmp_path, "a.flac").write_bytes(whole[:-3000])
    assert "cut off" in refusal(tmp_path, WAVEFORM, "--sample-rate", 16000)


@pytest.mark.parametrize("is_loud_first", [True, False])
def test_mp3_of_unstated_length(tmp_path, is_loud_first):
    parts = [tone(16000, 1) + np.random.default_rng(0).uniform(-0.1, 0.1, 16000), np.zeros(48000)]
    sound = np.concatenate(parts if is_loud_first else parts[::-1])
    place(tmp_path, "a.mp3").write_bytes(through_a_pipe("lame -r -s 16 -m m -V2 - -", sound))
    read = read_samples(tmp_path, WAVEFORM, "--sample-rate", 16000)[0]["x"][0, 0]
    delay = 1105  # of the encoder and decoder; only the missing header would state it
    assert len(read) < len(sound) + 3000
    assert sqnr_db(sound, read[delay : delay + len(sound)]) > 12


def save_floats(path, sound):
    data = sound.astype("<f4").tobytes()
    body = struct.pack("<8sIHHIIHH4sI", b"WAVEfmt ", 16, 3, 1, 16000, 64000, 4, 32, b"data", len(data)) + data
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


def test_floats_may_pass_full_scale_but_not_reach_that_of_integers(tmp_path):
    save_floats(place(tmp_path, "a.wav"), 3 * tone(16000))
    read = read_samples(tmp_path, WAVEFORM, "--sample-rate", 16000)[0]["x"][0, 0]
    np.testing.assert_allclose(read, 3 * tone(16000), atol=1e-6)
    for scale, cause in ((32768, "floats that reach 13107"), (128, "full scale is 1"), (np.nan, "holds nan")):
        save_floats(place(tmp_path, "a.wav"), scale * tone(16000))
        message = refusal(tmp_path, WAVEFORM, "--sample-rate", 16000)
        assert "a.wav" in message and cause in message


@pytest.mark.parametrize(
    ("signature", "options", "cause"),
    [(WAVEFORM, [], "--sample-rate"), ("float[1,80,T] x", ["--sample-rate", 16000], "no waveform")],
)
def test_refusals(tmp_path, signature, options, cause):
    save_wave(place(tmp_path, "a.wav"), tone(16000))
    message = refusal(tmp_path, signature, *options)
    assert "a.wav" in message and cause in message


@pytest.mark.parametrize(("rate", "cause"), [(1, "longer than the limit"), (2_000_000, "is impossible")])
def test_sound_past_a_limit_is_refused(tmp_path, rate, cause):
    save_wave(place(tmp_path, "a.wav"), np.zeros(20_000), rate)
    assert cause in refusal(tmp_path, WAVEFORM, "--sample-rate", 16000)
