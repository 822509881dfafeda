#include "passes/quantize/candidates.h"

namespace mpconvert {
namespace {

// Smaller weights save fewer bytes than the Cast that widens them takes.
constexpr int64_t kLeastStoredSmall = 256;

int64_t weight_count(const Node& node, const Candidates* candidates) {
  int64_t count = 0;
  for (const Value* input : node.inputs()) {
    if (input && input->constant && is_float(input->dtype())) count += input->constant->size();
  }
  for (const WeightOperand& weight : candidates ? candidates->weights : std::vector<WeightOperand>{}) {
    if (std::ranges::count(node.inputs(), weight.constant) == 0) count += weight.constant->constant->size();
  }
  return count;
}

}  // namespace

const Candidates::Config* Candidates::find(const Scheme& scheme) const {
  const Scheme wanted{.activations = scheme.activations, .weights = scheme.weights, .expanded = scheme.expanded};
  const auto found = std::ranges::find(configs, wanted, &Config::scheme);
  return found == configs.end() ? nullptr : &*found;
}

const Candidates* candidates_of(const Plan& plan, const std::string& node) {
  const auto found = plan.candidates.find(node);
  return found == plan.candidates.end() ? nullptr : found->second.get();
}

void take_config(NodePlan& entry, const Scheme& scheme) {
  entry.scheme = {scheme.activations, scheme.weights, entry.scheme.compute, scheme.expanded};
  entry.float_output = entry.float_output && scheme.is_quantized();
}

bool promote(NodePlan& entry, const Node& node, const Plan& plan) {
  Scheme& scheme = entry.scheme;
  const Candidates* candidates = candidates_of(plan, node.name);
  if (const Candidates::Config* config = candidates ? candidates->find(scheme) : nullptr) {
    const int64_t count = weight_count(node, nullptr);
    const bool halves = plan.promotes_through_fp16 && scheme.compute == DType::fp32 && count >= kLeastStoredSmall &&
                        (node.is("Gather") || count <= plan.largest_folded / int64_t{sizeof(float)});
    take_config(entry, config == &candidates->configs.back()
                           ? Scheme{.weights = halves ? DType::fp16 : DType::undefined}
                           : config[1].scheme);
  } else if (is_half(scheme.compute)) {
    if (scheme.weights == DType::undefined && weight_count(node, nullptr) >= kLeastStoredSmall) {
      scheme.weights = scheme.compute;
    }
    scheme.compute = DType::fp32;
  } else if (is_half(scheme.weights)) {
    scheme.weights = DType::undefined;
  } else {
    return false;
  }
  return true;
}

double weight_bytes(const Node& node, const Scheme& scheme, const Plan& plan) {
  const Candidates* candidates = candidates_of(plan, node.name);
  int64_t floats = weight_count(node, candidates);
  double bytes = 0;
  if (const Candidates::Config* config = candidates ? candidates->find(scheme) : nullptr) {
    for (const auto& codes : config->codes) {
      bytes += codes->bytes();
      floats -= codes->codes.size();
    }
  }
  const DType stored = is_compute_float(scheme.weights) ? scheme.weights : scheme.compute;
  return bytes +
         static_cast<double>(storage_bytes(is_half(stored) ? stored : DType::fp32, std::max<int64_t>(floats, 0)));
}

double added_bytes(const Node& node, const Scheme& from, const Scheme& to, const Plan& plan, int64_t readers) {
  const double before = weight_bytes(node, from, plan), after = weight_bytes(node, to, plan);
  const Candidates* candidates = candidates_of(plan, node.name);
  return candidates && candidates->weight_readers > std::max<int64_t>(readers, 1) && after != before ? after
                                                                                                     : after - before;
}

}  // namespace mpconvert
