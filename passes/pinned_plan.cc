#include "passes/pinned_plan.h"

#include "core/error.h"
#include "passes/quantize/ladder.h"

namespace mpconvert {
namespace {

// A recipe of the first release gives a quantized node no weights' type, and does not say whether weights are expanded.
const Ladder::Rung* find_rung(const Ladder& ladder, const PinnedPlan::Node& node) {
  const auto found = std::ranges::find_if(ladder.rungs, [&](const Ladder::Rung& rung) {
    const Scheme& scheme = rung.scheme;
    if (has_scales(node.format)) return scheme.format() == node.format;
    return !scheme.is_quantized() && scheme.weights == node.weights_dtype && (scheme.expanded || !node.expanded);
  });
  return found == ladder.rungs.end() ? nullptr : &*found;
}

void replay_node(const std::string& name, const PinnedPlan::Node& node, const Ladder* ladder, NodePlan& entry) {
  if (const Ladder::Rung* rung = ladder ? find_rung(*ladder, node) : nullptr) {
    take_rung(entry, rung->scheme);
  } else if (has_scales(node.format)) {
    throw InputError("the configuration's plan puts ", quote(name), " in ", format_name(node.format),
                     ", which these options and this target don't give it");
  } else {
    take_rung(entry, {.weights = is_compute_float(node.weights_dtype.value_or(DType::undefined)) ? *node.weights_dtype
                                                                                                 : DType::undefined});
  }
  if (!has_scales(node.format)) entry.scheme.compute = node.format;
  entry.float_output = node.float_output;
  entry.reason = "set by the configuration's plan";
}

}  // namespace

PinnedPlan pin_plan(const PrecisionPlan& first, const PrecisionPlan& found, const std::string& model_sha256) {
  PinnedPlan pinned{.model_sha256 = model_sha256,
                    .scale_exponents = found.scale_exponents,
                    .fenced = found.fenced,
                    .kernel_forms = found.kernel_forms};
  for (const auto& [name, entry] : found.nodes) {
    const auto before = first.nodes.find(name);
    const Scheme& scheme = entry.scheme;
    if (before != first.nodes.end() && before->second.scheme == scheme &&
        before->second.float_output == entry.float_output)
      continue;
    PinnedPlan::Node& node = pinned.nodes[name] = {scheme.format(), std::nullopt, entry.float_output, scheme.expanded};
    if (scheme.weights != DType::undefined && !scheme.is_quantized()) node.weights_dtype = scheme.weights;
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
    if (!found->second.pinned) replay_node(name, node, ladder_of(plan, name), found->second);
  }
  for (const auto& [name, range] : pinned.ranges) {
    plan.ranges[name].range = range;
    // An empty range stands for one that the model finds at run time.
    if (range.min == range.max) plan.ranges[name].method = CalibrationMethod::none;
    plan.ranges[name].note = "set by the configuration's plan";
  }
  for (const auto& [name, exponent] : pinned.scale_exponents) plan.scale_exponents[name] = exponent;
  plan.fenced = pinned.fenced;
  plan.kernel_forms = pinned.kernel_forms;
}

}  // namespace mpconvert
