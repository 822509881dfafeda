// Which samples calibrate and search, and which give the verdict.
#pragma once

#include "data/dataset.h"
#include "options/options.h"
#include "report/report.h"

namespace mpconvert {

// All of --data with its labels, or else synthetic inputs. A decoder behind an encoder gets steps of generation.
DatasetPtr open_samples(const Options& options, const Model& model);

// Names a list of samples, whichever folder or machine it is on.
std::string fingerprint(const Dataset& samples);

struct SampleSplit {
  DatasetPtr working;  // for calibration and the search
  DatasetPtr verdict;  // null if the working samples give the verdict too
  Evidence evidence = Evidence::none;
  DatasetPtr before_holding_out;          // null unless samples were held out
  std::shared_ptr<const TaskJudge> task;  // null unless the whole model is scored too
  DatasetPtr for_search;                  // null unless other samples than the working ones predict that score better
};

// The verdict rests on --eval-data; else on a quarter of --data, held out if there are 12 samples or more.
SampleSplit split_samples(const Options& options, const Model& model);
// For `validate`, which calibrates nothing: `working` gives the verdict.
SampleSplit samples_to_judge(const Options& options, const Model& model);

}  // namespace mpconvert
