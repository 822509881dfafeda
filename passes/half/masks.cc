#include "passes/half/masks.h"

#include <algorithm>
#include <bit>

#include "calibration/statistics.h"
#include "core/cast.h"
#include "core/hash.h"
#include "core/text.h"
#include "graph/traits.h"
#include "passes/half/magnitudes.h"

namespace mpconvert {
namespace {

bool ends_mask(const Node& node) {
  return has_trait(node, kRanks) || node.is("Softmax") || node.is("Exp") || node.op_type.ends_with("Attention");
}

bool passes_mask(const Node& node) {
  return has_trait(node, kMovesData | kAdds | kMultiplies | kExtremum | kCasts | kLogical) || node.is("Neg");
}

const Weight* contents(const Value& value) {
  if (value.constant) return &*value.constant;
  return value.producer() && value.producer()->is("ConstantOfShape") ? value.producer()->tensor("value") : nullptr;
}

}  // namespace

Masks find_masks(const Model& model) {
  const std::vector<Node*> nodes = model.graph->all_nodes();
  std::unordered_set<const Value*> reaches_end;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto& outputs = (*node)->outputs();
    const bool leads_on =
        std::any_of(outputs.begin(), outputs.end(), [&](const Value* value) { return reaches_end.contains(value); });
    if (!ends_mask(**node) && !(leads_on && passes_mask(**node))) continue;
    for (const Value* input : (*node)->inputs()) {
      if (input) reaches_end.insert(input);
    }
  }

  Masks masks;
  for (Value* value : model.graph->all_values()) {
    const Weight* weight = reaches_end.contains(value) && !value->is_output() ? contents(*value) : nullptr;
    if (!weight || weight->dtype() != DType::fp32 || measure_magnitudes(*weight).largest < kMaskMagnitude) continue;
    masks.sources.push_back(value);
    masks.carriers.insert(value);
  }
  for (Node* node : nodes) {
    const auto& inputs = node->inputs();
    if (std::none_of(inputs.begin(), inputs.end(), [&](const Value* value) { return masks.carriers.contains(value); }))
      continue;
    masks.nodes.push_back(node);
    if (!passes_mask(*node)) continue;
    for (const Value* output : node->outputs()) {
      if (reaches_end.contains(output) && is_float(output->dtype())) masks.carriers.insert(output);
    }
  }
  return masks;
}

float mask_magnitude(DType dtype) { return dtype == DType::fp16 ? 0x1p14F : 0x1p120F; }

Weight saturated(const Weight& weight, float limit) {
  const auto produce = [weight, limit] {
    Tensor result = cast(weight.load(), DType::fp32).clone();
    for (float& element : result.mutable_values<float>()) {
      if (std::isfinite(element)) element = std::clamp(element, -limit, limit);
    }
    return result;
  };
  return Weight::deferred(DType::fp32, weight.shape(), produce,
                          mix(mix(weight.id(), "saturated"), std::bit_cast<uint32_t>(limit)));
}

std::vector<std::string> soften_masks(const Masks& masks, DType dtype) {
  std::vector<std::string> notes;
  const float limit = mask_magnitude(dtype);
  for (Value* source : masks.sources) {
    const double largest = measure_magnitudes(*contents(*source)).largest;
    if (largest <= limit) continue;
    notes.push_back(cat("mask constant ", quote(source->name), ": magnitude ", largest, " became ", limit, ", which ",
                        dtype, " can hold"));
    const Weight softened = saturated(*contents(*source), limit);
    if (source->constant) {
      source->set_constant(softened);
    } else {
      source->producer()->attributes.insert_or_assign("value", softened);
    }
  }
  return notes;
}

}  // namespace mpconvert
