// Chooses a config for each site: a multiple-choice knapsack with several limits and pairwise costs. It knows no model,
// runtime or clock, and the same table gives the same answer.
#pragma once

#include <cmath>

#include "solver/cost_table.h"

namespace mpconvert {

struct CostLimits {
  double error = INFINITY;  // of each channel
  double bytes = INFINITY, seconds = INFINITY, loaded_bytes = INFINITY;
};

// The objective is the sum of each cost times its price. That of errors holds for each channel.
struct CostPrices {
  double error = 0, coverage = 0, bytes = 0, seconds = 0, loaded_bytes = 0, changes = 0;
};

struct Prediction {
  Assignment configs;
  std::vector<double> errors;  // by channel
  double coverage = 0, bytes = 0, seconds = 0, loaded_bytes = 0, changes = 0;

  double worst_error() const;
  double price(const CostPrices& prices) const;
};

struct Solution {
  Prediction best;           // if nothing is within the limits, what exceeds them least
  bool is_feasible = false;  // whether it is within them
};

Prediction predict(const CostTable& table, Assignment configs);
Solution solve(const CostTable& table, const CostLimits& limits, const CostPrices& prices);
// Other trade-offs around `error` against the objective, or against bytes if that is the error. By rising error; `best`
// is among them.
std::vector<Prediction> find_frontier(const CostTable& table, const Prediction& best, double error, CostPrices prices);

}  // namespace mpconvert
