// Chooses, by measurement, the regions of a model that are faster in their reduced scheme than in float.
//
// The runtime profiles the model with all products reduced and with none, in each of their kernel forms. A minimum cut
// then weighs each product's gain against the cost of entering and leaving a region, and timing whole models decides
// among the cuts for several such costs.
#pragma once

#include "search/kernel_costs.h"
#include "search/prices.h"
#include "validation/runtime_judge.h"

namespace mpconvert {

// Two sessions of one model differ by up to 3%, through where their weights lie in memory.
inline constexpr double kSpeedNoise = 1.03;

// Raises every node that is not pinned until it computes in fp32, on weights that are expanded while loading.
PrecisionPlan in_float(const Model& prepared, PrecisionPlan plan, const std::string& why);

class Regions {
 public:
  // What is measured holds by name, for any plan of an equal graph. Throws as OrtRunner does.
  Regions(const Model& prepared, const PrecisionPlan& first, const PlanContext& context, RuntimeJudge& runtime,
          const Feed& feed, bool contrib_ops);

  // Over the original's: that of the best regions, and that with none.
  double speedup() const { return speedup_; }
  double float_speedup() const { return float_speedup_; }
  // Leaves reduced only what pays, given the nodes that `plan` has raised, and gives each product its best form.
  PrecisionPlan settle(const Model& prepared, PrecisionPlan plan) const {
    return settle(prepared, std::move(plan), border_);
  }
  // The same for a plan in float, whose recurrent cells then stay in float too.
  PrecisionPlan settle_float(const Model& prepared, PrecisionPlan plan) const;
  // For the search for accuracy: a raised product costs the time that it had gained.
  Prices prices() const;

 private:
  struct Form {
    double seconds = INFINITY;
    int form = 0;
  };
  void profile(const Model& prepared, const PrecisionPlan& first, const PlanContext& context, RuntimeJudge& runtime,
               const Feed& feed, bool contrib_ops);
  PrecisionPlan settle(const Model& prepared, PrecisionPlan plan, std::optional<double> border) const;
  double gain(const std::string& product) const;

  std::map<std::string, Form> reduced_, float_;  // each product's best
  std::map<std::string, int> fused_;             // forms that only save a kernel, and so need no measuring
  std::vector<IntegerLink> links_;
  std::optional<double> border_;  // seconds for each element that crosses one; absent: all stays reduced
  double speedup_ = 0, float_speedup_ = 0;
};

}  // namespace mpconvert
