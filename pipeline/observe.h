// Opens the samples, and gets the statistics: from a run, or from a file.
#pragma once

#include <future>

#include "calibration/statistics.h"
#include "pipeline/samples.h"
#include "report/report.h"

namespace mpconvert {

struct Observations {
  SampleSplit samples;
  DatasetPtr calibration_samples;  // the user's; null without --data
  std::optional<ModelStatistics> statistics;
  bool real_data = false;        // whether the statistics come from the user's samples
  std::string file_contents;     // the statistics file, if one is to be written
  std::string why_not_run;       // empty if the model can be validated
  bool lacks_operator = false;   // which is why it is not run
  double seconds_to_finish = 0;  // that --total-time must keep for the verdict and the writing
};

// Statistics of all samples, kept from one conversion for others whose graphs have the same nodes and values.
struct SharedStatistics {
  std::vector<std::string> names;
  std::optional<ModelStatistics> statistics;
};

// A model that can't be run is an error only for `calibrate`. The user's own samples must fit it.
Observations observe(const Model& original, const Model& prepared, const std::shared_future<std::string>& model_sha256,
                     Report& report, SharedStatistics* shared);

// The few samples that the per-layer errors are measured on: fewer for a larger model.
DatasetPtr samples_for_layers(const SampleSplit& samples, const WorkTable& work);

}  // namespace mpconvert
