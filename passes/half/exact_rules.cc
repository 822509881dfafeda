// Arithmetic on shapes, indices, coordinates and positions stays fp32: fp16 counts exactly only to 2048, bf16 to 256.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/traits.h"
#include "passes/half/planner.h"

namespace mpconvert {
namespace {

bool is_cheap(const Node& node) { return has_trait(node, kElementwise | kMovesData | kResizes) || node.is("CumSum"); }

bool is_computed_float(const Value* value) { return value && !value->constant && is_float(value->dtype()); }

// Positions times frequencies, as rotary embeddings write it.
bool is_outer_product(const Node& node) {
  if (!node.is("MatMul")) return false;
  const auto &left = node.input(0)->type.shape, &right = node.input(1)->type.shape;
  return (left && !left->empty() && left->back().size == 1) ||
         (right && right->size() >= 2 && right->end()[-2].size == 1);
}

bool starts_counting(const Node& node) {
  if (node.is("Range")) return true;
  // Bytes fit in either format.
  return has_trait(node, kCasts) && is_integer(node.input(0)->dtype()) && info(node.input(0)->dtype()).bits > 8;
}

void keep_what_follows_integers(const HalfPlanner& planner) {
  std::unordered_set<const Value*> counts;
  for (const Node* node : planner.nodes) {
    size_t activations = 0, counted = 0;
    for (const Value* input : node->inputs()) {
      activations += is_computed_float(input);
      counted += is_computed_float(input) && counts.contains(input);
    }
    const bool continues = counted > 0 && ((counted == activations && is_cheap(*node)) || is_outer_product(*node));
    if (!continues && !starts_counting(*node)) continue;
    planner.keep(*node, "arithmetic on shapes, indices or positions");
    if (!has_trait(*node, kPeriodic)) counts.insert(node->outputs().begin(), node->outputs().end());
  }
}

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
  }
  keep_what_follows_integers(planner);
  keep_what_leads_to_integers(planner, statistics);
}

}  // namespace mpconvert
