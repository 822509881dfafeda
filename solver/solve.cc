#include "solver/solve.h"

#include <algorithm>

#include "solver/knapsack.h"

namespace mpconvert {
namespace {

// Of the best plan's error: steps of 3 dB, to 9 dB on either side.
constexpr double kFrontierErrors[] = {1.0 / 8, 1.0 / 4, 1.0 / 2, 2, 4, 8};

bool is_within(const Prediction& prediction, const CostLimits& limits) {
  constexpr double kRounding = 1 + 1e-9;
  return prediction.worst_error() <= kRounding * limits.error && prediction.bytes <= kRounding * limits.bytes &&
         prediction.seconds <= kRounding * limits.seconds && prediction.loaded_bytes <= kRounding * limits.loaded_bytes;
}

}  // namespace

double Prediction::worst_error() const { return errors.empty() ? 0 : std::ranges::max(errors); }

double Prediction::price(const CostPrices& prices) const {
  double sum = prices.coverage * coverage + prices.bytes * bytes + prices.seconds * seconds +
               prices.loaded_bytes * loaded_bytes + prices.changes * changes;
  for (const double error : errors) sum += prices.error * error;
  return sum;
}

Prediction predict(const CostTable& table, Assignment configs) {
  Prediction sum{std::move(configs), std::vector<double>(table.channels)};
  const auto add = [&](const Cost& cost) {
    for (const auto& [channel, error] : cost.errors) sum.errors[channel] += error;
    sum.coverage += cost.coverage;
    sum.bytes += cost.bytes;
    sum.seconds += cost.seconds;
    sum.loaded_bytes += cost.loaded_bytes;
    sum.changes += cost.changes;
  };
  const auto chosen = [&](size_t site) -> const Cost& { return table.sites[site][sum.configs[site]]; };
  add(table.fixed);
  for (size_t site = 0; site < table.sites.size(); ++site) add(chosen(site));
  for (const Border& border : table.borders) {
    if (chosen(border.first).in_integers != chosen(border.second).in_integers) add(border.cost);
  }
  return sum;
}

Solution solve(const CostTable& table, const CostLimits& limits, const CostPrices& prices) {
  Solution solution{predict(table, solve_knapsack(table, limits, prices, Thoroughness::full))};
  solution.is_feasible = is_within(solution.best, limits);
  return solution;
}

std::vector<Prediction> find_frontier(const CostTable& table, const Prediction& best, double error, CostPrices prices) {
  if (prices.error > 0) prices = {.bytes = 1};
  std::vector<Prediction> points{best};
  for (const double factor : kFrontierErrors) {
    Prediction point = predict(table, solve_knapsack(table, {.error = factor * error}, prices, Thoroughness::sketch));
    const auto is_as_good = [&](const Prediction& other) {
      return other.worst_error() <= point.worst_error() && other.price(prices) <= point.price(prices);
    };
    if (std::ranges::none_of(points, is_as_good)) points.push_back(std::move(point));
  }
  std::ranges::stable_sort(points, {}, &Prediction::worst_error);
  return points;
}

}  // namespace mpconvert
