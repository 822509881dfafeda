#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpconvert {

class TargetProfile;

// Names a runtime in the registry of targets; target_profile() gives its rules.
class Target {
 public:
  constexpr Target() = default;
  // Registers a target under its profile's name, for the life of the process. Not while a conversion runs.
  static Target add(std::unique_ptr<const TargetProfile> profile);
  static std::optional<Target> find(std::string_view name);

  std::string_view name() const { return name_; }
  bool operator==(const Target&) const = default;

  // Shorthands for find(), which a new target does not need.
  static const Target generic, ort_cpu, ort_cpu_vnni, ort_arm, tensorrt, openvino, cuda, qnn, webgpu;

 private:
  constexpr explicit Target(std::string_view name) : name_(name) {}

  std::string_view name_ = "generic";
};

inline constexpr Target Target::generic{}, Target::ort_cpu{"ort-cpu"}, Target::ort_cpu_vnni{"ort-cpu-vnni"},
    Target::ort_arm{"ort-arm"}, Target::tensorrt{"tensorrt"}, Target::openvino{"openvino"}, Target::cuda{"cuda"},
    Target::qnn{"qnn"}, Target::webgpu{"webgpu"};

const TargetProfile& target_profile(Target target);
// In the order of their registration.
std::vector<std::string> target_names();

}  // namespace mpconvert
