// Overflow and underflow: scales what can be scaled, and keeps in fp32 each node that still touches a misfit.
#include <algorithm>

#include "core/text.h"
#include "graph/traits.h"
#include "passes/half/magnitudes.h"
#include "passes/half/masks.h"
#include "passes/half/range_scaling.h"
#include "passes/half/scale_algebra.h"
#include "passes/half/slots.h"

namespace mpconvert {
namespace {

// How much larger than all that was observed a value may get. Synthetic inputs say less about real ones.
constexpr double kRealHeadroom = 4, kSyntheticHeadroom = 16;
// With a root mean square this far below the smallest normal number, subnormal rounding costs about two bits.
constexpr double kUnderflowMargin = 0.25;

class RangeChecker {
 public:
  RangeChecker(const HalfPlanner& planner, const PlanContext& context)
      : planner_(planner), context_(context), masks_(find_masks(planner.model)) {
    // bf16 has fp32's range but for its last step, which only masks and bounds reach.
    if (planner.dtype == DType::fp16) constants_ = measure_constants(planner.model);
  }

  ExponentRange room(const Value& value) const {
    if (masks_.carriers.contains(&value)) return {0, 0};
    const Magnitudes found = magnitudes(value);
    if (found.largest == 0) return {};
    const DTypeInfo& format = info(planner_.dtype);
    const bool is_exact = value.constant || planner_.dtype == DType::bf16;
    const double headroom = is_exact ? 1 : context_.real_data ? kRealHeadroom : kSyntheticHeadroom;
    ExponentRange range;
    range.high = static_cast<int>(std::floor(std::log2(format.highest / headroom / found.largest)));
    // What looks small in the samples may not stay so, and must not be scaled up.
    if (planner_.dependences.of(&value).varies()) range.high = std::min(range.high, 0);
    if (found.rms > 0)
      range.low = static_cast<int>(std::ceil(std::log2(format.smallest_normal * kUnderflowMargin / found.rms)));
    return range;
  }

  // A softened mask hides only scores that are far smaller than itself.
  void keep_masks_on_large_scores() const {
    constexpr float kMaskMargin = 8;  // then a masked score lies thousands below any other, and its Exp is 0
    for (const Node* node : masks_.nodes) {
      for (const Value* input : node->inputs()) {
        if (!input || masks_.carriers.contains(input) ||
            magnitudes(*input).largest < mask_magnitude(planner_.dtype) / kMaskMargin)
          continue;
        const std::string reason = cat(quote(input->name), " is too large to be masked in ", planner_.dtype);
        for (const Node* masked : masks_.nodes) planner_.keep(*masked, reason);
        return;
      }
    }
  }

  void check(const Node& node) const {
    const NodeExponents exponents = node_exponents(node, planner_.plan);
    const int64_t opset = planner_.model.opset();
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (input_slot(node, i, opset) != Slot::follows) continue;
      const Value& input = *node.input(i);
      if (input.constant && node.is("Clip") && i > 0) continue;  // bounds saturate
      const auto clip = context_.settings.half.clip_threshold;
      const bool is_clamped = clip && !planner_.is_reduced(input.producer()) &&
                              std::ldexp(*clip, exponents.inputs[i]) <= info(planner_.dtype).highest;
      // A tiny addend or bias is lost in the sum in any case.
      const bool is_addend = has_trait(node, kAdds | kRecurrent) || (has_trait(node, kExtremum) && !node.is("Clip")) ||
                             (has_trait(node, kMovesData) && node.inputs().size() > 1 && !has_trait(node, kSelects)) ||
                             i >= 2;
      check(node, input, exponents.inputs[i], !is_clamped, !is_addend);
      const bool is_divisor = (node.is("Div") && i == 1) || (node.is("BatchNormalization") && i == 4);
      if (is_divisor && input.constant &&
          std::ldexp(magnitudes(input).smallest, exponents.inputs[i]) < info(planner_.dtype).smallest_normal) {
        planner_.keep(node, cat("the divisor ", quote(input.name), " is too small for ", planner_.dtype));
      }
    }
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (output_slot(node, i, opset) == Slot::follows) check(node, *node.output(i), exponents.output, true, true);
    }
    NodePlan& entry = *planner_.entry(&node);
    if (exponents.output != 0 && planner_.is_reduced(&node) && !entry.pinned) {
      entry.reason = cat("fits in ", planner_.dtype, " when scaled by 2^", exponents.output);
    }
  }

  void note_lost_constants() const {
    size_t flushed = 0;
    for (const auto& [value, found] : constants_) {
      const auto& uses = value->uses();
      const bool is_reduced =
          std::any_of(uses.begin(), uses.end(), [&](const Use& use) { return planner_.is_reduced(use.node); });
      flushed += is_reduced && found.smallest <= 0x1p-25;
    }
    if (flushed)
      context_.notes.push_back(cat("elements below 3e-8 round to zero in fp16, in ", counted(flushed, "weight")));
  }

 private:
  Magnitudes magnitudes(const Value& value) const {
    if (!is_compute_float(value.dtype())) return {};
    if (const auto found = constants_.find(&value); found != constants_.end()) return found->second;
    if (value.constant) return value.constant->size() <= 1024 ? measure_magnitudes(*value.constant) : Magnitudes{};
    const Node* producer = value.producer();
    if (producer && producer->is("ConstantOfShape") && producer->has("value"))
      return measure_magnitudes(*producer->tensor("value"));
    const TensorStatistics* observed = context_.statistics ? context_.statistics->find(value.name) : nullptr;
    if (!observed) return {};
    const double largest = observed->max_finite_magnitude();
    return {largest, observed->mask_count() > 0 ? largest : std::sqrt(observed->mean_square())};
  }

  void check(const Node& node, const Value& value, int exponent, bool overflow_matters, bool underflow_matters) const {
    if (masks_.carriers.contains(&value) && exponent == 0) return;
    const ExponentRange range = room(value);
    std::string fault;
    if (overflow_matters && exponent > range.high) {
      fault = cat(quote(value.name), " reaches ", magnitudes(value).largest, ": too large for ", planner_.dtype);
    } else if (underflow_matters && exponent < range.low) {
      fault = cat(quote(value.name), " is around ", magnitudes(value).rms, ": too small for ", planner_.dtype);
    }
    if (fault.empty()) return;
    if (value.constant && planner_.is_reduced(&node) && planner_.entry(&node)->pinned)
      context_.notes.push_back("the constant " + fault);
    planner_.keep(node, fault);
  }

  const HalfPlanner& planner_;
  const PlanContext& context_;
  Masks masks_;
  ConstantMagnitudes constants_;
};

}  // namespace

void fit_ranges(const HalfPlanner& planner, const PlanContext& context) {
  const RangeChecker checker(planner, context);
  const HalfSettings& settings = context.settings.half;
  checker.keep_masks_on_large_scores();
  // Quantized values have ranges of their own, which a factor would upset.
  const bool may_scale = planner.dtype == DType::fp16 && !requested_scheme(context.settings).is_quantized() &&
                         settings.scaling != HalfSettings::Scaling::off;
  if (may_scale && (context.statistics || settings.gradient_scale)) {
    choose_scales(planner, settings, [&](const Value& value) { return checker.room(value); });
  }
  for (const Node* node : planner.nodes) {
    if (planner.is_reduced(node)) checker.check(*node);
  }
  checker.note_lost_constants();
}

}  // namespace mpconvert
