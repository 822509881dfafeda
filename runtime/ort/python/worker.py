"""Holds ONNX Runtime or OpenVINO for the supervisor, and answers the requests of runtime/ort/channel.h.

It runs in any Python from 3.8 on. NumPy and the runtime are imported on demand, so that their absence is a refusal.
"""

from __future__ import annotations

import contextlib
import ctypes
import io
import json
import multiprocessing
import os
import platform
import re
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple

# By ONNX's number: its name for the type, NumPy's and OpenVINO's. NumPy holds those that it lacks as unsigned bits.
TYPES = {
    1: ("float", "float32", "f32"),
    2: ("uint8", "uint8", "u8"),
    3: ("int8", "int8", "i8"),
    4: ("uint16", "uint16", "u16"),
    5: ("int16", "int16", "i16"),
    6: ("int32", "int32", "i32"),
    7: ("int64", "int64", "i64"),
    8: ("string", "object", "string"),
    9: ("bool", "bool", "boolean"),
    10: ("float16", "float16", "f16"),
    11: ("double", "float64", "f64"),
    12: ("uint32", "uint32", "u32"),
    13: ("uint64", "uint64", "u64"),
    16: ("bfloat16", "uint16", "bf16"),
    17: ("float8e4m3fn", "uint8", "f8e4m3"),
    18: ("float8e4m3fnuz", "uint8", ""),
    19: ("float8e5m2", "uint8", "f8e5m2"),
    20: ("float8e5m2fnuz", "uint8", ""),
}
STRING, FIRST_UNKNOWN_TO_NUMPY = 8, 16
UNKNOWN_TO_NUMPY = {f"tensor({names[0]})": code for code, names in TYPES.items() if code >= FIRST_UNKNOWN_TO_NUMPY}
# Linux gives Arm's own cores by their part numbers alone. The names are those of util-linux's lscpu.
ARM_CORES = {
    0xD03: "Cortex-A53",
    0xD05: "Cortex-A55",
    0xD07: "Cortex-A57",
    0xD08: "Cortex-A72",
    0xD09: "Cortex-A73",
    0xD0B: "Cortex-A76",
    0xD0C: "Neoverse-N1",
    0xD40: "Neoverse-V1",
    0xD41: "Cortex-A78",
    0xD42: "Cortex-A78AE",
    0xD49: "Neoverse-N2",
    0xD4F: "Neoverse-V2",
}


class Tensor(NamedTuple):
    code: int
    array: Any


class Request(io.BytesIO):
    def number(self, code: str = "Q") -> Any:
        return struct.unpack("<" + code, self.read(struct.calcsize("<" + code)))[0]

    def text(self) -> str:
        return self.read(self.number()).decode("utf-8", "surrogateescape")

    def each(self, read: Callable[[], Any]) -> list[Any]:
        return [read() for _ in range(self.number())]

    def tensor(self) -> Tensor:
        import numpy as np

        code, shape = self.number("B"), self.each(self.number)
        if code not in TYPES:
            raise TypeError(f"Python can't feed it a tensor of ONNX's type {code}")
        if code == STRING:
            return Tensor(code, np.array(self.each(self.text), object).reshape(shape))
        array = np.empty(shape, TYPES[code][1])
        self.readinto(array.reshape(-1).view(np.uint8).data)
        return Tensor(code, array)

    def feed(self) -> dict[str, Tensor]:
        return dict(self.each(lambda: (self.text(), self.tensor())))


def pack(item: Any) -> bytes:
    """As Channel::get() reads it. Bytes are packed already."""
    if isinstance(item, bytes):
        return item
    if isinstance(item, (int, float)):
        return struct.pack("<q" if isinstance(item, int) else "<d", item)
    if isinstance(item, str):
        data = item.encode("utf-8", "replace")
        return pack(len(data)) + data
    if isinstance(item, Tensor):
        elements = pack([str(text) for text in item.array.flat]) if item.code == STRING else item.array.tobytes()
        return bytes([item.code]) + pack(list(item.array.shape)) + elements
    return b"".join([pack(len(item)), *map(pack, item)])


def pack_output(output: Any) -> bytes:
    """A tensor or a list of them. Anything else is empty."""
    if isinstance(output, Tensor):
        return pack(output) + b"\0"
    is_sequence = isinstance(output, list) and all(isinstance(item, Tensor) for item in output)
    return b"\0" + pack([]) + (b"\1" + pack(output) if is_sequence else b"\0")


