#include "targets/profile.h"

#include <algorithm>
#include <array>

namespace mpconvert {
namespace {

// clang-format off
constexpr std::array<TargetProfile, 5> kTargets{{
  //                     name            symmetric  run-time  pairing            groups  residual                    vector
  {Target::generic,      "generic",      false,     true,     Pairing::flat,     true,   ResidualStyle::chain,       true},
  {Target::ort_cpu,      "ort-cpu",      false,     true,     Pairing::flat,     true,   ResidualStyle::chain,       true},
  {Target::ort_cpu_vnni, "ort-cpu-vnni", false,     true,     Pairing::none,     true,   ResidualStyle::chain,       true},
  {Target::tensorrt,     "tensorrt",     true,      false,    Pairing::none,     false,  ResidualStyle::skip_input,  false},
  {Target::openvino,     "openvino",     false,     true,     Pairing::channels, false,  ResidualStyle::both_inputs, true},
}};
// clang-format on

}  // namespace

const TargetProfile& target_profile(Target target) {
  return *std::find_if(kTargets.begin(), kTargets.end(), [&](const auto& row) { return row.target == target; });
}

}  // namespace mpconvert
