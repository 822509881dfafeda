// Runs an int8 model as a CPU without VNNI would, on any CPU.
#pragma once

#include "targets/profile.h"
#include "validation/compare.h"

namespace mpconvert {

// Warns of the layers that saturate on the reference's samples, and fails `validation` if they break its budget.
// Returns the SQNR that saturation leaves each of those nodes with.
std::map<std::string, double> check_saturation(const Model& converted, const TargetProfile& target,
                                               const Reference& reference, const RunSettings& settings,
                                               Validation& validation, std::vector<std::string>& warnings);

}  // namespace mpconvert