def from_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [from_numpy(item) for item in value]
    if not hasattr(value, "dtype"):
        return None
    name = "object" if value.dtype.kind == "U" else value.dtype.name
    return Tensor(next(code for code, names in TYPES.items() if names[1] == name), value)


def name_of_cpu() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "win32":
            import winreg

            key = winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0")
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        if sys.platform == "darwin":
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        info = Path("/proc/cpuinfo").read_text(errors="replace")
        cores = re.findall(r"CPU implementer\s*: (0x\w+).*?CPU part\s*: (0x\w+)", info, re.DOTALL)
        names = [
            (maker == "0x41" and ARM_CORES.get(int(part, 16))) or f"implementer {maker}, part {part}"
            for maker, part in dict.fromkeys(cores)
        ]
        return " and ".join(names or re.findall(r"model name\s*: (.*)", info)[:1])
    return platform.processor()


def first_complaint(log: Path) -> str:
    """The first error that the runtime has logged during this request. A provider may say only there why it gave up."""
    text = re.sub(r"\0|\x1b\[[\d;]*m", "", log.read_bytes().decode("utf-8", "replace"))  # Windows logs in UTF-16
    found = re.search(r"(?:\[E:onnxruntime[^\]]*\]|^EP Error) *(.+)", text, re.MULTILINE)
    return found.group(1).strip() if found else ""


class OnnxRuntime:
    def __init__(self, provider: str, plug_in: str, options: dict[str, str], threads: int, exact_sums: bool) -> None:
        import onnxruntime as ort

        ort.disable_telemetry_events()
        self.ort, self.options, self.threads, self.exact_sums = ort, options, threads, exact_sums
        self.version, self.library = ort.__version__, os.path.dirname(ort.__file__)
        self.provider = provider
        self.devices: list[Any] = []
        try:
            self.full_name = self.find_provider(provider, plug_in)
        except Exception as error:
            raise ValueError(f"release {self.version} can't use the provider '{provider}': {error}") from error

    def find_provider(self, name: str, plug_in: str) -> str:
        full_name = name if name.lower().endswith("executionprovider") else name + "ExecutionProvider"
        known = self.ort.get_available_providers()
        if plug_in:
            if not hasattr(self.ort, "register_execution_provider_library"):
                raise ValueError("plug-ins need release 1.22")
            self.ort.register_execution_provider_library(full_name, os.path.abspath(plug_in))
            devices = self.ort.get_ep_devices()
            self.devices = [device for device in devices if device.ep_name.lower() == full_name.lower()]
            known = [device.ep_name for device in devices]
        found = [each for each in known if each.lower() == full_name.lower()]
        if not found:
            raise ValueError("those that it has there are " + ", ".join(dict.fromkeys(known)))
        if found[0] == "CPUExecutionProvider" and self.options:
            raise ValueError("it takes no options")
        if found[0].lower().startswith(("cuda", "tensorrt")) and hasattr(self.ort, "preload_dlls"):
            self.ort.preload_dlls()  # CUDA and cuDNN from NVIDIA's Python packages
        return str(found[0])

    def load(self, path: str, optimize: bool, trace_prefix: str, _is_original: bool) -> OrtModel:
        """With the defaults that users have, but for what OrtLibrary::session_options() sets too."""
        settings = self.ort.SessionOptions()
        settings.intra_op_num_threads = self.threads
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if self.exact_sums:
            settings.add_session_config_entry("session.x64quantprecision", "1")
        if not optimize:
            settings.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if trace_prefix:
            settings.enable_profiling, settings.profile_file_prefix = True, trace_prefix
        if self.devices:
            settings.add_provider_for_devices(self.devices, self.options)
        providers = None if self.devices else [(self.full_name, self.options)]
        session = self.ort.InferenceSession(path, settings, providers, enable_fallback=0)
        session.disable_fallback()
        # Python's wrapper takes the CPU in place of a provider that does not start.
        if not self.devices and self.full_name not in session.get_providers():
            raise ValueError("the provider did not start")
        return OrtModel(self.ort, session)


