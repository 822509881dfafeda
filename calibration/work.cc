#include "calibration/work.h"

#include <algorithm>

#include "core/compute_budget.h"

namespace mpconvert {
namespace {

// How many multiply-adds take as long as each of these, on a CPU that does 8 of them for each byte that it moves.
// They need only be right to within a small factor.
constexpr double kPerWeightByte = 100.0 / 12, kPerActivation = 4 * kPerWeightByte;
constexpr double kPerNodeRun = 2e4 * kPerWeightByte;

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

double work_of_activations(double elements) { return kPerActivation * elements; }

// From the stages' times on ViT-B, ResNet-50, DistilBERT and six small models.
double runs_of_conversion(size_t working_samples, size_t verdict_samples, double work_of_each, bool is_quantized) {
  constexpr size_t kLaterSamples = 32;  // the most that a pass after calibration usually takes
  constexpr double kFittingRuns = 5, kCheckRuns = 2, kVerdictRuns = 3.5;
  const auto samples_of = [&](Task task) {
    return static_cast<double>(
        ComputeBudget::affordable(task, work_of_each, 1, std::min(working_samples, kLaterSamples)));
  };
  return static_cast<double>(working_samples) + (is_quantized ? kFittingRuns * samples_of(Task::extra_pass) : 0) +
         kCheckRuns * samples_of(Task::check) +
         kVerdictRuns * static_cast<double>(verdict_samples ? verdict_samples : working_samples);
}

}  // namespace mpconvert
