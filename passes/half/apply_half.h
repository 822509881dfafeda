// Gives each node the float type and the scales of its plan, with Casts where types meet.
//
//   x ─ Conv ─ Relu ─ y   becomes   x ─ Cast ─ Conv ─ Relu ─ Cast ─ y,   with the weights stored in 16 bits.
//
// Any choice of types yields a valid graph, so the search may promote whichever nodes it likes.
#pragma once

#include "passes/apply_plan.h"

namespace mpconvert {

void apply_half(Rewritten& rewritten, const Plan& plan, const PassSettings& settings);

// Smaller constants are epsilons, scales and the like. Storing them narrower than they are used saves nothing.
inline constexpr int64_t kLeastStoredWeight = 64;

}  // namespace mpconvert
