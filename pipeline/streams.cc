#include "pipeline/streams.h"

#include <algorithm>

#include "calibration/work.h"
#include "core/compute_budget.h"
#include "core/error.h"
#include "core/log.h"
#include "data/long_stream.h"
#include "data/open_dataset.h"
#include "data/states.h"
#include "data/stream.h"
#include "report/describe_plan.h"

namespace mpconvert {
namespace {

double work_of_step(const Model& model) { return work_of_run(model, work_per_sample(model, nullptr), nullptr); }

}  // namespace

void find_states_in_data(Model& model, const Options& options) {
  constexpr size_t kLeastRuns = 3, kMostRuns = 16;
  const std::string& path = options.data.empty() ? options.eval_data : options.data;
  Signature signature = *model.signature;
  if (path.empty() || signature.possible_states.empty() || !signature.decoder.tokens.empty()) return;
  try {
    const DatasetPtr samples = open_without_states(path, model, options.images, options.inputs);
    find_states_in_samples(model, *samples,
                           ComputeBudget::affordable(Task::stream, work_of_step(model), kLeastRuns, kMostRuns),
                           signature);
  } catch (const InputError& error) {
    return log_detail(cat("the samples show no states: ", error.what()));
  }
  model.signature = std::make_shared<const Signature>(std::move(signature));
}

DatasetPtr streamed(DatasetPtr samples, const Model& model, const Options& options) {
  // The most is a minute of sound in frames of 16 ms.
  constexpr size_t kLeastSteps = 64, kMostSteps = 4096;
  if (std::ranges::all_of(signature_of(model)->states, &StateEdge::is_cache) || !find_unsupported(model).empty())
    return samples;
  return with_long_stream(std::move(samples), model, with_states_carried(describe_inputs(model, options.inputs), model),
                          ComputeBudget::affordable(Task::stream, work_of_step(model), kLeastSteps, kMostSteps));
}

}  // namespace mpconvert
