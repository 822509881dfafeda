// Quantization of weights, or of weights and activations, in any format that has scales.
#pragma once

#include "passes/apply_plan.h"

namespace mpconvert {

class Dependences;
struct Packing;

// The opset to raise the model to before observing it. With less, scales are per tensor or nodes stay in float.
int64_t quantization_opset(const Model& model, const PassSettings& settings);

// Chooses each node's scheme, the wider ones that the search may promote it to, the codes for all of those, and a range
// for every value that might need one. `plan.nodes` comes with float types and the user's pins. `packing` may be null.
void plan_quantization(const Model& prepared, const Dependences& dependences, const PlanContext& context,
                       Packing* packing, Plan& plan);

// Writes the plan's codes and Q/DQ pairs, after any 16-bit rewrite. Where the pairs go, and which cheap operators stay
// quantized, follows from the set of quantized linear layers. Returns the names of those.
std::set<std::string> apply_quantization(Rewritten& rewritten, const Plan& plan, const PassSettings& settings);

}  // namespace mpconvert
