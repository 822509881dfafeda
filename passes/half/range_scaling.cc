#include "passes/half/range_scaling.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/disjoint_sets.h"
#include "core/error.h"
#include "graph/traits.h"
#include "passes/half/scale_algebra.h"

namespace mpconvert {
namespace {

// Keeps factors, and their squares in an epsilon, well inside fp32.
constexpr int kLargestExponent = 48;

int exponent_of(double factor) {
  int exponent = 0;
  if (std::frexp(factor, &exponent) != 0.5 || std::abs(exponent) > kLargestExponent) {
    throw InputError("a range scale must be a power of two, such as 1024, so that it rounds nothing; ", factor,
                     " is not");
  }
  return exponent - 1;
}

ExponentRange intersect(ExponentRange first, ExponentRange second) {
  return {std::max(first.low, second.low), std::min(first.high, second.high)};
}

bool is_activation(const Value* value) { return value && !value->constant && is_compute_float(value->dtype()); }

DisjointSets<Value> find_regions(const HalfPlanner& planner, FunctionRef<ExponentRange(const Value&)> room) {
  DisjointSets<Value> regions;
  for (const Node* node : planner.nodes) {
    if (!planner.is_reduced(node) || !is_activation(node->output())) continue;
    if (node->is("Mul") && is_activation(node->input(0)) && is_activation(node->input(1))) {
      // A gate passes on the factor of the operand whose size the result has.
      const auto distance = [&](size_t input) {
        return std::abs(room(*node->input(input)).high - room(*node->output()).high);
      };
      regions.join(node->input(distance(1) < distance(0)), node->output());
    }
    // What Clip lets through has a range of its own.
    if (scale_law(*node) != ScaleLaw::homogeneous || (node->is("Clip") && node->input(2))) continue;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (shares_scale(*node, i) && is_activation(node->input(i))) regions.join(node->input(i), node->output());
    }
    for (const Value* output : node->outputs()) {
      if (is_activation(output)) regions.join(node->output(), output);
    }
  }
  return regions;
}

// The values that lead to the gradient outputs and to no other.
std::unordered_set<const Value*> find_gradients(const HalfPlanner& planner, const HalfSettings& settings) {
  std::unordered_set<const Value*> gradients, others;
  if (!settings.gradient_scale) return gradients;
  for (const Value* output : planner.model.graph->outputs()) {
    const bool is_gradient =
        std::count(settings.gradient_outputs.begin(), settings.gradient_outputs.end(), output->name);
    (is_gradient ? gradients : others).insert(output);
  }
  for (auto node = planner.nodes.rbegin(); node != planner.nodes.rend(); ++node) {
    for (auto* set : {&gradients, &others}) {
      const auto& outputs = (*node)->outputs();
      if (std::none_of(outputs.begin(), outputs.end(),
                       [&](const Value* value) { return value && set->contains(value); }))
        continue;
      set->insert((*node)->inputs().begin(), (*node)->inputs().end());
    }
  }
  std::erase_if(gradients, [&](const Value* value) { return !value || !value->producer() || others.contains(value); });
  return gradients;
}

// The exponents that suit a region. If none suits all its values, those that the linear layers touch come first, and
// the nodes around the others fall back to fp32.
std::unordered_map<const Value*, ExponentRange> region_ranges(std::vector<Value*> values, DisjointSets<Value>& regions,
                                                              FunctionRef<ExponentRange(const Value&)> room) {
  std::stable_partition(values.begin(), values.end(), [](const Value* value) {
    const auto is_product = [](const Use& use) { return has_trait(*use.node, kLinearLayer); };
    return (value->producer() && has_trait(*value->producer(), kLinearLayer)) ||
           std::any_of(value->uses().begin(), value->uses().end(), is_product);
  });
  std::unordered_map<const Value*, ExponentRange> ranges;
  for (const Value* value : values) {
    ExponentRange& range = ranges[regions.leader(value)];
    const ExponentRange both = intersect(intersect(range, room(*value)), {-kLargestExponent, kLargestExponent});
    if (both.low <= both.high) range = both;
  }
  return ranges;
}

int choose_exponent(ExponentRange range, const HalfSettings& settings) {
  if (range.contains(0)) return 0;
  const int stated = settings.scale ? std::abs(exponent_of(*settings.scale)) : 0;
  if (settings.scaling == HalfSettings::Scaling::fixed) return range.high < 0 ? -stated : stated;
  if (stated != 0) return std::clamp(range.high < 0 ? -stated : stated, range.low, range.high);
  // Margins in octaves, for inputs that were not seen. The overflow limit has headroom already; above the underflow
  // limit, ten octaves make elements a thousandth of the RMS normal numbers too.
  constexpr int kBelowOverflow = 1, kAboveUnderflow = 10;
  const int margin = std::min((range.high - range.low) / 2, range.high < 0 ? kBelowOverflow : kAboveUnderflow);
  return range.high < 0 ? range.high - margin : range.low + margin;
}

}  // namespace

void choose_scales(const HalfPlanner& planner, const HalfSettings& settings,
                   FunctionRef<ExponentRange(const Value&)> room) {
  if (settings.scale) exponent_of(*settings.scale);
  DisjointSets<Value> regions = find_regions(planner, room);
  std::vector<Value*> values = planner.model.graph->all_values();
  std::erase_if(values, [&](const Value* value) {
    const auto& uses = value->uses();
    return !is_activation(value) ||
           !(planner.is_reduced(value->producer()) ||
             std::any_of(uses.begin(), uses.end(), [&](const Use& use) { return planner.is_reduced(use.node); }));
  });
  const std::unordered_set<const Value*> gradients = find_gradients(planner, settings);
  std::unordered_map<const Value*, ExponentRange> ranges = region_ranges(values, regions, room);
  std::unordered_map<const Value*, int> chosen;
  for (const Value* value : values) {
    if (gradients.contains(value)) chosen[regions.leader(value)] = exponent_of(*settings.gradient_scale);
  }

  // In running order, so that a region's factor can suit the weight that first produces it.
  for (const Value* value : values) {
    const Value* region = regions.leader(value);
    if (!chosen.contains(region)) {
      ExponentRange range = ranges[region];
      const Node* producer = value->producer();
      if (planner.is_reduced(producer) && scale_law(*producer) == ScaleLaw::product) {
        const size_t weight = producer->constant_input(1) ? 1 : 0;
        const auto source = chosen.find(regions.leader(producer->input(1 - weight)));
        if (producer->constant_input(weight) && source != chosen.end()) {
          const ExponentRange factors = room(*producer->input(weight));
          const ExponentRange both = intersect(range, {source->second + factors.low, source->second + factors.high});
          if (both.low <= both.high) range = both;
        }
      }
      chosen[region] = std::clamp(choose_exponent(range, settings), -kLargestExponent, kLargestExponent);
    }
    if (chosen[region] != 0) planner.plan.scale_exponents[value->name] = chosen[region];
  }
}

bool back_off_scales(Plan& plan) {
  bool changed = false;
  for (auto& [name, exponent] : plan.scale_exponents) {
    if (exponent - 2 < -kLargestExponent) continue;
    exponent -= 2;
    changed = true;
  }
  return changed;
}

}  // namespace mpconvert
