#include "calibration/work.h"

#include <algorithm>

namespace mpconvert {
namespace {

// How many multiply-adds take as long as each of these, on a CPU that does 8 of them for each byte that it moves.
// They need only be right to within a small factor.
constexpr double kPerWeightByte = 100.0 / 12, kPerActivation = 4 * kPerWeightByte;
constexpr double kPerNodeRun = 2e4 * kPerWeightByte, kPerNodeRewrite = 20 * kPerNodeRun;

double node_count(const Model& model) { return static_cast<double>(model.graph->all_nodes().size() + 1); }

}  // namespace

double total_work(const WorkTable& multiply_adds) {
  double work = 0;
  for (const auto& [node, count] : multiply_adds) work += static_cast<double>(count);
  return work;
}

double work_per_sample(const ModelStatistics& statistics) {
  return total_work(statistics.multiply_adds) / static_cast<double>(std::max<uint64_t>(statistics.sample_count, 1));
}

double work_of_run(const Model& model, const WorkTable& multiply_adds, const ModelStatistics* statistics) {
  double work = total_work(multiply_adds) + kPerNodeRun * node_count(model);
  for (const Value* value : model.graph->all_values()) {
    if (value->constant) {
      work += kPerWeightByte * static_cast<double>(value->constant->byte_size());
    } else if (const TensorStatistics* seen = statistics ? statistics->find(value->name) : nullptr) {
      work += kPerActivation * static_cast<double>(seen->largest_size());
    }
  }
  return work;
}

double work_of_rewrite(const Model& model) { return kPerNodeRewrite * node_count(model); }

// From the stages' times on ResNet-50, DistilBERT and six small models. The passes after the first take few samples.
double runs_of_conversion(size_t working_samples, size_t verdict_samples, bool is_quantized) {
  constexpr double kLaterSamples = 32, kFittingRuns = 3.5, kCheckRuns = 1, kVerdictRuns = 2.5;
  const auto working = static_cast<double>(working_samples);
  return working + std::min(working, kLaterSamples) * (kCheckRuns + (is_quantized ? kFittingRuns : 0)) +
         kVerdictRuns * static_cast<double>(verdict_samples ? verdict_samples : working_samples);
}

}  // namespace mpconvert
