#include "search/pinned_plan.h"

#include "core/error.h"

namespace mpconvert {

PinnedPlan pin_plan(const PrecisionPlan& first, const PrecisionPlan& found, const std::string& model_sha256) {
  PinnedPlan pinned{.model_sha256 = model_sha256, .scale_exponents = found.scale_exponents};
  for (const auto& [name, entry] : found.nodes) {
    const auto before = first.nodes.find(name);
    if (before != first.nodes.end() && before->second.format() == entry.format() &&
        before->second.weights_dtype == entry.weights_dtype && before->second.float_output == entry.float_output) {
      continue;
    }
    PinnedPlan::Node& node = pinned.nodes[name] = {entry.format(), std::nullopt, entry.float_output};
    if (entry.weights_dtype != DType::undefined) node.weights_dtype = entry.weights_dtype;
  }
  for (const auto& [name, chosen] : found.ranges) {
    const auto before = first.ranges.find(name);
    const bool same = before != first.ranges.end() && before->second.range.min == chosen.range.min &&
                      before->second.range.max == chosen.range.max;
    if (!same) pinned.ranges[name] = chosen.range;
  }
  return pinned;
}

void replay_plan(const PinnedPlan& pinned, const std::string& model_sha256, PrecisionPlan& plan) {
  if (!pinned.model_sha256.empty() && pinned.model_sha256 != model_sha256) {
    throw InputError("the configuration's plan was found for another model; remove its \"plan\" key to search again");
  }
  for (const auto& [name, node] : pinned.nodes) {
    const auto found = plan.nodes.find(name);
    if (found == plan.nodes.end())
      throw InputError("the configuration's plan names the node ", quote(name), ", which the model lacks");
    NodePlan& entry = found->second;
    if (entry.pinned) continue;
    entry.quantized = node.format == DType::int8;
    if (!entry.quantized) entry.float_dtype = node.format;
    entry.weights_dtype = node.weights_dtype.value_or(DType::undefined);
    entry.float_output = node.float_output;
    entry.reason = "set by the configuration's plan";
  }
  for (const auto& [name, range] : pinned.ranges) {
    plan.ranges[name].range = range;
    // An empty range stands for one that the model finds at run time.
    if (range.min == range.max) plan.ranges[name].method = CalibrationMethod::none;
    plan.ranges[name].note = "set by the configuration's plan";
  }
  for (const auto& [name, exponent] : pinned.scale_exponents) plan.scale_exponents[name] = exponent;
}

}  // namespace mpconvert
