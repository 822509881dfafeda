// Sums of squares or exponentials, long sums and small epsilons stay fp32, with all that follows from them up to
// the node that applies the result to the signal.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/text.h"
#include "graph/edit.h"
#include "graph/traits.h"
#include "passes/half/planner.h"

namespace mpconvert {
namespace {

constexpr int64_t kLongSum = 128;  // terms: past this, a bf16 running sum drops each new one of equal size

bool is_sum(const Node& node) { return has_trait(node, kPlainSum); }

bool is_square(const Node& node) {
  return (node.is("Mul") && node.input(0) == node.input(1)) ||
         (node.is("Pow") && scalar_constant(node.input(1)) == 2.0);
}

bool is_arithmetic(const Node& node) { return has_trait(node, kElementwise | kMovesData | kReduces); }

bool is_logged(const Value* value, int steps = 3) {
  return value && std::any_of(value->uses().begin(), value->uses().end(), [&](const Use& use) {
           const bool passes = has_trait(*use.node, kMovesData | kExtremum) || use.node->is("Add");
           return use.node->is("Log") || (passes && steps > 0 && is_logged(use.node->output(), steps - 1));
         });
}

// It sums a power spectrum into bands for a logarithm, which cares as much for the quiet ones as for the loud.
bool is_filter_bank(const Node& node) { return has_trait(node, kMatMulOrGemm) && is_logged(node.output()); }

// Whether the value is summed, or has its root taken, within a few steps.
bool is_gathered(const Value* value, int steps = 4) {
  return value && std::any_of(value->uses().begin(), value->uses().end(), [&](const Use& use) {
           const Node& reader = *use.node;
           if (is_sum(reader) || is_filter_bank(reader) || has_trait(reader, kAveragePool) || reader.is("Sqrt"))
             return true;
           const bool passes = has_trait(reader, kMovesData | kCasts) ||
                               (has_trait(reader, kAdds) && !reader.is("Sub")) || reader.is("Mul");
           return passes && steps > 0 && is_gathered(reader.output(), steps - 1);
         });
}

bool is_summed(const Value* value) { return value && value->sole_reader() && is_sum(*value->sole_reader()); }

// As the mean is in E[x²] − E[x]², where any rounding of it can cancel the whole variance.
bool is_squared(const Value* value, int steps = 3) {
  return value && std::any_of(value->uses().begin(), value->uses().end(), [&](const Use& use) {
           const Node& reader = *use.node;
           const bool passes =
               has_trait(reader, kMovesData) ||
               (has_trait(reader, kMultiplies) && (reader.constant_input(0) || reader.constant_input(1)));
           return is_square(reader) || (passes && steps > 0 && is_squared(reader.output(), steps - 1));
         });
}

bool is_long_sum(const Node& node) {
  if (has_trait(node, kWideSum)) return true;
  if (!is_sum(node) && !node.is("ReduceL1")) return false;
  const auto& shape = node.input(0)->type.shape;
  if (!shape || (node.input(1) && !node.constant_input(1))) return true;
  const auto rank = std::ssize(*shape);
  const Shape axes = reduced_axes(node);
  double length = 1;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!axes.empty() &&
        std::none_of(axes.begin(), axes.end(), [&](int64_t listed) { return listed == axis || listed == axis - rank; }))
      continue;
    length *= (*shape)[axis].size < 0 ? INFINITY : static_cast<double>((*shape)[axis].size);
  }
  return length > kLongSum;
}

std::optional<double> small_epsilon(const Node& node, DType dtype) {
  if (!has_trait(node, kAdds | kExtremum) && !node.is("Where")) return std::nullopt;
  const auto is_small = [&](double number) { return number != 0 && std::fabs(number) < info(dtype).smallest_normal; };
  if (node.is("Clip") && is_small(node.real("min", 0))) return node.real("min", 0);
  for (const Value* input : node.inputs()) {
    if (const auto number = scalar_constant(input); number && is_small(*number)) return number;
  }
  return std::nullopt;
}

