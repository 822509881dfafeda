"""The written model is checked and timed in ONNX Runtime, in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from comparing import validate
from harness import TOOL, convert, helper_program, make_model, mpconvert, ort_outputs, save_case, sqnr_db
from small_models import perceptron, perceptron_samples, save_perceptron

CHECKED = ("--runtime", "auto")
# conda-forge's C++ package, which is older than the bundled library.
OLDER_LIBRARY = Path(sys.prefix, "lib", "libonnxruntime.so")


def test_the_report_has_the_errors_and_the_speed_that_were_measured_there(tmp_path):
    samples = perceptron_samples(8)
    result = convert(tmp_path, perceptron(), samples, "--dtype", "int8", "--threads", 1, *CHECKED)
    runtime = result.report["runtime"]
    assert (runtime["version"], runtime["provider"], runtime["threads"]) == (ort.__version__, "CPU", 1)
    (expected,), (actual,) = ort_outputs(perceptron(), samples), ort_outputs(result.model, samples)
    assert runtime["min_sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=1)
    assert min(runtime["speedup"], runtime["original_seconds"], runtime["converted_seconds"]) > 0
    assert "\n  speed " in result.done.stdout
    assert result.model == convert(tmp_path, perceptron(), samples, "--dtype", "int8", "--threads", 1).model


def test_without_data_one_synthetic_sample_runs_untimed(tmp_path):
    runtime = convert(tmp_path, perceptron(), [], "--dtype", "fp16", *CHECKED).report["runtime"]
    assert (runtime["samples"], runtime["speedup"]) == (1, None)


def test_another_library_can_be_named(tmp_path):
    report = convert(tmp_path, perceptron(), [], "--dtype", "fp16", "--runtime", OLDER_LIBRARY).report
    assert report["runtime"]["library"] == str(OLDER_LIBRARY)
    assert OLDER_LIBRARY.with_suffix(".so." + report["runtime"]["version"]).exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--runtime", "absent.so"), "No such file"),
        (("--runtime", "model.onnx"), "invalid ELF header"),
        (("--runtime", OLDER_LIBRARY.with_name("libz.so.1")), "not ONNX Runtime's C library"),
        ((*CHECKED, "--provider", "Abacus"), "can't use the provider 'Abacus'"),
        ((*CHECKED, "--provider", "CUDA"), "can't use the provider 'CUDA'"),
        ((*CHECKED, "--provider", "WebGPU=absent.so"), "absent.so"),
        ((*CHECKED, "--provider-option", "fast"), "is not KEY=VALUE"),
        (("--runtime", "none", "--provider", "CUDA"), "--runtime none"),
        (("--runtime", "none", "--min-speedup", 1), "--runtime none"),
    ],
)
def test_a_wrong_library_or_provider_is_refused_with_the_cause(tmp_path, options, cause):
    save_perceptron(tmp_path)
    assert cause in mpconvert("model.onnx", "--dtype", "fp16", *options, cwd=tmp_path, expect=2).stderr
    assert not (tmp_path / "model.fp16.onnx").exists()


@pytest.mark.parametrize("runtime", ["auto", "bundled"])
def test_a_type_that_it_lacks_is_not_checked_and_no_failure(tmp_path, runtime):
    report = convert(tmp_path, perceptron(), perceptron_samples(), "--dtype", "bf16", "--runtime", runtime).report
    assert report["runtime"] is None
    assert "lacks kernels for bf16" in str(report["proof_reasons"])


def test_an_original_that_it_cannot_run_is_not_checked_and_no_failure(tmp_path):
    text = "g (float[8,16] x) => (float[8,16] y) { a = Cast<to=16>(x) b = Add(a, a) y = Cast<to=1>(b) }"
    report = validate(tmp_path, make_model(text), make_model(text), perceptron_samples(), *CHECKED)
    assert "can't run the original" in str(report["proof_reasons"])


def test_a_model_that_it_refuses_fails_though_the_interpreter_runs_it(tmp_path):
    head = "g (float[8,16] x) => (float[8,16] y)"
    original = make_model(head + "{ y = Add(x, x) }")
    converted = make_model(head + "{ a = Cast<to=16>(x) b = Add(a, a) y = Cast<to=1>(b) }")
    case = (tmp_path, original, converted, perceptron_samples(), "--target", "ort-cpu")
    assert validate(*case)["verdict"] == "pass"
    assert "can't load the converted model" in validate(*case, *CHECKED, expect=1)["reason"]


def test_a_hang_is_a_finding(tmp_path):
    options = ("--dtype", "fp16", "--no-search", *CHECKED, "--runtime-timeout", 1e-7)
    assert "it hung" in convert(tmp_path, perceptron(), perceptron_samples(), *options, expect=1).report["reason"]


@pytest.mark.parametrize(("gain", "is_compared"), [(1.0, False), (0.0, True)])
def test_outputs_of_random_operators_are_compared_only_if_they_repeat(tmp_path, gain, is_compared):
    text = "g (float[8,16] x) => (float[8,16] y) { n = RandomNormalLike(x) s = Mul(n, gain) y = Add(x, s) }"
    model = make_model(text, gain=gain)
    report = validate(tmp_path, model, model, perceptron_samples(8), *CHECKED)
    assert report["proof"] == ("strong" if is_compared else "weak")


def test_sequences_come_back_from_it(tmp_path):
    text = "g (float[8,16] x) => (seq(float[8,4]) y) { a = MatMul(x, w) b = Neg(a) y = SequenceConstruct(a, b) }"
    model = make_model(text, w=np.random.default_rng(0).normal(size=(16, 4)))
    runtime = convert(tmp_path, model, perceptron_samples(), "--dtype", "fp16", *CHECKED).report["runtime"]
    assert 40 < runtime["min_sqnr_db"] < 100


def test_the_least_speedup_is_a_check(tmp_path):
    case = (tmp_path, perceptron(), perceptron_samples(), "--dtype", "fp16", *CHECKED, "--min-speedup")
    assert convert(*case, 1e-6).report["checks"][-1]["metric"] == "min_speedup"
    assert "below --min-speedup" in convert(*case, 1e6, expect=1).report["reason"]


def test_the_cpu_provider_neither_proves_nor_times_another_target(tmp_path):
    case = (
        tmp_path,
        perceptron(),
        perceptron_samples(40),
        "--dtype",
        "int8",
        "--target",
        "tensorrt",
        "--runtime",
        "bundled",
    )
    report = convert(*case).report
    assert report["proof_reasons"] == ["the CPU provider can't stand for --target tensorrt"]
    assert report["runtime"]["speedup"] is None
    assert "can't stand for" in convert(*case, "--min-speedup", 0.01, expect=1).report["reason"]


def test_a_cpu_without_vnni_judges_a_vnni_target_with_exact_sums_and_does_not_time_it(tmp_path):
    model = make_model("g (float[4,64] x) => (float[4,16] y) { y = MatMul(x, w) }", w=np.ones((64, 16)))
    path, data = save_case(tmp_path, model, [{"x": np.full((4, 64), level)} for level in (0.9, 1.0)])
    # Valgrind's virtual CPU ends at AVX2.
    command = [
        helper_program("valgrind"),
        "-q",
        "--tool=none",
        "--trace-children=yes",
        "--trace-children-skip=*/sh",
        TOOL,
        path,
    ]
    options = ["--dtype", "int8", "--target", "ort-cpu-vnni", "--data", data, "--threads", "1", "--report", "-"]
    report = json.loads(subprocess.run([*command, *options], capture_output=True, check=True).stdout)
    assert report["share"] == 1
    assert report["runtime"]["min_sqnr_db"] > 40
    assert report["runtime"]["speedup"] is None
    assert any("no VNNI" in note for note in report["notes"])
