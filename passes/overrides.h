// --keep-fp32, --keep-fp32-op and --force.
#pragma once

#include "passes/plan.h"

namespace mpconvert {

// An InputError for a pattern that matches no node of either graph, and a note for one whose nodes were folded away.
void check_overrides(const Model& original, const Model& prepared, const Overrides& overrides,
                     std::vector<std::string>& notes);

// Pins the matching nodes. Where patterns disagree, a name beats an operator type, and the longer pattern wins.
void apply_overrides(const Model& prepared, const PassSettings& settings, Plan& plan);

}  // namespace mpconvert
