// The precision plan. Rules, statistics, the user's flags and the search edit it; apply_plan() alone acts on it.
// It is keyed by the names of the prepared fp32 graph, and is cheap to copy.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "calibration/statistics.h"
#include "passes/pass_settings.h"

namespace mpconvert {

struct NodePlan {
  // The type of its float inputs and outputs. Undefined leaves them as they are.
  DType float_dtype = DType::undefined;
  // Whether it computes on int8. Its neighbours' Q/DQ pairs follow from this when the plan is applied.
  bool quantized = false;
  // With `quantized`: leave its result in float, even where a Q after it would let it fuse.
  bool float_output = false;
  // How its weights are stored, if not as it computes: behind a Cast or a DequantizeLinear.
  DType weights_dtype = DType::undefined;
  // The user chose its format, so nothing else may change it.
  bool pinned = false;
  std::string reason;

  // What the report calls its format.
  DType format() const { return quantized ? DType::int8 : float_dtype; }
};

// How an activation is quantized, if a quantized node needs it to be.
struct ValueRange {
  Range range;
  CalibrationMethod method = CalibrationMethod::naive;  // none: the model finds the range at run time
  std::string note;
};

// Tuned weights and biases of one node, defined by the passes that make and use them.
struct Int8Tuning;
struct WeightOnlyTuning;

struct PrecisionPlan {
  std::map<std::string, NodePlan> nodes;
  std::map<std::string, ValueRange> ranges;
  std::map<std::string, int> scale_exponents;  // a 16-bit value is held times 2 to this power
  std::map<std::string, std::shared_ptr<const Int8Tuning>> int8_tuning;
  std::map<std::string, std::shared_ptr<const WeightOnlyTuning>> weight_only_tuning;
};

// All that the planning passes may draw on.
struct PlanContext {
  const PassSettings& settings;
  const ModelStatistics* statistics;  // null if the model can't be run, or was not
  bool real_data;                     // whether the statistics come from the user's samples
  DatasetPtr samples;                 // the user's calibration samples; null without --data
  RunSettings run;
  std::vector<std::string>& notes;  // for the report: what was skipped or changed, and why
};

}  // namespace mpconvert