// Why the node's result needs fp32's range; empty if it doesn't.
std::string wide_source(const Node& node, DType dtype) {
  if (is_square(node) && is_gathered(node.output())) return "squares into a sum";
  if (is_sum(node) && is_squared(node.output())) return "a mean that is squared for a variance";
  if (node.is("Exp") && is_gathered(node.output())) return "Exp into a reduction";
  if (const auto epsilon = small_epsilon(node, dtype)) return cat("epsilon ", *epsilon, " is too small for ", dtype);
  return {};
}

// The mean and the subtraction before a variance belong to the same pattern, which runtimes fuse only when whole.
void keep_centring(const HalfPlanner& planner, const Node& square, const std::string& reason) {
  const Node* difference = square.input(0)->producer();
  const Node* mean = difference && difference->is("Sub") ? difference->input(1)->producer() : nullptr;
  if (!mean || !mean->is("ReduceMean") || mean->input(0) != difference->input(0)) return;
  planner.keep(*mean, reason);
  planner.keep(*difference, reason);
}

// So do the gain and the bias after it.
void keep_gain_and_bias(const HalfPlanner& planner, const Node* node, const std::string& reason) {
  for (const std::string_view op_type : {"Mul", "Add"}) {
    node = node->output()->sole_reader();
    if (!node || !node->is(op_type) || !(node->constant_input(0) || node->constant_input(1))) return;
    planner.keep(*node, reason);
  }
}

}  // namespace

void keep_wide_statistics(const HalfPlanner& planner, const HalfSettings& settings) {
  std::unordered_map<const Value*, std::string> wide;  // with the reason
  for (const Node* node : planner.nodes) {
    if (!planner.entry(node)) continue;
    if (!settings.native_accumulation && is_long_sum(*node)) planner.keep(*node, "a long sum");
    std::string reason = wide_source(*node, planner.dtype);
    if (!reason.empty() && is_square(*node)) keep_centring(planner, *node, reason);
    bool meets_signal = false;
    if (reason.empty()) {
      for (const Value* input : node->inputs()) {
        const auto found = wide.find(input);
        if (found != wide.end() && reason.empty()) reason = found->second;
        meets_signal |= found == wide.end() && input && !input->constant && is_float(input->dtype());
      }
    }
    if (reason.empty() || !(is_arithmetic(*node) || is_filter_bank(*node) || has_trait(*node, kAveragePool))) continue;
    planner.keep(*node, reason);
    // A ratio of two wide values, or a logarithm, is back in an ordinary range.
    const bool is_ratio = node->is("Div") && !node->constant_input(0) && !node->constant_input(1);
    const bool is_weighted_term = (node->is("Mul") || node->is("Where")) && is_summed(node->output());
    const bool applies = is_ratio || (meets_signal && !is_weighted_term);
    if (applies) keep_gain_and_bias(planner, node, reason);
    if (applies || node->is("Log") || (has_trait(*node, kBounded) && !node->is("Clip"))) continue;
    for (const Value* output : node->outputs()) {
      if (output && is_float(output->dtype())) wide[output] = reason;
    }
  }
}

void keep_coarse_values(const HalfPlanner& planner, const ModelStatistics& statistics) {
  // Rounding to a grid of this step, relative to the mean, would leave the variation under 24 dB or so.
  const double least_variation = std::ldexp(4.0, -info(planner.dtype).precision_bits);
  for (const Value* value : planner.model.graph->all_values()) {
    const TensorStatistics* observed = value->constant ? nullptr : statistics.find(value->name);
    if (!observed || observed->mask_count() > 0 || observed->range().min == observed->range().max) continue;
    const double mean = observed->mean(), spread = std::sqrt(std::max(observed->mean_square() - mean * mean, 0.0));
    // Only a reader that takes the offset away again makes the loss matter.
    const bool is_centred = std::any_of(value->uses().begin(), value->uses().end(), [](const Use& use) {
      return use.node->is("Sub") || has_trait(*use.node, kPeriodic | kSoftmax | kNormalization);
    });
    if (!is_centred || observed->largest_size() < 2 || spread >= least_variation * std::fabs(mean)) continue;
    const std::string reason =
        cat(quote(value->name), " varies by ", spread, " around ", mean, ": too fine for ", planner.dtype);
    if (value->producer()) planner.keep(*value->producer(), reason);
    for (const Use& use : value->uses()) planner.keep(*use.node, reason);
  }
}

}  // namespace mpconvert
