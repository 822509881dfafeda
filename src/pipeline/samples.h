// Which samples calibrate and search, and which give the verdict.
#pragma once

#include "data/dataset.h"
#include "pipeline/options.h"
#include "pipeline/report.h"

namespace mpconvert {

// All of --data with its labels, or else synthetic inputs.
DatasetPtr open_samples(const Options& options, const Model& model);

struct SampleSplit {
  DatasetPtr working;  // for calibration and the search
  DatasetPtr verdict;  // null if the working samples give the verdict too
  Evidence evidence = Evidence::none;
};

// The verdict rests on --eval-data; else on a quarter of --data, held out if there are 32 samples or more.
SampleSplit split_samples(const Options& options, const Model& model);

}  // namespace mpconvert
