#include "solver/calibrate.h"

#include <algorithm>
#include <cmath>

namespace mpconvert {
namespace {

// Observations are noisy and may contradict each other, so the fit stops early.
constexpr int kSweeps = 16;

void scale(Cost& cost, size_t channel, double factor) {
  if (double* error = cost.error_on(channel)) *error *= factor;
}

// For each site, the errors of its configs on the channel. Those that have none are left out.
using Column = std::vector<std::pair<size_t, std::vector<double*>>>;

Column column_of(CostTable& table, size_t channel, double& none) {
  Column column;
  for (size_t site = 0; site < table.sites.size(); ++site) {
    std::vector<double*> errors;
    for (Cost& cost : table.sites[site]) errors.push_back(cost.error_on(channel));
    if (std::ranges::count(errors, nullptr) == std::ssize(errors)) continue;
    std::ranges::replace(errors, nullptr, &none);
    column.emplace_back(site, std::move(errors));
  }
  return column;
}

double sum_of(const Column& column, const Assignment& configs) {
  double sum = 0;
  for (const auto& [site, errors] : column) sum += *errors[configs[site]];
  return sum;
}

}  // namespace

void rescale_errors(CostTable& table, size_t channel, double factor) {
  scale(table.fixed, channel, factor);
  for (std::vector<Cost>& costs : table.sites) {
    for (Cost& cost : costs) scale(cost, channel, factor);
  }
  for (Border& border : table.borders) scale(border.cost, channel, factor);
}

// The multiplicative algebraic reconstruction technique (Gordon, Bender and Herman, 1970).
void calibrate_errors(CostTable& table, size_t channel, const std::vector<Observation>& observations) {
  double none = 0;
  const Column column = column_of(table, channel, none);
  const auto rest_of = [&](const Assignment& configs) {
    const double* fixed = table.fixed.error_on(channel);
    double rest = fixed ? *fixed : 0;
    for (Border& border : table.borders) {
      const bool is_paid = table.sites[border.first][configs[border.first]].in_integers !=
                           table.sites[border.second][configs[border.second]].in_integers;
      if (const double* error = border.cost.error_on(channel); error && is_paid) rest += *error;
    }
    return rest;
  };
  const auto factor_of = [&](const Observation& seen) {
    const double predicted = sum_of(column, seen.configs) + rest_of(seen.configs);
    return seen.error > 0 && predicted > 0 ? seen.error / predicted : 1;
  };
  // As far as the last one allows, all have a say in the scale of the whole.
  const auto rescale = [&] {
    double sum = 0;
    for (const Observation& seen : observations) sum += std::log(factor_of(seen));
    const double last = factor_of(observations.back()), tolerance = observations.back().tolerance;
    rescale_errors(
        table, channel,
        std::clamp(std::exp(sum / static_cast<double>(observations.size())), last / tolerance, last * tolerance));
  };
  rescale();
  for (int sweep = 0; sweep < kSweeps && observations.size() > 1; ++sweep) {
    for (const Observation& seen : observations) {
      const double miss = factor_of(seen), factor = miss / std::clamp(miss, 1 / seen.tolerance, seen.tolerance);
      for (const auto& [site, errors] : column) {
        // A small error says little about the site's larger ones.
        const double own = *errors[seen.configs[site]];
        for (double* error : errors) *error *= *error <= own ? factor : std::pow(factor, own / *error);
      }
    }
  }
  rescale();
}

}  // namespace mpconvert
