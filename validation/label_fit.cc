#include "validation/label_fit.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace mpconvert {
namespace {

// The one-sided 95% quantile of the normal distribution.
constexpr double kSignificance = 1.645;
// With a handful of rows nothing is significant, so a third of the way from chance to perfect is always enough.
constexpr double kClearlyAboveChance = 1.0 / 3;
// With fewer, a good model too often looks like chance, so it need only beat a uniform guess.
constexpr double kFewRows = 8;

LabelCounts total_counts(const OutputSamples& output) {
  LabelCounts all;
  for (const SampleErrors& sample : output.samples) {
    const LabelCounts& own = sample[output.index].labels;
    for (const auto& [pair, count] : own.pairs) all.pairs[pair] += count;
    all.classes = std::max(all.classes, own.classes);
  }
  return all;
}

}  // namespace

std::string describe_label_misfit(const OutputSamples& output) {
  const LabelCounts counts = total_counts(output);
  if (counts.pairs.empty()) return {};
  std::map<int64_t, double> labelled, predicted;
  double rows = 0, right = 0, one_higher = 0;
  for (const auto& [pair, count] : counts.pairs) {
    const auto [label, top] = pair;
    labelled[label] += count, predicted[top] += count, rows += count;
    right += label == top ? count : 0;
    one_higher += label == top + 1 ? count : 0;
  }
  const char* hint = one_higher > std::max(right, rows / 2) ? "; they seem to count from 1, and must count from 0" : "";
  const int64_t highest = labelled.rbegin()->first;
  if (counts.classes > 0 && highest >= counts.classes) {
    return cat("they include ", highest, ", but its classes are 0 to ", counts.classes - 1, hint);
  }
  // The agreement expected of independent labels and answers, as in Cohen's kappa.
  double chance = 0;
  for (const auto& [label, count] : labelled) chance += count * predicted[label] / (rows * rows);
  if (labelled.size() == 1 || rows < kFewRows)
    chance = counts.classes > 0 ? 1.0 / static_cast<double>(counts.classes) : 0;
  const double reach =
      std::min(kSignificance * std::sqrt(chance * (1 - chance) / rows), kClearlyAboveChance * (1 - chance));
  if (right / rows > chance + (rows < kFewRows ? 0 : reach)) return {};
  return cat("the original gets ", fixed(100 * right / rows, 1), "% right, which is no better than chance", hint);
}

}  // namespace mpconvert
