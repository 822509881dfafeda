"""Real runtimes that need none of their hardware. Each call has a process of its own, as they can crash."""

import ctypes
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
PREFIX = Path(sys.prefix)
GPU_BUILD = PREFIX / "gpu"  # onnxruntime-gpu, which can't be installed beside onnxruntime
CUDA_FUNCTIONS = {
    "allocate": r"cuda(Malloc|MallocHost|HostAlloc|MallocFromPoolAsync)",
    "make_handle": r"cudnnCreate|cublasCreate_v2|cublasLtCreate|cudaStreamCreate(WithFlags)?",
    "copy": r"cudaMemcpy(Async)?",
    "describe_error": r"cud(a|nn)GetError(String|Name)",
    "give_version": r"cuda(Runtime|Driver)GetVersion",
}


def run_in(backend, path, feed):
    """The outputs, or None from a backend that only compiles."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(globals()[backend], str(path), feed).result(timeout=600)


def run_with_plugin(package, path, feed, **provider_options):
    import onnxruntime as ort

    ort.register_execution_provider_library(package.get_ep_name(), package.get_library_path())
    options = ort.SessionOptions()
    devices = [device for device in ort.get_ep_devices() if device.ep_name == package.get_ep_name()]
    options.add_provider_for_devices(devices, provider_options)
    if "backend_path" in provider_options:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(path, options, enable_fallback=False).run(None, feed)


def qnn(path, feed):
    """Qualcomm's compiler and simulator. Every node must run on the NPU."""
    import onnxruntime_qnn

    backend = onnxruntime_qnn.get_qnn_htp_path()
    return run_with_plugin(onnxruntime_qnn, path, feed, backend_path=backend, offload_graph_io_quantization="0")


def webgpu(path, feed):
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    os.environ["VK_ICD_FILENAMES"] = str(next(PREFIX.glob("share/vulkan/icd.d/lvp_*")))
    ctypes.CDLL(str(PREFIX / "lib" / "libvulkan.so.1"))
    import onnxruntime_ep_webgpu

    return run_with_plugin(onnxruntime_ep_webgpu, path, feed)


def openvino(path, feed):
    import openvino

    return list(openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed).values())


def tensorrt(path, feed):
    """Builds an engine for a Blackwell GPU."""
    __import__("tensorrt_rtx_libs")
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file(path), parser.get_error(0).desc()
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for name, value in feed.items():
        shapes.set_shape(name, value.shape, value.shape, value.shape)
    config.add_optimization_profile(shapes)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM120, 0)
    assert builder.build_serialized_network(network, config) is not None


def link_cuda_libraries():
    """One library under each name that the provider loads, all made from no_gpu.c."""
    source, provider = Path(__file__).with_name("no_gpu.c"), next(GPU_BUILD.rglob("*providers_cuda.so"))
    folder = GPU_BUILD / "no-gpu"
    if not folder.exists() or folder.stat().st_mtime < source.stat().st_mtime:
        # It imports most functions, and looks up cuDNN's by name.
        imported = subprocess.check_output(["nm", "-D", "-u", "-j", provider], text=True)
        names = set(re.findall(r"^_*cu\w+", imported, re.MULTILINE))
        texts = {
            text.decode() for text in re.findall(rb"(?<=\0)(?:libcu\w+\.so\.\d+|cudnn\w+)(?=\0)", provider.read_bytes())
        }
        libraries = {text for text in texts if text.startswith("lib")} | {"libcudnn.so.9"}
        folder.mkdir(exist_ok=True)
        with (folder / "aliases.ld").open("w") as script:
            for name in sorted((names | texts) - libraries):
                target = next(
                    (own for own, pattern in CUDA_FUNCTIONS.items() if re.fullmatch(pattern, name)), "succeed"
                )
                script.write("" if f" {name}(" in source.read_text() else f"{name} = {target};\n")
        for library in libraries:
            link = [os.environ["CXX"], "-shared", "-fPIC", f"-Wl,-soname,{library},--default-symver"]
            subprocess.run([*link, folder / "aliases.ld", "-x", "c", source, "-o", folder / library], check=True)
        folder.touch()
    return sorted(folder.glob("libcu*"))


def cuda(path, feed):
    """Finds a kernel for every node. A convolution is loaded but not run, as cuDNN gives it no plan."""
    for library in link_cuda_libraries():
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    sys.path.insert(0, str(GPU_BUILD))
    import onnxruntime as ort

    session = ort.InferenceSession(path, providers=["CUDAExecutionProvider"], enable_fallback=False)
    assert "CUDAExecutionProvider" in session.get_providers()
    if b"Conv" not in Path(path).read_bytes():
        session.run(None, feed)
