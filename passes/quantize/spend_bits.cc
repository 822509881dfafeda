#include "passes/quantize/spend_bits.h"

#include <algorithm>
#include <optional>

namespace mpconvert {
namespace {

struct Spending {
  std::vector<size_t> chosen;
  Offer sum;
};

Offer added(const Offer& a, const Offer& b, double sign = 1) {
  return {a.stored + sign * b.stored, a.loaded + sign * b.loaded, a.loss + sign * b.loss};
}

// From the smallest offers, takes the step with the most gain for its cost, as long as one fits. A loaded byte costs
// `price` stored ones.
Spending spend_greedily(const std::vector<std::vector<Offer>>& offers, const Offer& limits, double price) {
  Spending now;
  for (const std::vector<Offer>& own : offers) {
    const auto smallest = std::ranges::min_element(own, {}, &Offer::stored);
    now.chosen.push_back(smallest - own.begin());
    now.sum = added(now.sum, *smallest);
  }
  while (now.sum.loss > limits.loss) {
    size_t best_matrix = 0, best_offer = 0;
    double best_rate = 0;
    Offer best_step;
    for (size_t matrix = 0; matrix < offers.size(); ++matrix) {
      for (size_t index = 0; index < offers[matrix].size(); ++index) {
        const Offer step = added(offers[matrix][index], offers[matrix][now.chosen[matrix]], -1);
        const double rate = -step.loss / std::max(step.stored + price * step.loaded, 1.0);
        const bool fits = now.sum.stored + step.stored <= limits.stored &&
                          (step.loaded <= 0 || now.sum.loaded + step.loaded <= limits.loaded);
        if (!(rate > best_rate) || !fits) continue;
        best_rate = rate;
        best_matrix = matrix;
        best_offer = index;
        best_step = step;
      }
    }
    if (best_rate == 0) break;
    now.chosen[best_matrix] = best_offer;
    now.sum = added(now.sum, best_step);
  }
  return now;
}

}  // namespace

// Which of the two limits binds is not known beforehand, so several prices are tried.
std::vector<size_t> spend_bits(const std::vector<std::vector<Offer>>& offers, const Offer& limits) {
  const auto rank = [&](const Offer& sum) {
    return std::pair(std::max(sum.loss, limits.loss), sum.stored + sum.loaded);
  };
  std::optional<Spending> best;
  for (const double price : {0.0, 0.25, 1.0, 4.0, 16.0}) {
    Spending spending = spend_greedily(offers, limits, price);
    if (!best || rank(spending.sum) < rank(best->sum)) best = std::move(spending);
  }
  return best->chosen;
}

}  // namespace mpconvert