class OrtModel:
    precision = ""

    def __init__(self, ort: Any, session: Any) -> None:
        self.ort, self.session = ort, session
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self.inputs = {each.name for each in inputs}
        self.needs_values = any(each.type in UNKNOWN_TO_NUMPY for each in inputs + session.get_outputs())

    def to_value(self, tensor: Tensor) -> Any:
        if tensor.code < FIRST_UNKNOWN_TO_NUMPY:
            return self.ort.OrtValue.ortvalue_from_numpy(tensor.array)
        return self.ort.OrtValue.ortvalue_from_numpy_with_onnx_type(tensor.array, tensor.code)

    def from_value(self, value: Any) -> Any:
        import numpy as np

        if not value.is_tensor():
            return None
        code = UNKNOWN_TO_NUMPY.get(value.data_type())
        if not code:
            return from_numpy(value.numpy())
        array = np.empty(value.shape(), TYPES[code][1])
        if array.size:
            ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
        return Tensor(code, array)

    def bind(self, feed: dict[str, Tensor]) -> Callable[[], Any]:
        run = self.session.run_with_ort_values if self.needs_values else self.session.run
        inputs = {
            name: self.to_value(tensor) if self.needs_values else tensor.array
            for name, tensor in feed.items()
            if name in self.inputs
        }
        return lambda: run(None, inputs)

    def run(self, feed: dict[str, Tensor]) -> list[Any]:
        return [self.from_value(each) if self.needs_values else from_numpy(each) for each in self.bind(feed)()]

    def end_profile(self) -> str:
        path = Path(self.session.end_profiling())
        trace = path.read_bytes().decode("utf-8", "replace")
        path.unlink()
        return trace


class OpenVino:
    def __init__(self, device: str, plug_in: str, options: dict[str, str], threads: int, _exact_sums: bool) -> None:
        # Without this package, OpenVINO takes a stub that sends nothing.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino as ov

        if plug_in:
            raise ValueError("with OpenVINO, --provider names a device and takes no library")
        self.ov, self.core, self.provider = ov, ov.Core(), device.upper()
        self.version, self.library = ov.get_version().split("-")[0], os.path.dirname(ov.__file__)
        self.options = {**({"INFERENCE_NUM_THREADS": str(threads)} if self.provider == "CPU" else {}), **options}

    def load(self, path: str, _optimize: bool, trace_prefix: str, is_original: bool) -> OpenVinoModel:
        """By default a device computes in the float type that it is fastest in, whatever the file's types are."""
        options = {**self.options, **({"PERF_COUNT": "YES"} if trace_prefix else {})}
        usual = exact = self.core.compile_model(path, self.provider, options)
        # The original is timed as its users run it, but errors are measured against fp32 where the device has that.
        if is_original and precision_of(usual) not in ("", "fp32"):
            with contextlib.suppress(RuntimeError):
                exact = self.core.compile_model(path, self.provider, {**options, "INFERENCE_PRECISION_HINT": "f32"})
        return OpenVinoModel(self.ov, usual, exact, bool(trace_prefix))


def precision_of(compiled: Any) -> str:
    with contextlib.suppress(RuntimeError):  # a virtual device has no such property
        name = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}.get(name, "")
    return ""


class OpenVinoModel:
    def __init__(self, ov: Any, usual: Any, exact: Any, is_profiled: bool) -> None:
        self.ov, self.precision, self.is_profiled = ov, precision_of(usual), is_profiled
        self.timed = usual.create_infer_request()
        self.judged = self.timed if exact is usual else exact.create_infer_request()
        self.events: list[str] = []

    def to_tensor(self, tensor: Tensor) -> Any:
        if tensor.code == STRING:
            return self.ov.Tensor(tensor.array.astype(str))
        result = self.ov.Tensor(getattr(self.ov.Type, TYPES[tensor.code][2]), list(tensor.array.shape))
        if tensor.array.size:
            result.data[...] = tensor.array.view(result.data.dtype)
        return result

    def from_tensor(self, tensor: Any) -> Any:
        name = tensor.element_type.get_type_name()
        code = next((code for code, names in TYPES.items() if names[2] == name), None)
        return code and Tensor(code, tensor.str_data if code == STRING else tensor.data)

    def set_inputs(self, request: Any, feed: dict[str, Tensor]) -> None:
        for port in request.model_inputs:
            names = port.get_names() & feed.keys()
            if not names:
                raise ValueError(f"the input {port.get_any_name()} is not given")
            request.set_tensor(port, self.to_tensor(feed[min(names)]))

    def bind(self, feed: dict[str, Tensor]) -> Callable[[], Any]:
        self.set_inputs(self.timed, feed)

        def run() -> None:
            self.timed.infer(share_outputs=True)
            if self.is_profiled:
                self.record_profile()

        return run

    def run(self, feed: dict[str, Tensor]) -> list[Any]:
        self.set_inputs(self.judged, feed)
        self.judged.infer(share_outputs=True)
        return [self.from_tensor(tensor) for tensor in self.judged.output_tensors]

    def record_profile(self) -> None:
        """As the events of ONNX Runtime's trace."""
        for kernel in self.timed.profiling_info:
            if kernel.status == self.ov.ProfilingInfo.Status.EXECUTED:
                event = {"name": kernel.node_name + "_kernel_time", "dur": kernel.real_time.total_seconds() * 1e6}
                self.events.append(json.dumps({**event, "args": {"op_name": kernel.node_type}}))
        self.events.append(json.dumps({"name": "model_run"}))

    def end_profile(self) -> str:
        self.is_profiled = False
        return "\n".join(self.events)


