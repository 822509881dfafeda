"""--runner with OpenVINO, and with providers that take some of the nodes."""

import sys

import numpy as np
import onnxruntime_qnn
import openvino
import pytest
from harness import convert, ort_outputs, sqnr_db
from small_models import perceptron, perceptron_samples

OPENVINO = ("--target", "openvino", "--runtime", "openvino", "--runner", sys.executable)
QNN = ("--runtime", "auto", "--runner", sys.executable, "--provider", f"QNN={onnxruntime_qnn.get_library_path()}")


@pytest.mark.parametrize("dtype", ["int8", "fp16", "bf16"])
@pytest.mark.parametrize("properties", [{}, {"INFERENCE_PRECISION_HINT": "f32"}])
def test_openvino_gives_the_error_that_a_program_with_the_same_properties_gets(tmp_path, dtype, properties):
    samples = [{"x": sample["x"].astype(np.float32)} for sample in perceptron_samples(8)]
    options = [f"--provider-option={key}={value}" for key, value in properties.items()]
    runtime = convert(tmp_path, perceptron(), samples, "--dtype", dtype, *OPENVINO, *options).report["runtime"]
    compiled = openvino.compile_model(tmp_path / "out.onnx", "CPU", properties)
    actual = np.concatenate([compiled(sample)[0].ravel() for sample in samples])
    assert runtime["min_sqnr_db"] == pytest.approx(sqnr_db(ort_outputs(perceptron(), samples)[0], actual), abs=1)
    assert runtime["precision"].replace("fp", "f") == compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    assert runtime["name"] == "OpenVINO" and runtime["speedup"] > 0


def test_openvino_takes_bf16_inputs_and_serves_the_speed_search(tmp_path):
    case = (tmp_path, perceptron(), perceptron_samples(), *OPENVINO)
    assert convert(*case, "--dtype", "bf16", "--io-dtype", "convert").report["runtime"]["min_sqnr_db"] > 35
    log = convert(*case, "--dtype", "int8", "--objective", "speed", "--verbose").done.stderr
    assert "speed: " in log and "can't be timed" not in log


@pytest.mark.parametrize(("backend", "share"), [(onnxruntime_qnn.get_qnn_htp_path(), 1), ("absent/libQnnHtp.so", 0)])
def test_a_plug_in_proves_only_what_it_ran(tmp_path, backend, share):
    options = ("--dtype", "int8", "--target", "qnn", "--dim", "N=8", "--provider-option", f"backend_path={backend}")
    report = convert(tmp_path, perceptron(), perceptron_samples(32), *options, *QNN).report
    assert report["runtime"]["provider_share"] == share
    assert ("absent/libQnnHtp.so" in str(report["proof_reasons"])) == (share == 0)
