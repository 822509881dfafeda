// A provider is known by its short name in any case, or by its full one: webgpu, WebGpuExecutionProvider.
#pragma once

#include "core/text.h"

namespace mpconvert {

inline std::string short_name(const std::string& provider) {
  const std::string name = lower_case(provider);
  return name.substr(0, name.find("executionprovider"));
}

// The spelling that SessionOptionsAppendExecutionProvider takes.
inline std::string usual_spelling(const std::string& provider) {
  for (const char* name : {"CPU", "CUDA", "TensorRT", "OpenVINO", "QNN", "WebGPU", "XNNPACK", "CoreML", "VitisAI"}) {
    if (lower_case(name) == short_name(provider)) return name;
  }
  return provider.empty() ? "CPU" : provider;
}

}  // namespace mpconvert