class Server:
    """Each handler gives the items of its answer."""

    def __init__(self, log: Path) -> None:
        self.log, self.folder = log, log.parent
        self.runtime: Any = None
        self.models: dict[int, Any] = {}

    def answer(self, folder: str, request: Request) -> bytes:
        self.folder = Path(folder)
        handlers = (self.start, self.load, self.run, self.time, self.profile, self.close)  # OrtRequest
        try:
            return b"".join(map(pack, ["", *handlers[request.number("B")](request)]))
        except Exception as error:
            message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Exception from \S+\n", "", str(error))
            # A temporary path would make the report differ from run to run.
            message = " ".join(message.replace(folder + os.sep, "").split())
            return pack(message or type(error).__name__)

    def start(self, request: Request) -> list[Any]:
        library, provider, plug_in, pairs = request.text(), request.text(), request.text(), request.each(request.text)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads, exact_sums = request.number("i") or cores, request.number("?")
        for pair in pairs:
            if "=" not in pair:
                raise ValueError(f"the provider's option '{pair}' is not KEY=VALUE")
        kind = OpenVino if library == "openvino" else OnnxRuntime
        import numpy  # noqa: F401

        runtime = self.runtime = kind(provider, plug_in, dict(p.split("=", 1) for p in pairs), threads, exact_sums)
        machine = platform.machine().lower()
        architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
        return [runtime.library, runtime.version, runtime.provider, architecture, name_of_cpu(), threads]

    def load(self, request: Request) -> list[Any]:
        key, path, optimize = request.number(), str(self.folder / request.text()), request.number("?")
        trace_prefix = request.text() and f"{self.log}-trace{key}"
        try:
            model = self.models[key] = self.runtime.load(path, optimize, trace_prefix, request.number("?"))
        except ValueError as error:
            raise ValueError(first_complaint(self.log) or error) from error
        return [first_complaint(self.log), model.precision]

    def run(self, request: Request) -> list[Any]:
        return [[pack_output(output) for output in self.models[request.number()].run(request.feed())]]

    def time(self, request: Request) -> list[Any]:
        keys, feeds = request.each(request.number), request.each(request.feed)
        least, most, limit = request.number(), request.number(), request.number("d")
        runs = [self.models[key].bind(feeds[at]) for at, key in enumerate(keys)]
        seconds: list[list[float]] = [[] for _ in runs]
        end = time.perf_counter() + limit
        while len(seconds[0]) < least or (len(seconds[0]) < most and time.perf_counter() < end):
            for at, run in enumerate(runs):
                begin = time.perf_counter()
                run()
                seconds[at].append(time.perf_counter() - begin)
        return [seconds]

    def profile(self, request: Request) -> list[Any]:
        return [self.models[request.number()].end_profile()]

    def close(self, request: Request) -> list[Any]:
        return [int(self.models.pop(request.number(), None) is not None)]


def end_with_the_supervisor() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(0)


def main(connection: Any, log: Path) -> None:
    threading.Thread(target=end_with_the_supervisor, daemon=True).start()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    server = Server(log)
    with log.open("a", buffering=1, encoding="utf-8", errors="replace") as printed:
        sys.stdout = sys.stderr = printed
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
        while True:
            folder, request = connection.recv(), Request(connection.recv_bytes())
            printed.truncate(0)
            connection.send_bytes(server.answer(folder, request))


if __name__ == "__worker__":
    main(globals()["CONNECTION"], Path(globals()["LOG"]))
