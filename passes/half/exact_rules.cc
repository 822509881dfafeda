// Arithmetic on shapes, indices, coordinates and positions stays fp32: fp16 counts exactly only to 2048, bf16 to 256.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/text.h"
#include "graph/traits.h"
#include "passes/half/planner.h"

namespace mpconvert {
namespace {

bool is_cheap(const Node& node) { return has_trait(node, kElementwise | kMovesData | kResizes) || node.is("CumSum"); }

// Whether the node turns this input into a position or a whole number, where a small error makes a large one.
bool reads_exactly(const Node& node, size_t input) {
  if (node.is("Cast")) return node.output() && is_integer(node.output()->dtype());
  if (has_trait(node, kRounds | kExactInputs)) return true;
  if (has_trait(node, kSamples)) return input > 0;
  if (node.is("OneHot")) return input < 2;
  return node.is("NonMaxSuppression") && input == 0;
}

constexpr int kAngleBits = 6;  // that an angle must keep after the point: about 40 dB in its sine

// A sine sees only the absolute error of its angle, which grows with the angle. One never seen may be large.
bool reads_large_angle(const Node& node, DType dtype, const ModelStatistics* statistics) {
  if (!has_trait(node, kPeriodic)) return false;
  const TensorStatistics* angle = statistics ? statistics->find(node.input(0)->name) : nullptr;
  return !angle || std::sqrt(angle->mean_square()) > std::ldexp(1.0, info(dtype).precision_bits - kAngleBits);
}

void keep_what_leads_to_integers(const HalfPlanner& planner, const ModelStatistics* statistics) {
  std::unordered_set<const Value*> exact;
  const auto feeds_linear_layer = [](const Value* value) {
    return std::any_of(value->uses().begin(), value->uses().end(),
                       [](const Use& use) { return has_trait(*use.node, kLinearLayer | kNormalization); });
  };
  for (auto entry = planner.nodes.rbegin(); entry != planner.nodes.rend(); ++entry) {
    const Node& node = **entry;
    const bool computes_exact =
        is_cheap(node) && std::any_of(node.outputs().begin(), node.outputs().end(), [&](const Value* value) {
          return exact.contains(value) && !feeds_linear_layer(value);
        });
    const bool all_exact = computes_exact || reads_large_angle(node, planner.dtype, statistics);
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const Value* input = node.input(i);
      if (!input || !is_float(input->dtype()) || !(all_exact || reads_exactly(node, i))) continue;
      exact.insert(input);
      // Resize reads its scales in fp32 whatever it computes in.
      if (computes_exact || !(has_trait(node, kResizes) || node.is("OneHot")))
        planner.keep(node, "computes indices, coordinates or large angles");
    }
  }
}

}  // namespace

void keep_exact_arithmetic(const HalfPlanner& planner, const ModelStatistics* statistics) {
  for (const Node* node : planner.nodes) {
    if (has_trait(*node, kRandom | kGenerates))
      planner.keep(*node, "generates values, which few runtimes do in 16 bits");
    const auto is_float_count = [&](const Value* value) {
      return planner.dependences.of(value).is_count && is_float(value->dtype());
    };
    const bool reads_count = has_trait(*node, kPeriodic) && is_float_count(node->input(0));
    if (reads_count || std::ranges::any_of(node->outputs(), is_float_count))
      planner.keep(*node, "arithmetic on shapes, indices or positions");
  }
  keep_what_leads_to_integers(planner, statistics);
}

// bf16 has fp32's range, so there only the digits matter.
void keep_what_samples_miss(const HalfPlanner& planner) {
  for (const Node* node : planner.nodes) {
    if (has_trait(*node, kReadsShape)) continue;
    for (const auto* values : {&node->outputs(), &node->inputs()}) {
      for (const Value* value : *values) {
        const Dependence& dependence = planner.dependences.of(value);
        const bool is_misfit =
            dependence.needs_all_digits() || (planner.dtype == DType::fp16 && dependence.needs_wide_range());
        if (is_misfit && is_float(value->dtype())) planner.keep(*node, cat(quote(value->name), ' ', dependence.why()));
      }
    }
  }
}

}  // namespace mpconvert
