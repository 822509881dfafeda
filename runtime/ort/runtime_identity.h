#pragma once

#include <string>

namespace mpconvert {

// What a runtime says of itself and of its machine, once it has started.
struct RuntimeIdentity {
  std::string name;  // ONNX Runtime or OpenVINO
  std::string library, version;
  std::string provider;      // or OpenVINO's device
  std::string architecture;  // x86_64, aarch64
  std::string cpu;
  int threads = 0;

  std::string title() const { return name + ' ' + version; }
  bool is_openvino() const { return name == "OpenVINO"; }
  bool is_arm() const { return architecture == "aarch64"; }
  bool is_ort_cpu() const { return !is_openvino() && provider == "CPU"; }
};

}  // namespace mpconvert
