#pragma once

#include <cstdint>

namespace mpconvert {

enum class Target : uint8_t { generic, ort_cpu, ort_cpu_vnni, tensorrt, openvino, cuda, qnn, webgpu };

}  // namespace mpconvert
