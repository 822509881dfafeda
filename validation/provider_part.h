// Which nodes an execution provider ran, from the runtime's own profile.
#pragma once

#include "runtime/ort/ort_runner.h"
#include "validation/results.h"

namespace mpconvert {

ProviderPart find_provider_part(const Model& model, const std::vector<KernelTime>& kernels);

// "ran 80% of the linear layers, and left Conv, Resize to the CPU"
std::string describe_provider_part(const ProviderPart& part);

}  // namespace mpconvert
