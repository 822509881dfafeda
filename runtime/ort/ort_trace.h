#pragma once

#include "runtime/ort/ort_runner.h"

namespace mpconvert {

// From ONNX Runtime's profile, a Chrome trace: each kernel's median time for one run of the model, in running order.
std::vector<KernelTime> read_kernel_times(std::string_view trace);

}  // namespace mpconvert
