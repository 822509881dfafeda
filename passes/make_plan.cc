#include "passes/make_plan.h"

#include <algorithm>

#include "core/error.h"
#include "passes/half/apply_half.h"
#include "passes/half/magnitudes.h"
#include "passes/half/planner.h"
#include "passes/half/slots.h"
#include "passes/int8/int8.h"
#include "passes/overrides.h"
#include "passes/weight_only/weight_only.h"

namespace mpconvert {
namespace {

// The type of all that is not quantized.
DType float_dtype(const PassSettings& settings) {
  return settings.dtype == DType::int8 ? settings.float_dtype : settings.dtype;
}

// Weights stored in another float type than they are used in: master weights, or 16-bit storage.
void plan_storage(const Model& prepared, DType storage, const PlanContext& context, PrecisionPlan& plan) {
  if (storage == DType::bf16 && prepared.opset() < kFirstOpsetWithBf16) {
    return context.notes.push_back(cat("weights stay as they are: bf16 needs opset ", kFirstOpsetWithBf16));
  }
  const ConstantMagnitudes constants = is_half(storage) ? measure_constants(prepared) : ConstantMagnitudes();
  for (const Node* node : prepared.graph->all_nodes()) {
    const auto entry = plan.nodes.find(node->name);
    if (entry == plan.nodes.end() || entry->second.weights_dtype != DType::undefined) continue;
    const Value* misfit = nullptr;
    bool has_weights = false;
    for (const Value* input : node->inputs()) {
      if (!input || !input->constant || !is_compute_float(input->dtype()) ||
          input->constant->size() < kLeastStoredWeight)
        continue;
      has_weights = true;
      const auto found = constants.find(input);
      if (found == constants.end() || found->second.largest == 0) continue;
      const bool is_variance = node->is("BatchNormalization") && input == node->input(4);
      const double low = is_variance ? found->second.smallest : found->second.rms;
      if (found->second.largest > info(storage).highest || low < info(storage).smallest_normal) misfit = input;
    }
    if (misfit) {
      entry->second.reason += cat("; ", quote(misfit->name), " is outside the range of ", storage);
    } else if (has_weights) {
      entry->second.weights_dtype = storage;
      entry->second.reason += cat("; weights stored in ", storage);
    }
  }
}

}  // namespace

int64_t needed_opset(const Model& model, const PassSettings& settings) {
  int64_t opset = model.opset();
  const auto ask_for = [&](int64_t wanted) {
    if (settings.max_opset == 0 || wanted <= settings.max_opset) opset = std::max(opset, wanted);
  };
  if (is_half(float_dtype(settings))) ask_for(half_opset(model, float_dtype(settings), settings.max_opset));
  if (settings.dtype == DType::int8) ask_for(int8_opset(model, settings));
  const bool has_bf16_interface = settings.half.convert_io && float_dtype(settings) == DType::bf16;
  if (settings.weights_dtype == DType::bf16 || has_bf16_interface) ask_for(kFirstOpsetWithBf16);
  if (settings.dtype != DType::int8 && is_integer(settings.weights_dtype.value_or(DType::fp32)))
    ask_for(kWeightOnlyOpset);
  return opset;
}

PrecisionPlan unchanged_plan(const Model& prepared, std::string_view reason) {
  PrecisionPlan plan;
  for (const Node* node : prepared.graph->all_nodes()) {
    if (const DType dtype = native_dtype(*node); dtype != DType::undefined) {
      plan.nodes[node->name] = {.float_dtype = dtype, .reason = std::string(reason)};
    }
  }
  return plan;
}

PrecisionPlan make_plan(const Model& prepared, const PlanContext& context) {
  const PassSettings& settings = context.settings;
  PrecisionPlan plan =
      unchanged_plan(prepared, settings.dtype == DType::int8 ? "not quantized" : "computes in fp32, as asked");
  if (settings.half.convert_io && float_dtype(settings) == DType::bf16 && prepared.opset() < kFirstOpsetWithBf16) {
    throw InputError("bf16 inputs and outputs need opset ", kFirstOpsetWithBf16, ", and the model has ",
                     prepared.opset());
  }
  apply_overrides(prepared, settings, plan);
  if (is_half(float_dtype(settings))) plan_half(prepared, float_dtype(settings), context, plan);
  if (settings.dtype == DType::fp32) {
    for (auto& [name, entry] : plan.nodes) entry.float_dtype = DType::fp32;
  }
  if (settings.dtype == DType::int8) plan_int8(prepared, context, plan);
  const DType storage = settings.weights_dtype.value_or(settings.dtype);
  if (storage != settings.dtype && is_compute_float(storage)) plan_storage(prepared, storage, context, plan);
  plan_weight_only(prepared, context, plan);
  return plan;
}

}  // namespace mpconvert
