// What running a model costs, in the multiply-adds that ComputeBudget counts.
#pragma once

#include "calibration/statistics.h"

namespace mpconvert {

double total_work(const WorkTable& multiply_adds);
// The multiply-adds of one sample, on average.
double work_per_sample(const ModelStatistics& statistics);
// One sample's run in the interpreter: its multiply-adds, and the equivalent of its memory traffic and dispatch.
// Without statistics, activations are not counted.
double work_of_run(const Model& model, const WorkTable& multiply_adds, const ModelStatistics* statistics);
// The equivalent of writing and reading so many elements.
double work_of_activations(double elements);
// A conversion that needs no search, as a number of calibration's runs of one sample.
double runs_of_conversion(size_t working_samples, size_t verdict_samples, double work_of_each, bool is_quantized);

}  // namespace mpconvert
