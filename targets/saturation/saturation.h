// Runs an int8 model as a CPU without VNNI would, on any CPU.
#pragma once

#include "targets/profile.h"
#include "validation/compare.h"

namespace mpconvert {

struct Saturation {
  // The layers that saturate on these samples, in running order, each with the error of that alone in its result.
  std::vector<LayerResult> layers;
  // Nodes in subgraphs whose weights can saturate. Their error is not part of the validation.
  std::vector<std::string> not_simulated;
  // Against the original. Absent if no weights can saturate.
  std::optional<Validation> validation;
};

// `samples` are the reference's.
Saturation simulate_saturation(const Model& converted, const TargetProfile& target, const Reference& reference,
                               const Dataset& samples, const RunSettings& settings);

}  // namespace mpconvert
