// A normalization of each channel raises a quiet filter's result to the level of the loud ones, and its rounding noise
// with it. The SQNR of the whole tensor does not show that.
#pragma once

#include "graph/linear_layer.h"
#include "passes/plan.h"

namespace mpconvert {

class ChannelNorms {
 public:
  ChannelNorms(const Model& model, const ModelStatistics* statistics);

  // Whether rounding a convolution's input, or its result, to its planned grid would leave too little signal after a
  // normalization that reads the result. False if none does.
  struct Verdict {
    bool input = false, result = false;
  };
  Verdict drowns(const LinearLayer& linear, DType format, const Plan& plan) const;

 private:
  struct Norm {
    int64_t groups;  // runs of channels with one variance each; 0: every channel
    double epsilon;
  };
  std::optional<Norm> norm_after(const Value& result) const;

  const ModelStatistics* statistics_;
  std::map<const Value*, Norm> written_out_;  // by their input
};

}  // namespace mpconvert
