// The groups of nodes that the search changes as one, and the ways in which it can change them.
#pragma once

#include <compare>

#include "passes/plan.h"
#include "search/prices.h"

namespace mpconvert {

// What the search has done to a unit. The default leaves it as the first plan has it.
struct Choice {
  int level = 0;  // steps toward fp32: first how it computes, then how its weights are stored
  bool float_output = false;
  std::optional<CalibrationMethod> method;  // for the ranges of what it reads

  auto operator<=>(const Choice&) const = default;
};
using Choices = std::vector<Choice>;  // one for each unit

// A product with its twins and the biases and activations that fuse into them, or connected cheap nodes between two
// products.
struct Unit {
  std::vector<const Node*> nodes;
  bool has_product = false;
  bool quantized = false;
  // It only moves data. Raising it alone gains nothing, so it follows its neighbours.
  bool passive = false;
  // Quantized products read its result, which is therefore rounded whatever this unit does.
  bool feeds_quantized = false;
  std::vector<size_t> quantized_sources;  // the units that feed it so
  std::vector<const Value*> ranges;       // the values that it needs quantized
  std::vector<double> level_costs;        // by the Prices; the last level is exact
  double work = 0;                        // its share of the multiply-adds
};

class Units {
 public:
  // All arguments must outlive this, and `first` must keep its nodes and ranges.
  Units(const Model& prepared, const PrecisionPlan& first, const PlanContext& context, const WorkTable& multiply_adds,
        Prices prices = {});

  // In running order.
  const std::vector<Unit>& all() const { return units_; }
  int top_level(size_t unit) const { return static_cast<int>(units_[unit].level_costs.size()) - 1; }
  double cost(size_t unit, const Choice& choice) const;
  double cost_of_bytes(double bytes) const { return prices_.bytes * bytes / all_weights_; }
  // The choices that go one repair, or any number of levels, beyond `from`.
  std::vector<Choice> raisings(size_t unit, const Choice& from) const;

  // The first plan with these choices made. Changed nodes get a reason, which ends with their unit's entry in `why`.
  PrecisionPlan plan(const Choices& choices, const std::vector<std::string>& why = {}) const;
  // A plan in which only these units are reduced, each as chosen: what it gets wrong is their doing.
  PrecisionPlan isolated(const std::vector<size_t>& units, const Choice& choice) const;
  Choices all_raised() const;

 private:
  void form_units();
  void link_quantized();
  void price_levels(const WorkTable& multiply_adds);
  const ValueRange& range_by(const Value& value, CalibrationMethod method) const;
  std::vector<CalibrationMethod> other_methods(size_t unit) const;
  void edit(PrecisionPlan& plan, size_t unit, const Choice& choice, const std::string& why) const;
  void raise_islands(PrecisionPlan& plan, const Choices& choices) const;

  const Model& prepared_;
  const PrecisionPlan& first_;
  const PlanContext& context_;
  Prices prices_;
  double all_weights_ = 1;  // bytes, in fp32
  std::vector<Unit> units_;
  std::map<const Node*, size_t> unit_of_;  // for look-ups only
  mutable std::map<std::pair<std::string, CalibrationMethod>, ValueRange> ranges_;
};

}  // namespace mpconvert
